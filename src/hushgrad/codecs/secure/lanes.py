"""Integer words that add modulo a power of two, and their bytes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hushgrad.base.buffers import Array, Buffer, Bytes, joined, raw_bytes
from hushgrad.base.casts import u64
from hushgrad.base.jit import kernel
from hushgrad.errors import MessageError

_DTYPES = [np.dtype(f"<i{size}") for size in (1, 2, 4, 8)]


class Lane(NamedTuple):
    """`length` signed words of `bits` each, from 1 to 64. Sums in a lane are modulo `2 ** bits`."""

    length: int
    bits: int

    @property
    def dtype(self) -> np.dtype[Any]:
        """The narrowest signed integer that holds a word."""
        return _DTYPES[((self.bits - 1) // 8).bit_length()]

    @property
    def nbytes(self) -> int:
        return -(-self.length * self.bits // 8)

    @property
    def spare_bits(self) -> int:
        return 8 * self.dtype.itemsize - self.bits

    def share(self, members: int) -> int:
        """The largest magnitude that each member may send, so that their sum cannot wrap."""
        return ((1 << (self.bits - 1)) - 1) // members


def pack_words(words: Sequence[Array], lanes: Sequence[Lane]) -> Buffer:
    """The low `bits` of each word, lowest bit first. Each lane starts on a byte."""
    return joined([_packed(array, lane) for array, lane in zip(words, lanes, strict=True)])


def unpack_words(data: Buffer, lanes: Sequence[Lane]) -> list[Array]:
    """The inverse of `pack_words`, up to each word's spare bits. The arrays may be views of `data`."""
    if len(data) != sum(lane.nbytes for lane in lanes):
        raise MessageError("the payload's length does not fit the round")
    words, rest = [], np.frombuffer(data, np.uint8)
    for lane in lanes:
        words.append(_unpacked(rest[: lane.nbytes], lane))
        rest = rest[lane.nbytes :]
    return words


def signed(words: Sequence[Array], lanes: Sequence[Lane]) -> list[Array]:
    """Each word modulo `2 ** bits`, as the value of least magnitude. Do not write to the result."""
    pairs = zip(words, (lane.spare_bits for lane in lanes), strict=True)
    return [array << spare >> spare if spare else array for array, spare in pairs]


def _packed(array: Array, lane: Lane) -> memoryview:
    if array.dtype != lane.dtype or array.shape != (lane.length,):
        raise TypeError(f"words of {array.dtype} {array.shape} do not fit {lane}")
    if not lane.spare_bits:
        return raw_bytes(array)
    if lane.bits > 8:
        return raw_bytes(_pack(array, lane.bits))
    eights = np.zeros(-(-lane.length // 8), np.uint64)
    eights.view(np.int8)[: lane.length] = array
    _close_up(eights, lane.bits)
    return raw_bytes(_pack(eights, 8 * lane.bits))[: lane.nbytes]


def _unpacked(data: Bytes, lane: Lane) -> Array:
    if not lane.spare_bits:
        return data.view(lane.dtype)
    limbs = np.zeros(lane.nbytes // 8 + 2, np.uint64)
    limbs.view(np.uint8)[: data.size] = data
    if lane.bits > 8:
        _unpack(limbs, lane.bits, array := np.empty(lane.length, lane.dtype))
        return array
    _unpack(limbs, 8 * lane.bits, eights := np.empty(-(-lane.length // 8), np.uint64))
    _space_out(eights, lane.bits)
    return eights.view(np.int8)[: lane.length]


@kernel
def _close_up(eights: Array, bits: int) -> None:
    """Move the low `bits` of each byte together, so that eight narrow words are packed as one."""
    for index in range(eights.size):
        closed = u64(0)
        for byte in range(8):
            closed |= (eights[index] >> u64(8 * byte) & u64((1 << bits) - 1)) << u64(bits * byte)
        eights[index] = closed


@kernel
def _space_out(eights: Array, bits: int) -> None:
    """The inverse of `_close_up`."""
    for index in range(eights.size):
        spaced = u64(0)
        for byte in range(8):
            spaced |= (eights[index] >> u64(bits * byte) & u64(0xFF)) << u64(8 * byte)
        eights[index] = spaced


@kernel(cost=lambda words, _: 700 * words.size)
def _pack(words: Array, bits: int) -> Bytes:
    limbs = np.empty(words.size * bits // 64 + 1, np.uint64)
    low_bits = (u64(1) << u64(bits)) - u64(1)
    limb, used, filled = u64(0), 0, 0
    for index in range(words.size):
        word = u64(words[index]) & low_bits
        limb |= word << u64(used)
        used += bits
        if used >= 64:
            limbs[filled], filled, used = limb, filled + 1, used - 64
            limb = word >> u64(bits - used)
    limbs[filled] = limb
    return limbs.view(np.uint8)[: (words.size * bits + 7) // 8]


@kernel(cost=lambda _, __, words: 1300 * words.size)
def _unpack(limbs: Array, bits: int, words: Array) -> None:
    low_bits = (u64(1) << u64(bits)) - u64(1)
    for index in range(words.size):
        at, shift = u64(index * bits) >> u64(6), u64(index * bits) & u64(63)
        # Two shifts, since one of 64 bits is undefined.
        words[index] = (limbs[at] >> shift | limbs[at + u64(1)] << u64(1) << (u64(63) - shift)) & low_bits
