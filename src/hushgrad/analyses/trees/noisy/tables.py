"""A fit's tables: applied to rows, and written as trees."""

import math
from collections import deque
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.trees.binning import Binning
from hushgrad.analyses.trees.building import Branch, branched, planted
from hushgrad.analyses.trees.findings import Fit, Table
from hushgrad.analyses.trees.objective import Objective
from hushgrad.base.buffers import F64, Array
from hushgrad.base.jit import kernel

# A table is of at most so many columns.
ORDER = 2
_LARGEST = 1e9


class Tables:
    """All of a fit's cells, one table after another. Raises ValueError for a fit that makes no sense.

    Attributes:
        values: Each cell's effects.
    """

    def __init__(self, fit: Fit, binning: Binning, effects: int) -> None:
        self.fit, self._binning, count = fit, binning, len(fit.amplitudes)
        shapes = fit.amplitudes.shape, fit.coefficients.shape
        if (
            not (fit.tables and all(_fits(each, binning) for each in fit.tables))
            or sum(each.shapes.shape[1] for each in fit.tables) != count
            or shapes != ((count,), (count, effects))
            or not all((abs(each) < _LARGEST).all() for each in (fit.amplitudes, fit.coefficients))
            or not 1 / _LARGEST < fit.reach < _LARGEST
        ):
            raise ValueError("the tables do not fit the columns' bins")
        parts = zip(fit.tables, fit.by_table(fit.coefficients.astype(np.float64)), strict=True)
        self.values: F64 = np.concatenate([table.shapes @ own for table, own in parts])
        self.starts = np.cumsum([0, *(len(each.shapes) for each in fit.tables)])

    def cells(self, codes: Array) -> Array:
        """Each row's cell in each table, given its bins."""
        cells = np.empty((len(codes), len(self.fit.tables)), np.uint32)
        _find_cells(codes, *self._lookups, cells)
        return cells

    def effects(self, cells: Array) -> F64:
        return summed(cells, self.values)

    def as_trees(self, weights: Weights, objective: Objective) -> Weights:
        """These weights, with a tree for each table. One of no column goes into the bias."""
        parts = np.split(objective.stored(self.values), self.starts[1:-1])
        for table, values in zip(self.fit.tables, parts, strict=True):
            if len(values) == 1:
                weights = weights | {"bias": weights["bias"] + values[0].repeat(objective.task.intervals)}
            else:
                branches = list(_branches(table, values, len(weights["column"])))
                weights = branched(planted(weights, values[0]), self._binning, branches)
        return weights

    @cached_property
    def _lookups(self) -> tuple[Array, Array]:
        """Each table's columns, and what each of their bins adds to the number of a cell."""
        tables = self.fit.tables
        columns, steps = (np.zeros((len(tables), ORDER, *more), np.uint32) for more in ((), (256,)))
        steps[:, 0] = self.starts[:-1, None]
        for index, table in enumerate(tables):
            stride = len(table.shapes)
            for place, (column, groups) in enumerate(zip(table.columns, table.groups, strict=True)):
                stride //= int(groups.max()) + 1
                columns[index, place] = column
                steps[index, place, : len(groups)] += stride * groups.astype(np.uint32)
        return columns, steps


def summed(cells: Array, values: F64) -> F64:
    """For each row, the sum of its cells' values. Its bits do not depend on where the row stands."""
    sums = np.empty((len(cells), values.shape[1]))
    _add_up(cells, np.ascontiguousarray(values), sums)
    return sums


def _sizes(table: Table) -> list[int]:
    return [int(each.max()) + 1 for each in table.groups]


def _fits(table: Table, binning: Binning) -> bool:
    return (
        len(table.columns) == len(table.groups) <= ORDER
        and all(
            0 <= column < len(binning.sizes)
            and own.dtype == np.uint8
            and own.shape == (binning.sizes[column],)
            for column, own in zip(table.columns, table.groups, strict=True)
        )
        and table.shapes.dtype == np.float32
        and table.shapes.shape[:-1] == (math.prod(_sizes(table)),)
        and table.shapes.size > 0
        and bool(abs(table.shapes).max() < _LARGEST)
    )


def _branches(table: Table, values: F64, root: int) -> Iterator[Branch]:
    """Each node halves the groups of the first column of which it still has several."""
    waiting, following = deque([(root, 0, len(values))]), root + 1
    strides = len(values) // np.cumprod(_sizes(table))
    while waiting:
        node, first, end = waiting.popleft()
        if end - first == 1:
            continue
        place = int(np.argmax(strides < end - first))
        middle = first + (end - first) // strides[place] // 2 * strides[place]
        left = table.groups[place] < middle // strides[place] % _sizes(table)[place]
        yield Branch(node, table.columns[place], left, values[[first, middle]])
        waiting += [(following, first, middle), (following + 1, middle, end)]
        following += 2


@kernel
def _find_cells(codes: Array, columns: Array, steps: Array, cells: Array) -> None:
    for row in range(len(codes)):
        for table in range(len(columns)):
            cell = np.uint32(0)
            for place in range(ORDER):
                cell += steps[table, place, codes[row, columns[table, place]]]
            cells[row, table] = cell


@kernel
def _add_up(cells: Array, values: F64, sums: F64) -> None:
    for row in range(len(cells)):
        for effect in range(values.shape[1]):
            total = 0.0
            for table in range(cells.shape[1]):
                total += values[cells[row, table], effect]
            sums[row, effect] = total
