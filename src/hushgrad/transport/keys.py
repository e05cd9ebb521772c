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
    """The two raw halves. Only those are copied with a key, since the library's key objects cannot be."""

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
        """Read a key that `save` wrote.

        Args:
            path: The key's file.

        Raises:
            StateError: The file is damaged, or holds another kind of key.
            OSError: The file cannot be read.
        """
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
    """What senders seal to, and what a receiver lists to admit a sender.

    Get one from `SecretKey.public_key`, `load` or `from_bytes`. `bytes(key)` is its PEM text.

    Args:
        raw: The X25519 half, then the Ed25519 half, of 32 bytes each.

    Raises:
        ValueError: `raw` is not 64 bytes.

    Example:
        >>> import hushgrad as hg
        >>> public = hg.SecretKey.generate().public_key
        >>> len(public.fingerprint)
        32
    """

    _noun = "public key (NAME.pub)"

    @cached_property
    def sealing(self) -> X25519PublicKey:
        """The X25519 half, to which rules are sealed."""
        return X25519PublicKey.from_public_bytes(self.raw[:HALF_BYTES])

    @property
    def signer(self) -> bytes:
        """The Ed25519 half, as it stands in a signed message."""
        return self.raw[HALF_BYTES:]

    @classmethod
    def from_bytes(cls, pem: bytes) -> Self:
        """Read what `bytes(key)` wrote.

        Args:
            pem: Two PEM blocks.

        Raises:
            StateError: The bytes are damaged, or hold another kind of key.

        Example:
            >>> import hushgrad as hg
            >>> key = hg.SecretKey.generate().public_key
            >>> hg.PublicKey.from_bytes(bytes(key)) == key
            True
        """
        halves = cls._halves(pem, serialization.load_pem_public_key, (X25519PublicKey, Ed25519PublicKey))
        return cls(b"".join(half.public_bytes_raw() for half in halves))

    def __bytes__(self) -> bytes:
        halves = (self.sealing, Ed25519PublicKey.from_public_bytes(self.signer))
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return b"".join(half.public_bytes(_PEM, form) for half in halves)

    def save(self, path: PathLike) -> None:
        """Write a new file. An existing one is never overwritten.

        Args:
            path: Where to write the key.

        Raises:
            OSError: The file exists, or cannot be written.

        Example:
            >>> import hushgrad as hg
            >>> key = hg.SecretKey.generate().public_key
            >>> key.save("receiver.pub")
            >>> hg.PublicKey.load("receiver.pub") == key
            True
        """
        write_atomically(path, bytes(self), overwrite=False)

    @property
    def fingerprint(self) -> str:
        """A digest of both halves, for people to compare."""
        return hashlib.sha256(self.raw).hexdigest()[:32]

    def __repr__(self) -> str:
        return f"PublicKey({self.fingerprint})"


class SecretKey(_Key):
    """A receiver's key, or a sender's identity.

    Get one from `generate`, `load` or `from_bytes`. `bytes(key)` is its PEM text, which is not encrypted.

    Args:
        raw: The X25519 half, then the Ed25519 half, of 32 bytes each.

    Raises:
        ValueError: `raw` is not 64 bytes.

    Example:
        >>> import hushgrad as hg
        >>> key = hg.SecretKey.generate()
        >>> sender = hg.Sender(hg.Plain(), to=key.public_key)
    """

    _noun = "secret key (NAME.key)"

    @classmethod
    def generate(cls) -> Self:
        """A new key, from the operating system's randomness."""
        return cls(os.urandom(2 * HALF_BYTES))

    @cached_property
    def opening(self) -> X25519PrivateKey:
        """The X25519 half, which opens sealed rules."""
        return X25519PrivateKey.from_private_bytes(self.raw[:HALF_BYTES])

    @cached_property
    def signing(self) -> Ed25519PrivateKey:
        """The Ed25519 half, which signs messages."""
        return Ed25519PrivateKey.from_private_bytes(self.raw[HALF_BYTES:])

    @cached_property
    def public_key(self) -> PublicKey:
        """The key to hand to others."""
        halves = (self.opening, self.signing)
        return PublicKey(b"".join(half.public_key().public_bytes_raw() for half in halves))

    @classmethod
    def from_bytes(cls, pem: bytes) -> Self:
        """Read what `bytes(key)` wrote.

        Args:
            pem: Two PEM blocks.

        Raises:
            StateError: The bytes are damaged, or hold another kind of key.

        Example:
            >>> import hushgrad as hg
            >>> key = hg.SecretKey.generate()
            >>> hg.SecretKey.from_bytes(bytes(key)) == key
            True
        """

        def load(block: bytes) -> Any:
            return serialization.load_pem_private_key(block, password=None)

        halves = cls._halves(pem, load, (X25519PrivateKey, Ed25519PrivateKey))
        return cls(b"".join(half.private_bytes_raw() for half in halves))

    def __bytes__(self) -> bytes:
        form, unencrypted = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return b"".join(half.private_bytes(_PEM, form, unencrypted) for half in (self.opening, self.signing))

    def save(self, path: PathLike) -> None:
        """Write a new file that only its owner can read. An existing one is never overwritten.

        Args:
            path: Where to write the key.

        Raises:
            OSError: The file exists, or cannot be written.

        Example:
            >>> import hushgrad as hg
            >>> key = hg.SecretKey.generate()
            >>> key.save("receiver.key")
            >>> hg.SecretKey.load("receiver.key") == key
            True
        """
        write_atomically(path, bytes(self), private=True, overwrite=False)

    def __repr__(self) -> str:
        return f"SecretKey(for {self.public_key.fingerprint})"


def check_key(option: str, key: object, kind: type[_Key]) -> None:
    if key is not None and not isinstance(key, kind):
        raise ValueError(f"{option} must be a hushgrad.{kind.__name__}, not a {type(key).__name__}")
