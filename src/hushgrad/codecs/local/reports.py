"""What `SqSGD` and `Private` share: the clipping norm, a report's public draws, and its bytes."""

import hashlib
import math
import os

import numpy as np

from hushgrad.base.buffers import Array, Bytes
from hushgrad.codecs.local.levels import pack_levels, unpack_levels
from hushgrad.errors import MessageError
from hushgrad.model.values import MAX_MAGNITUDE, Values
from hushgrad.privacy.calibration import ReportSpace
from hushgrad.transport.orthogonal import OrthogonalMask, padded
from hushgrad.transport.payload import Payload

NONCE_BYTES = 8  # a repeat only correlates two reports' errors: privacy does not rest on it


def checked_norm(values: Values, squares: float) -> float:
    """The norm of an update, from the sum of its squares. Values that may not be sent are refused."""
    norm = math.sqrt(squares)
    if not norm <= MAX_MAGNITUDE:
        values.check()
    return norm


def fresh_nonce() -> bytes:
    return os.urandom(NONCE_BYTES)


def report_draws(seed: bytes, nonce: bytes, words: int, rotations: int, size: int) -> tuple[Array, Bytes]:
    """A report's public draws: `words` 64-bit integers, then `size` sign bits for each rotation."""
    stream = hashlib.shake_256(seed + nonce).digest(8 * words + _bytes_for(rotations * size))
    bits = np.frombuffer(stream, np.uint8, offset=8 * words)
    signs = np.unpackbits(bits, count=rotations * size, bitorder="little").reshape(rotations, size)
    return np.frombuffer(stream, "<u8", words), signs


def report_bytes(space: ReportSpace) -> int:
    return NONCE_BYTES + _bytes_for(padded(space.size) * _bits(space))


def write_report(
    nonce: bytes, indices: Array, space: ReportSpace, orthogonal: OrthogonalMask | None
) -> Payload:
    # An odd count is padded with the lowest level: the mask's own padding, 0, may be no level.
    signed = np.full(padded(indices.size), 1 - space.levels, np.int32)
    signed[: indices.size] += 2 * indices
    packed = np.zeros(report_bytes(space) - NONCE_BYTES, np.uint8)
    pack_levels(orthogonal.apply(signed, 0) if orthogonal else signed, space.levels, _bits(space), packed)
    return Payload(nonce, packed.tobytes())


def read_report(
    payload: Payload, space: ReportSpace, orthogonal: OrthogonalMask | None
) -> tuple[bytes, Array]:
    """The nonce, and the levels as signed integers from 1 - K to K - 1."""
    if len(payload.hidden) != NONCE_BYTES or len(payload.integers) != report_bytes(space) - NONCE_BYTES:
        raise MessageError("the report has the wrong length for this round")
    size = space.size
    signed = np.empty(padded(size), np.int32)
    if not unpack_levels(
        np.frombuffer(bytes(payload.integers), np.uint8), space.levels, _bits(space), signed
    ):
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
