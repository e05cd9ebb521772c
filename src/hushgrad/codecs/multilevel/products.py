"""Float32 matrix products that give the same bits on every machine.

BLAS does not: it orders and fuses its sums to suit the processor, and starts threads of its own. Here each
entry is a running sum of rounded products, in order of depth.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from hushgrad.base.buffers import F32, F64
from hushgrad.base.casts import i64, u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import prefetch

_TILE_ROWS, _TILE_COLUMNS = 4, 32 if "+avx512f" in codegen.get_host_cpu_features() else 16
"""A tile of sums fills eight vector registers. Its shape changes no result."""
_PIECE, _PIECE_COLUMNS = 1 << 14, 512
"""The right-hand matrix is taken in pieces of about this many values and columns, which fit the cache."""
_LARGEST = 1e38
"""A low-rank part saturates here, so that taking it from a residual cannot overflow."""


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """A tile of sums held in vector registers, which LLVM does not find by itself in plain loops."""
    out, a, panels = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(3))
    row, column, a_depth, first_line, depth = arguments[3:]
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
    pointers = [vector_at(out, row, column) for row in rows]
    fresh = builder.icmp_signed("==", a_depth, index(0))
    before = [builder.select(fresh, vector(None), builder.load(address, align=4)) for address in pointers]
    sums = [cgutils.alloca_once_value(builder, each) for each in before]
    with cgutils.for_range(builder, depth) as loop:
        line = builder.load(vector_at(panels, builder.add(first_line, loop.index), index(0)), align=4)
        for a_row, total in zip(a_rows, sums, strict=True):
            factor = builder.load(pointer(a, a_row, builder.add(a_depth, loop.index)))
            first = builder.insert_element(vector(None), factor, index(0))
            term = builder.fmul(builder.shuffle_vector(first, first, lanes(None)), line)
            builder.store(builder.fadd(builder.load(total), term), total)
    for address, total in zip(pointers, sums, strict=True):
        builder.store(builder.load(total), address, align=4)


@intrinsic  # type: ignore[untyped-decorator]
def _add_tile(
    _: Any, out: Any, a: Any, panels: Any, row: Any, column: Any, start: Any, line: Any, depth: Any
) -> Any:
    """`out[row:, column:] += a[row:, start:][:, :depth] @ panels[line:][:depth]`, for one tile.

    Where `start` is 0, the tile's old values are ignored.
    """
    if all(array.layout == "C" and array.dtype == types.float32 for array in (out, a, panels)):
        return types.void(out, a, panels, *[types.intp] * 5), _emit_tile
    return None


@intrinsic  # type: ignore[untyped-decorator]
def copy_values(_: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """Copy float32 values between flat indices of contiguous arrays. A short loop would go one by one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into, out_of = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 2))
        pointers = builder.gep(into.data, [arguments[1]]), builder.gep(out_of.data, [arguments[3]])
        cgutils.raw_memcpy(builder, *pointers, arguments[4], 4)

    return types.void(target, types.intp, source, types.intp, types.intp), emit


@kernel
def _fetch_tile(matrix: F32 | F64, row: int, column: int) -> None:
    for line in range(row, row + _TILE_ROWS):
        for offset in range(0, _TILE_COLUMNS, 64 // matrix.itemsize):
            prefetch(matrix, line * matrix.shape[1] + column + offset)


@kernel
def _padded_zeros(rows: int, columns: int) -> F32:
    return np.zeros((rows + -rows % _TILE_ROWS, columns + -columns % _TILE_COLUMNS), np.float32)


@kernel
def _pack(b: F32, start: int, depth: int, first: int, width: int, panels: F32) -> None:
    """Copy a piece of `b` as panels one tile wide. Columns past its edge keep stale values, never used."""
    for line in range(depth):
        source = b[start + line, first : first + width]
        for panel in range(width // _TILE_COLUMNS):
            to = (panel * depth + line) * _TILE_COLUMNS
            copy_values(panels, to, source, panel * _TILE_COLUMNS, _TILE_COLUMNS)
        for column in range(width - width % _TILE_COLUMNS, width):
            panels[u64(width // _TILE_COLUMNS * depth + line), column % _TILE_COLUMNS] = source[u64(column)]


@kernel
def _padded_product(a: F32, b: F32) -> F32:
    out, most = _padded_zeros(a.shape[0], b.shape[1]), min(b.shape[1], _PIECE_COLUMNS)
    across = -(-most // _TILE_COLUMNS)
    stretch = min(_PIECE // (across * _TILE_COLUMNS), b.shape[0])
    panels = _padded_zeros(across * stretch, i64(_TILE_COLUMNS))
    for first in range(0, b.shape[1], most):
        for start in range(0, b.shape[0], stretch):
            width, depth = min(most, b.shape[1] - first), min(stretch, b.shape[0] - start)
            _pack(b, start, depth, first, width, panels)
            for row in range(0, a.shape[0], _TILE_ROWS):
                for column in range(0, width, _TILE_COLUMNS):
                    if row < depth:
                        _fetch_tile(b, start + depth + row, first + column)
                    _add_tile(
                        out, a, panels, row, first + column, start, column // _TILE_COLUMNS * depth, depth
                    )
    return out


@kernel
def _add_product(target: F32 | F64, a: F32, b: F32, scale: float, weight: float) -> None:
    depth, most = b.shape[0], min(b.shape[1], _PIECE_COLUMNS)
    out = _padded_zeros(i64(_TILE_ROWS), most)
    panels = _padded_zeros(out.shape[1] // _TILE_COLUMNS * depth, i64(_TILE_COLUMNS))
    for first in range(0, b.shape[1], most):
        width = min(most, b.shape[1] - first)
        _pack(b, i64(0), depth, first, width, panels)
        for row in range(0, a.shape[0], _TILE_ROWS):
            band = a[row : row + _TILE_ROWS]
            for column in range(0, width, _TILE_COLUMNS):
                _fetch_tile(target, row + _TILE_ROWS, first + column)
                _add_tile(out, band, panels, 0, column, 0, column // _TILE_COLUMNS * depth, depth)
            for offset in range(band.shape[0]):
                line, terms = target[row + offset, first : first + width], out[offset]
                for column in range(width):
                    term = scale * terms[column]
                    term = term if term < _LARGEST else _LARGEST
                    line[column] += weight * (term if term > -_LARGEST else -_LARGEST)


def _operands(a: F32, b: F32) -> tuple[F32, F32]:
    # Tiles are not bounds-checked.
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}")
    return np.ascontiguousarray(a), np.ascontiguousarray(b)


def product(a: F32, b: F32) -> F32:
    """`a @ b`."""
    return _padded_product(*_operands(a, b))[: len(a), : b.shape[1]]


def add_product(target: F32 | F64, a: F32, b: F32, scale: float, weight: float) -> None:
    """`target += weight * (scale * (a @ b))`, with no copy as large as `target`."""
    _add_product(target, *_operands(a, b), scale, weight)
