"""A round: the public facts that senders and the receiver must agree on."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from hushgrad.base.buffers import Buffer
from hushgrad.base.files import PathLike, read_at_most
from hushgrad.base.markers import MARKER_BYTES, ROUND
from hushgrad.codecs.base import Codec, Frame
from hushgrad.codecs.registry import codec_named
from hushgrad.errors import MessageError
from hushgrad.model.layout import Layout, Names
from hushgrad.transport.payload import LENGTH_BYTES

SEED_BYTES = 32
ID_BYTES = 32
MAX_ROUND_BYTES = 1 << 24
# One AEAD call takes less than 2 GiB.
MAX_PAYLOAD_BYTES = 2**31 - 2**10
_TOO_LARGE = "the round is larger than the limit of 16 MiB"


@dataclass(frozen=True)
class Round:
    """A codec's settings, a model's layout and a fresh public seed."""

    codec: Codec
    layout: Layout = field(repr=False)
    seed: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.codec, Codec):
            raise ValueError(f"expected a codec, such as hushgrad.Ternary(), not {self.codec!r}")
        self.codec.check(self.layout)
        if self.max_payload > MAX_PAYLOAD_BYTES:
            raise ValueError(
                f"under the method {self.codec.name} this model's messages could pass the limit of 2 GiB; "
                "compress more, or freeze some tensors"
            )
        if len(self.layout.json) > MAX_ROUND_BYTES - 1024:
            raise ValueError("the model's names and shapes pass the limit of 16 MiB")

    @classmethod
    def open(
        cls,
        codec: Codec,
        like: Any,
        *,
        frozen: Names = (),
        exact: Names = (),
        tied: Mapping[str, str] | None = None,
    ) -> Self:
        """Start a round for updates shaped `like` these weights, or like an earlier round's `layout`.

        `frozen` tensors never travel. `exact` ones travel uncompressed, as BatchNorm statistics do by
        default. Both take names or shell patterns. Tensors that share memory are sent once; `tied` maps a
        copy's name to its source's where the sharing was lost, as in a file.
        """
        if not isinstance(like, Layout):
            like = Layout.of(like, frozen, exact, tied)
        elif frozen or exact or tied:
            raise ValueError("a layout already says which tensors are frozen, exact and tied")
        return cls(codec, like, os.urandom(SEED_BYTES))

    @staticmethod
    def from_bytes(data: Buffer) -> "Round":
        """Read what `bytes(round_)` wrote. The round decodes to NumPy."""
        ROUND.check(data)
        if len(data) > MAX_ROUND_BYTES:
            raise MessageError(_TOO_LARGE)
        content, checksum = bytes(data[:-ID_BYTES]), data[-ID_BYTES:]
        if hashlib.sha256(content).digest() != checksum:
            raise MessageError("the round is damaged: its checksum does not match")
        return read_description(content[MARKER_BYTES + SEED_BYTES :], content[MARKER_BYTES:][:SEED_BYTES])

    def __bytes__(self) -> bytes:
        return self._content + self.id

    @cached_property
    def description(self) -> bytes:
        """The method, its settings and the layout, as JSON."""
        settings = json.dumps(self.codec.settings, separators=(",", ":"))
        return f'["{self.codec.name}",{settings},{self.layout.json}]'.encode()

    @property
    def _content(self) -> bytes:
        return ROUND.marker + self.seed + self.description

    @cached_property
    def id(self) -> bytes:
        """The SHA-256 of the round, to which its messages are bound."""
        return hashlib.sha256(self._content).digest()

    @cached_property
    def max_payload(self) -> int:
        """The most bytes that an encoded update of this round can take."""
        return LENGTH_BYTES + self.codec.max_payload(self.layout)

    @property
    def frame(self) -> Frame:
        return Frame(self.layout, self.seed)

    def frame_for(self, codec: Codec) -> Frame:
        """The frame, for a side that uses the round's own settings: a server must not weaken a sender's."""
        if codec is not self.codec and codec != self.codec:
            raise MessageError(f"the round asks for {self.codec}, but this side uses {codec}")
        return self.frame


def read_round(path: PathLike) -> Round:
    try:
        return Round.from_bytes(read_at_most(path, MAX_ROUND_BYTES + 1))
    except MessageError as error:
        raise MessageError(f"{path}: {error}") from None


def read_description(description: bytes, seed: bytes) -> Round:
    """The round with this `description` and seed."""
    if len(description) > MAX_ROUND_BYTES:
        raise MessageError(_TOO_LARGE)
    try:
        method, settings, layout = json.loads(description)
        round_ = Round(codec_named(method, **settings), Layout.from_json(layout), seed)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise MessageError(f"the round is malformed: {error}") from error
    # The id covers the bytes as they came, however another writer spaced its JSON.
    round_.__dict__["description"] = description
    return round_


def checked_round(round_: object) -> Round:
    if not isinstance(round_, Round):
        raise ValueError(f"expected a Round, not a {type(round_).__name__}; Round.from_bytes reads its bytes")
    return round_
