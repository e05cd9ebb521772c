"""The server's side: verify, open, and add to a running sum."""

import logging
import threading
from collections.abc import Iterable
from typing import Any

from hushgrad.base.buffers import Buffer
from hushgrad.base.checks import number_in
from hushgrad.base.files import PathLike
from hushgrad.errors import ChannelError, MessageError, StateError
from hushgrad.model.values import restore
from hushgrad.protocol.round import Round, checked_round
from hushgrad.transport.channel import RuleChannel
from hushgrad.transport.envelope import MAX_OVERHEAD, SEALED_RULE_BYTES, Envelope, unseal
from hushgrad.transport.keys import PublicKey, SecretKey, check_key
from hushgrad.transport.masks import CANNOT_OPEN, RULE_BYTES, Rule

# Any weight in this range times any value that a payload can hold stays well inside float64.
MIN_WEIGHT, MAX_WEIGHT = 1e-100, 1e100


class Receiver:
    """Averages one round's messages. Its memory does not grow with them, apart from a record of each.

    `key` opens sealed rules, and `rule_channel` is where rules sent apart are found. `senders` admits only
    those identities, one message each. A used rule is removed from the channel at once, or with `keep_rules`
    when `remove_rules` is called.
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
        if key is None and rule_channel is None:
            raise ValueError("a receiver needs its secret key, a rule_channel, or both")
        check_key("key", key, SecretKey)
        self._round, self._key, self._keep_rules = checked_round(round_), key, keep_rules
        self._channel = None if rule_channel is None else RuleChannel(rule_channel)
        self._listed = None if senders is None else _signers(senders)
        self._sum = round_.codec.new_sum(round_.frame)
        self._total_weight = 0.0
        self._rules_seen: set[bytes] = set()
        self._signers_seen: set[bytes] = set()
        self._rules_to_remove: list[bytes] = []
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        """How many messages are in the sum."""
        return len(self._rules_seen)

    def add(self, message: Buffer, weight: float = 1.0) -> None:
        """Add a message. A refusal raises `MessageError` or `ChannelError` and changes nothing."""
        weight = number_in("a message's weight", weight, MIN_WEIGHT, MAX_WEIGHT)
        envelope = self._admit(message)
        rule = self._rule(envelope)
        name = rule.name
        payload = rule.reveal(envelope.body, self._round.id + envelope.header + envelope.carried)
        with self._lock:
            self._refuse_repeat(name)
            if envelope.signer in self._signers_seen:
                raise MessageError("this sender has already sent a message in this round")
            self._sum.add(payload, weight, rule.orthogonal)
            self._total_weight += weight
            self._rules_seen.add(name)
            if envelope.signer:
                self._signers_seen.add(envelope.signer)
            if envelope.by_channel:
                self._rules_to_remove.append(name)
        if envelope.by_channel and not self._keep_rules:
            self.remove_rules()

    def mean(self) -> Any:
        """The weighted mean so far, with the names, shapes, dtypes and array type of the round's model."""
        with self._lock:
            if not self._rules_seen:
                raise StateError("no message has been added, so there is no mean")
            return restore(self._sum.total(), self._round.layout, 1 / self._total_weight)

    def remove_rules(self) -> None:
        """Take the rules of the added messages off the second channel."""
        with self._lock:
            try:
                while self._channel and self._rules_to_remove:
                    self._channel.remove(self._round.id, self._rules_to_remove[-1])
                    self._rules_to_remove.pop()
            except ChannelError as error:
                # The messages are in the sum, so this is no refusal. The next call tries again.
                logging.getLogger("hushgrad").warning("A used rule was not removed: %s", error)

    def close(self) -> None:
        """Take all of the round's rules off the second channel, also those of late and refused messages."""
        with self._lock:
            if self._channel:
                self._channel.remove_round(self._round.id)

    def _admit(self, message: Buffer) -> Envelope:
        envelope = Envelope.parse(message)
        if not self._round.id.startswith(envelope.round_tag):
            raise MessageError("the message is for another round")
        if len(message) > self._round.max_payload + MAX_OVERHEAD:
            raise MessageError("the message is larger than any that this round can have")
        if envelope.mask == "orthogonal" and not self._round.codec.integer_valued:
            raise MessageError("the message has the orthogonal mask, which this round's method cannot take")
        if self._listed is not None and envelope.signer not in self._listed:
            fault = "its sender is not listed" if envelope.signer else "it is not signed"
            raise MessageError(f"only listed senders may send, and {fault}")
        if envelope.signer:
            envelope.verify_signature(self._round.id)
        return envelope

    def _rule(self, envelope: Envelope) -> Rule:
        if envelope.sealed and self._key is None:
            raise MessageError("the message's rule is sealed, and this receiver has no key")
        secret = envelope.carried
        if envelope.by_channel:
            if self._channel is None:
                raise MessageError("the message's rule went by a second channel, and this receiver has none")
            self._refuse_repeat(envelope.carried)
            secret = self._channel.get(self._round.id, envelope.carried)
        if len(secret) != (SEALED_RULE_BYTES if envelope.sealed else RULE_BYTES):
            raise MessageError(CANNOT_OPEN)
        if envelope.sealed and self._key:
            secret = unseal(secret, self._key, self._round.id + envelope.header)
        rule = Rule(envelope.mask, secret)
        if envelope.by_channel and rule.name != envelope.carried:
            raise MessageError(CANNOT_OPEN)
        return rule

    def _refuse_repeat(self, rule_name: bytes) -> None:
        if rule_name in self._rules_seen:
            raise MessageError("the message is a repeat: it has already been added")


def _signers(senders: Iterable[PublicKey]) -> set[bytes]:
    listed = list(senders) if isinstance(senders, Iterable) else []
    if not listed or not all(isinstance(sender, PublicKey) for sender in listed):
        raise ValueError("senders must list at least one hushgrad.PublicKey, and nothing else")
    return {sender.signer for sender in listed}
