"""Curves with no epsilon: a search for the times of events, and then a life table with a cell for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Step, Total
from hushgrad.analyses.counting.estimates import Estimate, Z, cohort_size
from hushgrad.analyses.counting.histograms import Histograms, checked_edges, settled
from hushgrad.analyses.counting.search import Cells, search_steps, tidy
from hushgrad.analyses.counting.suppression import LEAST_COUNT, is_small, spaced, withheld_cells
from hushgrad.analyses.follow_up import CENSORED, EVENT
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
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.data.rows import Rows

# Edges in a step of the search, and values in the life table.
_SEARCH_ROOM, _TABLE_ROOM = 12_000, 80_000
_MOST_DRAWN = 250


@dataclass(frozen=True)
class ExactCurves:
    """A group of fewer than 5 people is left out."""

    cohort: Cohort
    times: Sequence[float]

    def steps(self) -> list[Step[SurvivalFindings]]:
        searching = search_steps(
            leaves="Histograms of the times, ever finer, until they show each time of an event",
            ask=self._search,
            conclude=self._with_search,
        )
        table = Step(
            leaves="How many people of each group enter, have an event or are censored at those times",
            ask=self._life_table,
            conclude=self._with_curves,
        )
        return [*searching, table]

    @property
    def _most_cells(self) -> int:
        return _TABLE_ROOM // (len(self.cohort.groups) * (self.cohort.statuses + self.cohort.delayed) + 1)

    def _search(self, findings: SurvivalFindings) -> Histograms | None:
        def times(rows: Rows) -> list[tuple[F64, F64]]:
            each = self.cohort.followed(rows)
            exits = np.where(each.weight > 0, each.time, np.nan), 1.0 * (each.status != CENSORED)
            entries = np.where(each.weight > 0, each.entry, np.nan), np.zeros(len(rows))
            return [exits, entries] if self.cohort.delayed else [exits]

        return Histograms([findings.search.histogram(times)]) if findings.search.edges else None

    def _with_search(self, findings: SurvivalFindings, total: Total, last: bool) -> SurvivalFindings:
        query = self._search(findings)
        assert query is not None
        (counts,) = query.read(total)
        search = (
            findings.search.ended(counts) if last else findings.search.after(counts, _wanted, _SEARCH_ROOM)
        )
        if search.edges:
            return SurvivalFindings(search=search)
        cells = search.cells
        start, end = map(tidy, cells.mean[_ends(cells)]) if len(cells.low) else (0.0, 0.0)
        ticks = ticks_between(start if self.cohort.delayed else 0.0, end, self.times)
        # Whoever is censored before the next event was at risk of this one, so a cell runs up to the next.
        edges = cells.low[cells.weight > 0]
        exact = len(edges) <= self._most_cells and cells.resolved[cells.weight > 0].all()
        if len(edges) > self._most_cells:
            # The square keeps the late cells narrow, where few are at risk.
            edges = edges[((1 - np.linspace(1, 0, self._most_cells) ** 2) * (len(edges) - 1)).astype(int)]
        grid = with_marks(edges, [*self.times, *ticks, end])
        return SurvivalFindings(
            search=search, edges=grid, ticks=ticks, intervals=None if exact else len(grid)
        )

    def _life_table(self, findings: SurvivalFindings) -> Histograms:
        most = self._most_cells + 2 * (MAX_TIMES + MAX_TICKS + 2)
        return self.cohort.life_table(checked_edges(findings.edges, most))

    def _with_curves(self, findings: SurvivalFindings, total: Total) -> SurvivalFindings:
        counts, edges = self._life_table(findings).read(total), np.array(findings.edges)
        tables = LifeTable.each_of(counts, self.cohort.statuses, np.zeros(len(edges) + 1))
        sizes = settled(np.array([table.exits.values.sum() for table in tables]))
        large = [table for table, size in zip(tables, sizes, strict=True) if size >= LEAST_COUNT]
        marks = np.searchsorted(edges, [*self.times, *findings.ticks])
        times = _times_of(edges, findings.search.cells)
        times[marks] = edges[marks]
        curves = [
            _curve(name, table, times, marks) if size >= LEAST_COUNT else Curve(group=name)
            for name, table, size in zip(self.cohort.groups.names, tables, sizes, strict=True)
        ]
        events = sum(table.exits.values[EVENT].sum() for table in large)
        left_out = float(settled(counts[0].values[-1].sum() + sizes[is_small(sizes)].sum()))
        return SurvivalFindings(
            ticks=findings.ticks,
            curves=curves,
            test=log_rank(large) if len(large) > 1 and round(events, 6) >= LEAST_COUNT else None,
            left_out=Estimate() if is_small(left_out) else cohort_size(left_out),
            intervals=findings.intervals,
        )


def _ends(cells: Cells) -> I64:
    """The cells of the fifth time from each end."""
    return np.searchsorted(cells.rows.cumsum()[:-1], [LEAST_COUNT, cells.rows.sum() - LEAST_COUNT + 1])


def _wanted(cells: Cells) -> Array:
    wanted = cells.weight > 0
    wanted[_ends(cells) if len(wanted) else []] = True
    return wanted


def _times_of(edges: F64, cells: Cells) -> F64:
    """For each cell but the last: the time of its last event, or its upper edge if it has none."""
    found = np.append(-math.inf, cells.mean[cells.weight > 0])
    latest = found[np.searchsorted(found, edges, side="right") - 1]
    times = np.append(np.where(latest > np.append(-math.inf, edges[:-1]), latest, edges), found[-1])
    return np.array([*map(tidy, times)])


def _curve(name: str, table: LifeTable, times: F64, marks: I64) -> Curve:
    exits, at_risk = table.exits.values, table.at_risk
    anything = table.incidence(range(EVENT, len(exits)))
    survival = _with_band(1 - anything.share, anything.variance)
    incidence = _with_band(*table.incidence([EVENT]))
    so_far, followed = settled(exits.cumsum(axis=1)), at_risk >= LEAST_COUNT

    # A curve's steps would show single events, so its points lie at least 5 events apart. The first cell is
    # before time 0, and the last holds the totals.
    last, steps = len(times) - 1, np.flatnonzero(followed & (exits[EVENT:].sum(axis=0) > 0))
    extra = [*np.flatnonzero(followed)[-1:], *steps[:: len(steps) // _MOST_DRAWN + 1]]
    chosen = spaced(so_far[EVENT], marks[followed[marks]], [0])
    totals_clash = [is_small(settled(each[last] - each[chosen[-1]])) for each in so_far]
    of_event = spaced(so_far[EVENT], extra, {*chosen, last})
    of_any = spaced(so_far[EVENT:].sum(axis=0) - so_far[EVENT], [*chosen, *of_event], [0])
    totals = so_far[:, last]
    hidden = withheld_cells(totals[:, None])[:, 0]
    # Late events that are too few would follow from the total and the curve.
    hidden[EVENT:] |= totals_clash[EVENT:]
    counted = spaced(np.append(at_risk, [0, totals.sum()]), marks, [last + 1])
    counted = [
        index for index in counted if not is_small(settled(totals.sum() - np.append(at_risk, 0)[index]))
    ]

    def point(index: int) -> Point:
        given = followed[index] and index in of_event
        return Point(
            float(times[index]),
            cohort_size(at_risk[index]) if index in counted else Estimate(),
            Estimate.of(*survival[:, index]) if given and index in of_any else Estimate(),
            Estimate.of(*incidence[:, index]) if given and len(exits) > 2 else Estimate(),
        )

    def count(status: int) -> Estimate:
        return Estimate() if status >= len(totals) or hidden[status] else cohort_size(totals[status])

    # The first cell, where no curve is below a half, stands for none.
    halved = (survival <= 0.5 + 1e-12).argmax(axis=1)
    drawn: list[Point] = []
    for before, index in pairwise(of_event[:-1]):
        # Points are joined by straight lines, except that events which are all tied make a true step.
        if (
            followed[index]
            and before
            and so_far[EVENT, before] == so_far[EVENT, index - 1] < so_far[EVENT, index]
        ):
            drawn.append(structs.replace(point(before), time=float(times[index])))
        drawn += [point(index)] if followed[index] else []
    return Curve(
        group=name,
        people=cohort_size(float(settled(totals.sum()))),
        events=count(EVENT),
        competing=count(EVENT + 1),
        median=Estimate.of(*np.where((halved > 0) & followed[halved], times[halved], np.nan)),
        median_reached=bool(halved[0]),
        fragile=bool(drawn and exits[EVENT:, ~followed & (times < drawn[-1].time)].any()),
        marks=[point(index) for index in np.unique(marks)],
        drawn=[structs.replace(each, at_risk=Estimate()) for each in drawn],
    )


def _with_band(share: F64, variance: F64) -> F64:
    """The estimates and their intervals, which are symmetric in log(-log(share))."""
    share = share.clip(0, 1)
    inside = (share > 1e-12) & (share < 1 - 1e-12)
    safe = np.where(inside, share, 0.5)
    with np.errstate(over="ignore"):
        power = np.exp(Z * np.sqrt(variance) / -(safe * np.log(safe)))
    return np.where(inside, [share, safe**power, safe ** (1 / power)], share.round())
