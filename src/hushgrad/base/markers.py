"""The first four bytes of each binary format: three letters and a version."""

from dataclasses import dataclass

from hushgrad.base.buffers import Buffer
from hushgrad.errors import MessageError

MARKER_BYTES = 4


@dataclass(frozen=True)
class Format:
    """`marker` ends in the version that is written. Every earlier one is still read."""

    noun: str
    marker: bytes

    def matches(self, data: Buffer) -> bool:
        """Whether `data` is of this kind, in any version."""
        return len(data) >= MARKER_BYTES and data[:3] == self.marker[:3]

    def check(self, data: Buffer) -> None:
        if not isinstance(data, Buffer):
            raise MessageError(f"a {self.noun} is bytes, not {type(data).__name__}")
        if not self.matches(data):
            raise MessageError(f"this is not a hushgrad {self.noun}")
        if not 1 <= data[3] <= self.marker[3]:
            raise MessageError(
                f"the {self.noun} has format version {data[3]}, but this release reads up to {self.marker[3]}"
            )


ROUND = Format("round", b"HGR\x02")
MESSAGE = Format("message", b"HGM\x01")
BUNDLE = Format("message in pieces", b"HGP\x01")
REQUEST = Format("request to keepers", b"HGQ\x01")
ANSWER = Format("keeper's answer", b"HGA\x01")
DOWNLOAD = Format("download", b"HGD\x01")
TO_PARTY = Format("letter from a study's coordinator", b"HGT\x01")
FROM_PARTY = Format("letter to a study's coordinator", b"HGF\x01")
SITE_REQUEST = Format("request to sites", b"HGI\x02")
