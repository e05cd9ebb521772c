"""Picking out the values of a plane that reach their group's threshold, as float32 bit patterns."""

import numpy as np

from hushgrad.base.buffers import F32, I32, I64
from hushgrad.base.casts import i64, u32, u64
from hushgrad.base.jit import Fields, kernel
from hushgrad.base.prefetch import LINE, STRETCH, prefetch, prefetch_after
from hushgrad.base.scan import MAGNITUDE, indices_within
from hushgrad.base.scratch import empty, zeros
from hushgrad.codecs.multilevel.ans import Sparse
from hushgrad.codecs.multilevel.classes import Grouping


def select(values: F32, grouping: Grouping, peaks: F32, thresholds: F32, few: bool) -> Sparse:
    """`peaks` has each row's largest magnitude. Whether `few` are expected changes only the speed."""
    vectors = Sparse(*_room_for(grouping.sizes))
    patterns, highest, limits = (each.view(np.int32) for each in (values, peaks, thresholds))
    if few:
        by_class = grouping.column_classes.take(grouping.order)
        firsts = by_class.searchsorted(np.arange(by_class[-1] + 1, dtype=np.int32))
        groups = (grouping.edges[:, None, 1:-1] <= firsts[:, None]).sum(axis=2)
        _select_few(patterns, grouping, highest, limits[groups], groups, firsts, vectors)
    else:
        _select_many(patterns, grouping, highest, limits, vectors)
    return vectors


@kernel
def _room_for(sizes: I64) -> Fields:
    begins, room = empty(sizes.size, np.int64), 0
    for group in range(sizes.size):
        begins[group], room = room, room + sizes[group]
    # One allocation, not two: malloc then reuses it in the next call, with no new page faults.
    lists = empty(2 * room, np.int32)
    return (begins, zeros(sizes.size, np.int64), lists[:room], lists[room:])


@kernel
def _select_many(patterns: I32, grouping: Grouping, peaks: I32, limits: I32, vectors: Sparse) -> None:
    """Put each row in its columns' order, then scan it group by group. This pays by the value."""
    starts, lengths, row_classes, _, order, edges, sizes = grouping
    begins, counts, positions, chosen = vectors
    passed, ordered = zeros(sizes.size, np.int64), empty(order.size, np.int32)
    indices = empty(order.size, np.uint32)
    for index in range(starts.size):
        start, edge, length = starts[index], edges[row_classes[index]], lengths[index]
        row, whole = patterns[start:], length - length % LINE
        for first in range(0, whole, LINE):
            # The processor cannot guess from this order that the next row will be wanted.
            prefetch(patterns, start + length + first)
            for at in range(LINE):
                ordered[u64(first + at)] = row[u32(order[u64(first + at)])]
        for at in range(whole, length):
            ordered[at] = row[u32(order[at])]
        for group in range(sizes.size):
            low, high = min(edge[group], length), min(edge[group + 1], length)
            if peaks[index] >= limits[group]:
                part, slot, offset = ordered[low:high], u64(begins[group] + counts[group]), passed[group]
                found = indices_within(part, i64(limits[group]), i64(MAGNITUDE), indices)
                for kept in range(found):
                    at = indices[kept]
                    positions[slot + u64(kept)], chosen[slot + u64(kept)] = offset + at, part[at]
                counts[group] += found
            passed[group] += high - low


@kernel
def _select_few(
    patterns: I32, grouping: Grouping, peaks: I32, limits: I32, groups: I64, firsts: I64, vectors: Sparse
) -> None:
    """Scan each row as it lies, then sort only its large values by class. This pays by the pick.

    `limits` and `groups` are by row class and column class. `firsts` has where each of those starts in order.
    """
    starts, lengths, row_classes, column_classes, order, edges, sizes = grouping
    begins, counts, positions, chosen = vectors
    passed, filled = zeros(sizes.size, np.int64), zeros(firsts.size, np.int64)
    large, picked, places = (
        empty(STRETCH, np.uint32),
        empty(order.size, np.uint32),
        empty(order.size, np.int32),
    )
    for place in range(order.size):
        places[u32(order[place])] = place
    for index in range(starts.size):
        start, length, row_class = starts[index], lengths[index], row_classes[index]
        row, edge, own, lowest = (
            patterns[start : start + length],
            edges[row_class],
            limits[row_class],
            i64(MAGNITUDE),
        )
        for class_ in range(firsts.size):
            lowest, filled[class_] = min(lowest, i64(own[class_])), firsts[class_]
        for first in range(0, length if peaks[index] >= lowest else 0, STRETCH):
            prefetch_after(patterns, start + first)
            for at in range(indices_within(row[first : first + STRETCH], lowest, i64(MAGNITUDE), large)):
                column = u32(first + large[at])
                class_ = u32(column_classes[column])
                end = filled[class_]
                picked[u64(end)], filled[class_] = column, end + (row[column] & MAGNITUDE >= own[class_])
        for class_ in range(firsts.size):
            group, first, count = groups[row_class, class_], firsts[class_], filled[class_] - firsts[class_]
            slot, offset = u64(begins[group] + counts[group]), passed[group] - edge[group]
            for at in range(count):
                column = picked[u64(first + at)]
                positions[slot + u64(at)], chosen[slot + u64(at)] = offset + places[column], row[column]
            counts[group] += count
        for group in range(sizes.size):
            passed[group] += min(edge[group + 1], length) - min(edge[group], length)
