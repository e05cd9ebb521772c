"""What a codec hands to the mask."""

from typing import NamedTuple, Self

from hushgrad.base.buffers import Buffer
from hushgrad.base.framing import take_part

LENGTH_BYTES = 4


class Payload(NamedTuple):
    """An encoded update. Every mask encrypts `hidden`; the orthogonal one shows `integers`, moved."""

    hidden: Buffer
    integers: Buffer = b""

    def parts(self) -> list[Buffer]:
        """Its bytes, not yet joined."""
        return [len(self.hidden).to_bytes(LENGTH_BYTES, "little"), *self]

    def __bytes__(self) -> bytes:
        return b"".join(self.parts())

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        return cls(*take_part(data, LENGTH_BYTES))
