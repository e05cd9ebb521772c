"""A matrix's low-rank part: coding its factors, and adding it back.

The factors are one plane with a row per component: its left vector, then its right vector.
"""

import math
import struct

import numpy as np

from hushgrad.base.buffers import F32, F64, Bytes
from hushgrad.base.thin_products import add_product
from hushgrad.codecs.multilevel.ans import LIMIT
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.planes import Plane, Rounded, coded_step, read_plane, step_code
from hushgrad.codecs.multilevel.rate_control import Allowance, fitted
from hushgrad.codecs.multilevel.subspace import Components
from hushgrad.codecs.multilevel.vectors import Reader

MOST_RANK = 128
NO_FACTORS = b"\0"
_GAIN = struct.Struct("<H")
_WEIGHTS = np.ldexp(16 - np.arange(256) % 8, -4 - np.arange(256) // 8).astype(np.float32)
"""What a component's weight byte stands for: eight values to an octave, from 1 downwards."""
_LARGEST = 1e38
"""A low-rank part saturates here, so that taking it from a residual cannot overflow."""


def most_rank(block: Block) -> int:
    return min(MOST_RANK, block.rows, block.width, LIMIT // (block.rows + block.width)) * block.is_matrix


def _weighed(components: Components, rank: int, gain: float) -> tuple[F32, Bytes]:
    """Each component's two vectors in a row, both scaled to about `singular / gain`, and its weight byte."""
    (left, right, energies), rows = components, components.left.shape[1]
    lengths = np.sqrt(energies[:rank, None]) / gain
    codes = (_WEIGHTS[:-1] * lengths > 1).sum(axis=1, dtype=np.uint8)
    vectors = np.empty((rank, rows + right.shape[1]), np.float32)
    np.divide(left[:rank], _WEIGHTS[codes, None], out=vectors[:, :rows])
    np.multiply(right[:rank], lengths.astype(np.float32), out=vectors[:, rows:])
    return vectors, codes


class Factors:
    """The first `rank` components as a plane, scaled so that resolution 0 rounds both vectors with `step`."""

    def __init__(self, block: Block, components: Components, rank: int, step: float) -> None:
        gain_code = step_code(max(step, 4 * math.sqrt(components.energies[0]) / LIMIT))
        self._block, self._gain = block, coded_step(gain_code)
        vectors, self._codes = _weighed(components, rank, self._gain)
        self.header = bytes([rank]) + _GAIN.pack(gain_code) + self._codes.tobytes()
        self.plane = Plane(vectors.ravel(), Block.matrix(0, rank, vectors.shape[1]), 0)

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
    left, right = factors[:, : block.rows].T * _WEIGHTS[codes], factors[:, block.rows :]
    matrix, scale = block.view(target), gain * rounded.step * rounded.step
    # As a float32, a scale near the ends of the range would overflow or lose bits.
    wide = matrix if matrix.dtype == np.float64 or 1 / _LARGEST < scale < _LARGEST else np.zeros(matrix.shape)
    add_product(wide, left, right, weight, scale=scale, most=_LARGEST, fused=False)
    if wide is not matrix:
        matrix += wide
