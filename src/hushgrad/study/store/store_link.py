"""The coordinator's end of a store."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from hushgrad.errors import ChannelError, MessageError, StateError
from hushgrad.study.store.letters import Correspondence, Letter
from hushgrad.study.store.store import Store
from hushgrad.study.store.waiting import Limits, Wait, listed

Accept: TypeAlias = Callable[[str, bytes], None]


@dataclass
class _Exchange:
    """One letter on its way to several parties. `pending` holds the sealed copies that have no reply."""

    letter: Letter
    pending: dict[str, bytes]
    accept: Accept
    wait: Wait
    unsent: list[str]
    answered: list[str] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)
    damaged: dict[str, bytes] = field(default_factory=dict)
    noticed: set[str] = field(default_factory=set)


class StoreLink:
    """A `Link` through a store.

    A party that misses an exchange is absent: it still gets each request, but none waits for it until it
    answers one.

    Args:
        store: Where the letters go.
        parties: The correspondence with each party, by its name.
        limits: How long to wait.
        tell: Gets a sentence whenever the wait is for someone else.
    """

    def __init__(
        self, store: Store, parties: Mapping[str, Correspondence], limits: Limits, tell: Callable[[str], None]
    ) -> None:
        self._store, self._parties, self._limits, self._tell = store, parties, limits, tell
        self._absent: set[str] = set()
        # What each party was asked and has not answered. A late reply counts once, so a replay cannot stall.
        self._missed: dict[str, set[bytes]] = {name: set() for name in parties}

    def call_roll(self, parties: Sequence[str], needed: int) -> None:
        """Wait until the parties have read their files. That costs no budget, which a first round would."""
        self._exchange(Letter.new("roll call", os.urandom(16)), parties, needed, lambda *_: None)

    def exchange(self, request: bytes, parties: Sequence[str], needed: int, accept: Accept) -> None:
        """See `Link`. A request that needs no reply stays in the store for whoever has not fetched it."""
        pending = self._exchange(Letter.new("request", request), parties, needed, accept)
        if needed == 0:
            self._leave(Letter.new("parting", request), pending)

    def _leave(self, letter: Letter, parties: Sequence[str]) -> None:
        try:
            for party in map(self._parties.__getitem__, parties):
                self._store.write(party.box, "request", party.seal(letter))
                self._store.remove(party.box, "reply", "notice", "present")
        except ChannelError as error:
            self._tell(f"The results may not reach {listed(parties)} until this is run again: {error}")

    def tidy(self, parties: Sequence[str]) -> None:
        with suppress(ChannelError):
            for name in parties:
                self._store.remove(self._parties[name].box, "request", "reply", "notice", "present")

    def _exchange(self, letter: Letter, parties: Sequence[str], needed: int, accept: Accept) -> list[str]:
        """Returns the parties that did not answer."""
        sealed = {name: self._parties[name].seal(letter) for name in parties}
        exchange = _Exchange(letter, sealed, accept, Wait(self._tell), list(parties))
        wait, enough_since = exchange.wait, math.inf
        while True:
            with wait.riding_out_outages():
                self._send(exchange)
                self._collect(exchange)
                if wait.review_is_due():
                    self._review(exchange)
            if len(parties) - len(exchange.refusals) < needed:
                reasons = (f"{name!r} {reason}" for name, reason in exchange.refusals.items())
                raise StateError(f"the study cannot go on: {'; '.join(reasons)}")
            if len(exchange.answered) >= needed:
                enough_since = min(enough_since, wait.seconds)
                patient = wait.seconds - enough_since < self._limits.patience
                if not patient or self._absent.issuperset(exchange.pending):
                    return self._close(exchange)
            elif wait.seconds > self._limits.timeout:
                raise wait.timed_out(listed(list(exchange.pending)))
            wait.pause()

    def _send(self, exchange: _Exchange) -> None:
        while exchange.unsent:
            name = exchange.unsent[-1]
            self._store.write(self._parties[name].box, "request", exchange.pending[name])
            exchange.unsent.pop()

    def _collect(self, exchange: _Exchange) -> None:
        for name in list(exchange.pending):
            party = self._parties[name]
            sealed = self._store.read(party.box, "reply")
            if sealed is None or sealed == exchange.damaged.get(name):
                continue
            try:
                self._take(exchange, name, party.open(sealed))
            except MessageError:
                exchange.damaged[name] = sealed
            if name not in exchange.pending:
                self._store.remove(party.box, "request", "reply")

    def _take(self, exchange: _Exchange, name: str, reply: Letter) -> None:
        if reply.topic != exchange.letter.topic:
            if reply.topic in self._missed[name] and reply.kind == "reply":
                self._welcome(name)
            return
        if reply.kind == "refusal":
            exchange.refusals[name] = repr(reply.body.decode(errors="replace")[:200])[1:-1]
        else:
            exchange.accept(name, reply.body)
            exchange.answered.append(name)
            self._welcome(name)
        del exchange.pending[name]
        if exchange.wait.trouble.startswith(repr(name)):
            exchange.wait.trouble = ""

    def _welcome(self, name: str) -> None:
        if name in self._absent:
            self._tell(f"{name!r} is back.")
        self._absent.discard(name)
        self._missed[name].clear()

    def _review(self, exchange: _Exchange) -> None:
        """Put right what was altered or deleted, and tell everyone whom the study waits for."""
        present = self._store.boxes("present")
        if exchange.letter.kind == "roll call":
            self._take_declines(exchange, present)
        for name, sealed in exchange.pending.items():
            party = self._parties[name]
            if self._store.read(party.box, "request") != sealed:
                self._store.write(party.box, "request", sealed)
            damaged = exchange.damaged.pop(name, None)
            if damaged is not None and damaged == self._store.read(party.box, "reply"):
                self._store.remove(party.box, "reply")
                exchange.wait.trouble = f"{name!r} left a reply that cannot be used"
            if other := party.other_study(present):
                exchange.wait.trouble = f"{name!r} has joined another study, {other}: compare study files"
        if exchange.pending:
            exchange.wait.tell(whom := listed(list(exchange.pending)))
            notice = Letter(exchange.letter.topic, "notice", whom.encode())
            for name in exchange.answered:
                self._store.write(self._parties[name].box, "notice", self._parties[name].seal(notice))
                exchange.noticed.add(name)

    def _take_declines(self, exchange: _Exchange, present: list[str]) -> None:
        """Each counts once, so that the next roll call waits for the party again."""
        for name in [name for name in exchange.pending if self._parties[name].box in present]:
            party = self._parties[name]
            with suppress(MessageError):
                if (letter := party.open(self._store.read(party.box, "present") or b"")).kind == "refusal":
                    self._take(exchange, name, letter._replace(topic=exchange.letter.topic))
                    self._tell(f"{name!r} {exchange.refusals[name]}.")
                    self._store.remove(party.box, "present", "request")

    def _close(self, exchange: _Exchange) -> list[str]:
        missing = [*exchange.pending, *exchange.refusals]
        if newly := [name for name in missing if name not in self._absent]:
            self._tell(f"Going on without {listed(newly)}.")
        self._absent.update(missing)
        for name in exchange.pending:
            self._missed[name].add(exchange.letter.topic)
        with suppress(ChannelError):
            for name in exchange.noticed:
                self._store.remove(self._parties[name].box, "notice")
        return missing
