"""Packing evenly spaced levels at a fixed number of bits each, lowest bit first.

Of K levels, number i is the signed integer 2i - (K - 1), so the negative of a level is a level.
"""

from hushgrad.base.buffers import Array, Bytes
from hushgrad.base.jit import kernel


@kernel
def sign_levels(indices: Array, levels: int, signed: Array) -> None:
    """Write these levels' integers, and pad with the lowest: 0, a mask's own padding, may be no level."""
    for coordinate in range(signed.size):
        signed[coordinate] = (2 * indices[coordinate] if coordinate < indices.size else 0) - (levels - 1)


@kernel
def pack_levels(signed: Array, levels: int, bits: int, packed: Bytes) -> None:
    """Zeros fill up the last byte."""
    window, held, given = 0, 0, 0
    for coordinate in range(signed.size):
        window, held = window | (signed[coordinate] + levels - 1) >> 1 << held, held + bits
        while held >= 8:
            packed[given] = window & 0xFF
            window, held, given = window >> 8, held - 8, given + 1
    if held:
        packed[given] = window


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
