"""A group of two for an audit, which holds every key and so can look at one member's message alone."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hushgrad.base.buffers import Array
from hushgrad.codecs.base import Codec
from hushgrad.codecs.secure.lanes import signed, unpack_words
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.receiving.opener import Opener
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender
from hushgrad.protocol.state import Memory
from hushgrad.transport.cancelling import CancellingMasks
from hushgrad.transport.group import Group
from hushgrad.transport.keys import SecretKey


class Sighting(NamedTuple):
    """The first member's message in one round, with its words in the scheme's lanes."""

    round_: Round
    message: bytes
    masked: list[Array]  # as the receiver sees them
    unmasked: list[Array]  # as it sees them with the second member's help


class Pair:
    """Two members and their receiver."""

    def __init__(self, codec: Codec) -> None:
        self._codec, self._key = codec, SecretKey.generate()
        self._identities = [SecretKey.generate(), SecretKey.generate()]
        self._group = Group([identity.public_key for identity in self._identities])
        self._second_masks = CancellingMasks(self._identities[1], self._group, self._key.public_key)

    def run(self, update: Any, like: Any) -> Iterator[Sighting]:
        """The rounds of a new run, from new states, in each of which both members send this update."""
        first, second = (
            Sender(self._codec, self._key.public_key, identity=identity, group=self._group, state=Memory())
            for identity in self._identities
        )
        round_ = Round.open(self._codec, like, group=self._group)
        while True:
            message = first.send(update, round_)
            yield self._sighting(round_, message)
            receiver = Receiver(round_, self._key)
            receiver.add(message)
            receiver.add(second.send(update, round_))
            round_ = receiver.next_round(None)

    def _sighting(self, round_: Round, message: bytes) -> Sighting:
        payload = Opener(round_, self._key, None).open(message).payload
        masked = unpack_words(payload.hidden, round_.lanes)
        unmasked = [words.copy() for words in masked]
        self._second_masks.mask(unmasked, round_.id)
        return Sighting(round_, message, *(signed(words, round_.lanes)[:-1] for words in (masked, unmasked)))
