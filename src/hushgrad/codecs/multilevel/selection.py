"""Picking out the values of a plane that reach their group's threshold, as vectors of float32 bit patterns.

`select_many` and `select_few` give the same `Sparse`. The first pays by the value, the second by the pick.
"""

import numpy as np

from hushgrad.base.buffers import F32, I32, I64
from hushgrad.base.casts import f32, i64, u32, u64
from hushgrad.base.jit import Fields, kernel
from hushgrad.base.prefetch import LINE, prefetch
from hushgrad.base.scan import MAGNITUDE, indices_within
from hushgrad.codecs.multilevel.classes import CLASSES, Grouping

_STRETCH = 256
"""How many values are scanned between requests for more."""


@kernel
def _room_for(sizes: I64) -> Fields:
    begins, room = np.empty(sizes.size, np.int64), 0
    for group in range(sizes.size):
        begins[group], room = room, room + sizes[group]
    # One allocation, not two: malloc then reuses it in the next call, with no new page faults.
    lists = np.empty(2 * room, np.int32)
    return (begins, np.zeros(sizes.size, np.int64), lists[:room], lists[room:])


@kernel
def select_many(values: F32, grouping: Grouping, peaks: F32, thresholds: F32) -> Fields:
    """Put each row in its columns' order, then scan it group by group."""
    starts, lengths, row_classes, _, order, edges, sizes = grouping
    (begins, counts, positions, chosen), patterns = _room_for(sizes), values.view(np.int32)
    passed, ordered = np.zeros(sizes.size, np.int64), np.empty(order.size, np.int32)
    indices = np.empty(order.size, np.uint32)
    for index in range(starts.size):
        start, edge, length = starts[index], edges[row_classes[index]], lengths[index]
        row, whole = patterns[start:], length - length % LINE
        for first in range(0, whole, LINE):
            # The processor cannot guess from this order that the next row will be wanted.
            prefetch(values, start + length + first)
            for at in range(LINE):
                ordered[u64(first + at)] = row[u32(order[u64(first + at)])]
        for at in range(whole, length):
            ordered[at] = row[u32(order[at])]
        for group in range(sizes.size):
            low, high = min(edge[group], length), min(edge[group + 1], length)
            if peaks[index] >= thresholds[group]:
                part, slot, offset = ordered[low:high], u64(begins[group] + counts[group]), passed[group]
                found = indices_within(
                    part, i64(f32(thresholds[group]).view(np.int32)), i64(MAGNITUDE), indices
                )
                for kept in range(found):
                    at = indices[kept]
                    positions[slot + u64(kept)], chosen[slot + u64(kept)] = offset + at, part[at]
                counts[group] += found
            passed[group] += high - low
    return (begins, counts, positions, chosen)


@kernel
def _by_class(grouping: Grouping) -> tuple[I32, I64, I64]:
    """Each column's place in the order; where each class starts there; the group of each pair of classes."""
    order, firsts = grouping.order, np.zeros(CLASSES + 1, np.int64)
    places, groups = np.empty(order.size, np.int32), np.zeros((CLASSES, CLASSES), np.int64)
    for place in range(order.size):
        places[u32(order[place])] = place
        firsts[grouping.column_classes[u32(order[place])] + 1] = place + 1
    for class_ in range(CLASSES):
        firsts[class_ + 1] = max(firsts[class_ + 1], firsts[class_])
        for row_class in range(CLASSES):
            for group in range(1, grouping.sizes.size):
                groups[row_class, class_] += grouping.edges[row_class, group] <= firsts[class_]
    return places, firsts, groups


@kernel
def select_few(values: F32, grouping: Grouping, peaks: F32, thresholds: F32) -> Fields:
    """Scan each row as it lies, then sort only its large values by their columns' classes."""
    starts, lengths, row_classes, column_classes, order, edges, sizes = grouping
    (begins, counts, positions, chosen), patterns = _room_for(sizes), values.view(np.int32)
    (places, firsts, groups), passed = _by_class(grouping), np.zeros(sizes.size, np.int64)
    large, picked, ends = np.empty(_STRETCH, np.uint32), np.empty(order.size, np.uint32), firsts.copy()
    limits = np.empty(CLASSES, np.int32)
    for index in range(starts.size):
        start, length, row_class = starts[index], lengths[index], row_classes[index]
        row, edge, lowest = patterns[start:][:length], edges[row_class], i64(MAGNITUDE)
        for class_ in range(CLASSES):
            limits[class_] = f32(thresholds[groups[row_class, class_]]).view(np.int32)
            lowest = min(lowest, limits[class_])
        for first in range(0, length if f32(peaks[index]).view(np.int32) >= lowest else 0, _STRETCH):
            for ahead in range(2 * _STRETCH, 3 * _STRETCH, LINE):
                prefetch(values, start + first + ahead)
            for at in range(indices_within(row[first : first + _STRETCH], lowest, i64(MAGNITUDE), large)):
                column = u32(first + large[at])
                class_ = u32(column_classes[column])
                end = ends[class_]
                picked[u64(end)], ends[class_] = column, end + (row[column] & MAGNITUDE >= limits[class_])
        for class_ in range(CLASSES):
            group, first, count = groups[row_class, class_], firsts[class_], ends[class_] - firsts[class_]
            slot, offset = u64(begins[group] + counts[group]), passed[group] - edge[group]
            for at in range(count):
                column = picked[u64(first + at)]
                positions[slot + u64(at)], chosen[slot + u64(at)] = offset + places[column], row[column]
            counts[group], ends[class_] = counts[group] + count, first
        for group in range(sizes.size):
            passed[group] += min(edge[group + 1], length) - min(edge[group], length)
    return (begins, counts, positions, chosen)
