"""The server's side: verify, open, and add to a running sum."""

import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hushgrad.base.buffers import Buffer
from hushgrad.base.files import PathLike
from hushgrad.base.markers import ANSWER, MESSAGE
from hushgrad.codecs.base import Codec
from hushgrad.codecs.secure.base import Decoded
from hushgrad.errors import BatchError, MessageError, StateError
from hushgrad.model.weights.values import restore
from hushgrad.protocol.formats.request import Request, write_request
from hushgrad.protocol.receiving.opener import Opener
from hushgrad.protocol.receiving.round_sum import RoundSum
from hushgrad.protocol.receiving.sums import NO_WEIGHTS_IN_A_GROUP, GroupSum, checked_weight
from hushgrad.protocol.round import Round, Succession, checked_round
from hushgrad.transport.keys import PublicKey, SecretKey


class Receiver:
    """Averages one round's messages. Its memory does not grow with them, apart from a record of each.

    In a round in pieces it holds on to the messages instead, and adds them up when the mean is asked for.
    Give it paths, and they stay on disk.

    Args:
        round_: The round that the messages answer.
        key: The secret key that messages are sealed to.
        rule_channel: The folder or fsspec URL that holds the rules which senders send apart.
        senders: Admit only these identities, one message each. A group admits only its members.
        keep_rules: Leave used rules on the channel until `remove_rules` is called.

    Raises:
        ValueError: There is neither a key nor a channel, or a setting is of the wrong kind.

    Example:
        >>> import numpy as np, hushgrad as hg
        >>> key, weights = hg.SecretKey.generate(), np.zeros(2)
        >>> round_ = hg.Round.open(hg.Plain(), like=weights)
        >>> receiver = hg.Receiver(round_, key)
        >>> for update, rows in [([1.0, 0.0], 300), ([0.0, 1.0], 100)]:
        ...     receiver.add(hg.Sender(hg.Plain(), key.public_key).send(np.array(update), round_), rows)
        >>> weights = hg.add(weights, receiver.mean())
        >>> weights, receiver.next_round(weights).number
        (array([0.75, 0.25]), 1)
    """

    def __init__(
        self,
        round_: Round,
        key: SecretKey | None = None,
        rule_channel: PathLike | None = None,
        senders: Iterable[PublicKey] | None = None,
        *,
        keep_rules: bool = False,
    ) -> None:
        self._round, self._key, self._keep_rules = checked_round(round_), key, keep_rules
        self._opener = Opener(round_, key, rule_channel)
        self._signers = None if senders is None else _signers(senders)
        self._lock = threading.Lock()
        if round_.group and key is None:
            raise ValueError("a group's receiver needs its secret key")
        self._sum = RoundSum(round_, self._opener)
        if round_.group:
            members = _signers(round_.group.members)
            self._signers = members & (self._signers or members)

    @property
    def count(self) -> int:
        """How many messages are in the sum."""
        return self._sum.first.count

    @property
    def missing(self) -> list[PublicKey]:
        """The group's members whose messages are not in the sum. Empty without a group."""
        with self._lock:
            return self._group_sum().missing if self._round.group else []

    def add(self, message: Buffer | Path, weight: float = 1.0) -> None:
        """Add a message to the sum. A refusal changes nothing.

        Args:
            message: What `Sender.send` returned, or the `Path` of a file that holds it.
            weight: Its weight in the mean, such as the sender's number of rows. A group's members give
                theirs to `Sender.send` instead.

        Raises:
            MessageError: It is damaged, repeated, late, from an unlisted sender, or for another round or key.
            ChannelError: The second channel cannot be reached. The call can be repeated.
            ValueError: The weight is not a number from 1e-100 to 1e100.
        """
        first, checked = self._sum.check(message, MESSAGE, weight, self._signers)
        with self._lock:
            self._opener.refuse_repeat(first.rule.name)
            self._sum.add(first, checked)
            self._opener.mark_used(first, checked.rules[1:])
            if not self._keep_rules:
                self._opener.remove_used_rules()

    def add_all(self, messages: Iterable[Buffer | Path], weights: Iterable[float] | None = None) -> None:
        """`add` each message in turn, and go on past those that are refused.

        Args:
            messages: What `add` takes, for each sender.
            weights: One for each message. By default all are 1.

        Raises:
            BatchError: Some messages were refused, as its `refused` lists. All the others were added.
            ChannelError: The second channel cannot be reached. The messages before that one were added.
            ValueError: The weights do not fit the messages. Nothing was added.
        """
        if isinstance(messages, Buffer | str | Path):
            raise ValueError("`add_all` takes a list of messages; give a single one to `add`")
        batch = list(messages)
        factors = [1.0] * len(batch) if weights is None else list(map(checked_weight, weights))
        if len(factors) != len(batch):
            raise ValueError(f"there are {len(batch):,} messages, but {len(factors):,} weights")
        if self._round.group and set(factors) - {1}:
            raise ValueError(NO_WEIGHTS_IN_A_GROUP)
        refused = {}
        for position, (message, weight) in enumerate(zip(batch, factors, strict=True)):
            try:
                self.add(message, weight)
            except MessageError as error:
                refused[position] = error.with_traceback(None)
        if refused:
            raise BatchError(refused)

    def request(self) -> bytes:
        """The signed request for every keeper, which names the members that have answered.

        From here on no message is added, as a keeper answers for one set of members only.

        Raises:
            StateError: The group has no keepers, or fewer members than its quorum have answered so far.
        """
        with self._lock:
            bitmap = self._group_sum().close()
        assert self._key is not None  # a group's receiver has one
        return write_request(Request(self._round, bitmap), self._key)

    def unlock(self, answer: Buffer | Path) -> None:
        """Take in what `Keeper.answer` returned. A refusal changes nothing.

        Args:
            answer: A keeper's answer, or the `Path` of a file that holds it.

        Raises:
            MessageError: It is damaged, repeated, not a keeper's, or for another round or set of members.
        """
        first, checked = self._sum.check(answer, ANSWER, 1.0, self._group_sum().keepers)
        with self._lock:
            self._sum.add(first, checked)

    def mean(self) -> Any:
        """The weighted mean so far, with the names, shapes, dtypes and array type of the round's model.

        Under `SecureDP` it is the noisy sum over a noisy count of people.

        Raises:
            StateError: No message has been added, or a group's sum still lacks a member or a keeper.
            MessageError: A group's masks did not cancel.
        """
        with self._lock:
            total, weight = self._read()
            return restore(total, self._round.layout, 1 / weight)

    def total(self) -> Any:
        """The weighted sum: the mean before it is divided. It raises as `mean` does."""
        with self._lock:
            return restore(self._read().total, self._round.layout)

    def sums(self) -> Iterator[Decoded]:
        """@private Each piece's flat sum in turn, or the whole model's. Add nothing meanwhile."""
        return (total.read() for total in self._sum.pieces())

    @property
    def weight(self) -> float:
        """What the mean divides by: the total weight, or under `SecureDP` the noisy count of people."""
        with self._lock:
            return self._sum.first.read().weight

    def next_round(self, weights: Any, codec: Codec | None = None) -> Round:
        """Open the next round of the same run, for the same model and group.

        Call it whether or not this round gave a mean. A group's members then learn whether their updates
        were summed, and send them again if not.

        Args:
            weights: What senders will start from. The round records their digest, unless this is None.
            codec: Other settings, if they are to change.

        Raises:
            UpdateError: The weights do not fit the model.
        """
        last = self._round
        return Round.open(
            codec or last.codec,
            last.layout,
            group=last.group,
            after=self.succession(),
            weights=weights,
            piece_values=last.piece_values,
        )

    def succession(self) -> Succession:
        """What `Round.open(after=)` needs to continue the run, in another process or with another model."""
        with self._lock:
            return self._sum.succession()

    def remove_rules(self) -> None:
        """Take the rules of the added messages off the second channel."""
        with self._lock:
            self._opener.remove_used_rules()

    def close(self) -> None:
        """Take all of the round's rules off the second channel, also those of late and refused messages."""
        with self._lock:
            self._opener.remove_all_rules()

    def _read(self) -> Decoded:
        if len(self._round.pieces) < 2:  # spares a copy of the model
            return self._sum.first.read()
        total, end = np.empty(self._round.layout.size), 0
        for piece in self.sums():
            total[end : (end := end + piece.total.size)] = piece.total
        return Decoded(total, piece.weight)

    def _group_sum(self) -> GroupSum:
        if not isinstance(self._sum.first, GroupSum):
            raise StateError(f"the method {self._round.codec.name} has no group, and so no keepers")
        return self._sum.first


def _signers(senders: Iterable[PublicKey]) -> set[bytes]:
    listed = list(senders) if isinstance(senders, Iterable) else []
    if not listed or not all(isinstance(sender, PublicKey) for sender in listed):
        raise ValueError("senders must list at least one hushgrad.PublicKey, and nothing else")
    return {sender.signer for sender in listed}
