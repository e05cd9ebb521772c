"""Who takes part in which round, with which codec and epsilon. `train` and `plan` share it."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

from msgspec import Meta

from hushgrad.codecs.base import MAX_EPSILON, MIN_EPSILON, Codec
from hushgrad.codecs.registry import METHODS, codec_from
from hushgrad.privacy.composition import epsilon_per_report, total_epsilon
from hushgrad.protocol.sender_terms import DEFAULT_DELTA

MAX_TOTAL_EPSILON = 1e9
ROUNDS = 100
# A method that samples values gets enough rounds to send each 4 times, up to a run of bearable length.
_SENDS_PER_VALUE, _MAX_SAMPLING_ROUNDS = 4, 900
# The smallest cohorts. A total epsilon makes small ones pay, as more rounds then fit the same reports.
_COHORT, _COHORT_UNDER_BUDGET = 100, 10
# With no epsilon given, a crowd gets a real budget. A few clients cannot learn under one.
CROWD, CROWD_EPSILON = 1000, 8.0
# Each member masks against every other, so the work of a round grows with the square of their number.
MAX_MEMBERS = CROWD
# What the demo spends for each person.
DEMO_EPSILON = 3.0
# No guarantee at all, so it is a default only for the built-in digits, which are public.
DEMO_EPSILON_PER_ROUND = 400.0
# The default bits a value. A small model gets more, as a tiny payload would save little beside the seal.
_BITS, _MOST_BITS, _LEAST_PAYLOAD_BITS = 0.25, 8, 1024

Count = Annotated[int, Meta(ge=1, le=10**12)]


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings:
    """What a user can ask of a schedule. `None` leaves the choice open; msgspec checks the ranges."""

    clients: Count | Literal["per-row", "per-site"] = 10
    cohort: Count | None = None
    rounds: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    epsilon: Annotated[float, Meta(ge=MIN_EPSILON, le=MAX_TOTAL_EPSILON)] | None = None
    epsilon_per_round: Annotated[float, Meta(ge=MIN_EPSILON, le=MAX_EPSILON)] | None = None
    delta: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    bits: float | None = None
    demo: bool = False  # the run is on the built-in digits

    @property
    def per_row(self) -> bool:
        return self.clients == "per-row"

    def delta_of(self, method: str) -> float:
        return self.delta or (DEFAULT_DELTA if METHODS[method].grouped else 0.0)

    def codec(self, method: str, size: int, schedule: "Schedule | None" = None) -> Codec:
        """For a model that sends `size` values. Private clients send directions, so the clip is 1."""
        bits = min(max(_BITS, _LEAST_PAYLOAD_BITS / size), _MOST_BITS) if self.bits is None else self.bits
        privacy = {"epsilon": schedule.epsilon, "rounds": schedule.rounds} if schedule else {}
        return codec_from(method, bits=bits, clip=1.0, delta=self.delta_of(method), **privacy)


@dataclass(frozen=True)
class Schedule:
    """The clients are split into `cohorts` groups, and the rounds cycle through them.

    `epsilon` is one report's and `budget` a client's total; both are None without privacy. Under
    shared noise both are a person's total.
    """

    clients: int
    rounds: int
    cohorts: int
    epsilon: float | None = None
    budget: float | None = None

    @property
    def rounds_per_client(self) -> int:
        """The most that any client takes part in."""
        return math.ceil(self.rounds / self.cohorts)

    @property
    def updates(self) -> int:
        """The messages of the whole run."""
        cycles, rest = divmod(self.rounds, self.cohorts)
        return cycles * self.clients + sum(len(self.cohort(index)) for index in range(rest))

    def cohort(self, round_index: int) -> range:
        return range(round_index % self.cohorts, self.clients, self.cohorts)

    def cohort_returns(self, round_index: int) -> bool:
        """Whether this round's clients take part in a later one."""
        return round_index + self.cohorts < self.rounds


