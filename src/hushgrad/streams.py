"""Reproducible random bytes. They are part of the format, so they come from a standard cipher."""

import hmac

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hushgrad.arrays import Bytes

_TAG_BYTES = 16


def derive(key: bytes, label: bytes) -> bytes:
    """A 256-bit key for one purpose: HMAC-SHA-256 of `label`."""
    return hmac.digest(key, label, "sha256")


def public_bytes(key: bytes, label: bytes, count: int) -> Bytes:
    """The first `count` bytes of AES-256-CTR under `derive(key, label)`, counting from 2.

    That is what GCM makes of zeros, and OpenSSL runs GCM at twice the speed of its bare counter mode.
    """
    stream = np.zeros(count + _TAG_BYTES, np.uint8)
    AESGCM(derive(key, label)).encrypt_into(bytes(12), stream[:count].data, None, stream.data)
    return stream[:count]
