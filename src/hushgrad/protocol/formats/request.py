"""The receiver's request to keepers: a round, and which members answered it."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from hushgrad.base.buffers import Buffer
from hushgrad.base.files import PathLike, read_at_most
from hushgrad.base.framing import join_parts, take_part
from hushgrad.base.markers import MARKER_BYTES, REQUEST
from hushgrad.errors import MessageError
from hushgrad.protocol.formats.round_format import MAX_ROUND_BYTES
from hushgrad.protocol.round import Round
from hushgrad.transport.envelope import SIGNATURE_BYTES
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey

_LENGTH_BYTES = 4


class Request(NamedTuple):
    round_: Round
    bitmap: bytes

    @property
    def members(self) -> list[PublicKey]:
        return members_in(self.bitmap, self.round_.group) if self.round_.group else []


def to_bitmap(present: Sequence[bool]) -> bytes:
    return np.packbits(present, bitorder="little").tobytes()


def members_in(bitmap: Buffer, group: Group) -> list[PublicKey]:
    """The members that a bitmap names. A set has only one bitmap, so no other is accepted."""
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=len(group.members), bitorder="little")
    if to_bitmap(bits.astype(bool).tolist()) != bitmap:
        raise MessageError("the list of members does not fit the group")
    return [member for member, bit in zip(group.members, bits, strict=True) if bit]


def write_request(request: Request, key: SecretKey) -> bytes:
    content = join_parts([request.bitmap], _LENGTH_BYTES, REQUEST.marker) + bytes(request.round_)
    return content + key.signing.sign(_signed_text(content))


def read_request(data: Buffer, receiver: PublicKey | None) -> Request:
    """With the `receiver`'s key, its signature is checked before anything else is read."""
    REQUEST.check(data)
    content, signature = memoryview(data)[:-SIGNATURE_BYTES], bytes(data[-SIGNATURE_BYTES:])
    try:
        if receiver:
            Ed25519PublicKey.from_public_bytes(receiver.signer).verify(signature, _signed_text(content))
    except InvalidSignature:
        raise MessageError("the request is not signed by this keeper's receiver, or was altered") from None
    bitmap, round_bytes = take_part(content[MARKER_BYTES:], _LENGTH_BYTES)
    return Request(Round.from_bytes(round_bytes), bytes(bitmap))


def read_request_file(path: PathLike) -> bytes:
    try:
        REQUEST.check(read_at_most(path, MARKER_BYTES))  # before a large file of another kind is read
    except MessageError as error:
        raise MessageError(f"{path}: {error}") from None
    return read_at_most(path, MAX_ROUND_BYTES)


def _signed_text(content: Buffer) -> bytes:
    return REQUEST.marker + hashlib.sha256(content).digest()
