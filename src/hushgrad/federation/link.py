"""All that passes between a coordinator and its sites: signed requests, and replies of sealed messages."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import msgspec
import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import structs

from hushgrad.analyses.analysis import Findings
from hushgrad.base.markers import MARKER_BYTES, SITE_REQUEST
from hushgrad.errors import MessageError
from hushgrad.federation.agreement import Agreement
from hushgrad.model.weights.arrays import name_of, numpy_dtype
from hushgrad.transport.envelope import SIGNATURE_BYTES
from hushgrad.transport.keys import SecretKey

# Each message, with its weight in the mean. A group's members send their weights masked, and a 1 here.
Reply = list[tuple[bytes, float]]
F = TypeVar("F", bound=Findings)


class AnotherRun(MessageError):
    """The coordinator has started afresh or gone back, and this site has answered its earlier questions."""


class Link(Protocol):
    """A way to reach the sites. It need not be trusted, but requests are not secret unless it seals them."""

    def exchange(
        self, request: bytes, parties: Sequence[str], needed: int, accept: Callable[[str, bytes], None]
    ) -> None:
        """Get `request` to each party, and pass each one's name and reply to `accept`.

        Return once all are accepted or, after a fair wait, at least `needed`. Otherwise raise. `accept`
        raises `MessageError` for a reply that is damaged, stale or repeated, and nothing changes.
        """


class Totals(msgspec.Struct, kw_only=True):
    """What a run has taken so far. Bytes and `updates` leave out the steps over test people.

    Attributes:
        sums: How many secure sums there were.
        attendance: How many of them held each member of the group.
    """

    sums: int = 0
    attendance: list[int] = []
    updates: int = 0
    upload_bytes: int = 0
    download_bytes: int = 0
    float32_bytes: int = 0


class Request(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A round to answer, a keepers' request to answer, or with `totals` the final findings, to keep.

    Attributes:
        start: The name of the study's start.
        findings: By the index of their analysis.
        download: In a round of training, the weights, which the findings then lack.
    """

    start: str = ""
    round: bytes = b""
    unlock: bytes = b""
    totals: Totals | None = None
    findings: dict[int, bytes] = {}
    download: bytes = b""

    def signed(self, agreement: Agreement, key: SecretKey) -> bytes:
        content = SITE_REQUEST.marker + msgspec.msgpack.encode(self)
        return content + key.signing.sign(_signed_text(agreement, content))

    @staticmethod
    def verified(data: bytes, agreement: Agreement) -> "Request":
        """Raises `MessageError` unless the agreement's coordinator signed it, under that agreement."""
        try:
            return msgspec.msgpack.decode(signed_content(data, agreement), type=Request)
        except (msgspec.DecodeError, RecursionError):
            raise MessageError("the request is malformed, or from another release of hushgrad") from None


def signed_content(data: bytes, agreement: Agreement) -> bytes:
    SITE_REQUEST.check(data)
    content, signature = data[:-SIGNATURE_BYTES], data[-SIGNATURE_BYTES:]
    try:
        Ed25519PublicKey.from_public_bytes(agreement.coordinator.signer).verify(
            signature, _signed_text(agreement, content)
        )
    except InvalidSignature:
        raise MessageError(
            "the request was altered, or comes from another coordinator or under other settings"
        ) from None
    return content[MARKER_BYTES:]


def write_reply(reply: Reply) -> bytes:
    return msgspec.msgpack.encode(reply)


def read_reply(data: bytes) -> Reply:
    try:
        return msgspec.msgpack.decode(data, type=Reply)
    except msgspec.DecodeError:
        raise MessageError("the reply is damaged") from None


class _Array(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """A struct, since msgspec would work out the type of a tuple anew for each array."""

    dtype: str
    shape: tuple[int, ...]
    content: bytes


def write_findings(findings: Findings) -> bytes:
    return msgspec.msgpack.encode(findings, enc_hook=_plain)


def read_findings(data: bytes, kind: type[F]) -> F:
    """Raises ValueError if they are malformed."""
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_array)


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value.item()
    return name_of(value.dtype), value.shape, value.tobytes()


def _array(_: type, plain: Any) -> Any:
    dtype, shape, content = structs.astuple(msgspec.convert(plain, _Array))
    return np.frombuffer(content, numpy_dtype(dtype)).reshape(shape).copy()


def _signed_text(agreement: Agreement, content: bytes) -> bytes:
    return content[:MARKER_BYTES] + agreement.digest.encode() + hashlib.sha256(content).digest()
