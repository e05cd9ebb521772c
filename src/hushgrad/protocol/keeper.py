"""A keeper: it unlocks the sum of one set of members in each round, and never a second."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from hushgrad.base.buffers import Buffer
from hushgrad.base.files import PathLike
from hushgrad.base.markers import ANSWER
from hushgrad.codecs.secure.lanes import pack_words
from hushgrad.errors import MessageError, StateError
from hushgrad.privacy.ledger import NAME_BYTES
from hushgrad.protocol.formats.bundle import framed, fresh_head
from hushgrad.protocol.formats.request import members_in, read_request
from hushgrad.protocol.key_state import note_answer
from hushgrad.protocol.round import Round
from hushgrad.protocol.sealing import Sealer
from hushgrad.protocol.state import Memory
from hushgrad.protocol.state_folder import open_store
from hushgrad.transport.cancelling import CancellingMasks
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.payload import Payload


class Keeper:
    """Lets a group's sum be read when some members have dropped out. It sees no update and no sum.

    Args:
        identity: This keeper's secret key.
        group: Its own copy of the group.
        to: The receiver's public key. Only requests that it has signed are answered.
        state: A folder, or `Memory()` in a simulation. It records each set before the answer leaves. One
            identity has one state, which a member that is also a keeper uses for both.

    Raises:
        ValueError: The identity is not one of the group's keepers, or a setting is missing.
        StateError: The state folder is damaged or cannot be used.

    Example:
        >>> import numpy as np, hushgrad as hg
        >>> key, notary, *sites = (hg.SecretKey.generate() for _ in range(5))
        >>> group = hg.Group([site.public_key for site in sites], keepers=[notary.public_key])
        >>> round_ = hg.Round.open(hg.Secure(bits=32), like=np.zeros(2), group=group)
        >>> receiver = hg.Receiver(round_, key)
        >>> for site in sites[:2]:  # the third has dropped out
        ...     own = {"identity": site, "group": group, "state": hg.Memory()}
        ...     sender = hg.Sender(round_.codec, key.public_key, **own)
        ...     receiver.add(sender.send(np.array([1.0, 2.0]), round_))
        >>> keeper = hg.Keeper(notary, group, to=key.public_key, state=hg.Memory())
        >>> receiver.unlock(keeper.answer(receiver.request()))
        >>> receiver.mean().round(3)
        array([1., 2.])
    """

    def __init__(
        self,
        identity: SecretKey,
        group: Group,
        to: PublicKey | None = None,
        state: PathLike | Memory | None = None,
    ) -> None:
        if identity is None or to is None or not isinstance(group, Group):
            raise ValueError("a keeper needs its own `identity`, its `group` and the receiver's key, `to`")
        self._sealer = Sealer(to, None, "keystream", identity, ANSWER)
        if identity.public_key not in group.keepers:
            raise ValueError(f"the identity {identity.public_key.fingerprint} is not a keeper of the group")
        if state is None:
            raise ValueError("a keeper needs a `state`, so that it never answers a round for a second set")
        self._group, self._to, self._store = group, to, open_store(state)
        self._masks, self._key, self._state = CancellingMasks(identity, group, to), identity.public_key, state

    def answer(self, request: Buffer) -> bytes:
        """The sealed, signed answer to what `Receiver.request` gave. The same request can be made again.

        Args:
            request: The receiver's request, which names the members that have answered.

        Raises:
            MessageError: The request is not the receiver's, is for another group, or names fewer members
                than the quorum.
            StateError: This keeper has answered the round for another set of members.
        """
        return b"".join(self.answer_in_parts(request))

    def answer_in_parts(self, request: Buffer) -> Iterable[Buffer]:
        """@private The bytes of `answer`. In a round in pieces, each is made only when it is asked for."""
        round_, bitmap = read_request(request, self._to)
        round_.require_group(self._group)
        if (count := len(members_in(bitmap, self._group))) < self._group.quorum:
            raise MessageError(f"the request names {count} members, under the quorum of {self._group.quorum}")
        round_name, set_name = self._name(b"round", round_.id), self._name(b"set", round_.id + bitmap)
        answer = self._sealed(round_, bitmap)
        with self._store.locked():
            record = self._store.load()
            if record.ledger.has_answered(set_name):
                latest = self._store.read("answer")
                if latest is not None and self._sealer.sealed(latest.data, round_.id):
                    return [latest.data]
                return answer
            if record.ledger.has_answered(round_name):
                raise StateError(
                    "this keeper has answered the round for another set of members; a second answer would "
                    "show the difference between the two sums"
                )
            kept = None if round_.pieces else b"".join(answer)
            ledger = record.ledger.answering(round_name, set_name)
            note_answer(self._state, self._key)
            self._store.commit(replace(record, ledger=ledger), {"answer": kept})
        return answer if kept is None else [kept]

    def _name(self, kind: bytes, subject: bytes) -> bytes:
        return hashlib.sha256(b"keeper " + kind + self._key.signer + subject).digest()[:NAME_BYTES]

    def _sealed(self, round_: Round, bitmap: bytes) -> Iterator[Buffer]:
        def masks(piece: Round, _: object) -> Payload:
            words = [np.zeros(lane.length, lane.dtype) for lane in piece.lanes]
            self._masks.add_masks_of(members_in(bitmap, self._group), words, piece.id)
            return Payload(pack_words(words, piece.lanes), bitmap)

        head, pieces = fresh_head(len(round_.pieces)), map(round_.piece, range(len(round_.pieces) or 1))
        return framed(head, (self._sealer.seal(each.id + head, partial(masks, each)) for each in pieces))
