"""A party's record of what it has released. A ledger never changes: each entry makes a new one."""

import math
from typing import Annotated, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from hushgrad.errors import BudgetExceeded
from hushgrad.privacy.composition import total_epsilon

NAME_BYTES = 16
# Three reports of 0.1 fit a budget of 0.3. Samplers are calibrated further below their epsilon than this.
_ROUNDING = 1e-12

_Epsilon = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
_Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]


class Charge(NamedTuple):
    """A local report at `epsilon` or, with `rounds`, `spend` rounds of a run at (epsilon, delta)."""

    epsilon: float
    delta: float = 0.0
    rounds: int = 0
    sampling: float = 1.0
    spend: int = 1


class Run(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The run of a round. A `standalone` round was opened with no word of the run that it belongs to."""

    id: Annotated[str, msgspec.Meta(max_length=200)]
    standalone: bool = False

    def continues(self, earlier: "Run") -> bool:
        """A series of standalone rounds counts as one run, as in a loop of plain `Round.open` calls."""
        return self.id == earlier.id or (self.standalone and earlier.standalone)


class Reservation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A run's whole (epsilon, delta), charged at its first answer, and how many of its rounds are used."""

    run: Run
    epsilon: _Epsilon
    delta: Annotated[float, msgspec.Meta(ge=0, lt=1)]
    rounds: _Count
    sampling: float
    used: _Count

    def covers(self, charge: Charge, run: Run) -> bool:
        """The same four settings mean the same noise, which is all that the accounting assumed."""
        return run.continues(self.run) and charge[:4] == (
            self.epsilon,
            self.delta,
            self.rounds,
            self.sampling,
        )


class Ledger(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The privacy spent, and the names of all that was answered, laid end to end."""

    reports: tuple[tuple[_Epsilon, _Count], ...] = ()  # how many local reports left at each epsilon
    reservations: tuple[Reservation, ...] = ()
    exposed: Annotated[int, msgspec.Meta(ge=0)] = 0  # how many updates left with no privacy
    answered: bytes = b""

    def __post_init__(self) -> None:
        if len(self.answered) % NAME_BYTES or len(dict(self.reports)) != len(self.reports):
            raise ValueError("a round's name is cut short, or an epsilon is listed twice")

    @property
    def private(self) -> bool:
        """Whether anything private has been released."""
        return bool(self.reports or self.reservations)

    @property
    def charges(self) -> dict[str, object]:
        """All fields but the names."""
        return {"reports": self.reports, "reservations": self.reservations, "exposed": self.exposed}

    def has_answered(self, name: bytes) -> bool:
        found = self.answered.find(name)
        while found > 0 and found % NAME_BYTES:
            found = self.answered.find(name, found + 1)
        return found >= 0

    def answering(self, *names: bytes) -> Self:
        return replace(self, answered=b"".join([self.answered, *names]))

    def total(self, delta: float = 0.0) -> float:
        """The epsilon of the private releases together. Reports may use `delta` to compose tightly."""
        # The tight bound assumes an epsilon fixed in advance. One that changed may have been chosen
        # after seeing earlier reports, and then only the plain sum is known to hold.
        if delta and len(self.reports) == 1 and not self.reservations:
            return total_epsilon(*self.reports[0], delta)
        reports = (epsilon * count for epsilon, count in self.reports)
        return math.fsum([*reports, *(each.epsilon for each in self.reservations)])

    def spent(self, delta: float = 0.0) -> float:
        """The total, or infinity if an update with no privacy has left beside the private ones."""
        return math.inf if self.private and self.exposed else self.total(delta)

    @property
    def reserved_delta(self) -> float:
        return math.fsum(each.delta for each in self.reservations)

    def charged(self, charge: Charge | None, run: Run) -> Self:
        """The ledger after one more message. No charge means no privacy."""
        if charge is None:
            return replace(self, exposed=self.exposed + 1)
        if charge.rounds:
            return replace(self, reservations=self._reserving(charge, run))
        reports = dict(self.reports)
        reports[charge.epsilon] = reports.get(charge.epsilon, 0) + 1
        return replace(self, reports=tuple(reports.items()))

    def _reserving(self, charge: Charge, run: Run) -> tuple[Reservation, ...]:
        reservations = list(self.reservations)
        for index, each in reversed(list(enumerate(reservations))):
            if not each.covers(charge, run):
                continue
            if each.used + charge.spend <= each.rounds:
                reservations[index] = replace(each, run=run, used=each.used + charge.spend)
                return tuple(reservations)
            if each.run.id == run.id:
                raise BudgetExceeded(
                    f"this run's epsilon of {each.epsilon:g} covers {each.rounds:,} rounds, and this sender "
                    f"has used {each.used:,} of them"
                )
        return (*reservations, Reservation(run, *charge))


def fits(total: float, budget: float) -> bool:
    return total <= budget * (1 + _ROUNDING)
