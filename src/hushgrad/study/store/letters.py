"""What the coordinator and one party write to each other: signed by the one, and sealed to the other."""

import hashlib
from typing import Literal, NamedTuple, Self, TypeAlias

import msgspec

from hushgrad.base.markers import FROM_PARTY, TO_PARTY
from hushgrad.errors import MessageError
from hushgrad.protocol.sealing import Sealer
from hushgrad.transport.envelope import ROUND_TAG_BYTES, Envelope, unseal
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.masks import Rule
from hushgrad.transport.payload import Payload

# From the coordinator: a roll call, a request, a last request that wants no reply, and whom it waits for.
# From a party: that it is present, its reply, and why it cannot give one.
Kind: TypeAlias = Literal["roll call", "request", "parting", "notice", "present", "reply", "refusal"]


class Letter(NamedTuple):
    """A reply has the `topic` of what it answers. That alone shows outside the seal."""

    topic: bytes
    kind: Kind
    body: bytes

    @classmethod
    def new(cls, kind: Kind, body: bytes = b"") -> Self:
        """The same content has the same topic, so a reply still counts after a restart."""
        return cls(hashlib.sha256(f"{kind}:".encode() + body).digest()[:ROUND_TAG_BYTES], kind, body)


class Correspondence:
    """One end of the letters between a study's coordinator and one party.

    Args:
        digest: The study's.
        key: This end's secret key.
        other: The other end's public key.
        coordinating: Whether this end is the coordinator.
    """

    def __init__(self, digest: str, key: SecretKey, other: PublicKey, *, coordinating: bool) -> None:
        ends = key.public_key.raw + other.raw if coordinating else other.raw + key.public_key.raw
        self._key, self._other = key, other
        self._context = hashlib.sha256(digest.encode() + ends).digest()
        outgoing, self._incoming = (TO_PARTY, FROM_PARTY) if coordinating else (FROM_PARTY, TO_PARTY)
        self._sealer = Sealer(other, None, "keystream", key, outgoing)
        self.box = f"{hashlib.sha256(ends).hexdigest()[:16]}-{digest[:16]}"

    def seal(self, letter: Letter) -> bytes:
        content = msgspec.msgpack.encode((letter.kind, letter.body))
        return self._sealer.seal(letter.topic + self._context, lambda _: Payload(content))

    def open(self, sealed: bytes) -> Letter:
        """Raises `MessageError` unless the other end wrote all of it, to this end and for this study."""
        parts = Envelope.parse(sealed, self._incoming)
        if parts.signer != self._other.signer:
            raise MessageError("the letter is from someone else")
        context = parts.round_tag + self._context
        parts.verify_signature(context)
        rule = Rule("keystream", unseal(parts.carried, self._key, context + parts.header))
        content = rule.reveal(parts.body, context + parts.header + parts.carried).hidden
        try:
            return Letter(parts.round_tag, *msgspec.msgpack.decode(content, type=tuple[Kind, bytes]))
        except msgspec.DecodeError:
            raise MessageError("the letter is from another release of hushgrad") from None

    def other_study(self, boxes: list[str]) -> str | None:
        """The start of another study's digest, if these two ends have a box for that one but not for this."""
        ends = self.box.partition("-")[0]
        others = (box.partition("-")[2] for box in boxes if box.startswith(ends))
        return None if self.box in boxes else next(others, None)
