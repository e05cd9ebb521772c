"""Walsh-Hadamard transforms, in Sylvester's order: H[r, b] = (-1) ** popcount(r & b)."""

import numpy as np

from hushgrad.base.buffers import F64, Bytes
from hushgrad.base.casts import i64
from hushgrad.base.jit import kernel

# Rows are combined within a tile that fits the cache before they are combined across tiles.
_TILE_VALUES = 1 << 15  # 256 KiB of float64


@kernel(inline="always")
def is_minus(row: int, column: int) -> bool:
    """Whether H[row, column] is -1."""
    odd, common = False, row & column
    while common:
        odd, common = not odd, common & (common - 1)
    return odd


@kernel(inline="always")
def _flip(values: F64, signs: Bytes) -> None:
    for index in range(values.size):
        values[index] = -values[index] if signs[index] else values[index]


@kernel
def rotate(values: F64, signs: Bytes, undo: bool) -> None:
    """In place, for each row D of `signs` (1 is minus): multiply by H D / sqrt(size). Or undo all that.

    Where the size is no power of two, H acts on the longest head that is one, and then on as long a tail.
    """
    width = 1
    while 2 * width <= values.size:
        width *= 2
    tail, scale = values.size - width, 1 / np.sqrt(width)
    for rotation in range(len(signs)):
        if not undo:
            _flip(values, signs[rotation])
        for part in range(2 if tail else 1):
            stretch = values[tail * (1 - part if undo else part) :][:width]
            transform_rows(stretch, i64(1))
            stretch *= scale
        if undo:
            _flip(values, signs[len(signs) - 1 - rotation])


@kernel(inline="always")
def _combine(values: F64, span: int) -> None:
    for start in range(0, values.size, 2 * span):
        upper, lower = values[start : start + span], values[start + span : start + 2 * span]
        for index in range(span):
            upper[index], lower[index] = upper[index] + lower[index], upper[index] - lower[index]


@kernel
def transform_rows(values: F64, width: int) -> None:
    """In place, multiply by H (unscaled) a flat matrix whose rows, a power of two of them, have `width`."""
    tile = min(max(_TILE_VALUES, width), values.size)
    for end in range(tile, values.size + 1, tile):
        span = width
        # A block is combined as soon as both of its halves are done, while they may still be cached.
        while end % (2 * span) == 0:
            _combine(values[end - max(tile, 2 * span) : end], span)
            span *= 2
