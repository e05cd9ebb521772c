"""A round's bytes, and the description of a codec and a layout that they hold."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import msgspec

from hushgrad.base.buffers import Buffer
from hushgrad.base.framing import join_parts, take_part
from hushgrad.base.markers import MARKER_BYTES, ROUND
from hushgrad.codecs.base import Codec
from hushgrad.codecs.registry import codec_named
from hushgrad.errors import MessageError
from hushgrad.migrations import rounds
from hushgrad.model.weights.digest import ModelDigest
from hushgrad.model.weights.layout import Layout
from hushgrad.privacy.ledger import Run
from hushgrad.transport.group import GroupFields

SEED_BYTES = ID_BYTES = 32
MAX_HEADER_BYTES = 1 << 24
MAX_ROUND_BYTES = 1 << 31
_LENGTH_BYTES = 4

RoundNumber = Annotated[int, msgspec.Meta(ge=-1, le=2**53)]


class Header(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A round's JSON. A reader refuses a field that it does not know, so later ones need no new version."""

    description: msgspec.Raw
    run: Run
    number: RoundNumber = 0
    model: ModelDigest | None = None
    group: GroupFields | None = None
    last_summed: tuple[RoundNumber, ...] = ()
    piece_values: int | None = None


def describe(codec: Codec, layout: Layout) -> bytes:
    """The method, its settings and the layout, as JSON."""
    return f'["{codec.name}",{json.dumps(codec.settings, separators=(",", ":"))},{layout.json}]'.encode()


def read_description(description: Buffer) -> tuple[Codec, Layout]:
    """The inverse of `describe`. Call it under `refusing_malformed`."""
    if len(description) > MAX_HEADER_BYTES:
        raise ValueError("its description is larger than the limit of 16 MiB")
    method, settings, layout = json.loads(bytes(description))
    return codec_named(method, **settings), Layout.from_json(layout)


@contextmanager
def refusing_malformed() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, RecursionError, zlib.error) as error:
        raise MessageError(f"the round is malformed: {error}") from error


def write_round(seed: bytes, header: Header, parameters: bytes) -> bytes:
    if len(text := msgspec.json.encode(header)) > MAX_HEADER_BYTES:
        raise ValueError("the model's names and shapes pass the limit of 16 MiB")
    content = join_parts([zlib.compress(text)], _LENGTH_BYTES, ROUND.marker + seed) + parameters
    return content + hashlib.sha256(content).digest()


def split_round(data: Buffer) -> tuple[bytes, Header, bytes]:
    """The inverse of `write_round`. Call it under `refusing_malformed`."""
    ROUND.check(data)
    if len(data) > MAX_ROUND_BYTES:
        raise MessageError("the round is larger than the limit of 2 GiB")
    content, round_id = memoryview(data)[:-ID_BYTES], bytes(data[-ID_BYTES:])
    if hashlib.sha256(content).digest() != round_id:
        raise MessageError("the round is damaged: its checksum does not match")
    seed, rest = bytes(content[MARKER_BYTES:][:SEED_BYTES]), content[MARKER_BYTES + SEED_BYTES :]
    if data[MARKER_BYTES - 1] == 1:
        return seed, Header(*rounds.header_fields(rest, round_id)), b""
    compressed, parameters = take_part(rest, _LENGTH_BYTES)
    inflater = zlib.decompressobj()
    header = inflater.decompress(compressed, MAX_HEADER_BYTES + 1)
    if not inflater.eof or inflater.unused_data:
        raise ValueError("its header is cut short, or larger than the limit of 16 MiB")
    return seed, msgspec.json.decode(header, type=Header), bytes(parameters)
