"""Products of matrices of which one side is short, as a low-rank part's are.

BLAS is slower on such shapes, since it first copies the large matrix. It also starts threads of its own, and
orders and fuses its sums to suit the processor. Here the large matrix is fetched ahead, during the sums.
"""

import math

import numpy as np

from hushgrad.base.buffers import F32, Array
from hushgrad.base.jit import kernel
from hushgrad.base.scratch import empty
from hushgrad.base.tiles import (
    BAND_TERMS,
    DOT_COLUMNS,
    TILE_BYTES,
    TILE_ROWS,
    add_band,
    add_tile,
    copy_to_panel,
    write_dot_tile,
)

_PANEL_BYTES = 1 << 18
"""So much of a short matrix is copied at a time, in the order of its use, and then stays in the cache."""


def add_product(
    target: Array,
    left: Array,
    right: Array,
    weight: float,
    *,
    scale: float = 1.0,
    most: float = math.inf,
    fused: bool = True,
) -> None:
    """`target += weight * clip(scale * (left @ right), -most, most)`, where each sum has few terms.

    Unless `fused`, each product and partial sum is rounded to the type of `right`, from the first term to the
    last. Every machine then gives the same bits.
    """
    if left.shape != (len(target), len(right)) or right.shape[1:] != target.shape[1:]:
        raise ValueError(f"the product of {left.shape} and {right.shape} does not fit {target.shape}")
    left, right = np.ascontiguousarray(left, right.dtype), np.ascontiguousarray(right)
    _add_tiles(target, left, right, (float(scale), most, float(weight)), fused)


def product(left: Array, right: F32) -> F32:
    """`left @ right` in float32, where `left` has few rows."""
    if left.shape[1] != len(right):
        raise ValueError(f"{left.shape} and {right.shape} have no product")
    result = np.zeros((len(left), right.shape[1]), np.float32)
    _add_bands(result, np.ascontiguousarray(left, np.float32), right)
    return result


def dots(left: F32, right: F32) -> F32:
    """`left @ right.T`, where `left` has few rows."""
    if left.shape[1] != right.shape[1]:
        raise ValueError(f"rows of {left.shape[1]} and of {right.shape[1]} values have no dot product")
    _write_dots(result := np.empty((len(left), len(right)), np.float32), left, right)
    return result


@kernel
def _add_tiles(target: Array, left: Array, right: Array, numbers: tuple[float, ...], fused: bool) -> None:
    (rows, columns), terms, step = target.shape, len(right), TILE_BYTES // right.itemsize
    panels = empty((max(_PANEL_BYTES // TILE_BYTES, terms), step), right.dtype)
    stretch = len(panels) // terms * step
    for start in range(0, columns, stretch):
        count = -(-min(stretch, columns - start) // step)
        for term in range(terms):
            for panel in range(count):
                copy_to_panel(panels, right, panel * terms + term, term, start + panel * step)
        for row in range(0, rows, TILE_ROWS):
            for panel in range(count):
                add_tile(target, left, panels, (row, start + panel * step, panel * terms), numbers, fused)


@kernel
def _add_bands(target: F32, left: F32, right: F32) -> None:
    for first in range(0, len(right), BAND_TERMS):
        for row in range(0, len(left), TILE_ROWS):
            add_band(target, left, right, row, first)


@kernel
def _write_dots(target: F32, left: F32, right: F32) -> None:
    for column in range(0, len(right), DOT_COLUMNS):
        for row in range(0, len(left), TILE_ROWS):
            write_dot_tile(target, left, right, row, column)
