"""Masks that cancel in a sum. docs/reference/formats/groups.md has the construction and its proof."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.ciphers.modes import CTR
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hushgrad.base.buffers import Array
from hushgrad.base.threads import run_all, thread_count
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.masks import TAG_BYTES

_PAIR, _KEEPER = b"hushgrad pair mask 1", b"hushgrad keeper mask 1"
# Each piece of this size has a nonce of its own. It stays in cache while every stream is added to it.
PIECE_BYTES = 1 << 17
_ZEROS = memoryview(bytes(PIECE_BYTES))
# Takes a nonce, as many zeros as the stream is to be long, and room for the stream and a tag.
StreamWriter: TypeAlias = Callable[[bytes, memoryview, memoryview], object]


class CancellingMasks:
    """One party's streams, under its own copies of the group and of the receiver's key."""

    def __init__(self, identity: SecretKey, group: Group, receiver: PublicKey) -> None:
        self._identity, self._own, self._group = identity, identity.public_key, group
        self._context = receiver.raw + group.digest
        self._agreements: dict[PublicKey, bytes] = {}

    def mask(self, words: Sequence[Array], round_id: bytes) -> None:
        """Add a member's masks to its words, in place."""
        own, members = self._own, self._group.members
        if self._group.keepers:
            _add_streams(words, [self._key(_KEEPER, own, each, round_id) for each in self._group.keepers], [])
            return
        index = members.index(own)
        later = [self._key(_PAIR, own, each, round_id) for each in members[index + 1 :]]
        _add_streams(words, later, [self._key(_PAIR, each, own, round_id) for each in members[:index]])

    def add_masks_of(self, members: Sequence[PublicKey], words: Sequence[Array], round_id: bytes) -> None:
        """Add the streams that these members share with this party as their keeper, in place."""
        _add_streams(words, [self._key(_KEEPER, member, self._own, round_id) for member in members], [])

    def _key(self, label: bytes, first: PublicKey, second: PublicKey, round_id: bytes) -> bytes:
        other = second if first == self._own else first
        if other not in self._agreements:
            try:
                self._agreements[other] = self._identity.opening.exchange(other.sealing)
            except ValueError:
                raise ValueError(f"the key of {self._group.name(other)} is not a usable X25519 key") from None
        # The two keys are never sorted. Where members are keepers too, a keeper's answer would then equal
        # its own mask, and the receiver could read its update.
        info = label + first.raw + second.raw + self._context + round_id
        return HKDF(SHA256(), 32, None, info).derive(self._agreements[other])


def _add_streams(words: Sequence[Array], added: list[bytes], subtracted: list[bytes]) -> None:
    pieces = [(lane, n) for lane, array in enumerate(words) for n in range(-(-array.nbytes // PIECE_BYTES))]
    values = sum(array.size for array in words) * (len(added) + len(subtracted))
    threads, writer = thread_count(values), gcm_writer if _has_wide_gcm() else counter_writer

    def mask_pieces(first: int) -> None:
        streams = [(writer(key), np.add) for key in added] + [
            (writer(key), np.subtract) for key in subtracted
        ]
        room = np.empty(PIECE_BYTES + TAG_BYTES, np.uint8)
        for lane, number in pieces[first::threads]:
            length = PIECE_BYTES // words[lane].itemsize
            piece = words[lane][number * length :][:length]
            stream, out = room[: piece.nbytes].view(piece.dtype), room[: piece.nbytes + TAG_BYTES].data
            nonce, zeros = lane.to_bytes(4, "little") + number.to_bytes(8, "little"), _ZEROS[: piece.nbytes]
            for write, combine in streams:
                write(nonce, zeros, out)
                combine(piece, stream, out=piece)

    run_all(mask_pieces, range(threads), values)


def gcm_writer(key: bytes) -> StreamWriter:
    """GCM of zeros is AES in counter mode, counting from 2, and then a tag."""
    cipher = AESGCM(key)
    return lambda nonce, zeros, out: cipher.encrypt_into(nonce, zeros, None, out)


def counter_writer(key: bytes) -> StreamWriter:
    """The same stream as `gcm_writer`'s, with no tag."""
    cipher = Cipher(AES(key), CTR(bytes(16))).encryptor()

    def write(nonce: bytes, zeros: memoryview, out: memoryview) -> None:
        cipher.reset_nonce(nonce + (2).to_bytes(4, "big"))
        cipher.update_into(zeros, out)

    return write


@cache
def _has_wide_gcm() -> bool:
    """With these instructions OpenSSL runs GCM at twice the speed of counter mode, and without at half."""
    from llvmlite.binding import get_host_cpu_features

    try:
        features = get_host_cpu_features()
    except RuntimeError:  # a processor that LLVM cannot question
        return False
    return bool(features.get("avx512f") and features.get("vaes"))
