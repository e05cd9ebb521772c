"""The bytes of a message or of a keeper's answer: header, rule, body and signature."""

import hashlib
from contextlib import suppress
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from hushgrad.base.buffers import Buffer
from hushgrad.base.markers import MARKER_BYTES, MESSAGE, Format
from hushgrad.errors import MessageError
from hushgrad.transport.keys import HALF_BYTES, PublicKey, SecretKey
from hushgrad.transport.masks import CANNOT_OPEN, NAME_BYTES, RULE_BYTES, TAG_BYTES, MaskKind, Rule

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
ROUND_TAG_BYTES = 8
SEALED_RULE_BYTES = HALF_BYTES + RULE_BYTES + TAG_BYTES
SIGNATURE_BYTES = 64
_FIXED_BYTES = MARKER_BYTES + 1 + ROUND_TAG_BYTES
# What the default delivery adds to a payload, and the most that any adds.
OVERHEAD = _FIXED_BYTES + SEALED_RULE_BYTES + TAG_BYTES
MAX_OVERHEAD = OVERHEAD + HALF_BYTES + SIGNATURE_BYTES
_ORTHOGONAL, _SEALED, _BY_CHANNEL, _SIGNED = 1, 2, 4, 8


def write_header(
    kind: Format, round_id: bytes, mask: MaskKind, sealed: bool, by_channel: bool, signer: bytes
) -> bytes:
    flags = _ORTHOGONAL * (mask == "orthogonal") | _SEALED * sealed | _BY_CHANNEL * by_channel
    return kind.marker + bytes([flags | _SIGNED * bool(signer)]) + round_id[:ROUND_TAG_BYTES] + signer


def seal(rule: Rule, key: PublicKey, context: bytes) -> bytes:
    try:
        return SUITE.encrypt(rule.secret, key.sealing, info=context)
    except ValueError:
        raise ValueError("the receiver's public key is not a usable X25519 key") from None


def unseal(sealed: bytes, key: SecretKey, context: bytes) -> bytes:
    with suppress(InvalidTag):
        return SUITE.decrypt(sealed, key.opening, info=context)
    # The library reports a Ctrl-C within it as a wrong tag. Only a second try tells the two apart.
    try:
        SUITE.decrypt(sealed, key.opening, info=context)
    except InvalidTag:
        raise MessageError(CANNOT_OPEN) from None
    raise KeyboardInterrupt


def sign(identity: SecretKey, round_id: bytes, front: bytes, body: Buffer) -> bytes:
    return identity.signing.sign(_signed_text(round_id, front, body))


def _signed_text(round_id: bytes, front: bytes, body: Buffer) -> bytes:
    digest = hashlib.sha256(round_id + front)
    digest.update(body)
    # The marker keeps one kind of signed text from passing for another.
    return front[:MARKER_BYTES] + digest.digest()


class Envelope(NamedTuple):
    """The parts of a message, none of them verified yet.

    `carried` is the sealed rule, or the rule's name where it goes by the second channel.
    """

    mask: MaskKind
    sealed: bool
    by_channel: bool
    round_tag: bytes
    signer: bytes
    header: bytes
    carried: bytes
    body: memoryview
    signature: bytes

    @classmethod
    def parse(cls, message: Buffer, kind: Format = MESSAGE) -> Self:
        kind.check(message)
        if len(message) < _FIXED_BYTES:
            raise MessageError("the message is cut short")
        flags = message[MARKER_BYTES]
        if flags >= 2 * _SIGNED or not flags & (_SEALED | _BY_CHANNEL):
            raise MessageError("the message has unknown flags")
        header_end = _FIXED_BYTES + (HALF_BYTES if flags & _SIGNED else 0)
        body_start = header_end + (NAME_BYTES if flags & _BY_CHANNEL else SEALED_RULE_BYTES)
        body_end = len(message) - (SIGNATURE_BYTES if flags & _SIGNED else 0)
        if body_end - body_start < TAG_BYTES:
            raise MessageError("the message is cut short")
        header = bytes(message[:header_end])
        return cls(
            "orthogonal" if flags & _ORTHOGONAL else "keystream",
            bool(flags & _SEALED),
            bool(flags & _BY_CHANNEL),
            header[MARKER_BYTES + 1 : _FIXED_BYTES],
            header[_FIXED_BYTES:],
            header,
            bytes(message[header_end:body_start]),
            memoryview(message)[body_start:body_end],
            bytes(message[body_end:]),
        )

    def verify_signature(self, round_id: bytes) -> None:
        """Refuse a wrong signature, if the message is signed."""
        if not self.signer:
            return
        text = _signed_text(round_id, self.header + self.carried, self.body)
        try:
            Ed25519PublicKey.from_public_bytes(self.signer).verify(self.signature, text)
        except InvalidSignature:
            raise MessageError("the message's signature is wrong: it was altered or forged") from None
