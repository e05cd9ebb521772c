"""Reproducible random bytes. They are part of the format, so they come from a standard cipher."""

import hmac

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from hushgrad.arrays import Bytes

_BLOCK_BYTES = 16


def derive(key: bytes, label: bytes) -> bytes:
    """A 256-bit key for one purpose: HMAC-SHA-256 of `label`."""
    return hmac.digest(key, label, "sha256")


def public_bytes(key: bytes, label: bytes, count: int) -> Bytes:
    """The first `count` bytes of AES-256-CTR under `derive(key, label)`, counting from zero."""
    stream = np.zeros(count + _BLOCK_BYTES, np.uint8)
    cipher = Cipher(algorithms.AES(derive(key, label)), modes.CTR(bytes(_BLOCK_BYTES)))
    cipher.encryptor().update_into(stream[:count].data, stream.data)
    return stream[:count]
