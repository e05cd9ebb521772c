"""Five values from {-1, 0, 1} in a byte, as base-3 digits with the first value lowest."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import Bytes
from hushgrad.base.casts import i64
from hushgrad.base.jit import kernel

PER_BYTE = 5
_ZEROS = 3**PER_BYTE // 2  # the byte for five zeros
_LARGEST = 3**PER_BYTE - 1


@kernel
def pack_trits(trits: NDArray[np.int8]) -> Bytes:
    """Zeros fill up the last byte."""
    full = trits.size // PER_BYTE
    packed = np.empty((trits.size + PER_BYTE - 1) // PER_BYTE, np.uint8)
    for index in range(full):
        at = PER_BYTE * index
        high = trits[at + 2] + 3 * trits[at + 3] + 9 * trits[at + 4]
        packed[index] = _ZEROS + trits[at] + 3 * trits[at + 1] + 9 * high
    if full < packed.size:
        last = 0
        for at in range(trits.size - 1, PER_BYTE * full - 1, -1):
            last = 3 * last + trits[at]
        packed[full] = _ZEROS + last
    return packed


@kernel
def unpack_trits(packed: Bytes, trits: NDArray[np.int8]) -> bool:
    """Fill `trits` from as many bytes as `pack_trits` makes of them. False if it never writes such bytes."""
    full = trits.size // PER_BYTE
    valid = True
    for index in range(full):
        valid &= packed[index] <= _LARGEST
        # byte / 243 as a 13-bit fraction (270 is 2**16 / 243). Each tripling lifts a digit above the point.
        fraction = np.uint16(np.uint16(packed[index] * np.uint16(270) + np.uint16(7)) >> np.uint16(3))
        for digit in range(PER_BYTE - 1, -1, -1):
            fraction = np.uint16(fraction * np.uint16(3))
            trits[PER_BYTE * index + digit] = (fraction >> np.uint16(13)) - 1
            fraction = np.uint16(fraction & np.uint16(0x1FFF))
    if full < packed.size:
        last = i64(packed[full])
        valid &= last <= _LARGEST
        for at in range(PER_BYTE * full, PER_BYTE * packed.size):
            if at < trits.size:
                trits[at] = last % 3 - 1
            else:
                valid &= last % 3 == 1
            last //= 3
    return bool(valid)
