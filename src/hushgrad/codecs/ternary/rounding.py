"""Applying each tensor's cut and scale, over one span of the flat update."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F32, F64, I64, Bytes
from hushgrad.base.casts import u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import prefetch
from hushgrad.codecs.ternary.trits import PER_BYTE, TRITS, ZEROS

_WIDE_TRITS = TRITS.astype(np.float64)
_PER_WORD, _ZERO_WORD = 8 * PER_BYTE, u64(ZEROS * 0x0101010101010101)
_WORDS_AHEAD = 12
"""How far ahead memory is asked for."""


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
def add_trits(total: F64, bounds: I64, scales: F64, offset: int, packed: Bytes) -> None:
    """Add each tensor's scale times its values, straight from packed bytes that begin at value `offset`."""
    part, words = total[offset:], packed[: packed.size // 8 * 8].view(np.uint64)
    for tensor in range(np.searchsorted(bounds, offset, "right") - 1, bounds.size - 1):
        start, stop = (
            max(bounds[tensor] - offset, 0),
            min(bounds[tensor + 1] - offset, PER_BYTE * packed.size),
        )
        if start > stop:
            return
        first, end, scale = -(-start // _PER_WORD), stop // _PER_WORD, scales[tensor]
        for word in range(first, end):
            # Dead units leave long stretches of zeros, whose part of the total need not even be fetched.
            if words[u64(min(word + _WORDS_AHEAD, end - 1))] != _ZERO_WORD:
                for line in range(0, _PER_WORD, 8):
                    prefetch(part, _PER_WORD * (word + _WORDS_AHEAD) + line)
            if words[u64(word)] != _ZERO_WORD:
                for index in range(8 * word, 8 * word + 8):
                    at, byte = u64(PER_BYTE * index), packed[u64(index)]
                    for digit in range(PER_BYTE):
                        part[at + u64(digit)] += scale * _WIDE_TRITS[byte, digit]
        # The words at either end are shared with the neighbours.
        middle = min(_PER_WORD * first, stop)
        for edge in (range(start, middle), range(max(_PER_WORD * end, middle), stop)):
            for position in edge:
                part[position] += scale * _WIDE_TRITS[packed[position // PER_BYTE], position % PER_BYTE]
