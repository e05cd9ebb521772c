"""A matrix's strongest singular vectors, by subspace iteration (Halko, Martinsson and Tropp 2011)."""

from functools import cache
from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, F64, I64
from hushgrad.base.casts import u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import LINE, prefetch
from hushgrad.base.scratch import empty
from hushgrad.base.thin_products import dots, product

_SKETCHED_ROWS = 2
"""The search starts from this many of the strongest rows for each component."""
_SAMPLED_SHARE, _SAMPLED_COLUMNS = 8, 32
"""A sample has one in so many columns, and at least so many for each component."""
_STRIP, _ROWS_AHEAD = LINE, 4
"""Columns are sampled in strips of one cache line."""
_MOST_SCALING = 2.0**100
"""The entries of a unit vector stay normal float32 numbers when they are scaled by this."""


class Components(NamedTuple):
    """A matrix is about `(left.T * sqrt(energies)) @ right`. Both have a unit vector in each row."""

    left: F32
    right: F32
    energies: F64


def strongest(matrix: F32, lines: F64, count: int, known: Components | None = None) -> Components:
    """About the `count` strongest components, found by adding to those that are `known`.

    `lines` has the energy that those leave in each row, then in each column. Of two rounds, only the last
    product reads the whole of a wide matrix: its strongest columns stand for it in the others.
    """
    rows, done = len(matrix), known.energies.size if known else 0
    by_strength = (-lines[:rows]).argsort()
    # The matrix's scale is divided out, so that no float32 product overflows or vanishes.
    top = float(known.energies[0] if known else lines[by_strength[0]])
    inverse = min(max(top**-0.5, 1 / _MOST_SCALING), _MOST_SCALING)
    basis, sample = np.empty((count, rows), np.float32), _sample(matrix, lines[rows:], count - done)
    if known:
        basis[:done] = known.left
    sketched = sample[by_strength[: _SKETCHED_ROWS * (count - done)]]
    probes = product(_count_sketch(count - done, len(sketched)) * inverse, sketched)
    for source in sample, matrix:
        probes *= inverse**0.5
        probes = product(_extend_basis(basis, dots(probes, sample), inverse), source)
    return _rotated(basis, probes, known, inverse)


def _rotated(basis: F32, new: F32, known: Components | None, inverse: float) -> Components:
    """The components within the `basis`, whose last rows times `inverse * matrix` are `new`."""
    done, lengths = len(basis) - len(new), np.ones(len(basis))
    right = np.concatenate([known.right, new]) if known else new
    if known:
        lengths[:done] = np.sqrt(known.energies) * inverse
    # `eigh` reads only the lower triangle, where the known components are orthogonal.
    gram = np.diag(lengths**2)
    gram[done:] = dots(new, right) * lengths
    found, axes = np.linalg.eigh(gram)
    energies, turn = np.maximum(found[::-1], 1e-12 * found[-1] + 1e-30), axes.T[::-1]
    unit_right = product(turn * lengths / np.sqrt(energies)[:, None], right)
    return Components(product(turn, basis), unit_right, energies / inverse**2)


def _sample(matrix: F32, by_column: F64, components: int) -> F32:
    """The strongest strips of columns, or the matrix itself if those would be half of it."""
    width = by_column.size
    strips = max(width // _SAMPLED_SHARE, _SAMPLED_COLUMNS * components) // _STRIP
    if 2 * strips * _STRIP > width:
        return matrix
    by_strip = by_column[: width - width % _STRIP].reshape(-1, _STRIP) @ np.ones(_STRIP)
    chosen = by_strip.argpartition(-strips)[-strips:]
    chosen.sort()
    _copy_strips(matrix, chosen, sample := np.empty((len(matrix), strips * _STRIP), np.float32))
    return sample


@kernel
def _copy_strips(matrix: F32, strips: I64, sample: F32) -> None:
    for row in range(len(matrix)):
        for place in range(strips.size):
            first = strips[place] * _STRIP
            ahead = (row + _ROWS_AHEAD) * matrix.shape[1] + first
            prefetch(matrix, ahead)
            prefetch(matrix, ahead + _STRIP - 1)
            for column in range(_STRIP):
                sample[row, u64(place * _STRIP + column)] = matrix[row, u64(first + column)]


@cache
def _count_sketch(sums: int, rows: int) -> F32:
    """The matrix that deals `rows` out to `sums`, with scrambled signs.

    The signs come from a hash of the index, with multipliers from xxHash and MurmurHash3.
    """
    index, sketch = np.arange(rows), np.zeros((sums, rows), np.float32)
    mixed = (index * 0x9E3779B1 ^ index >> 3) * 0x85EBCA6B
    sketch[index % sums, index] = np.where((mixed ^ mixed >> 15) & 1 << 16, 1, -1)
    return sketch


@kernel(fastmath=True)
def _extend_basis(basis: F32, new: F32, scale: float) -> F32:
    """End `basis` with the `new` rows, by modified Gram-Schmidt. They become `scale` times those of `basis`.

    A row that adds no direction becomes zero.
    """
    (count, length), done = basis.shape, len(basis) - len(new)
    wide = empty((count, length), np.float64)
    for index in range(count):
        row, source = wide[index], basis[index] if index < done else new[index - done]
        before = after = 0.0
        for column in range(length):
            row[column] = source[column]
            before += row[column] * row[column]
        if index < done:
            continue
        # Rows that are done were rounded to float32, so once is not enough to remove them.
        for turn in range(index + done):
            other, dot = wide[turn if turn < index else turn - index], 0.0
            for column in range(length):
                dot += row[column] * other[column]
            for column in range(length):
                row[column] -= dot * other[column]
        for column in range(length):
            after += row[column] * row[column]
        factor = after**-0.5 if after > 1e-14 * before else 0.0
        for column in range(length):
            row[column] *= factor
            basis[index, column], source[column] = row[column], scale * row[column]
    return new
