"""Sorting a plane's rows and columns into classes by how much they have to send.

A line is a row or a column. Class 0 holds the lines with the largest quantisation levels.
"""

from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, F64, I32, I64
from hushgrad.base.casts import f32, i32, u32, u64
from hushgrad.base.dense_passes import sum_of_squares
from hushgrad.base.jit import Fields, kernel
from hushgrad.base.scratch import empty, zeros
from hushgrad.codecs.multilevel.ans import LIMIT, Sparse
from hushgrad.codecs.multilevel.blocks import Block

CLASSES = 16
_LEAST_COUNTED = 0.8
"""In steps: smaller magnitudes mostly round to zero."""
_FLOAT32_STEPS = 1024
"""While a row's peak is within this factor of the step, float32 sums its squares closely enough."""
_LEAST_IN_A_GROUP = 100.0
"""A group with fewer integers would not repay its scale and header (fitted)."""
_CHANGE_BITS, _SIXTEENTHS = 7, 16
"""About what a change of class costs to send. Costs are counted in sixteenths of a bit."""


class Grouping(NamedTuple):
    """Which group each value of a block is in.

    Attributes:
        starts, lengths: The block's rows, each `(rows,)`.
        row_classes, column_classes: `(rows,)` and `(width,)`.
        order: The columns, sorted by class: `(width,)`.
        edges: In a row of class `c`, group `g` has the columns `order[edges[c, g] : edges[c, g + 1]]`.
        sizes: How many values each group has: `(groups,)`.
    """

    starts: I64
    lengths: I64
    row_classes: I32
    column_classes: I32
    order: I32
    edges: I64
    sizes: I64


@kernel(fastmath=True)
def survey(values: F32, block: Block, step: float) -> tuple[F32, F32, F32, float, float]:
    """About the sums of the levels at `step`, by row and by column; the rows' peaks; the peak; the energy."""
    starts, lengths, by_column = block.starts, block.lengths, zeros(block.width, np.float32)
    by_row, peaks = empty(starts.size, np.float32), empty(starts.size, np.float32)
    inverse, least, most, energy = f32(1 / step), f32(_LEAST_COUNTED), f32(LIMIT), 0.0
    highest = 0.0
    for index in range(starts.size):
        row, total, squares, peak = values[starts[index] :][: lengths[index]], f32(0), f32(0), i32(0)
        for column in range(row.size):
            magnitude = f32(abs(row[column]))
            # Bit patterns sort as magnitudes do, and their maximum vectorises.
            peak = max(peak, magnitude.view(np.int32))
            level = min(magnitude * inverse, most)
            squares += level * level
            level = level if level >= least else f32(0)
            total += level
            by_column[column] += level
        by_row[index], peaks[index] = total, i32(peak).view(np.float32)
        precise = 1 / _FLOAT32_STEPS < peaks[index] / step < _FLOAT32_STEPS
        energy += squares * step * step if precise else sum_of_squares(row)
        highest = max(highest, peaks[index])
    return by_row, by_column, peaks, highest, energy


@kernel(fastmath=True)
def choose_classes(sums: F32, lengths: I64) -> I32:
    """The classes that cost the fewest bits, counting a price for each change between neighbours.

    Each class expects magnitudes half those of the one before, geometrically distributed.
    """
    mean = 1e-9
    for line in range(sums.size):
        mean = max(mean, sums[line] / lengths[line])
    per_value, per_level = empty(CLASSES, np.float32), empty(CLASSES, np.float32)
    for class_ in range(CLASSES):
        per_value[class_] = _SIXTEENTHS * np.log2(1 + mean)
        per_level[class_] = _SIXTEENTHS * np.log2(1 + 1 / mean)
        mean /= 2
    # Viterbi's algorithm. An entry is a cost times CLASSES plus the class, so one minimum finds both.
    paths, best = zeros((sums.size + 1, CLASSES), np.int32), zeros(sums.size + 1, np.int32)
    price, most = i32(_CHANGE_BITS * _SIXTEENTHS * CLASSES), f32(1 << 25)
    for line in range(sums.size):
        length, total, before, after = f32(lengths[line]), sums[line], paths[line], paths[line + 1]
        floor, lowest = i32(best[line] & -CLASSES), i32(2**31 - 1)
        for class_ in range(CLASSES):
            cost = i32(min(length * per_value[class_] + total * per_level[class_], most))
            carried = min(i32(before[class_] - floor), price)
            after[class_] = entry = i32((carried & -CLASSES) + cost * CLASSES + class_)
            lowest = min(lowest, entry)
        best[line + 1] = lowest
    classes, class_ = empty(sums.size, np.int32), best[sums.size] % CLASSES
    for line in range(sums.size, 0, -1):
        if paths[line, class_] - best[line] >= price:
            class_ = best[line] % CLASSES
        classes[line - 1] = class_
    return classes


