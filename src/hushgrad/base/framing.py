"""Byte strings in a row, each after its length."""

from collections.abc import Iterable

from hushgrad.base.buffers import Buffer
from hushgrad.errors import MessageError


def join_parts(parts: Iterable[Buffer], length_bytes: int, prefix: bytes = b"") -> bytes:
    framed = (piece for part in parts for piece in (len(part).to_bytes(length_bytes, "little"), part))
    return b"".join([prefix, *framed])


def take_part(data: Buffer, length_bytes: int) -> tuple[memoryview, memoryview]:
    """The first part, and all that follows it."""
    view = memoryview(data)
    end = length_bytes + int.from_bytes(view[:length_bytes], "little")
    if end > len(view):
        raise MessageError("the data is cut short")
    return view[length_bytes:end], view[end:]


def split_parts(data: Buffer, length_bytes: int, most: int) -> list[memoryview]:
    parts: list[memoryview] = []
    while len(data):
        if len(parts) == most:
            raise MessageError("the data has bytes left over")
        part, data = take_part(data, length_bytes)
        parts.append(part)
    return parts
