"""Applying each tensor's cut and scale, over one span of the flat update."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F32, F64, I64, Bytes
from hushgrad.base.casts import u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import prefetch
from hushgrad.base.scratch import empty
from hushgrad.codecs.ternary.trits import PER_BYTE, TRITS

_TRIT_WORDS = np.pad(TRITS, ((0, 0), (0, 8 - PER_BYTE))).view("<u8").ravel()
"""Each byte's values as the first bytes of a word, so that one store unpacks them."""
_RUN = 64
"""How many bytes are unpacked at once."""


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
    trits, tensor = empty(PER_BYTE * _RUN + 8, np.int8), np.searchsorted(bounds, offset, "right") - 1
    filled = u64(0)
    for first in range(0, packed.size, _RUN):
        run, start = packed[first : first + _RUN], offset + PER_BYTE * first
        # Dead units leave long stretches of zeros, whose part of the total need not even be fetched.
        busy, filled = filled != 0, u64(0)
        for index in range(run.size):
            word = _TRIT_WORDS[run[index]]
            filled |= word
            for byte in range(8):
                trits[u64(PER_BYTE * index) + u64(byte)] = word >> u64(8 * byte)
            if busy:
                prefetch(total, start + PER_BYTE * (index + _RUN))
        at, stop = start, min(start + PER_BYTE * run.size, bounds[-1])
        while filled and at < stop:
            while bounds[tensor + 1] <= at:
                tensor += 1
            part, signs, scale = (
                total[at : min(bounds[tensor + 1], stop)],
                trits[at - start :],
                scales[tensor],
            )
            for index in range(part.size):
                part[index] += scale * signs[index]
            at += part.size
