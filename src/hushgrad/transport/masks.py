"""The two masks: how a rule turns a payload into a message's body, and back."""

import os
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias, cast, get_args

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.ciphers.modes import GCM

from hushgrad.base.buffers import Buffer, allocate, joined
from hushgrad.base.streams import derive
from hushgrad.errors import MessageError
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload

MaskKind: TypeAlias = Literal["keystream", "orthogonal"]
_KINDS = get_args(MaskKind)

RULE_BYTES = 32
NAME_BYTES = 16
TAG_BYTES = 16
# One error for every failure to open, which tells a forger nothing.
CANNOT_OPEN = "the message cannot be opened: it was altered, cut short or sealed for another key"
# A rule masks one message, so its key never meets this nonce twice.
_NONCE = bytes(12)


def checked_mask(mask: str) -> MaskKind:
    if mask not in _KINDS:
        raise ValueError(f"unknown mask {mask!r}; choose from {', '.join(_KINDS)}")
    return cast(MaskKind, mask)


@dataclass(frozen=True)
class Rule:
    """A mask and the 256-bit secret that names its transform."""

    mask: MaskKind
    secret: bytes = field(repr=False)

    @classmethod
    def fresh(cls, mask: MaskKind) -> Self:
        return cls(mask, os.urandom(RULE_BYTES))

    @property
    def name(self) -> bytes:
        """A public name: it finds the rule on the second channel, and shows a repeated message."""
        return derive(self.secret, b"name")[:NAME_BYTES]

    @property
    def orthogonal(self) -> OrthogonalMask | None:
        return OrthogonalMask(self.secret) if self.mask == "orthogonal" else None

    def hide(self, payload: Payload, context: bytes) -> Buffer:
        """The body, authenticated together with `context`."""
        if self.mask == "keystream":
            return self._encrypt(payload.parts(), context)
        hidden = self._encrypt([payload.hidden], context + payload.integers)
        return joined(Payload(hidden, payload.integers).parts())

    def reveal(self, body: Buffer, context: bytes) -> Payload:
        try:
            if self.mask == "keystream":
                return Payload.from_bytes(self._decrypt(body, context))
            hidden, integers = Payload.from_bytes(body)
            return Payload(self._decrypt(hidden, context + integers), integers)
        except (InvalidTag, MessageError):
            raise MessageError(CANNOT_OPEN) from None

    def _encrypt(self, parts: list[Buffer], context: bytes) -> Buffer:
        """Part by part, since joining a large payload would copy it."""
        key, size = derive(self.secret, b"body"), sum(map(len, parts))
        cipher, encrypted, end = Cipher(AES(key), GCM(_NONCE)).encryptor(), allocate(size + TAG_BYTES), 0
        cipher.authenticate_additional_data(context)
        for part in parts:
            end += cipher.update_into(part, encrypted[end:])
        cipher.finalize()
        encrypted[end:] = cipher.tag
        return encrypted

    def _decrypt(self, data: Buffer, context: bytes) -> memoryview:
        if len(data) < TAG_BYTES:
            raise InvalidTag
        decrypted = allocate(len(data) - TAG_BYTES)
        AESGCM(derive(self.secret, b"body")).decrypt_into(_NONCE, data, context, decrypted)
        return decrypted
