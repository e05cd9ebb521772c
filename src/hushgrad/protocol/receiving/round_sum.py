"""The receiver's side of a round in pieces. Only one piece's sum is worked on at a time."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from hushgrad.base.buffers import Buffer
from hushgrad.base.framing import join_parts
from hushgrad.base.markers import ANSWER, Format
from hushgrad.errors import MessageError
from hushgrad.protocol.formats.bundle import Bundle
from hushgrad.protocol.receiving.opener import Opened, Opener, longest
from hushgrad.protocol.receiving.sums import GroupSum, MessageSum, new_sum
from hushgrad.protocol.round import PARAMETERS_LENGTH_BYTES, Round
from hushgrad.transport.masks import Rule


class Checked(NamedTuple):
    """A bundle whose every piece has been opened once. With the rules, they open again at little cost."""

    bundle: Bundle
    kind: Format
    weight: float
    rules: list[Rule]


class PieceSums:
    """Keeps the accepted bundles where they are, and adds up a piece when it is asked for."""

    def __init__(self, round_: Round, opener: Opener) -> None:
        self._round, self._opener = round_, opener
        self._kept: list[Checked] = []
        self._parameters: dict[int, bytes] = {}

    def check(
        self,
        message: Buffer | Path,
        kind: Format,
        weight: float,
        signers: Collection[bytes] | None,
        listed_as: str,
    ) -> tuple[Opened, Checked]:
        """Open and decode every piece, so that a bundle is refused whole. Returns the first piece too."""
        bundle, rules = Bundle(message, len(self._round.pieces)), []
        for index in range(len(self._round.pieces)):
            piece = self._round.piece(index)
            data = bundle.read(index, longest(piece, kind) + 1)
            try:
                opened = self._opener.open(data, kind, signers, listed_as, piece, bundle.head)
                if index == 0:
                    first = opened
                elif opened.envelope.header != first.envelope.header:
                    raise MessageError("it is from another sender than the first")
                elif kind is not ANSWER:
                    new_sum(piece).add(opened, weight)
            except MessageError as error:
                raise MessageError(f"piece {index + 1:,}: {error}") from None
            rules.append(opened.rule)
        return first, Checked(bundle, kind, weight, rules)

    def keep(self, checked: Checked) -> None:
        self._kept.append(checked)
        self._parameters.clear()

    def sums(self) -> Iterator[GroupSum | MessageSum]:
        for index in range(len(self._round.pieces)):
            piece = self._round.piece(index)
            total = new_sum(piece)
            for bundle, kind, weight, rules in self._kept:
                data = bundle.read(index, longest(piece, kind))
                opened = self._opener.reopen(data, kind, rules[index], piece.id + bundle.head)
                if kind is ANSWER and isinstance(total, GroupSum):
                    total.unlock(opened)
                else:
                    total.add(opened, weight)
            if isinstance(total, GroupSum):
                self._parameters[index] = total.next_parameters()
            yield total

    def parameters(self) -> bytes:
        """The next round's, which are noted whenever the sums are gone through."""
        if len(self._parameters) < len(self._round.pieces):
            for _ in self.sums():
                pass
        return join_parts(self._parameters.values(), PARAMETERS_LENGTH_BYTES)
