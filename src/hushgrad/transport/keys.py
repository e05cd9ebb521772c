"""Key pairs. Each has an X25519 half for sealing rules and an Ed25519 half for signing messages."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from hushgrad.base.files import PathLike, read_at_most, write_atomically
from hushgrad.errors import StateError

HALF_BYTES = 32
MAX_FILE_BYTES = 1 << 14
_PEM = serialization.Encoding.PEM
_PEM_BLOCK = re.compile(rb"-----BEGIN ([A-Z ]+)-----.*?-----END \1-----", re.DOTALL)


@dataclass(frozen=True, repr=False)
class _Key:
    """The two raw halves. Holding only bytes lets a key cross to worker processes."""

    raw: bytes
    _noun: ClassVar[str]

    def __post_init__(self) -> None:
        if not isinstance(self.raw, bytes) or len(self.raw) != 2 * HALF_BYTES:
            raise ValueError(f"a raw {self._noun} is {2 * HALF_BYTES} bytes")

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self.raw,)

    @classmethod
    def from_bytes(cls, pem: bytes) -> Self:
        """Read what `bytes(key)` wrote: two PEM blocks."""
        raise NotImplementedError

    @classmethod
    def load(cls, path: PathLike) -> Self:
        try:
            return cls.from_bytes(read_at_most(path, MAX_FILE_BYTES))
        except StateError as error:
            raise StateError(f"{path}: {error}") from None

    @classmethod
    def _halves(cls, pem: bytes, load: Callable[[bytes], Any], kinds: tuple[type, type]) -> list[Any]:
        try:
            halves = [load(block[0]) for block in _PEM_BLOCK.finditer(pem[:MAX_FILE_BYTES])]
        except (ValueError, TypeError, UnsupportedAlgorithm, InternalError):
            halves = []
        if len(halves) != len(kinds) or not all(map(isinstance, halves, kinds)):
            raise StateError(f"this is not a hushgrad {cls._noun}, or it is damaged")
        return halves


class PublicKey(_Key):
    """What senders seal to, and what a receiver lists to admit a sender."""

    _noun = "public key (NAME.pub)"

    @cached_property
    def sealing(self) -> X25519PublicKey:
        return X25519PublicKey.from_public_bytes(self.raw[:HALF_BYTES])

    @property
    def signer(self) -> bytes:
        """The Ed25519 half, as it stands in a signed message."""
        return self.raw[HALF_BYTES:]

    @classmethod
    def from_bytes(cls, pem: bytes) -> Self:
        halves = cls._halves(pem, serialization.load_pem_public_key, (X25519PublicKey, Ed25519PublicKey))
        return cls(b"".join(half.public_bytes_raw() for half in halves))

    def __bytes__(self) -> bytes:
        halves = (self.sealing, Ed25519PublicKey.from_public_bytes(self.signer))
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return b"".join(half.public_bytes(_PEM, form) for half in halves)

    def save(self, path: PathLike) -> None:
        """Write a new file. An existing one is never overwritten."""
        write_atomically(path, bytes(self), overwrite=False)

    @property
    def fingerprint(self) -> str:
        """A digest of both halves, for people to compare."""
        return hashlib.sha256(self.raw).hexdigest()[:32]

    def __repr__(self) -> str:
        return f"PublicKey({self.fingerprint})"


class SecretKey(_Key):
    """A receiver's key, or a sender's identity."""

    _noun = "secret key (NAME.key)"

    @classmethod
    def generate(cls) -> Self:
        return cls(os.urandom(2 * HALF_BYTES))

    @cached_property
    def opening(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self.raw[:HALF_BYTES])

    @cached_property
    def signing(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.raw[HALF_BYTES:])

    @cached_property
    def public_key(self) -> PublicKey:
        halves = (self.opening, self.signing)
        return PublicKey(b"".join(half.public_key().public_bytes_raw() for half in halves))

    @classmethod
    def from_bytes(cls, pem: bytes) -> Self:
        def load(block: bytes) -> Any:
            return serialization.load_pem_private_key(block, password=None)

        halves = cls._halves(pem, load, (X25519PrivateKey, Ed25519PrivateKey))
        return cls(b"".join(half.private_bytes_raw() for half in halves))

    def __bytes__(self) -> bytes:
        form, unencrypted = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return b"".join(half.private_bytes(_PEM, form, unencrypted) for half in (self.opening, self.signing))

    def save(self, path: PathLike) -> None:
        """Write a new file that only its owner can read. An existing one is never overwritten."""
        write_atomically(path, bytes(self), private=True, overwrite=False)

    def __repr__(self) -> str:
        return f"SecretKey(for {self.public_key.fingerprint})"


def check_key(option: str, key: object, kind: type[_Key]) -> None:
    if key is not None and not isinstance(key, kind):
        raise ValueError(f"{option} must be a hushgrad.{kind.__name__}, not a {type(key).__name__}")
