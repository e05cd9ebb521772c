"""Masks that cancel in a sum. docs/reference/formats/groups.md has the construction and its proof."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.ciphers.modes import CTR
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hushgrad.base.buffers import Array
from hushgrad.base.jit import kernel
from hushgrad.base.threads import run_all, thread_count
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.masks import TAG_BYTES

_PAIR, _KEEPER = b"hushgrad pair mask 1", b"hushgrad keeper mask 1"
# Each piece of this size has a nonce of its own. It stays in cache while every stream is added to it.
PIECE_BYTES = 1 << 17
_ZEROS = memoryview(bytes(PIECE_BYTES))
# Up to so many bytes in one stream, and in all, setting up a cipher costs more than running it.
_SHORT_BYTES, _SHORT_BYTES_IN_ALL = 1 << 15, 1 << 20
# Takes a nonce, as many zeros as the stream is to be long, and room for the stream and a tag.
StreamWriter: TypeAlias = Callable[[bytes, memoryview, memoryview], object]


class CancellingMasks:
    """One party's streams, under its own copies of the group and of the receiver's key."""

    def __init__(self, identity: SecretKey, group: Group, receiver: PublicKey) -> None:
        self._identity, self._own, self._group = identity, identity.public_key, group
        self._context = receiver.raw + group.digest
        self._kept: dict[PublicKey, HMAC] = {}

    def mask(self, words: Sequence[Array], round_id: bytes) -> None:
        """Add a member's masks to its words, in place."""
        added, subtracted = self._own_streams
        _add_streams(words, _keys(added, round_id), _keys(subtracted, round_id))

    def add_masks_of(self, members: Sequence[PublicKey], words: Sequence[Array], round_id: bytes) -> None:
        """Add the streams that these members share with this party as their keeper, in place."""
        for member in members:
            if member not in self._kept:
                self._kept[member] = self._derivation(_KEEPER, member, self._own)
        _add_streams(words, _keys([self._kept[member] for member in members], round_id), [])

    @cached_property
    def _own_streams(self) -> tuple[list[HMAC], list[HMAC]]:
        """The derivations of the streams that this member adds, and of those that it subtracts."""
        own, members = self._own, self._group.members
        if self._group.keepers:
            return [self._derivation(_KEEPER, own, each) for each in self._group.keepers], []
        index = members.index(own)
        later = [self._derivation(_PAIR, own, each) for each in members[index + 1 :]]
        return later, [self._derivation(_PAIR, each, own) for each in members[:index]]

    def _derivation(self, label: bytes, first: PublicKey, second: PublicKey) -> HMAC:
        """A stream's HKDF, taken as far as it can go without the round's id."""
        other = second if first == self._own else first
        try:
            agreement = self._identity.opening.exchange(other.sealing)
        except ValueError:
            raise ValueError(f"the key of {self._group.name(other)} is not a usable X25519 key") from None
        expansion = HMAC(HKDF.extract(SHA256(), None, agreement), SHA256())
        # The two keys are never sorted. Where members are keepers too, a keeper's answer would then equal
        # its own mask, and the receiver could read its update.
        expansion.update(label + first.raw + second.raw + self._context)
        return expansion


def _keys(derivations: list[HMAC], round_id: bytes) -> list[bytes]:
    """Finish each HKDF. Its first 32 bytes are the HMAC of `info` and then a 1."""
    keys, ending = [], round_id + b"\x01"
    for derivation in derivations:
        expansion = derivation.copy()
        expansion.update(ending)
        keys.append(expansion.finalize())
    return keys


def _add_streams(words: Sequence[Array], added: list[bytes], subtracted: list[bytes]) -> None:
    size = sum([array.nbytes for array in words])
    short = size <= _SHORT_BYTES and size * (len(added) + len(subtracted)) <= _SHORT_BYTES_IN_ALL
    (_add_at_once if short else _add_in_pieces)(words, added, subtracted)


def _add_at_once(words: Sequence[Array], added: list[bytes], subtracted: list[bytes]) -> None:
    ciphers = [AESGCM(key).encrypt for key in added + subtracted]
    for lane, array in enumerate(words):
        nonce, zeros = _nonce(lane, 0), bytes(array.nbytes)
        streams = b"".join([encrypt(nonce, zeros, None) for encrypt in ciphers])
        shape = len(ciphers), array.size + TAG_BYTES // array.itemsize
        _add_rows(array, np.ndarray(shape, array.dtype, streams), len(added))


@kernel
def _add_rows(words: Array, streams: Array, added: int) -> None:
    """Add the first rows, and subtract the others. Each ends in a tag, which is left out."""
    for row in range(added):
        for index in range(words.size):
            words[index] += streams[row, index]
    for row in range(added, len(streams)):
        for index in range(words.size):
            words[index] -= streams[row, index]


def _add_in_pieces(words: Sequence[Array], added: list[bytes], subtracted: list[bytes]) -> None:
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
            nonce, zeros = _nonce(lane, number), _ZEROS[: piece.nbytes]
            for write, combine in streams:
                write(nonce, zeros, out)
                combine(piece, stream, out=piece)

    run_all(mask_pieces, range(threads), values)


def _nonce(lane: int, piece: int) -> bytes:
    return lane.to_bytes(4, "little") + piece.to_bytes(8, "little")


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
