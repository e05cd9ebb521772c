"""Applying each tensor's cut and scale, over one span of the flat update."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F32, F64, I64, Bytes
from hushgrad.base.casts import u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import prefetch
from hushgrad.codecs.ternary.trits import PER_BYTE, TRITS

_WIDE_TRITS = TRITS.astype(np.float64)
_AHEAD = 256
"""How many values ahead memory is asked for."""


@kernel
def take_trits(
    values: F32, bounds: I64, cuts: F32, scales: F32, span: tuple[int, int], trits: NDArray[np.int8]
) -> None:
    """Write the signs of the values that reach their cut, and leave in `values` what those miss."""
    zero = np.float32(0)
    for tensor in range(bounds.size - 1):
        start, stop = max(bounds[tensor], span[0]), min(bounds[tensor + 1], span[1])
        part, signs, cut, scale = values[start:stop], trits[start:stop], cuts[tensor], scales[tensor]
        for index in range(part.size):
            value = part[index]
            up, down = value >= cut, value <= -cut
            signs[index] = np.int8(up) - np.int8(down)
            part[index] = value - (scale if up else zero) + (scale if down else zero)


@kernel
def add_trits(total: F64, bounds: I64, scales: F64, span: tuple[int, int], packed: Bytes) -> None:
    """Add each tensor's scale times its values, straight from their packed bytes."""
    for tensor in range(bounds.size - 1):
        start, stop, scale = max(bounds[tensor], span[0]), min(bounds[tensor + 1], span[1]), scales[tensor]
        first, end = -(-start // PER_BYTE), stop // PER_BYTE
        for index in range(first, end):
            at, byte = u64(PER_BYTE * index), packed[u64(index)]
            prefetch(total, PER_BYTE * index + _AHEAD)
            for digit in range(PER_BYTE):
                total[at + u64(digit)] += scale * _WIDE_TRITS[byte, digit]
        # The bytes at either end are shared with the neighbours.
        middle = min(PER_BYTE * first, stop)
        for edge in (range(start, middle), range(max(PER_BYTE * end, middle, start), stop)):
            for position in edge:
                total[position] += scale * _WIDE_TRITS[packed[position // PER_BYTE], position % PER_BYTE]
