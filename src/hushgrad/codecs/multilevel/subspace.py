"""Steps of the search for a matrix's strongest directions (Halko, Martinsson and Tropp 2011)."""

import numpy as np

from hushgrad.base.buffers import F32, F64, I64
from hushgrad.base.casts import f32, u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import prefetch
from hushgrad.codecs.multilevel.products import copy_values

_STRIP = 16
"""Columns are sampled in strips of one cache line."""


def strongest_columns(matrix: F32, energies: F64, count: int) -> F32:
    """About `count` columns: the strips with the most energy."""
    by_strip = energies[: energies.size // _STRIP * _STRIP].reshape(-1, _STRIP).sum(axis=1)
    return _strips(matrix, np.sort(np.argsort(-by_strip, kind="stable")[: count // _STRIP]))


@kernel
def _strips(matrix: F32, strips: I64) -> F32:
    out = np.empty((len(matrix), strips.size * _STRIP), np.float32)
    for row in range(len(matrix)):
        for index in range(strips.size):
            start = row * matrix.shape[1] + strips[index] * _STRIP
            prefetch(matrix, start + 2 * matrix.shape[1])
            copy_values(out, (row * strips.size + index) * _STRIP, matrix, start, _STRIP)
    return out


@kernel(fastmath=True)
def sketch(matrix: F32, rows: I64, width: int, scale: float) -> F32:
    """Deal the given rows out to `width` sums, with scrambled signs: a count sketch.

    The signs come from a hash of the index, with multipliers from xxHash and MurmurHash3.
    """
    sums = np.zeros((width, matrix.shape[1]), np.float32)
    for index in range(rows.size):
        mixed = (index * 0x9E3779B1 ^ index >> 3) * 0x85EBCA6B
        factor = f32(scale if (mixed ^ mixed >> 15) & 1 << 16 else -scale)
        total, row = sums[index % width], matrix[rows[index]]
        for column in range(row.size):
            total[column] += factor * row[column]
    return sums


@kernel
def transposed(matrix: F32, scale: float) -> F32:
    out = np.empty((matrix.shape[1], matrix.shape[0]), np.float32)
    for first in range(0, matrix.shape[0], 16):
        for column in range(matrix.shape[1]):
            for row in range(first, min(first + 16, matrix.shape[0])):
                out[column, u64(row)] = f32(scale) * matrix[u64(row), column]
    return out


@kernel(fastmath=True)
def orthonormalise(rows: F32) -> None:
    """Modified Gram-Schmidt, in place. A row that adds no direction becomes zero."""
    count, length = rows.shape
    wide = np.empty((count, length))
    for index in range(count):
        row, before, after = wide[index], 0.0, 0.0
        for column in range(length):
            row[column] = rows[index, column]
            before += row[column] * row[column]
        for earlier in range(index):
            basis, dot = wide[earlier], 0.0
            for column in range(length):
                dot += row[column] * basis[column]
            for column in range(length):
                row[column] -= dot * basis[column]
        for column in range(length):
            after += row[column] * row[column]
        factor = after**-0.5 if after > 1e-14 * before else 0.0
        for column in range(length):
            row[column] *= factor
            rows[index, column] = row[column]
