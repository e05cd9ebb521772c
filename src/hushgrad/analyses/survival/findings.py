"""What the coordinator knows of a set of curves, and the times at which they are given."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field, structs

from hushgrad.analyses.analysis import Findings
from hushgrad.analyses.counting.estimates import Estimate
from hushgrad.analyses.counting.histograms import just_below
from hushgrad.analyses.counting.search import Search
from hushgrad.analyses.survival.life_table import LogRank
from hushgrad.base.buffers import F64

MAX_TIMES = 50
MAX_TICKS = 13


class Point(Struct, frozen=True, array_like=True):
    """`survival` is the share with no event of any kind. `incidence` is given only if events compete."""

    time: float
    at_risk: Estimate = Estimate()
    survival: Estimate = Estimate()
    incidence: Estimate = Estimate()


class Curve(Struct, frozen=True, kw_only=True):
    """One group's results.

    Attributes:
        median: The time by which half have had an event of any kind.
        median_reached: Whether the curve falls that far, so that a median that is absent was withheld.
        fragile: Whether it rests on an early event at which fewer than 5 people were at risk.
        marks: Its points at the chosen times and the ticks.
        drawn: Its points for the figure, none of which is past follow-up.
    """

    group: str
    people: Estimate = Estimate()
    events: Estimate = Estimate()
    competing: Estimate = Estimate()
    median: Estimate = Estimate()
    median_reached: bool = False
    fragile: bool = False
    marks: list[Point] = field(default_factory=list)
    drawn: list[Point] = field(default_factory=list)

    def at(self, time: float) -> Point:
        return next((point for point in self.marks if point.time == time), Point(time))


class SurvivalFindings(Findings, frozen=True, kw_only=True):
    """The last step keeps only what may be printed.

    Attributes:
        search: Without an epsilon, the search for the times of events.
        edges: The grid of the life table.
        ticks: The times under the figure.
        curves: The results, one for each group.
        test: The comparison of the groups, if there is one.
        left_out: How many included people are in no curve.
        since: If too few had entered before this time, the curves are of those with no event by then.
        intervals: How many cells the grid had, unless it told all the times of events apart.
    """

    search: Search = field(default_factory=lambda: Search([]))
    edges: list[float] = field(default_factory=list)
    ticks: list[float] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    test: LogRank | None = None
    left_out: Estimate = Estimate()
    since: float | None = None
    intervals: int | None = None

    def for_sites(self) -> "SurvivalFindings":
        return structs.replace(self, search=self.search.for_sites())


def ticks_between(start: float, end: float, times: Sequence[float]) -> list[float]:
    """The chosen times if they fill an axis well, and otherwise round ones."""
    start = start if start > end / 4 else 0.0
    if not 1e-300 < end - start < 1e300:
        return [0.0]
    chosen = [time for time in sorted({start and min(times, default=0.0), *times}) if start <= time <= end]
    if len(chosen) > 3 and min(np.diff(chosen)) >= (end - start) / (MAX_TICKS - 1):
        return chosen
    unit = 10.0 ** math.floor(math.log10((end - start) / 6))
    step = next(unit * each for each in (1, 2, 5, 10, 20) if unit * each * 7 > end - start)
    first = math.ceil(start / step)
    return sorted({float(f"{step * each:.15g}") for each in range(first, math.floor(end / step) + 1)})


def with_marks(edges: F64, marks: Sequence[float]) -> list[float]:
    """The edges, with a cell of its own for 0 and for each mark, since many times may be tied there."""
    own = np.array([0.0, *marks])
    return list(np.unique(np.concatenate([edges[edges > 0], own, just_below(own)])).tolist())
