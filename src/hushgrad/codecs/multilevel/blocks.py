"""Cutting a model into blocks, which are coded apart. Both sides derive them from the layout."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from hushgrad.base.buffers import I64, Array
from hushgrad.model.weights.layout import Layout

_LEAST_MATRIX, _LEAST_WIDTH, _MOST_LINES = 1024, 16, 1 << 16
"""A smaller or narrower tensor would not repay a matrix's headers. All these limits are in the format."""
_MATRICES, _VALUES_A_MATRIX, _BYTES_A_MATRIX = 32, 1 << 17, 64
"""A matrix has a fixed cost in time and bytes, so these limit how many tensors are coded as one."""
_MATRIX_VALUES, _FLAT_VALUES, _FLAT_WIDTH = 3 << 20, 1 << 20, 256
"""The largest blocks, which stay under the entropy coder's longest vector, and a flat block's row."""


class Block(NamedTuple):
    """Rows of a flat array: row `i` has `lengths[i]` values from `starts[i]`.

    A matrix's rows adjoin; a flat block's come from any tensors.
    """

    starts: I64
    lengths: I64
    width: int
    size: int
    is_matrix: bool

    @classmethod
    def matrix(cls, start: int, rows: int, width: int) -> Self:
        size = rows * width
        return cls(np.arange(start, start + size, width), np.full(rows, width), width, size, True)

    @property
    def rows(self) -> int:
        return self.starts.size

    def view(self, values: Array) -> Array:
        return values[self.starts[0] :][: self.size].reshape(-1, self.width)


def cut_into_blocks(layout: Layout, budget: int) -> list[Block]:
    """The largest come first, so that threads finish together."""
    return list(_cut(tuple(entry.shape for entry in layout.coded), budget))


@lru_cache(maxsize=1)  # every message of a run has the same blocks
def _cut(shapes: tuple[tuple[int, ...], ...], budget: int) -> list[Block]:
    sizes = np.array(list(map(math.prod, shapes)), np.int64)
    begins = sizes.cumsum() - sizes
    widths = {index: _width(shapes[index]) for index in np.flatnonzero(sizes >= _LEAST_MATRIX).tolist()}
    fit = np.array([index for index, width in widths.items() if _LEAST_WIDTH <= width <= _MOST_LINES], int)
    most = min(max(_MATRICES, int(sizes.sum()) // _VALUES_A_MATRIX), budget // _BYTES_A_MATRIX)
    if fit.size > most:
        fit = fit[sizes[fit] > np.sort(sizes[fit])[-most - 1]]
    blocks = [band for i in fit.tolist() for band in _bands(int(begins[i]), int(sizes[i]), widths[i])]
    sizes[fit] = 0
    return sorted(blocks + _flat_blocks(begins, sizes), key=lambda block: -block.size)


def _width(shape: tuple[int, ...]) -> int:
    """The length of a row, when the first axis longer than 1 counts the rows."""
    return math.prod(shape) // next(length for length in shape if length > 1)


def _bands(start: int, size: int, width: int) -> list[Block]:
    rows = size // width
    count = math.ceil(rows / min(_MATRIX_VALUES // width, _MOST_LINES))
    edges = [rows * band // count for band in range(count + 1)]
    return [Block.matrix(start + first * width, end - first, width) for first, end in pairwise(edges)]


def _flat_blocks(begins: I64, sizes: I64) -> list[Block]:
    counts = -(-sizes // _FLAT_WIDTH)
    offsets = (np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)) * _FLAT_WIDTH
    starts, lengths = begins.repeat(counts) + offsets, np.minimum(sizes.repeat(counts) - offsets, _FLAT_WIDTH)
    total = int(sizes.sum())
    count = -(-total // _FLAT_VALUES)
    edges = np.searchsorted(
        lengths.cumsum(), [total * part // count for part in range(1, count + 1)], "right"
    )
    rows = [slice(first, end) for first, end in pairwise([0, *edges])]
    return [Block(starts[r], lengths[r], int(lengths[r].max()), int(lengths[r].sum()), False) for r in rows]
