"""The product of a matrix's factors, with the same bits on every machine.

BLAS does not give that: it orders and fuses its sums to suit the processor, and starts threads of its own.
Here each entry is a running sum of rounded float32 products, in order of depth.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from hushgrad.base.buffers import F32, F64
from hushgrad.base.casts import i32, u64
from hushgrad.base.jit import kernel
from hushgrad.base.scan import MAGNITUDE

_TILE_ROWS, _TILE_COLUMNS = 4, 32 if "+avx512f" in codegen.get_host_cpu_features() else 16
"""A tile of sums fills eight vector registers. Its shape changes no result."""
_PIECE = 1 << 16
"""The right factors are taken about this many values at a time, which fit the cache."""
_LARGEST = 1e38
"""A low-rank part saturates here, so that taking it from a residual cannot overflow."""


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """A tile of sums held in vector registers, which LLVM does not find by itself in plain loops."""
    target, left, right = (
        context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(3)
    )
    corner, band, panel, scale, weight = arguments[3:]
    index, single, own = (
        corner.type,
        *(ir.VectorType(each, _TILE_COLUMNS) for each in (ir.FloatType(), scale.type)),
    )
    width, depth = (builder.extract_value(array.shape, 1) for array in (target, left))

    def pointer(array: Any, start: Any, row: Any, stride: Any) -> Any:
        return builder.gep(array.data, [builder.add(start, builder.mul(row, stride))])

    def splat(number: Any) -> Any:
        first = builder.insert_element(ir.VectorType(number.type, _TILE_COLUMNS)(None), number, index(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _TILE_COLUMNS)(None))

    sums = [cgutils.alloca_once_value(builder, single(None)) for _ in range(_TILE_ROWS)]
    with cgutils.for_range(builder, depth) as loop:
        left_line, right_line = (builder.add(builder.mul(each, depth), loop.index) for each in (band, panel))
        address = pointer(right, index(0), right_line, index(_TILE_COLUMNS))
        line = builder.load(builder.bitcast(address, single.as_pointer()), align=4)
        for row, total in enumerate(sums):
            factor = builder.load(pointer(left, index(row), left_line, index(_TILE_ROWS)))
            builder.store(builder.fadd(builder.load(total), builder.fmul(splat(factor), line)), total)
    for row, total in enumerate(sums):
        term = builder.load(total) if own == single else builder.fpext(builder.load(total), own)
        term = builder.fmul(splat(weight), builder.fmul(splat(scale), term))
        address = builder.bitcast(pointer(target, corner, index(row), width), own.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=4), term), address, align=4)


@intrinsic  # type: ignore[untyped-decorator]
def _add_tile(
    _: Any, target: Any, left: Any, right: Any, corner: Any, band: Any, panel: Any, scale: Any, weight: Any
) -> Any:
    """Add `weight * (scale * (left[band].T @ right[panel]))` to the tile at the flat index `corner`.

    `scale` and `weight` are rounded to the target's type. No bounds are checked.
    """
    if target.layout == left.layout == right.layout == "C" and left.dtype == right.dtype == types.float32:
        return types.void(target, left, right, *[types.intp] * 3, target.dtype, target.dtype), _emit_tile
    return None


@kernel
def _bands(factors: F32, weights: F32, rows: int) -> F32:
    """The weighted left factors, a tile's rows at a time: `(bands, depth, _TILE_ROWS)`, padded with zeros."""
    bands = np.zeros((-(-rows // _TILE_ROWS), len(factors), _TILE_ROWS), np.float32)
    for line in range(len(factors)):
        for row in range(rows):
            bands[row // _TILE_ROWS, line, row % _TILE_ROWS] = factors[line, row] * weights[line]
    return bands


@kernel
def _panels(factors: F32, first: int, width: int) -> F32:
    """These columns, a tile's at a time: `(panels, depth, _TILE_COLUMNS)`, padded with zeros."""
    panels = np.zeros((-(-width // _TILE_COLUMNS), len(factors), _TILE_COLUMNS), np.float32)
    for line in range(len(factors)):
        for panel in range(len(panels)):
            start = panel * _TILE_COLUMNS
            for column in range(min(_TILE_COLUMNS, width - start)):
                panels[panel, line, column] = factors[line, u64(first + start + column)]
    return panels


@kernel
def _stays_normal(factors: F32, scale: float) -> bool:
    """Whether `scale` is a normal float32, and the part surely does not saturate."""
    patterns, peak = factors.reshape(-1).view(np.int32), i32(0)
    for index in range(patterns.size):
        peak = max(peak, i32(patterns[index] & MAGNITUDE))
    return bool(
        1 / _LARGEST < scale < _LARGEST / (2 * len(factors) * (1.0 + i32(peak).view(np.float32)) ** 2)
    )


@kernel
def add_product(target: F32 | F64, factors: F32, weights: F32, scale: float, weight: float) -> None:
    """`target += weight * (scale * ((left.T * weights) @ right))`, where `factors` is `[left, right]`.

    No entry of `weights` is above 1. A float32 target gets the last two products in float32.
    """
    (rows, columns), most = target.shape, _PIECE // len(factors) // _TILE_COLUMNS * _TILE_COLUMNS
    left, tile = _bands(factors, weights, rows), np.empty((_TILE_ROWS, _TILE_COLUMNS), np.float32)
    normal = _stays_normal(factors, scale)
    for first in range(0, columns, most):
        right = _panels(factors, rows + first, min(most, columns - first))
        for band in range(len(left)):
            row = band * _TILE_ROWS
            whole = min(len(right), (columns - first) // _TILE_COLUMNS) * (
                normal and row + _TILE_ROWS <= rows
            )
            for panel in range(whole):
                corner = row * columns + first + panel * _TILE_COLUMNS
                _add_tile(target, left, right, corner, band, panel, scale, weight)
            for panel in range(whole, len(right)):
                column, tile[:] = first + panel * _TILE_COLUMNS, 0
                _add_tile(tile, left, right, 0, band, panel, 1.0, 1.0)
                for line in range(min(_TILE_ROWS, rows - row)):
                    for at in range(min(_TILE_COLUMNS, columns - column)):
                        term = max(min(scale * tile[line, at], _LARGEST), -_LARGEST)
                        target[u64(row + line), u64(column + at)] += weight * term
