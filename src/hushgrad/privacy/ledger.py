"""A sender's record of what it has released."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from hushgrad.base.checks import number_in
from hushgrad.errors import BudgetExceeded
from hushgrad.privacy.composition import total_epsilon

# Three reports of 0.1 fit a budget of 0.3. Samplers are calibrated further below their epsilon than this.
_ROUNDING = 1e-12


@dataclass
class Ledger:
    """How many reports left at each epsilon, the rounds answered, and the model that the residual is of."""

    reports: dict[float, int] = field(default_factory=dict)
    answered: set[str] = field(default_factory=set)
    residual_owner: str | None = None

    def spent(self, delta: float = 0.0) -> float:
        return _total(self.reports, delta)

    def check_room(self, epsilon: float, budget: float, delta: float) -> None:
        total = _total(self.reports | {epsilon: self.reports.get(epsilon, 0) + 1}, delta)
        if not fits(total, budget):
            raise BudgetExceeded(
                f"one more report at epsilon {epsilon:g} would bring the total to {total:g}, past the budget "
                f"of {budget:g} ({self.spent(delta):g} is spent)"
            )

    def charge(self, epsilon: float) -> None:
        self.reports[epsilon] = self.reports.get(epsilon, 0) + 1

    def to_json(self) -> dict[str, Any]:
        return {
            "reports": [[epsilon, count] for epsilon, count in sorted(self.reports.items())],
            "answered": sorted(self.answered),
            "residual_owner": self.residual_owner,
        }

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        """The inverse of `to_json`. Anything malformed raises ValueError, TypeError or KeyError."""
        answered, owner = set(fields["answered"]), fields["residual_owner"]
        if not all(isinstance(text, str) for text in [*answered, "" if owner is None else owner]):
            raise ValueError("rounds and models are named by text")
        reports = {
            number_in("an epsilon", epsilon, 1e-300, 1e6): int(number_in("a count", count, 1, len(answered)))
            for epsilon, count in fields["reports"]
        }
        if len(reports) != len(fields["reports"]):
            raise ValueError("an epsilon is listed twice")
        return cls(reports, answered, owner)


def fits(total: float, budget: float) -> bool:
    return total <= budget * (1 + _ROUNDING)


def _total(reports: dict[float, int], delta: float) -> float:
    # The tight bound assumes an epsilon fixed in advance. One that changed may have been chosen
    # after seeing earlier reports, and then only the plain sum is known to hold.
    if delta and len(reports) == 1:
        [(epsilon, count)] = reports.items()
        return total_epsilon(epsilon, count, delta)
    return math.fsum(epsilon * count for epsilon, count in reports.items())
