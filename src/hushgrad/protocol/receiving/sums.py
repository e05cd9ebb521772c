"""A round's running sum: of messages decoded one by one, or of a group's masked words."""

from collections.abc import Sequence

import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.base.checks import number_in
from hushgrad.codecs.base import MessageCodec
from hushgrad.codecs.secure.base import Decoded
from hushgrad.codecs.secure.lanes import signed, unpack_words
from hushgrad.errors import MessageError, StateError
from hushgrad.protocol.formats.request import members_in, to_bitmap
from hushgrad.protocol.receiving.opener import Opened
from hushgrad.protocol.round import Round
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey

# Any weight in this range times any value that a payload can hold stays well inside float64.
MIN_WEIGHT, MAX_WEIGHT = 1e-100, 1e100
NO_WEIGHTS_IN_A_GROUP = "in a group the receiver sees no weight: each member gives its own to `send`"


def checked_weight(weight: object) -> float:
    return number_in("a message's weight", weight, MIN_WEIGHT, MAX_WEIGHT)


class MessageSum:
    """The receiver weighs each message itself."""

    def __init__(self, codec: MessageCodec, round_: Round) -> None:
        self._round, self._sum = round_, codec.new_sum(round_.frame)
        self._signers: set[bytes] = set()
        self._weight, self.count = 0.0, 0

    def add(self, message: Opened, weight: float) -> None:
        weight = checked_weight(weight)
        if message.envelope.signer in self._signers:
            raise MessageError("this sender has already sent a message in this round")
        self._sum.add(message.payload, weight, message.rule.orthogonal)
        self._weight, self.count = self._weight + weight, self.count + 1
        if message.envelope.signer:
            self._signers.add(message.envelope.signer)

    def read(self) -> Decoded:
        if not self.count:
            raise StateError("no message has been added, so there is no mean")
        return Decoded(self._sum.total(), self._weight)


class GroupSum:
    """The words are noise until every mask is out: the other members' by their messages, or the keepers'."""

    def __init__(self, group: Group, round_: Round) -> None:
        self._group, self._round = group, round_
        self.members = {key.signer: key for key in group.members}
        self.keepers = {key.signer: key for key in group.keepers}
        self._present: set[PublicKey] = set()
        self._unlocked: set[PublicKey] = set()
        self._closed = False
        self._words = [np.zeros(lane.length, lane.dtype) for lane in round_.lanes]

    @property
    def count(self) -> int:
        return len(self._present)

    @property
    def missing(self) -> list[PublicKey]:
        return [key for key in self._group.members if key not in self._present]

    def add(self, message: Opened, weight: float) -> None:
        member = self.members[message.envelope.signer]
        if weight != 1:
            raise ValueError(NO_WEIGHTS_IN_A_GROUP)
        if member in self._present:
            raise MessageError(
                f"the member {self._group.name(member)} has already sent a message in this round"
            )
        if self._closed:
            raise MessageError(f"the message of {self._group.name(member)} is late: the keepers were asked")
        if len(message.payload.integers):
            raise MessageError("the payload has bytes left over")
        self._combine(np.add, message)
        self._present.add(member)

    def close(self) -> bytes:
        """Take no more messages, since a keeper answers for one set only, and return that set's bitmap."""
        if not self.keepers:
            raise StateError("this group has no keepers: its sum can be read once every member has answered")
        self._require_quorum()
        self._closed = True
        return to_bitmap(self.presence())

    def unlock(self, answer: Opened) -> None:
        keeper, name = self.keepers[answer.envelope.signer], self._group.name
        if keeper in self._unlocked:
            raise MessageError(f"the keeper {name(keeper)} has already answered in this round")
        if differing := self._present.symmetric_difference(members_in(answer.payload.integers, self._group)):
            raise MessageError(
                f"the keeper {name(keeper)} answered for another set of members, which differs in "
                f"{name(*differing)}; add exactly the messages that the request was made for"
            )
        self._combine(np.subtract, answer)
        self._unlocked.add(keeper)
        self._closed = True

    def read(self) -> Decoded:
        return self._round.scheme.decode(self._unmasked(), self.count)

    def next_parameters(self) -> bytes:
        return self._round.scheme.next_parameters(self._unmasked(), self.count)

    def presence(self) -> Sequence[bool]:
        return [key in self._present for key in self._group.members]

    def _combine(self, operation: np.ufunc, opened: Opened) -> None:
        for total, words in zip(
            self._words, unpack_words(opened.payload.hidden, self._round.lanes), strict=True
        ):
            operation(total, words, out=total)

    def _require_quorum(self) -> None:
        if self.count < (quorum := self._group.quorum):
            needed = f"a quorum of {quorum}" if self.keepers else f"all {quorum}"
            raise StateError(
                f"the sum needs {needed} members and has {self.count}; "
                f"missing: {self._group.name(*self.missing)}"
            )

    def _unmasked(self) -> list[Array]:
        self._require_quorum()
        if waiting := [key for key in self._group.keepers if key not in self._unlocked]:
            raise StateError(f"the sum needs every keeper's answer; missing: {self._group.name(*waiting)}")
        *sums, check = signed(self._words, self._round.lanes)
        if check[0] != self.count:
            raise MessageError("the masks did not cancel: a party has used other keys, or sent other words")
        return sums


def new_sum(round_: Round) -> GroupSum | MessageSum:
    if isinstance(round_.codec, MessageCodec):
        return MessageSum(round_.codec, round_)
    assert round_.group is not None  # a round of any other codec has one
    return GroupSum(round_.group, round_)
