"""Float32 matrix products that give the same bits on every machine.

BLAS does not: it orders and fuses its sums to suit the processor, and starts threads of its own. Here each
entry is a running sum of rounded products, in order of depth.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hushgrad.arrays import F32, F64
from hushgrad.kernels.jit import kernel

_TILE_ROWS, _TILE_COLUMNS = 4, 32
_BAND_ROWS = 32
# A low-rank part saturates here, so that taking it from a residual cannot overflow.
_LARGEST = 1e38


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """A tile of sums held in vector registers, which LLVM does not find by itself in plain loops."""
    out, a, b = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(3))
    row, column, a_depth, b_depth, b_column, depth = arguments[3:]
    index = row.type
    vector, lanes = ir.VectorType(ir.FloatType(), _TILE_COLUMNS), ir.VectorType(ir.IntType(32), _TILE_COLUMNS)

    def pointer(array: Any, row: Any, column: Any) -> Any:
        width = builder.extract_value(array.shape, 1)
        return builder.gep(array.data, [builder.add(builder.mul(row, width), column)])

    def vector_at(array: Any, row: Any, column: Any) -> Any:
        return builder.bitcast(pointer(array, row, column), vector.as_pointer())

    last_row = builder.sub(builder.extract_value(a.shape, 0), index(1))
    rows = [builder.add(row, index(offset)) for offset in range(_TILE_ROWS)]
    a_rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows]
    places = [vector_at(out, row, column) for row in rows]
    sums = [cgutils.alloca_once_value(builder, builder.load(place, align=4)) for place in places]
    with cgutils.for_range(builder, depth) as loop:
        line = builder.load(vector_at(b, builder.add(b_depth, loop.index), b_column), align=4)
        for a_row, total in zip(a_rows, sums, strict=True):
            factor = builder.load(pointer(a, a_row, builder.add(a_depth, loop.index)))
            first = builder.insert_element(vector(None), factor, index(0))
            term = builder.fmul(builder.shuffle_vector(first, first, lanes(None)), line)
            builder.store(builder.fadd(builder.load(total), term), total)
    for place, total in zip(places, sums, strict=True):
        builder.store(builder.load(total), place, align=4)


@intrinsic  # type: ignore[untyped-decorator]
def _add_tile(
    _: Any,
    out: Any,
    a: Any,
    b: Any,
    row: Any,
    column: Any,
    a_depth: Any,
    b_depth: Any,
    b_column: Any,
    depth: Any,
) -> Any:
    if all(array.layout == "C" and array.dtype == types.float32 for array in (out, a, b)):
        return types.void(out, a, b, *[types.intp] * 6), _emit_tile
    return None


@kernel
def _padded_product(a: F32, b: F32) -> F32:
    """`a @ b`, in the corner of an array of whole tiles."""
    rows, (depth, columns) = a.shape[0], b.shape
    if a.shape[1] != depth:
        raise ValueError("the matrices' shapes do not fit")
    out = np.zeros((rows + -rows % _TILE_ROWS, columns + -columns % _TILE_COLUMNS), np.float32)
    whole = columns - columns % _TILE_COLUMNS
    # Few rows of a wide `b` are read at once, so that the processor can fetch ahead in each.
    stretch = 32 if columns > 128 else 1024
    edge = np.zeros((stretch if whole < columns else 0, _TILE_COLUMNS), np.float32)
    band = 128 if columns > 128 else _TILE_ROWS * 4
    for first_row in range(0, rows, band):
        for start in range(0, depth, stretch):
            count, end_row = min(stretch, depth - start), min(first_row + band, rows)
            for column in range(0, whole, _TILE_COLUMNS):
                for row in range(first_row, end_row, _TILE_ROWS):
                    _add_tile(out, a, b, row, column, start, start, column, count)
            if whole < columns:
                for line in range(count):
                    for column in range(columns - whole):
                        edge[line, column] = b[np.uint64(start + line), np.uint64(whole + column)]
                for row in range(first_row, end_row, _TILE_ROWS):
                    _add_tile(out, a, edge, row, whole, start, 0, 0, count)
    return out


def product(a: F32, b: F32) -> F32:
    """`a @ b`."""
    return _padded_product(np.ascontiguousarray(a), np.ascontiguousarray(b))[: len(a), : b.shape[1]]


@kernel
def add_product(target: F32 | F64, a: F32, b: F32, scale: float, weight: float) -> None:
    """`target += weight * (scale * (a @ b))`, a band of rows at a time."""
    for first in range(0, a.shape[0], _BAND_ROWS):
        band = _padded_product(a[first : first + _BAND_ROWS], b)
        for row in range(min(_BAND_ROWS, a.shape[0] - first)):
            line, terms = target[first + row], band[row]
            for column in range(line.size):
                line[column] += weight * min(max(scale * terms[column], -_LARGEST), _LARGEST)
