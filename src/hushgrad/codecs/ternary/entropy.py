"""Entropy coding of trits, by Zstandard's Huffman coder."""

import numpy as np
import zstandard
from numpy.typing import NDArray

from hushgrad.base.buffers import Buffer, Bytes
from hushgrad.base.framing import join_parts, split_parts
from hushgrad.base.threads import run_all
from hushgrad.codecs.ternary.trits import PER_BYTE, are_trits, pack_trits, unpack_trits
from hushgrad.errors import MessageError

# Trits are coded a block at a time, so that blocks stay in cache and threads can share them.
BLOCK_TRITS = PER_BYTE << 17
_LENGTH_BYTES = 3
# Quantised values seldom repeat in long strings, so the search for matches is cut to its least.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=17, hash_log=6, chain_log=6, search_log=1, min_match=7
)


def _read_block(content: memoryview, symbols: int) -> Bytes:
    """Exactly `symbols` bytes. A frame that claims another size is refused before anything is allocated."""
    if len(content) == symbols:
        return np.frombuffer(bytes(content), np.uint8)
    try:
        if len(content) < symbols and zstandard.frame_content_size(content) == symbols:
            decoded = zstandard.ZstdDecompressor().decompress(content, allow_extra_data=False)
            return np.frombuffer(decoded, np.uint8)
    except zstandard.ZstdError as error:
        raise MessageError(f"the payload's coded integers are damaged: {error}") from None
    raise MessageError("the payload's coded integers do not fit the model")


def max_trit_bytes(count: int) -> int:
    return -(-count // PER_BYTE) + _LENGTH_BYTES * -(-count // BLOCK_TRITS)


def write_trits(trits: NDArray[np.int8]) -> bytes:
    """Each block is a length, then a Zstandard frame, or the packed bytes where that is no longer."""

    def write(start: int) -> Buffer:
        packed = pack_trits(trits[start : start + BLOCK_TRITS]).data
        frame = zstandard.ZstdCompressor(compression_params=_PARAMETERS).compress(packed)
        return frame if len(frame) < len(packed) else packed

    return join_parts(run_all(write, range(0, trits.size, BLOCK_TRITS), trits.size), _LENGTH_BYTES)


def read_packed(data: Buffer, count: int) -> list[Bytes]:
    """The bytes that `pack_trits` made of `count` trits, block by block."""
    contents = split_parts(data, _LENGTH_BYTES, -(-count // BLOCK_TRITS))
    if len(contents) * BLOCK_TRITS < count:
        raise MessageError("the payload is cut short")

    def read(index: int) -> Bytes:
        trits = min(count - index * BLOCK_TRITS, BLOCK_TRITS)
        packed = _read_block(contents[index], -(-trits // PER_BYTE))
        if not are_trits(packed, trits):
            raise MessageError("the payload holds a byte that stands for no ternary values")
        return packed

    return run_all(read, range(len(contents)), count)


def read_trits(data: Buffer, count: int) -> NDArray[np.int8]:
    return unpack_trits(np.concatenate(read_packed(data, count)), count)
