"""What `SqSGD` and `Private` share: the clipping norm, a report's public draws, and its bytes."""

import math
import os

import numpy as np
from cryptography.hazmat.primitives.hashes import SHAKE256, Hash

from hushgrad.base.buffers import Array, Bytes
from hushgrad.base.casts import u64
from hushgrad.base.jit import kernel
from hushgrad.codecs.local.levels import pack_levels, sign_levels, unpack_levels
from hushgrad.errors import MessageError
from hushgrad.model.weights.values import MAX_MAGNITUDE, Values
from hushgrad.privacy.two_sets import ReportSpace
from hushgrad.transport.orthogonal import OrthogonalMask, padded
from hushgrad.transport.payload import Payload

NONCE_BYTES = 8  # a repeat only correlates two reports' errors: privacy does not rest on it
# For each byte, its bits as the eight bytes of a word.
_UNPACKED = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)


def checked_norm(values: Values, squares: float) -> float:
    """The norm of an update, from the sum of its squares. Values that may not be sent are refused."""
    norm = math.sqrt(squares)
    if not norm <= MAX_MAGNITUDE:
        values.check()
    return norm


def fresh_nonce() -> bytes:
    return os.urandom(NONCE_BYTES)


def report_stream(seed: bytes, nonce: bytes, words: int, signs: int) -> Bytes:
    """A report's public draws: enough bytes for so many 64-bit words and sign bits."""
    return np.frombuffer(Hash.hash(SHAKE256(8 * words + _bytes_for(signs)), seed + nonce), np.uint8)


@kernel
def sign_rows(stream: Bytes, words: int, rotations: int, size: int) -> Bytes:
    """The signs after a stream's words: a row of `size` for each rotation."""
    packed = stream[8 * words :]
    signs = np.empty(packed.size, np.uint64)
    for index in range(packed.size):
        signs[index] = _UNPACKED[u64(packed[index])]
    return signs.view(np.uint8)[: rotations * size].reshape(rotations, size)


def report_bytes(space: ReportSpace) -> int:
    return NONCE_BYTES + _bytes_for(padded(space.size) * _bits(space))


def write_report(
    nonce: bytes, indices: Array, space: ReportSpace, orthogonal: OrthogonalMask | None
) -> Payload:
    signed = np.empty(padded(indices.size), np.int32)
    sign_levels(indices, space.levels, signed)
    packed = np.empty(report_bytes(space) - NONCE_BYTES, np.uint8)
    pack_levels(orthogonal.apply(signed, 0) if orthogonal else signed, space.levels, _bits(space), packed)
    return Payload(nonce, packed.tobytes())


def read_report(
    payload: Payload, space: ReportSpace, orthogonal: OrthogonalMask | None
) -> tuple[bytes, Array]:
    """The nonce, and the levels as signed integers from 1 - K to K - 1."""
    size, bits = space.size, _bits(space)
    signed = np.empty(padded(size), np.int32)
    if len(payload.hidden) != NONCE_BYTES or len(payload.integers) != _bytes_for(signed.size * bits):
        raise MessageError("the report has the wrong length for this round")
    if not unpack_levels(np.frombuffer(bytes(payload.integers), np.uint8), space.levels, bits, signed):
        raise MessageError("the report holds a level that this round does not have, or stray bits")
    if orthogonal:
        signed = orthogonal.undo(signed, 0, signed.size)
    if size % 2 and signed[size] != 1 - space.levels:
        raise MessageError("the report's padding is not the lowest level")
    return bytes(payload.hidden), signed[:size]


def _bits(space: ReportSpace) -> int:
    return (space.levels - 1).bit_length()


def _bytes_for(bits: int) -> int:
    return -(-bits // 8)
