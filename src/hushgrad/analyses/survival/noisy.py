"""Curves under an epsilon: a rough histogram of the times places the grid of a noisy life table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hushgrad.analyses.analysis import Step, Total
from hushgrad.analyses.counting.estimates import Estimate, Z, cohort_size, wilson
from hushgrad.analyses.counting.histograms import (
    PLAINLY_SOME,
    Encoding,
    Histogram,
    Histograms,
    checked_edges,
    cumulative_encoding,
    just_below,
    rows_per_person,
    running_totals,
)
from hushgrad.analyses.counting.suppression import LEAST_COUNT
from hushgrad.analyses.follow_up import EVENT
from hushgrad.analyses.query import Entry
from hushgrad.analyses.survival.cohort import Cohort
from hushgrad.analyses.survival.findings import (
    MAX_TICKS,
    MAX_TIMES,
    Curve,
    Point,
    SurvivalFindings,
    ticks_between,
    with_marks,
)
from hushgrad.analyses.survival.life_table import LifeTable, log_rank
from hushgrad.base.buffers import F64, Array
from hushgrad.base.lazy_scipy import chndtrix, isotonic_regression
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range

# The constants below were chosen with benchmarks/analyses/table_and_survival_coverage.py.
_ROUGH_SPEND, _MAIN_SPEND = 12, 88
# Each person's vector is dense, so the life table has at most about this many values.
_ROOM, _LEAST_CELLS, _MOST_CELLS = 4096, 8, 160
# The rough histogram misses the last few people, so the grid goes on, by these parts of its span.
_OVERRUN = np.array([0.05, 0.12, 0.25, 0.5])


@dataclass(frozen=True)
class NoisyCurves:
    """`declared` is the range of the time, if it has one."""

    cohort: Cohort
    times: Sequence[float]
    declared: Range | None

    def steps(self) -> list[Step[SurvivalFindings]]:
        return [
            Step(
                leaves="A histogram of the times, to place a finer one",
                ask=lambda _: self._rough(),
                conclude=self._with_grid,
                spend=_ROUGH_SPEND,
            ),
            Step(
                leaves="How many people of each group enter, have an event or are censored in each interval",
                ask=self._life_table,
                conclude=self._with_curves,
                spend=_MAIN_SPEND,
            ),
        ]

    def cells_for(self, people: float) -> int:
        """The grid's bias falls as 1 / cells, and the sampling error as the root of a group's size."""
        series = len(self.cohort.groups) * (self.cohort.statuses + self.cohort.delayed) + 1
        wanted = int(math.sqrt(max(people, 0) / len(self.cohort.groups)))
        return max(min(wanted, _ROOM // series, _MOST_CELLS), _LEAST_CELLS)

    @property
    def _frame(self) -> F64:
        if self.declared is None or self.declared[1] <= 0:
            return np.append(0, np.geomspace(1e-3, 1e10, 382))
        low, high = max(self.declared[0], 0), self.declared[1]
        return np.unique(low + (high - low) * np.sinh(np.linspace(0, 6, 191)) / math.sinh(6))

    def _rough(self) -> Histograms:
        def entries(rows: Rows) -> list[Entry]:
            each = self.cohort.followed(rows)
            times = [each.time, each.entry] if self.cohort.delayed else [each.time]
            weight = each.weight * rows_per_person(rows) / len(times)
            return [Entry(np.searchsorted(frame, time), weight) for time in times]

        frame = self._frame
        return Histograms([Histogram(1, len(frame) + 1, entries, encoding_of(len(frame) + 1))])

    def _with_grid(self, _: SurvivalFindings, total: Total) -> SurvivalFindings:
        (counts,), frame = self._rough().read(total), self._frame
        people, totals = max(counts.values.sum(), 1), running_totals(counts.values[0])
        hidden = min(PLAINLY_SOME * math.sqrt(counts.variance(np.ones(len(frame) + 1))), people / 3)
        first, last = np.searchsorted(totals[:-1], [hidden, people - max(hidden, LEAST_COUNT)])
        last = max(first, last, 1)
        first = max(first - 1, 0) if self.cohort.delayed else 0
        start, end, points = frame[first], frame[last], frame[first : last + 1]
        # Half of the edges follow the people, and half the clock.
        places = totals[first : last + 1] / people + (points - start) / (end - start)
        edges = np.interp(np.linspace(places[0], places[-1], self.cells_for(people)), places, points)
        overrun = (end - start) * _OVERRUN
        ticks = ticks_between(start, end + overrun[1], self.times)
        grid = with_marks(np.concatenate([start - overrun, edges, end + overrun]), [*self.times, *ticks])
        return SurvivalFindings(edges=grid, ticks=ticks)

    def _life_table(self, findings: SurvivalFindings) -> Histograms:
        most = self.cells_for(1e18) + 2 * (len(_OVERRUN) + MAX_TIMES + MAX_TICKS + 1)
        edges = checked_edges(findings.edges, most)
        return self.cohort.life_table(edges, encoding_of(len(edges) + 1))

    def _with_curves(self, findings: SurvivalFindings, total: Total) -> SurvivalFindings:
        counts, edges = self._life_table(findings).read(total), np.array(findings.edges)
        spread = np.r_[0, just_below(edges[1:]) > edges[:-1], 1]
        tables = [within_follow_up(each) for each in LifeTable.each_of(counts, self.cohort.statuses, spread)]
        test = log_rank(tables) if len(tables) > 1 else None
        # Curves can be compared only if they start together. Cell 1 holds time 0.
        start = max(int(table.used.argmax()) for table in tables)
        tables = [replace(each, used=each.used & (np.arange(len(spread)) >= start)) for each in tables]
        marks = {*self.times, *findings.ticks}
        return SurvivalFindings(
            ticks=findings.ticks,
            curves=[
                _curve(*each, edges, marks) for each in zip(self.cohort.groups.names, tables, strict=True)
            ],
            test=test,
            left_out=cohort_size(counts[0].values[-1].sum(), float(counts[0].variance(np.ones(len(spread))))),
            since=float(edges[start - 1]) if start > 1 else None,
            intervals=int(spread.sum()),
        )


def encoding_of(cells: int) -> Encoding:
    """Events are summed from the start, and those at risk from the end."""
    return cumulative_encoding(cells, 0.5)


def within_follow_up(table: LifeTable) -> LifeTable:
    """Using only the longest run of cells throughout which the number at risk stands clear of its noise."""
    clear = table.at_risk > np.maximum(PLAINLY_SOME * np.sqrt(table.at_risk_noise), LEAST_COUNT)
    clear &= np.append(clear[1:], False) | (table.spread == 0)
    # The first cell lies before time 0.
    clear[0] = False
    if not len(table.entries):
        clear[1:] = np.logical_and.accumulate(clear[1:])
    runs = (~clear).cumsum()
    return replace(table, used=clear & (runs == np.bincount(runs, clear).argmax()))


def incidence_band(table: LifeTable, causes: Sequence[int]) -> F64:
    """The estimates and the ends of their intervals, by the end of each cell. All are NaN past follow-up."""
    band, used = np.full((3, len(table.used)), np.nan), table.used
    if not used.any():
        return band
    share = table.incidence(causes).share[used].clip(0, 1)
    smooth, variance = (each[used] for each in table.incidence(causes, smooth=True))
    noise, bias = (each[used] for each in table.incidence_errors(causes))
    # The number of people whose plain share would be as precise. One more event makes it exist with none.
    one = (1 / table.exposed[used]).cumsum() / np.arange(1, used.sum() + 1)
    people = (smooth * (1 - smooth) + one) / (variance + one**2)
    low, high = wilson(share, people, noise)
    # A bias of this size widens an interval by less than itself, since it can only go one way.
    error = np.sqrt(noise + variance)
    extra = error * (np.sqrt(chndtrix(0.95, 1, np.minimum(bias / error, 5) ** 2)) - Z) + (
        bias - 5 * error
    ).clip(0)
    band[:, used] = [isotonic_regression(each).x.clip(0, 1) for each in (share, low - extra, high + extra)]
    return band


def _curve(name: str, table: LifeTable, edges: F64, marks: set[float]) -> Curve:
    exits = table.exits
    survival = 1 - incidence_band(table, range(EVENT, len(exits.values)))[[0, 2, 1]]
    incidence = incidence_band(table, [EVENT]) if len(exits.values) > 2 else survival * np.nan
    incidence[:2] = np.minimum(incidence[:2], 1 - survival[[0, 2]])
    at_risk = table.at_risk if len(table.entries) else isotonic_regression(table.at_risk, increasing=False).x
    noise = float(exits.variance(np.ones(len(edges) + 1)))
    totals = [cohort_size(each.sum(), noise) for each in exits.values]

    def point(index: int) -> Point:
        count = cohort_size(at_risk[index], table.at_risk_noise[index]) if table.used[index] else Estimate()
        return Point(
            float(edges[index]), count, Estimate.of(*survival[:, index]), Estimate.of(*incidence[:, index])
        )

    return Curve(
        group=name,
        people=cohort_size(exits.values.sum(), noise * len(exits.values)),
        events=totals[EVENT],
        competing=totals[-1] if len(totals) > 2 else Estimate(),
        median=_median(survival[:, :-1], edges, table.used[:-1]),
        median_reached=bool((survival[0] <= 0.5).any()),
        marks=[point(index) for index in np.searchsorted(edges, sorted(marks))],
        drawn=[point(index) for index in np.flatnonzero(table.used[:-1]).tolist()],
    )


def _median(survival: F64, edges: F64, used: Array) -> Estimate:
    """Its interval holds the times whose band holds a half, and runs from edge to edge."""
    if not (survival[0] <= 0.5).any():
        return Estimate()
    middle, low, high = ((each <= 0.5).argmax() for each in survival)
    before = survival[0, middle - 1] if used[middle - 1] else 1.0
    value = np.interp(0.5, [survival[0, middle], before], [edges[middle], max(edges[middle - 1], 0)])
    return Estimate.of(float(value), max(edges[low - 1], 0), edges[high] if high else math.nan)
