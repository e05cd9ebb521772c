"""A matrix's low-rank part: coding its factors, and adding it back.

The factors are one plane with a row per component: its left vector, then its right vector.
"""

import math
import struct

import numpy as np

from hushgrad.base.buffers import F32, F64, Bytes
from hushgrad.base.casts import f32
from hushgrad.base.jit import kernel
from hushgrad.codecs.multilevel.ans import LIMIT
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.planes import Plane, Rounded, coded_step, read_plane, step_code
from hushgrad.codecs.multilevel.products import add_product
from hushgrad.codecs.multilevel.rate_control import Allowance, fitted
from hushgrad.codecs.multilevel.subspace import Components
from hushgrad.codecs.multilevel.vectors import Reader

MOST_RANK = 128
NO_FACTORS = b"\0"
_GAIN = struct.Struct("<H")
_WEIGHTS = np.ldexp(16 - np.arange(256) % 8, -4 - np.arange(256) // 8).astype(np.float32)
"""What a component's weight byte stands for: eight values to an octave, from 1 downwards."""


def most_rank(block: Block) -> int:
    return min(MOST_RANK, block.rows, block.width, LIMIT // (block.rows + block.width)) * block.is_matrix


@kernel
def _weigh(vectors: F32, energies: F64, rank: int, rows: int, gain: float) -> Bytes:
    """Each component's weight byte. Both its vectors are scaled, in place, to about `singular / gain`."""
    codes = np.empty(rank, np.uint8)
    for index in range(rank):
        length, code = np.sqrt(energies[index]) / gain, 0
        while code < 255 and _WEIGHTS[code] * length > 1:
            code += 1
        codes[index], left, right = code, vectors[index, :rows], vectors[index, rows:]
        for line in range(left.size):
            left[line] /= _WEIGHTS[code]
        for line in range(right.size):
            right[line] *= f32(length)
    return codes


class Factors:
    """The first `rank` components as a plane, scaled so that resolution 0 rounds both vectors with `step`."""

    def __init__(self, block: Block, components: Components, rank: int, step: float) -> None:
        self._block, (vectors, energies) = block, components
        gain_code = step_code(max(step, 4 * math.sqrt(energies[0]) / LIMIT))
        self._gain = coded_step(gain_code)
        self._codes = _weigh(vectors, energies, rank, block.rows, self._gain)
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
    add_product(block.view(target), factors, _WEIGHTS[codes], gain * rounded.step * rounded.step, weight)
