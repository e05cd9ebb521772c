"""What `SqSGD` and `Private` share: the clipping norm, a report's public draws, and its bytes."""

import hashlib
import math
import os

import numpy as np

from hushgrad.base.buffers import Array, Bytes
from hushgrad.errors import MessageError
from hushgrad.model.weights.values import MAX_MAGNITUDE, Values
from hushgrad.privacy.two_sets import ReportSpace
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


def report_draws(seed: bytes, nonce: bytes, words: int, rotations: int, size: int) -> tuple[list[int], Bytes]:
    """A report's public draws: so many 64-bit words, and a row of `size` sign bits for each rotation."""
    stream = hashlib.shake_256(seed + nonce).digest(8 * words + _bytes_for(rotations * size))
    signs = np.unpackbits(
        np.frombuffer(stream[8 * words :], np.uint8), count=rotations * size, bitorder="little"
    )
    return np.frombuffer(stream, "<u8", words).tolist(), signs.reshape(rotations, size)


def report_bytes(space: ReportSpace) -> int:
    return NONCE_BYTES + _bytes_for(padded(space.size) * _bits(space))


def write_report(
    nonce: bytes, indices: Array, space: ReportSpace, orthogonal: OrthogonalMask | None
) -> Payload:
    """Of K levels, number i is the signed integer 2i - (K - 1), so the negative of a level is a level."""
    # The lowest level pads an odd count: 0, a mask's own padding, may be no level.
    indices = np.append(indices, [0] * (indices.size % 2)).astype(np.int32)
    if orthogonal:
        indices = (orthogonal.apply(2 * indices - (space.levels - 1), 0) + space.levels - 1) // 2
    bits = indices[:, None] >> np.arange(_bits(space)) & 1
    return Payload(nonce, np.packbits(bits, bitorder="little").tobytes())


def read_report(
    payload: Payload, space: ReportSpace, orthogonal: OrthogonalMask | None
) -> tuple[bytes, Array]:
    """The nonce, and the levels as signed integers from 1 - K to K - 1."""
    size, bits = space.size, _bits(space)
    used = padded(size) * bits
    if len(payload.hidden) != NONCE_BYTES or len(payload.integers) != _bytes_for(used):
        raise MessageError("the report has the wrong length for this round")
    unpacked = np.unpackbits(np.frombuffer(payload.integers, np.uint8), bitorder="little")
    signed = unpacked[:used].reshape(-1, bits) @ (2 << np.arange(bits, dtype=np.int32)) - (space.levels - 1)
    if signed.max() >= space.levels or unpacked[used:].any():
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
