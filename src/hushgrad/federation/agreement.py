"""What a coordinator and its sites have agreed on. Each works out every round from its own copy."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

from hushgrad.analyses.analysis import Analysis, Context, Findings, Question, Step
from hushgrad.analyses.query import Concatenation, Query
from hushgrad.codecs.base import MAX_EPSILON, Codec
from hushgrad.codecs.registry import METHODS, codec_named
from hushgrad.codecs.secure.dp import SecureDP
from hushgrad.federation.exchanges import Exchange, Part, budget_of, exchanges_of
from hushgrad.tools.schedule import Schedule, ScheduleSettings
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey
from hushgrad.transport.masks import MaskKind

# A start's name begins with this. A release that changes any step's sum takes the next number, and keeps the
# earlier steps among the migrations, for the studies that were begun with them.
EDITION = "3-"
# Test people are charged on a ledger of their own for the steps that sum over them alone.
LedgerName = Literal["training", "test"]


def new_start() -> str:
    """A name for one start of a study, by which sites tell it from more of the same run."""
    return EDITION + os.urandom(16).hex()


def ledger_of(exchange: Exchange) -> LedgerName:
    return "test" if exchange.people == "test" else "training"


class Posed(NamedTuple):
    """An exchange's question, for those of its parts that are not skipped."""

    parts: list[Part]
    question: Question
    codec: Codec


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """An exchange's index is its round's number.

    Attributes:
        digest: Every request and round is bound to it.
        coordinator: The key that signs requests, and that messages are sealed to.
        method: A name in the registry of codecs.
        settings: The bits of compressed updates, and the delta.
        download: The method that compresses the model on its way to the sites.
        sampling: The chance that a person takes part in a round of training, under shared noise.
        simulated: Whether one site stands for all clients.
    """

    digest: str
    coordinator: PublicKey
    group: Group | None
    analyses: Sequence[Analysis[Any, Any]]
    method: str
    schedule: Schedule
    settings: ScheduleSettings
    mask: MaskKind = "keystream"
    download: str = "plain"
    sampling: float = 1.0
    simulated: bool = False

    @cached_property
    def exchanges(self) -> list[Exchange]:
        return exchanges_of(self.analyses)

    @property
    def context(self) -> Context:
        return self.analyses[0].context

    @property
    def epsilon(self) -> float | None:
        return self.context.epsilon

    @property
    def delta(self) -> float | None:
        return self.context.delta if self.context.private else None

    def run_id(self, start: str, exchange: Exchange) -> str:
        return f"{self.digest}:{start}:{ledger_of(exchange)}"

    def parties(self, role: Literal["members", "keepers"]) -> list[str]:
        """Their names. A simulation's one site stands for all clients."""
        if self.simulated or self.group is None:
            return ["clients"] if role == "members" else []
        return [party.name for party in getattr(self.group.fields(), role)]

    def pose(self, exchange: Exchange, findings: Mapping[int, Findings]) -> Posed | None:
        """None if every part is skipped. Raises ValueError for findings that the agreement cannot imply."""
        asked = [(part, part.step.ask(findings[part.analysis])) for part in exchange.parts]
        parts, questions = [part for part, each in asked if each], [each for _, each in asked if each]
        if not parts:
            return None
        question, spends = questions[0], [part.spend for part in parts]
        if len(parts) > 1:
            question = Concatenation(cast(list[Query], questions), spends, self.context.private)
        return Posed(parts, question, self.codec(exchange, question.norm, question.layout.size, sum(spends)))

    def codec(self, exchange: Exchange, norm: float, size: int, spend: int) -> Codec:
        """For answers of this size. Without privacy, all but a model's updates travel exactly."""
        schedule, testing = self.schedule, exchange.people == "test"
        if METHODS[self.method].private and self.group:
            # A ledger's budget need be cut no finer than its own steps are.
            unit = self._test_unit if testing else 1
            budget = {"epsilon": self.epsilon, "delta": self.delta, "rounds": self._budget // unit}
            sampling = self.sampling if exchange.trains else 1.0
            return codec_named(self.method, clip=norm, spend=spend // unit, sampling=sampling, **budget)
        if exchange.trains or not self.context.private:
            return self.settings.codec(self.method, size if exchange.trains else 1, schedule)
        epsilon = min(schedule.budget or 0, MAX_EPSILON) if testing else schedule.epsilon
        return codec_named("private", epsilon=epsilon, clip=norm)

    def deviation(self, analysis: int, step: Step[Any]) -> float:
        """Of the shared noise in that step's sum for a norm of 1, if all sites answer."""
        own = budget_of([(each.people, each.spend) for each in self.analyses[analysis].steps()])
        share = step.spend * self.analyses[analysis].context.share / own
        whole = SecureDP(epsilon=self.epsilon or 0, delta=self.context.delta, rounds=1, clip=1)
        return whole.noise_deviation(
            self.schedule.clients, self.group.quorum if self.group else None
        ) / math.sqrt(share)

    @cached_property
    def _budget(self) -> int:
        return budget_of([(each.people, part.spend) for each in self.exchanges for part in each.parts])

    @cached_property
    def _test_unit(self) -> int:
        return math.gcd(
            self._budget, *(each.parts[0].spend for each in self.exchanges if each.people == "test")
        )
