"""Five values from {-1, 0, 1} in a byte, as base-3 digits with the first value lowest."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import Bytes
from hushgrad.base.jit import kernel
from hushgrad.base.scratch import empty

PER_BYTE = 5
TRITS = (np.arange(3**PER_BYTE)[:, None] // 3 ** np.arange(PER_BYTE) % 3 - 1).astype(np.int8)
"""The values that each byte stands for."""
ZEROS = 3**PER_BYTE // 2  # the byte for five zeros
_RUN = PER_BYTE * 1024


@kernel
def pack_trits(trits: NDArray[np.int8]) -> Bytes:
    """Zeros fill up the last byte."""
    packed, full = empty(-(-trits.size // PER_BYTE), np.uint8), trits.size - trits.size % PER_BYTE
    numbers = empty(_RUN, np.uint8)
    for start in range(0, full, _RUN):
        run, out = trits[start : min(start + _RUN, full)], packed[start // PER_BYTE :]
        # With vector instructions it is quicker to make the byte for every offset, and keep each fifth.
        for at in range(run.size - PER_BYTE + 1):
            high = run[at + 2] + 3 * run[at + 3] + 9 * run[at + 4]
            numbers[at] = ZEROS + run[at] + 3 * run[at + 1] + 9 * high
        for index in range(run.size // PER_BYTE):
            out[index] = numbers[PER_BYTE * index]
    if full < trits.size:
        last = 0
        for at in range(trits.size - 1, full - 1, -1):
            last = 3 * last + trits[at]
        packed[-1] = ZEROS + last
    return packed


def are_trits(packed: Bytes, count: int) -> bool:
    """Whether `pack_trits` can make these bytes of `count` values."""
    used = count % PER_BYTE
    return bool(packed.max() < len(TRITS)) and not (used and TRITS[packed[-1], used:].any())


def unpack_trits(packed: Bytes, count: int) -> NDArray[np.int8]:
    return TRITS.take(packed, axis=0).ravel()[:count]