class Overheads(NamedTuple):
    """What a private model of a table spends beside training, in rounds. Results are flat around these."""

    statistics: int
    calibration: int

    @classmethod
    def beside(cls, rounds: int) -> Self:
        """Under shared noise, for so many rounds of training."""
        # The statistics take up to three steps, and no step spends less than a round.
        return cls(max(math.ceil(0.33 * rounds), 3), math.ceil(0.05 * rounds))


def schedule_for(
    method: str, settings: ScheduleSettings, clients: int, size: int, fewest: int = 1
) -> Schedule:
    """For `clients` and a model that sends `size` values. No client passes its budget.

    A locally private run gets at least the `fewest` rounds.
    """
    rounds = settings.rounds or _usual_rounds(method, size)
    if METHODS[method].grouped:
        return _for_group(method, settings, clients, rounds)
    if not METHODS[method].private:
        return Schedule(clients, rounds, _cohorts(settings, clients, rounds, _COHORT))
    total, each = _epsilons(method, settings, clients)
    smallest = 1 if settings.per_row else _COHORT_UNDER_BUDGET if total else _COHORT
    cohorts = _cohorts(settings, clients, rounds, smallest)
    if total and settings.rounds is None:
        rounds = min(rounds, cohorts * max(1, int(total / METHODS[method].least_useful_epsilon)))
    rounds = max(rounds, fewest)
    reports = Schedule(clients, rounds, cohorts).rounds_per_client
    each = each or min(epsilon_per_report(total, reports, settings.delta), MAX_EPSILON)
    if each < MIN_EPSILON:
        raise ValueError(
            f"`epsilon={total:g}` is too small to share between {reports:,} reports; lower `rounds`"
        )
    budget = total or max(total_epsilon(each, reports, settings.delta), each)
    return Schedule(clients, rounds, cohorts, each, budget)


def _for_group(method: str, settings: ScheduleSettings, clients: int, rounds: int) -> Schedule:
    if settings.per_row or not 2 <= clients <= MAX_MEMBERS:
        raise ValueError(
            f"a secure sum is for 2 to {MAX_MEMBERS:,} sites, not for "
            f"{'a client a row' if settings.per_row else f'{clients:,}'}; `method=private` suits any number"
        )
    if settings.cohort and settings.cohort < clients:
        raise ValueError("a secure sum takes every site in every round, so `cohort` does not apply")
    total = (
        (settings.epsilon or (DEMO_EPSILON if settings.demo else None)) if METHODS[method].private else None
    )
    if METHODS[method].private and total is None:
        raise ValueError(f"{method} needs `epsilon`, each person's total, such as {DEMO_EPSILON:g}")
    return Schedule(clients, rounds, 1, total, total)


def _usual_rounds(method: str, size: int) -> int:
    sampled = METHODS[method].sampled_values or size
    return min(max(_SENDS_PER_VALUE * size // sampled, ROUNDS), _MAX_SAMPLING_ROUNDS)


def _cohorts(settings: ScheduleSettings, clients: int, rounds: int, smallest: int) -> int:
    if settings.cohort:
        return math.ceil(clients / settings.cohort)
    return min(max(clients // smallest, 1), rounds)


def _epsilons(method: str, settings: ScheduleSettings, clients: int) -> tuple[float, float]:
    """A client's total and one round's. The one that is to follow from the other is 0."""
    if settings.epsilon or settings.epsilon_per_round:
        return settings.epsilon or 0.0, settings.epsilon_per_round or 0.0
    if clients >= CROWD and METHODS[method].least_useful_epsilon <= CROWD_EPSILON:
        return CROWD_EPSILON, 0.0
    if settings.demo:
        return 0.0, DEMO_EPSILON_PER_ROUND
    raise ValueError(
        f"{method} with {clients:,} clients learns little at a safe epsilon, so it has no default: give "
        f"`epsilon` (each client's total, such as {CROWD_EPSILON:g}), or for a trial with no real guarantee "
        f"`epsilon_per_round={DEMO_EPSILON_PER_ROUND:g}`"
    )
