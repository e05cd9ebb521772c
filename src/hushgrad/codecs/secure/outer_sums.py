"""The weighted sum of people's outer products: float32 factors, multiplied and added in float64."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hushgrad.base.buffers import F32, F64
from hushgrad.base.jit import kernel

# Up to this many values in the sum, the float64 copies that BLAS needs cost more than it saves.
_SMALL = 1 << 14
# A tile of sums fills eight vector registers, and so many people's factors stay in the nearest cache.
_TILE_ROWS, _TILE_COLUMNS, _PEOPLE = 4, 8, 32


def sum_outer(left: F32, right: F32, weights: F64, total: F64) -> None:
    """Write the flat sum into `total`. Whoever has the weight 0 is left out, finite or not."""
    matrix = total.reshape(left.shape[1], right.shape[1])
    if matrix.size <= _SMALL:
        _sum_in_tiles(left, right, weights, matrix)
        return
    with np.errstate(all="ignore"):
        np.dot(_scaled(left, weights).T, _scaled(right, np.sign(weights)), out=matrix)


@kernel
def _scaled(rows: F32, weights: F64) -> F64:
    scaled = np.empty(rows.shape)
    for person in range(len(rows)):
        weight = weights[person]
        for index in range(rows.shape[1]):
            scaled[person, index] = weight * rows[person, index] if weight else 0.0
    return scaled


@kernel
def _sum_in_tiles(left: F32, right: F32, weights: F64, matrix: F64) -> None:
    rows, columns = matrix.shape
    sums = np.zeros((rows + -rows % _TILE_ROWS, columns + -columns % _TILE_COLUMNS))
    lefts, rights = np.zeros((_PEOPLE, sums.shape[0])), np.zeros((_PEOPLE, sums.shape[1]), np.float32)
    held = 0
    for person in range(len(left)):
        weight = weights[person]
        if weight:
            for row in range(rows):
                lefts[held, row] = weight * left[person, row]
            for column in range(columns):
                rights[held, column] = right[person, column]
            held += 1
        if held == _PEOPLE or person == len(left) - 1:
            for row in range(0, rows, _TILE_ROWS):
                for column in range(0, columns, _TILE_COLUMNS):
                    _add_tile(sums, lefts, rights, row, column, held)
            held = 0
    for row in range(rows):
        for column in range(columns):
            matrix[row, column] = sums[row, column]


@intrinsic  # type: ignore[untyped-decorator]
def _add_tile(_: Any, sums: Any, lefts: Any, rights: Any, row: Any, column: Any, people: Any) -> Any:
    """`sums[row:, column:] += lefts[:people, row:].T @ rights[:people, column:]`, for one tile."""
    return types.void(sums, lefts, rights, *[types.intp] * 3), _emit_tile


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    sums, lefts, rights = (
        context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(3)
    )
    first_row, column, people = arguments[3:]
    wide, narrow, lanes = (
        ir.VectorType(kind, _TILE_COLUMNS) for kind in (ir.DoubleType(), ir.FloatType(), ir.IntType(32))
    )

    def pointer(array: Any, row: Any, column: Any, kind: Any) -> Any:
        offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
        return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())

    rows = [builder.add(first_row, first_row.type(offset)) for offset in range(_TILE_ROWS)]
    places = [pointer(sums, row, column, wide) for row in rows]
    totals = [cgutils.alloca_once_value(builder, builder.load(place, align=8)) for place in places]
    with cgutils.for_range(builder, people) as loop:
        line = builder.fpext(builder.load(pointer(rights, loop.index, column, narrow), align=4), wide)
        for row, total in zip(rows, totals, strict=True):
            factor = builder.load(pointer(lefts, loop.index, row, wide.element))
            first = builder.insert_element(wide(None), factor, row.type(0))
            term = builder.fmul(builder.shuffle_vector(first, first, lanes(None)), line, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    for place, total in zip(places, totals, strict=True):
        builder.store(builder.load(total), place, align=8)
