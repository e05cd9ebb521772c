"""A round's sum, piece by piece. A model that travels whole is one piece."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from hushgrad.base.buffers import Buffer
from hushgrad.base.markers import ANSWER, Format
from hushgrad.errors import MessageError, StateError
from hushgrad.protocol.formats.bundle import Bundle
from hushgrad.protocol.receiving.opener import Opened, Opener, longest, revealed
from hushgrad.protocol.receiving.sums import GroupSum, MessageSum, new_sum
from hushgrad.protocol.round import Round, Succession
from hushgrad.transport.envelope import Envelope
from hushgrad.transport.masks import Rule


class Checked(NamedTuple):
    """A message whose every piece has been opened once. With the rules, they open again at little cost."""

    bundle: Bundle
    kind: Format
    weight: float
    rules: list[Rule]


class RoundSum:
    """The first piece is summed as messages come. Any others stay in their messages until they are asked for.

    Attributes:
        first: The first piece's sum, which also keeps track of who has answered.
    """

    def __init__(self, round_: Round, opener: Opener) -> None:
        self._round, self._opener, self._later = round_, opener, range(1, len(round_.pieces))
        self.first = new_sum(round_.piece(0))
        self._kept: list[Checked] = []
        self._parameters: dict[int, bytes] = {}

    def check(
        self, message: Buffer | Path, kind: Format, weight: float, signers: Collection[bytes] | None
    ) -> tuple[Opened, Checked]:
        """Open the first piece, and decode any others, so that a message is refused whole."""
        bundle, rules = Bundle(message, len(self._round.pieces)), []
        for index in (0, *self._later):
            piece = self._round.piece(index)
            data = bundle.read(index, longest(piece, kind) + 1)
            try:
                opened = self._opener.open(data, kind, signers, piece, bundle.head)
                if index == 0:
                    first = opened
                elif opened.envelope.header != first.envelope.header:
                    raise MessageError("it is from another sender than the first")
                elif kind is not ANSWER:
                    new_sum(piece).add(opened, weight)
            except MessageError as error:
                raise MessageError(f"piece {index + 1:,}: {error}") if bundle.head else error from None
            rules.append(opened.rule)
        return first, Checked(bundle, kind, weight, rules)

    def add(self, first: Opened, checked: Checked) -> None:
        _take(self.first, first, checked)
        if self._later:
            self._kept.append(checked)
            self._parameters.clear()

    def pieces(self) -> Iterator[GroupSum | MessageSum]:
        """Each piece's sum in turn."""
        yield self.first
        for index in self._later:
            total = new_sum(piece := self._round.piece(index))
            for each in self._kept:
                envelope = Envelope.parse(each.bundle.read(index, longest(piece, each.kind)), each.kind)
                _take(total, revealed(envelope, each.rules[index], piece.id + each.bundle.head), each)
            if isinstance(total, GroupSum):  # noted now, to spare `succession` a pass over the messages
                self._parameters[index] = total.next_parameters()
            yield total

    def succession(self) -> Succession:
        """A group's sum that cannot be read held nobody, and the members take back what they sent."""
        if not isinstance(self.first, GroupSum):
            return self._round.succession()
        try:
            first = self.first.next_parameters()
            if len(self._parameters) < len(self._later):
                for _ in self.pieces():
                    pass
        except (StateError, MessageError):
            return self._round.succession([False] * len(self.first.members))
        return self._round.succession(self.first.presence(), [first, *self._parameters.values()])


def _take(total: GroupSum | MessageSum, opened: Opened, checked: Checked) -> None:
    if checked.kind is ANSWER and isinstance(total, GroupSum):
        total.unlock(opened)
    else:
        total.add(opened, checked.weight)