@kernel
def choose_groups(rows: I32, by_row: F32, lengths: I64, columns: I32, by_column: F32) -> tuple[int, int]:
    """The first and last class sums to keep apart: beyond each lie too few integers for a group."""
    row_classes, column_classes, total = (
        zeros((CLASSES, 2), np.float64),
        zeros((CLASSES, 2), np.float64),
        1e-30,
    )
    for row in range(rows.size):
        row_classes[rows[row], 0] += lengths[row]
        row_classes[rows[row], 1] += by_row[row]
        total += by_row[row]
    for column in range(columns.size):
        column_classes[columns[column], 0] += 1 / columns.size
        column_classes[columns[column], 1] += by_column[column] / total
    expected: F64 = zeros(2 * CLASSES - 1, np.float64)
    for row in range(CLASSES):
        for column in range(CLASSES if row_classes[row, 0] else 0):
            size = row_classes[row, 0] * column_classes[column, 0]
            levels = row_classes[row, 1] * column_classes[column, 1]
            expected[row + column] += size * levels / (size + levels + 1e-30)
    first, last = 0, expected.size - 1
    while first < last and expected[last] < _LEAST_IN_A_GROUP:
        expected[last - 1] += expected[last]
        last -= 1
    while first < last and expected[first] < _LEAST_IN_A_GROUP:
        expected[first + 1] += expected[first]
        first += 1
    return first, last


@kernel
def arrange(block: Block, rows: I32, columns: I32, first: int, groups: int) -> Fields:
    """The `Grouping` that these classes make. Group 0 takes the class sums up to `first`."""
    firsts = zeros(CLASSES + 1, np.int64)
    for class_ in columns:
        firsts[u64(class_ + 1)] += 1
    for class_ in range(CLASSES):
        firsts[class_ + 1] += firsts[class_]
    edges = zeros((CLASSES, groups + 1), np.int64)
    for class_ in range(CLASSES):
        for group in range(1, groups):
            edges[class_, group] = firsts[min(max(first + group - class_, 0), CLASSES)]
        edges[class_, groups] = columns.size
    order = empty(columns.size, np.int32)
    for column in range(columns.size):
        class_ = u32(columns[column])
        order[u64(firsts[class_])] = column
        firsts[class_] += 1
    sizes = zeros(groups, np.int64)
    for row in range(rows.size):
        edge, length = edges[rows[row]], block.lengths[row]
        for group in range(groups):
            sizes[group] += min(edge[group + 1], length) - min(edge[group], length)
    return (block.starts, block.lengths, rows, columns, order, edges, sizes)


def classify(block: Block, by_row: F32, by_column: F32, classed: bool) -> tuple[Fields, int]:
    """The `Grouping` that suits lines with these sums of levels, and its first class sum."""
    if classed:
        rows, columns = choose_classes(by_row, block.lengths), np.zeros(block.width, np.int32)
        if block.is_matrix:
            columns = choose_classes(by_column, np.full(block.width, by_row.size))
        first, last = choose_groups(rows, by_row, block.lengths, columns, by_column)
        if first < last:
            return arrange(block, rows, columns, first, last - first + 1), first
    return arrange(block, np.zeros(by_row.size, np.int32), np.zeros(block.width, np.int32), 0, 1), 0


@kernel
def changes(rows: I32, columns: I32) -> Fields:
    """The differences between neighbouring rows' classes, and columns', as two `Sparse` vectors."""
    begins, counts, used = zeros(2, np.int64), zeros(2, np.int64), 0
    positions = empty(rows.size + columns.size, np.int32)
    jumps = empty(positions.size, np.int32)
    for axis, classes in enumerate((rows, columns)):
        begins[axis], before = used, 0
        for line in range(classes.size):
            positions[u64(used)], jumps[u64(used)] = line, classes[line] - before
            used += classes[line] != before
            before = classes[line]
        counts[axis] = used - begins[axis]
    return (begins, counts, positions, jumps)


@kernel
def undo_changes(changes: Sparse, rows: I32, columns: I32) -> None:
    """Fill in `rows` and `columns`, which start as zeros."""
    begins, counts, positions, jumps = changes
    for axis, classes in enumerate((rows, columns)):
        for slot in range(begins[axis], begins[axis] + counts[axis]):
            classes[positions[slot]] = jumps[slot]
        class_ = 0
        for line in range(classes.size):
            class_ = classes[line] = (class_ + classes[line]) % CLASSES
