"""Packing evenly spaced levels at a fixed number of bits each, lowest bit first.

Of K levels, number i is the signed integer 2i - (K - 1), so the negative of a level is a level.
"""

from hushgrad.base.buffers import Array, Bytes
from hushgrad.base.jit import kernel


@kernel
def pack_levels(signed: Array, levels: int, bits: int, packed: Bytes) -> None:
    """`packed` starts as zeros."""
    for coordinate in range(signed.size):
        index = (signed[coordinate] + levels - 1) >> 1
        for bit in range(bits):
            position = coordinate * bits + bit
            packed[position >> 3] |= (index >> bit & 1) << (position & 7)


@kernel
def unpack_levels(packed: Bytes, levels: int, bits: int, signed: Array) -> bool:
    """Fill `signed`, and say whether every index names a level and the spare bits are zero."""
    window, held, taken, valid = 0, 0, 0, True
    for coordinate in range(signed.size):
        while held < bits:
            window |= int(packed[taken]) << held
            held, taken = held + 8, taken + 1
        index = window & ((1 << bits) - 1)
        window, held = window >> bits, held - bits
        valid &= index < levels
        signed[coordinate] = 2 * index - (levels - 1)
    return valid and window == 0
