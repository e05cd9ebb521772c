"""A matrix's strongest singular vectors, by subspace iteration (Halko, Martinsson and Tropp 2011)."""

from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, F64, I64
from hushgrad.base.casts import f32, i64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import LINE
from hushgrad.codecs.multilevel.thin import product, write_dots, write_scaled

_SKETCHED_ROWS = 2
"""The search starts from this many of the strongest rows for each component."""
_SAMPLED_SHARE, _SAMPLED_COLUMNS = 8, 32
"""A sample has one in so many columns, and at least so many for each component."""
_STRIP = LINE
"""Columns are sampled in strips of one cache line."""


class Components(NamedTuple):
    """A matrix is about the sum, over `vectors`' rows, of `sqrt(energy)` times left times right.

    `vectors` is `(rank, rows + width)`, two unit vectors a row. `energies` are squared singular values.
    """

    vectors: F32
    energies: F64


def strongest(matrix: F32, energies: F64, count: int, known: Components | None = None) -> Components:
    """About the `count` strongest components, found by adding to those that are `known`.

    `energies` lists the rows, then the columns. Of two rounds, only the last product reads the whole of a
    wide matrix: its strongest columns stand for it in the others.
    """
    rows, width = matrix.shape
    inverse = min(max(energies[:rows].max() ** -0.5, 2.0**-120), 2.0**120)
    if known:
        energies = energies - np.einsum("k,kl,kl->l", known.energies, known.vectors, known.vectors)
    else:
        known = Components(np.empty((0, rows + width), np.float32), np.empty(0))
    new, sample = count - known.energies.size, matrix
    strips = max(width // _SAMPLED_SHARE, _SAMPLED_COLUMNS * new) // _STRIP
    if 2 * strips * _STRIP <= width:
        by_strip = energies[rows : rows + width - width % _STRIP].reshape(-1, _STRIP).sum(axis=1)
        # With each strip as one item, the copy is four times as fast.
        items = matrix[:, : by_strip.size * _STRIP].view(f"V{matrix.itemsize * _STRIP}")
        sample = np.ascontiguousarray(items[:, np.sort(by_strip.argsort()[-strips:])]).view(np.float32)
    sketched = (-energies[:rows]).argsort()[: _SKETCHED_ROWS * new]
    basis, right, gram = _iterate(matrix, sample, sketched, *known, count, inverse)
    return Components(*_rotated(basis, right, *np.linalg.eigh(gram), inverse))


@kernel
def _iterate(
    matrix: F32, sample: F32, rows: I64, old: F32, energies: F64, count: int, inverse: float
) -> tuple[F32, F32, F64]:
    """An orthonormal basis, its product with `inverse * matrix`, and that product's Gram matrix.

    The basis starts with the `old` components' left vectors, and the search for the rest from these `rows`.
    """
    # The matrix's scale is divided out, half at a time, so that no float32 product overflows or vanishes.
    known, half = len(old), inverse**0.5
    basis, right = np.empty((count, len(matrix)), np.float32), np.empty((count, matrix.shape[1]), np.float32)
    for index in range(known):
        singular = f32(energies[index] ** 0.5 * inverse)
        for line in range(len(matrix)):
            basis[index, line] = old[index, line]
        for line in range(matrix.shape[1]):
            right[index, line] = singular * old[index, len(matrix) + line]
    probes = _sketch(sample, rows, count - known, inverse, half)
    write_dots(basis[known:], probes, sample)
    write_scaled(probes, i64(0), product(_orthonormalise(basis, known, half), sample), inverse)
    write_dots(basis[known:], probes, sample)
    write_scaled(right[known:], i64(0), product(_orthonormalise(basis, known, half), matrix), half)
    gram = np.empty((count, count), np.float32)
    write_dots(gram, right, right)
    return basis, right, gram.astype(np.float64)


@kernel(fastmath=True)
def _sketch(matrix: F32, rows: I64, width: int, inverse: float, half: float) -> F32:
    """Deal the given rows out to `width` sums, with scrambled signs: a count sketch.

    The signs come from a hash of the index, with multipliers from xxHash and MurmurHash3.
    """
    sums = np.zeros((width, matrix.shape[1]), np.float32)
    for index in range(rows.size):
        mixed = (index * 0x9E3779B1 ^ index >> 3) * 0x85EBCA6B
        factor = f32(inverse if (mixed ^ mixed >> 15) & 1 << 16 else -inverse)
        total, row = sums[index % width], matrix[rows[index]]
        for column in range(row.size):
            total[column] += factor * row[column]
    for index in range(width):
        for column in range(matrix.shape[1]):
            sums[index, column] *= f32(half)
    return sums


@kernel(fastmath=True)
def _orthonormalise(rows: F32, done: int, scale: float) -> F32:
    """Modified Gram-Schmidt, in place, past the rows that are `done`. Returns the new ones times `scale`.

    A row that adds no direction becomes zero.
    """
    (count, length), wide = rows.shape, rows.astype(np.float64)
    scaled = np.empty((count - done, length), np.float32)
    for index in range(done, count):
        row, before, after = wide[index], 0.0, 0.0
        for column in range(length):
            before += row[column] * row[column]
        # Rows that are done were rounded to float32, so once is not enough to remove them.
        for turn in range(index + done):
            basis, dot = wide[turn if turn < index else turn - index], 0.0
            for column in range(length):
                dot += row[column] * basis[column]
            for column in range(length):
                row[column] -= dot * basis[column]
        for column in range(length):
            after += row[column] * row[column]
        factor = after**-0.5 if after > 1e-14 * before else 0.0
        for column in range(length):
            row[column] *= factor
            rows[index, column], scaled[index - done, column] = row[column], scale * row[column]
    return scaled


@kernel
def _rotated(basis: F32, right: F32, found: F64, axes: F64, inverse: float) -> tuple[F32, F64]:
    """The components, strongest first, from the eigenvalues and eigenvectors of the Gram matrix."""
    (count, rows), energies = basis.shape, np.empty(found.size)
    to_left, to_right = np.empty((count, count), np.float32), np.empty((count, count), np.float32)
    for index in range(count):
        energy = max(found[count - 1 - index], 1e-12 * found[count - 1] + 1e-30)
        energies[index] = energy / inverse**2
        for line in range(count):
            to_left[index, line] = axes[line, count - 1 - index]
            to_right[index, line] = axes[line, count - 1 - index] / np.sqrt(energy)
    vectors = np.empty((count, rows + right.shape[1]), np.float32)
    write_scaled(vectors, i64(0), product(to_left, basis), 1.0)
    write_scaled(vectors, rows, product(to_right, right), 1.0)
    return vectors, energies
