"""All that passes between a coordinator and its sites: signed requests, and replies of sealed messages."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from hushgrad.analyses.metrics.results import Result
from hushgrad.base.markers import MARKER_BYTES, SITE_REQUEST
from hushgrad.errors import MessageError
from hushgrad.federation.agreement import Agreement
from hushgrad.transport.envelope import SIGNATURE_BYTES
from hushgrad.transport.keys import SecretKey

# Each message, with its weight in the mean. A group's members send their weights masked, and a 1 here.
Reply = list[tuple[bytes, float]]


class AnotherRun(MessageError):
    """The coordinator has started afresh, and the site's epsilon is reserved for the earlier start."""


class Link(Protocol):
    """A way to reach the sites. It need not be trusted, but requests are not secret unless it seals them."""

    def exchange(
        self, request: bytes, parties: Sequence[str], needed: int, accept: Callable[[str, bytes], None]
    ) -> None:
        """Get `request` to each party, and pass each one's name and reply to `accept`.

        Return once all are accepted or, after a fair wait, at least `needed`. Otherwise raise. `accept`
        raises `MessageError` for a reply that is damaged, stale or repeated, and nothing changes.
        """


class Request(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A round to answer, a keepers' request to answer, or the `result`, to keep."""

    round: bytes = b""
    unlock: bytes = b""
    result: Result | None = None
    findings: bytes = b""
    download: bytes = b""

    def signed(self, agreement: Agreement, key: SecretKey) -> bytes:
        content = SITE_REQUEST.marker + msgspec.msgpack.encode(self)
        return content + key.signing.sign(_signed_text(agreement, content))

    @staticmethod
    def verified(data: bytes, agreement: Agreement) -> "Request":
        """Raises `MessageError` unless the agreement's coordinator signed it, under that agreement."""
        SITE_REQUEST.check(data)
        content, signature = data[:-SIGNATURE_BYTES], data[-SIGNATURE_BYTES:]
        try:
            signer = Ed25519PublicKey.from_public_bytes(agreement.coordinator.signer)
            signer.verify(signature, _signed_text(agreement, content))
            return msgspec.msgpack.decode(content[MARKER_BYTES:], type=Request)
        except (InvalidSignature, msgspec.DecodeError):
            raise MessageError(
                "the request was altered, or comes from another coordinator or under other settings"
            ) from None


def write_reply(reply: Reply) -> bytes:
    return msgspec.msgpack.encode(reply)


def read_reply(data: bytes) -> Reply:
    try:
        return msgspec.msgpack.decode(data, type=Reply)
    except msgspec.DecodeError:
        raise MessageError("the reply is damaged") from None


def _signed_text(agreement: Agreement, content: bytes) -> bytes:
    return SITE_REQUEST.marker + agreement.digest.encode() + hashlib.sha256(content).digest()
