"""A matrix's low-rank part: finding it, coding its factors, and adding it back.

The factors are one plane with a row per component: its left vector, then its right vector.
"""

import struct
from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, F64, Bytes
from hushgrad.codecs.multilevel import subspace
from hushgrad.codecs.multilevel.ans import LIMIT
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.budget import Allowance, fitted
from hushgrad.codecs.multilevel.planes import Plane, Rounded, coded_step, read_plane, step_code
from hushgrad.codecs.multilevel.products import add_product, product
from hushgrad.codecs.multilevel.vectors import Reader

MOST_RANK = 128
NO_FACTORS = b"\0"
_SKETCHED_ROWS = 4
"""The search starts from this many of the strongest rows for each component."""
_SAMPLED_SHARE, _SAMPLED_COLUMNS = 4, 16
"""A sample has one in so many columns, at least so many for each component, and at least two for each row.
On real updates that adds about 1% to the error."""
_GAIN = struct.Struct("<H")
_WEIGHTS = np.ldexp(16 - np.arange(256) % 8, -4 - np.arange(256) // 8).astype(np.float32)
"""What a component's weight byte stands for: eight values to an octave, from 1 downwards."""


class Components(NamedTuple):
    """A matrix is about the sum, over `vectors`' rows, of `sqrt(energy)` times left times right.

    `vectors` is `(rank, rows + width)`, two unit vectors a row. `energies` are squared singular values.
    """

    vectors: F32
    energies: F64


def most_rank(block: Block) -> int:
    return min(MOST_RANK, block.rows, block.width, LIMIT // (block.rows + block.width)) * block.is_matrix


def strongest(matrix: F32, energies: F64, count: int, sampled: bool = False) -> Components:
    """About the `count` strongest singular vectors, from one round of subspace iteration.

    `energies` lists the rows, then the columns. If `sampled`, the strongest columns stand for a wide matrix
    in the first half of the round.
    """
    row_energies, column_energies = energies[: len(matrix)], energies[len(matrix) :]
    width = max(matrix.shape[1] // _SAMPLED_SHARE, _SAMPLED_COLUMNS * count, 2 * len(matrix))
    sample = (
        subspace.strongest_columns(matrix, column_energies, width)
        if sampled and 2 * width <= matrix.shape[1]
        else matrix
    )
    # The matrix's scale is divided out, half at a time, so that no float32 product overflows or vanishes.
    inverse = min(max(row_energies.max() ** -0.5, 2.0**-120), 2.0**120)
    half = inverse**0.5
    rows = np.argsort(-row_energies, kind="stable")[: _SKETCHED_ROWS * count]
    probes = subspace.transposed(subspace.sketch(sample, rows, count, inverse), half)
    basis = subspace.transposed(np.ascontiguousarray(product(sample, probes)), 1.0)
    subspace.orthonormalise(basis)
    right = product(basis * np.float32(half), matrix) * np.float32(half)
    energies, axes = np.linalg.eigh(product(right, subspace.transposed(right, 1.0)).astype(np.float64))
    energies, axes = np.maximum(energies[::-1], 1e-12 * energies[-1] + 1e-30), axes.T[::-1]
    left = product(axes.astype(np.float32), basis)
    right = product((axes / np.sqrt(energies)[:, None]).astype(np.float32), right)
    return Components(np.hstack([left, right]), energies / inverse**2)


class Factors:
    """The first `rank` components as a plane, scaled so that resolution 0 rounds both vectors with `step`."""

    def __init__(self, block: Block, components: Components, rank: int, step: float) -> None:
        self._block, singular = block, np.sqrt(components.energies[:rank])
        self._gain = coded_step(step_code(max(step, 4 * singular[0] / LIMIT)))
        self._codes = np.minimum(np.searchsorted(-_WEIGHTS, -self._gain / singular), 255).astype(np.uint8)
        self.header = bytes([rank]) + _GAIN.pack(step_code(self._gain)) + self._codes.tobytes()
        vectors = components.vectors[:rank]
        vectors[:, : block.rows] /= _WEIGHTS[self._codes, None]
        vectors[:, block.rows :] *= (singular / self._gain).astype(np.float32)[:, None]
        self.plane = Plane(vectors.ravel(), Block.matrix(0, *vectors.shape), 0)

    def take_out(self, values: F32, resolution: float, allowance: Allowance) -> bytes:
        """Code the factors, and subtract from `values` the matrix that they decode to."""
        draft = fitted(self.plane, resolution, allowance)
        if not draft.size:
            return NO_FACTORS
        _add(values, self._block, draft.rounded, self._codes, self._gain, -1.0)
        return self.header + draft.hidden + draft.integers


def add_back(total: F32 | F64, block: Block, reader: Reader, weight: float) -> None:
    if rank := min(reader.take(1)[0], most_rank(block)):
        gain = coded_step(*_GAIN.unpack(reader.take(_GAIN.size)))
        codes = np.frombuffer(reader.take(rank), np.uint8)
        rounded = read_plane(reader, reader, Block.matrix(0, rank, block.rows + block.width))
        _add(total, block, rounded, codes, gain, weight)


def _add(target: F32 | F64, block: Block, rounded: Rounded, codes: Bytes, gain: float, weight: float) -> None:
    factors = np.zeros((codes.size, block.rows + block.width), np.float32)
    rounded.add_to(factors.ravel(), 1 / rounded.step)
    left = subspace.transposed(factors[:, : block.rows] * _WEIGHTS[codes, None], 1.0)
    right = np.ascontiguousarray(factors[:, block.rows :])
    add_product(block.view(target), left, right, gain * rounded.step * rounded.step, weight)
