"""What a finished fit tells every party. Only what may be printed is in it."""

import math
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from hushgrad.analyses.counting.suppression import LEAST_COUNT

Cause: TypeAlias = Literal[
    "small group",
    "few outcomes",
    "few rows",
    "collinearity",
    "separation",
    "no convergence",
    "exact fit",
    "noise",
]
CAUSES: dict[Cause, str] = {
    "small group": f"a small group: it compares fewer than {LEAST_COUNT} people with others",
    "few outcomes": f"too few outcomes: fewer than {LEAST_COUNT} people have the outcome, or lack it",
    "few rows": "too few complete rows for so many terms",
    "collinearity": "collinearity: it is constant, or follows from the other terms or from the site",
    "separation": "separation: some people's outcomes are predicted perfectly, so no finite estimate exists",
    "no convergence": "no convergence: the fit had not settled by its last step",
    "exact fit": "an exact fit: the terms give the outcome with no error",
    "noise": "noise: too few people for this epsilon, or else separation or collinearity, which it hides",
}


class WaldEstimate(NamedTuple):
    """A coefficient in natural units and its standard error, or else why they are withheld."""

    value: float = math.nan
    error: float = math.nan
    withheld: Cause | None = None


class RowCounts(Struct, frozen=True, kw_only=True):
    """Exact counts. One that is small, or would give a small one away, is None.

    Attributes:
        seen: All the rows. None if hardly any is complete.
        used: The complete ones.
        people: Those who have one.
        events: The sum of the outcome.
    """

    seen: int | None = None
    used: int | None = None
    people: int | None = None
    events: float | None = None


class Conclusion(Struct, frozen=True, kw_only=True):
    """The results.

    Attributes:
        estimates: One for each of the model's coefficients, the intercept first.
        freedom: The degrees of freedom of Student's t, for the intervals.
        dispersion: Pearson's statistic for each degree of freedom, where it is known.
        counts: Those of a fit without an epsilon.
    """

    estimates: list[WaldEstimate]
    freedom: float = math.inf
    dispersion: float = 1.0
    counts: RowCounts = RowCounts()
