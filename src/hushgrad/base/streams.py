"""Random bytes from a key. Some are part of the format, so they come from a standard cipher."""

import hmac
from functools import lru_cache

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hushgrad.base.buffers import Bytes

_TAG_BYTES = 16
# The same few lengths recur, and fresh zeros would cost more in page faults than the cipher does.
_zeros = lru_cache(maxsize=8)(bytes)


def derive(key: bytes, label: bytes) -> bytes:
    """A 256-bit key for one purpose: HMAC-SHA-256 of `label`."""
    return hmac.digest(key, label, "sha256")


def stream_bytes(key: bytes, count: int) -> Bytes:
    """The first `count` bytes of AES-256-CTR, counting from 2.

    That is what GCM makes of zeros, and OpenSSL runs GCM at twice the speed of its bare counter mode.
    """
    stream = np.empty(count + _TAG_BYTES, np.uint8)
    AESGCM(key).encrypt_into(bytes(12), _zeros(count), None, stream.data)
    return stream[:count]


def public_bytes(key: bytes, label: bytes, count: int) -> Bytes:
    """The stream for one purpose, which anyone who has `key` can repeat."""
    return stream_bytes(derive(key, label), count)
