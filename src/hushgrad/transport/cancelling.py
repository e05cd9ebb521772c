"""Masks that cancel in a sum. docs/format-groups.md has the construction and its proof."""

from collections.abc import Iterable, Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hushgrad.base.buffers import Array
from hushgrad.base.threads import run_all
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.masks import TAG_BYTES

_PAIR, _KEEPER = b"hushgrad pair mask 1", b"hushgrad keeper mask 1"
# Each piece of this size has a nonce of its own. It stays in cache while every stream is added to it.
PIECE_BYTES = 1 << 17
_ZEROS = memoryview(bytes(PIECE_BYTES))


class CancellingMasks:
    """One party's streams, under its own copies of the group and of the receiver's key."""

    def __init__(self, identity: SecretKey, group: Group, receiver: PublicKey) -> None:
        self._identity, self._own, self._group = identity, identity.public_key, group
        self._context = receiver.raw + group.digest
        self._agreed: dict[PublicKey, bytes] = {}

    def mask(self, words: Sequence[Array], round_id: bytes) -> None:
        """Add a member's masks to its words, in place."""
        own, members = self._own, self._group.members
        if self._group.keepers:
            _add_streams(words, [self._key(_KEEPER, own, each, round_id) for each in self._group.keepers], [])
            return
        index = members.index(own)
        later = [self._key(_PAIR, own, each, round_id) for each in members[index + 1 :]]
        _add_streams(words, later, [self._key(_PAIR, each, own, round_id) for each in members[:index]])

    def add_masks_of(self, members: Iterable[PublicKey], words: Sequence[Array], round_id: bytes) -> None:
        """Add the streams that these members share with this party as their keeper, in place."""
        _add_streams(words, [self._key(_KEEPER, each, self._own, round_id) for each in members], [])

    def _key(self, label: bytes, first: PublicKey, second: PublicKey, round_id: bytes) -> bytes:
        # The two keys are never sorted. Where members are keepers too, a keeper's answer would then equal
        # its own mask, and the receiver could read its update.
        info = label + first.raw + second.raw + self._context + round_id
        return HKDF(SHA256(), 32, None, info).derive(self._agreement(second if first == self._own else first))

    def _agreement(self, other: PublicKey) -> bytes:
        if other not in self._agreed:
            try:
                self._agreed[other] = self._identity.opening.exchange(other.sealing)
            except ValueError:
                raise ValueError(f"the key of {self._group.name(other)} is not a usable X25519 key") from None
        return self._agreed[other]


def _add_streams(words: Sequence[Array], added: list[bytes], subtracted: list[bytes]) -> None:
    ciphers = [(AESGCM(key), np.add) for key in added] + [(AESGCM(key), np.subtract) for key in subtracted]

    def mask_piece(place: tuple[int, int]) -> None:
        lane, number = place
        length = PIECE_BYTES // words[lane].itemsize
        piece = words[lane][number * length :][:length]
        # GCM of zeros is AES in counter mode, and OpenSSL runs it at twice the speed of the bare mode.
        encrypted = np.empty(piece.nbytes + TAG_BYTES, np.uint8)
        stream, zeros = encrypted[: piece.nbytes].view(piece.dtype), _ZEROS[: piece.nbytes]
        nonce = lane.to_bytes(4, "little") + number.to_bytes(8, "little")
        for cipher, combine in ciphers:
            cipher.encrypt_into(nonce, zeros, None, encrypted.data)
            combine(piece, stream, out=piece)

    pieces = [(lane, n) for lane, array in enumerate(words) for n in range(-(-array.nbytes // PIECE_BYTES))]
    run_all(mask_piece, pieces, sum(array.size for array in words) * len(ciphers))
