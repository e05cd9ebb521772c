"""The answer to a round in pieces: one ordinary message for each piece, all bound to one random name.

Where the model travels whole, the head is empty and the one message stands alone.
"""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from hushgrad.base.buffers import Buffer
from hushgrad.base.files import read_at_most
from hushgrad.base.markers import ANSWER, BUNDLE, MARKER_BYTES, MESSAGE
from hushgrad.errors import MessageError

NAME_BYTES, LENGTH_BYTES = 16, 8
HEAD_BYTES = MARKER_BYTES + NAME_BYTES


def fresh_head(pieces: int) -> bytes:
    """The start of a bundle. Each piece is sealed together with it, so none can move to another bundle."""
    return BUNDLE.marker + os.urandom(NAME_BYTES) if pieces else b""


def framed(head: Buffer, pieces: Iterable[Buffer]) -> Iterator[Buffer]:
    yield head
    for piece in pieces:
        yield from (len(piece).to_bytes(LENGTH_BYTES, "little"), piece) if head else [piece]


class Bundle:
    """A bundle in memory or in a file, from which one piece is read at a time. Nothing is verified yet."""

    def __init__(self, message: Buffer | Path, count: int) -> None:
        self.head, self._message = b"", message
        if not count:
            return
        if not isinstance(message, Path | Buffer):
            raise MessageError(f"a message is bytes, not {type(message).__name__}")
        self._message = message if isinstance(message, Path) else bytes(message)
        self._places: list[tuple[int, int]] = []
        with self._open() as file:
            self.head, size = file.read(HEAD_BYTES), file.seek(0, os.SEEK_END)
            if MESSAGE.matches(self.head) or ANSWER.matches(self.head):
                raise MessageError("it is for another round, which was not in pieces")
            BUNDLE.check(self.head)
            end = HEAD_BYTES
            for index in range(count):
                start = file.seek(end) + LENGTH_BYTES
                end = start + int.from_bytes(file.read(LENGTH_BYTES), "little")
                if end > size:
                    raise MessageError(f"a piece is missing or cut short: {index:,} of {count:,} are whole")
                self._places.append((start, end - start))
        if end != size:
            raise MessageError(f"bytes are left over after the round's {count:,} pieces")

    def read(self, index: int, limit: int) -> Buffer:
        """A piece, of which no more than `limit` bytes are read."""
        if not self.head:
            return read_at_most(self._message, limit) if isinstance(self._message, Path) else self._message
        start, length = self._places[index]
        with self._open() as file:
            file.seek(start)
            return file.read(min(length, limit))

    def _open(self) -> BinaryIO:
        return self._message.open("rb") if isinstance(self._message, Path) else io.BytesIO(self._message)
