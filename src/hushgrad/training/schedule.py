"""Who reports in which round, and at what epsilon, so that no client passes its budget."""

import math
from dataclasses import dataclass

from hushgrad.codecs.base import MAX_EPSILON, MIN_EPSILON
from hushgrad.privacy.composition import epsilon_per_report, total_epsilon
from hushgrad.training.settings import PRIVATE_METHODS, Settings

ROUNDS = 100
COHORT = 100
# With no epsilon given, a crowd gets a real budget. A few clients cannot learn under one.
CROWD, CROWD_EPSILON = 1000, 8.0
# No guarantee at all, so it is a default only for the built-in digits, which are public.
DEMO_EPSILON_PER_ROUND = 400.0
# A budget cut into smaller reports than these buys much more noise than it buys rounds.
_LEAST_USEFUL_EPSILON = {"private": 8.0, "sqsgd": 100.0}


@dataclass(frozen=True)
class Schedule:
    """The clients are split into `cohorts` groups, which take the rounds in turn.

    `epsilon` is one report's and `budget` a client's total; both are None without privacy.
    """

    clients: int
    rounds: int
    cohorts: int
    epsilon: float | None = None
    budget: float | None = None

    @property
    def reports(self) -> int:
        """The most that any client sends."""
        return math.ceil(self.rounds / self.cohorts)

    def cohort(self, round_index: int) -> range:
        return range(round_index % self.cohorts, self.clients, self.cohorts)

    def is_last_turn(self, round_index: int) -> bool:
        return round_index + self.cohorts >= self.rounds


def plan_schedule(method: str, settings: Settings, clients: int, size: int) -> Schedule:
    """For `clients` and a model that sends `size` values."""
    rounds = settings.rounds or _usual_rounds(method, size)
    if method not in PRIVATE_METHODS:
        return Schedule(clients, rounds, _cohorts(settings, clients, rounds, COHORT))
    total, each = _epsilons(method, settings, clients)
    # Each report costs privacy, so small cohorts pay: more rounds fit the same reports.
    cohorts = _cohorts(settings, clients, rounds, 1 if settings.per_row else 10 if total else COHORT)
    if total and settings.rounds is None:
        rounds = min(rounds, cohorts * max(1, int(total / _LEAST_USEFUL_EPSILON[method])))
    reports = Schedule(clients, rounds, cohorts).reports
    if not total:
        budget = max(total_epsilon(each, reports, settings.delta), each)
        return Schedule(clients, rounds, cohorts, each, budget)
    each = min(epsilon_per_report(total, reports, settings.delta), MAX_EPSILON)
    if each < MIN_EPSILON:
        raise ValueError(
            f"--epsilon {total:g} is too small to share between {reports:,} reports; lower --rounds"
        )
    return Schedule(clients, rounds, cohorts, each, total)


def _usual_rounds(method: str, size: int) -> int:
    # SqSGD sends 256 values a round, and each value needs a few turns.
    return min(max(size // 64, ROUNDS), 900) if method == "sqsgd" else ROUNDS


def _cohorts(settings: Settings, clients: int, rounds: int, smallest: int) -> int:
    if settings.cohort:
        return math.ceil(clients / settings.cohort)
    return min(max(clients // smallest, 1), rounds)


def _epsilons(method: str, settings: Settings, clients: int) -> tuple[float, float]:
    """A client's total and one round's. The one that is to follow from the other is 0."""
    if settings.epsilon or settings.epsilon_per_round:
        return settings.epsilon or 0.0, settings.epsilon_per_round or 0.0
    if method == "private" and clients >= CROWD:
        return CROWD_EPSILON, 0.0
    if settings.demo:
        return 0.0, DEMO_EPSILON_PER_ROUND
    raise ValueError(
        f"{method} with {clients:,} clients learns little at a safe epsilon, so it has no default: give "
        f"--epsilon (each client's total, such as {CROWD_EPSILON:g}), or for a trial with no real guarantee "
        f"--epsilon-per-round {DEMO_EPSILON_PER_ROUND:g}"
    )
