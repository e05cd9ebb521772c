"""From a message back to its payload: admit it, find its rule, and remove the mask."""

import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hushgrad.base.buffers import Buffer
from hushgrad.base.files import PathLike
from hushgrad.base.markers import ANSWER, BUNDLE, MESSAGE, Format
from hushgrad.errors import ChannelError, MessageError
from hushgrad.protocol.round import Round
from hushgrad.transport.channel import RuleChannel
from hushgrad.transport.envelope import MAX_OVERHEAD, SEALED_RULE_BYTES, Envelope, unseal
from hushgrad.transport.group import MAX_PARTIES
from hushgrad.transport.keys import SecretKey, check_key
from hushgrad.transport.masks import CANNOT_OPEN, RULE_BYTES, Rule
from hushgrad.transport.payload import Payload

# A keeper's answer also says which members it is for.
_BITMAP_BYTES = MAX_PARTIES // 8


class Opened(NamedTuple):
    """A message that is authentic. Whether its payload fits is for the codec to say."""

    envelope: Envelope
    rule: Rule
    payload: Payload


def longest(round_: Round, kind: Format) -> int:
    """The most bytes that a message of this kind can take in a round that is not in pieces."""
    return round_.max_payload + MAX_OVERHEAD + (_BITMAP_BYTES if kind is ANSWER else 0)


class Opener:
    """The inverse of `Sealer`, for one round. It remembers what was used, and refuses it a second time."""

    def __init__(self, round_: Round, key: SecretKey | None, rule_channel: PathLike | None) -> None:
        if key is None and rule_channel is None:
            raise ValueError("a receiver needs its secret key, a `rule_channel`, or both")
        check_key("key", key, SecretKey)
        self._round, self._key = round_, key
        self._channel = None if rule_channel is None else RuleChannel(rule_channel)
        self._rules_used: set[bytes] = set()
        self._rules_to_remove: list[bytes] = []

    def open(
        self,
        message: Buffer,
        kind: Format = MESSAGE,
        signers: Collection[bytes] | None = None,
        piece: Round | None = None,
        head: bytes = b"",
    ) -> Opened:
        """Open a message of this kind. With `signers`, it must be signed by one of them.

        A message from a bundle is for one `piece` of the round, and is bound to the bundle's `head`.
        """
        if BUNDLE.matches(message if isinstance(message, Buffer) else b""):
            raise MessageError(f"the {kind.noun} is for another round, which was in pieces")
        envelope, round_ = Envelope.parse(message, kind), piece or self._round
        if not round_.id.startswith(envelope.round_tag):
            raise MessageError(f"the {kind.noun} is for another round")
        if len(message) > longest(round_, kind):
            raise MessageError(f"the {kind.noun} is larger than any that this round can have")
        if envelope.mask == "orthogonal" and not round_.codec.integer_valued:
            raise MessageError("the message has the orthogonal mask, which this round's method cannot take")
        if signers is not None and envelope.signer not in signers:
            fault = "its sender is not listed" if envelope.signer else "it is not signed"
            parties = "the group's " + ("keepers" if kind is ANSWER else "members")
            raise MessageError(f"only {parties if round_.group else 'listed senders'} may send, and {fault}")
        context = round_.id + head
        envelope.verify_signature(context)
        return revealed(envelope, self._rule(envelope, context), context)

    def refuse_repeat(self, rule_name: bytes) -> None:
        if rule_name in self._rules_used:
            raise MessageError("the message is a repeat: it has already been added")

    def mark_used(self, opened: Opened, later_pieces: Sequence[Rule]) -> None:
        self._rules_used.add(opened.rule.name)
        if opened.envelope.by_channel:
            self._rules_to_remove += [opened.rule.name, *(rule.name for rule in later_pieces)]

    def remove_used_rules(self) -> None:
        try:
            while self._channel and self._rules_to_remove:
                self._channel.remove(self._round.id, self._rules_to_remove[-1])
                self._rules_to_remove.pop()
        except ChannelError as error:
            # The messages are in the sum, so this is no refusal. The next call tries again.
            logging.getLogger("hushgrad").warning("A used rule was not removed: %s", error)

    def remove_all_rules(self) -> None:
        if self._channel:
            self._channel.remove_round(self._round.id)

    def _rule(self, envelope: Envelope, context: bytes) -> Rule:
        if envelope.sealed and self._key is None:
            raise MessageError("the message's rule is sealed, and this receiver has no key")
        secret = envelope.carried
        if envelope.by_channel:
            if self._channel is None:
                raise MessageError("the message's rule went by a second channel, and this receiver has none")
            self.refuse_repeat(envelope.carried)
            secret = self._channel.get(self._round.id, envelope.carried)
        if len(secret) != (SEALED_RULE_BYTES if envelope.sealed else RULE_BYTES):
            raise MessageError(CANNOT_OPEN)
        if envelope.sealed and self._key:
            secret = unseal(secret, self._key, context + envelope.header)
        rule = Rule(envelope.mask, secret)
        if envelope.by_channel and rule.name != envelope.carried:
            raise MessageError(CANNOT_OPEN)
        return rule


def revealed(envelope: Envelope, rule: Rule, context: bytes) -> Opened:
    """Open a message whose rule is known. The rule authenticates it."""
    return Opened(envelope, rule, rule.reveal(envelope.body, context + envelope.header + envelope.carried))
