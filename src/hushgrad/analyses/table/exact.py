"""A table with no epsilon: the counts, a search for the quartiles, and then moments about the medians."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Step, Total
from hushgrad.analyses.counting.estimates import Estimate, Z, cohort_size, count_estimate
from hushgrad.analyses.counting.histograms import Histogram, Histograms, settled
from hushgrad.analyses.counting.search import Cells, Search, search_steps, tidy
from hushgrad.analyses.counting.suppression import LEAST_COUNT, is_small, withheld_cells
from hushgrad.analyses.query import Entry
from hushgrad.analyses.table.findings import (
    ANALYSED,
    EXCLUDED,
    PEOPLE,
    QUARTILES,
    SEEN,
    UNGROUPED,
    Line,
    TableFindings,
    Variables,
)
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.lazy_scipy import stdtrit
from hushgrad.data.rows import Rows

# Edges in one step of all the searches together, and the least and most that one search gets.
_ROOM, _LEAST_ROOM, _MOST_ROOM = 10_000, 200, 1_000
# A sum is in fixed point, so distances from the median are summed apart for each of these sizes.
_BANDS = 2.0 ** np.arange(-160, 161, 8)
_POWERS = np.arange(1, 5)


@dataclass(frozen=True)
class ExactTable:
    """A group of fewer than 5 people is left out, of the overall column too, which would give it away."""

    variables: Variables

    def steps(self) -> list[Step[TableFindings]]:
        counts = Step(
            leaves="How many people are excluded, are in each group, have each category, or lack a value",
            ask=lambda _: self._counts(),
            conclude=self._with_counts,
        )
        searching = search_steps(
            leaves="Histograms of each number by group, each finer than the last near its quartiles",
            ask=self._searches,
            conclude=self._with_searches,
        )
        moments = Step(
            leaves="Sums of the first four powers of each number by group, for means and deviations",
            ask=self._moments,
            conclude=self._with_moments,
        )
        return [counts, *searching, moments] if self.variables.numbers else [counts]

    def _counts(self) -> Histograms:
        def present(name: str, rows: Rows) -> list[Entry]:
            group = self.variables.groups.indices(rows)
            return [Entry(2 * group.clip(0) + np.isnan(rows.numbers[name]), (group >= 0).astype(float))]

        variables = self.variables
        numbers = [Histogram(len(variables.groups), 2, partial(present, name)) for name in variables.numbers]
        return Histograms([variables.flow(), *map(variables.levels, variables.categories), *numbers])

    def _with_counts(self, _: TableFindings, total: Total) -> TableFindings:
        variables = self.variables
        flow, *tables = (settled(each.values) for each in self._counts().read(total))
        sizes = flow[0, :-2]
        shown = np.flatnonzero(~is_small(sizes))
        cohort, lines = float(sizes[shown].sum()), self._flow(flow[0], shown)
        found = TableFindings(shown=shown.tolist())
        if not cohort:
            return structs.replace(found, lines=lines)
        for name, table in zip([*variables.categories, *variables.numbers], tables, strict=True):
            cells = table[shown].T
            counts = np.where(withheld_cells(cells), np.nan, np.column_stack([cells, cells.sum(axis=1)]))
            for label, column in zip(self._labels(found), np.roll(counts.T, 1, axis=0), strict=False):
                lines += variables.count_lines(name, label, [count_estimate(each, cohort) for each in column])
        return structs.replace(found, lines=lines, searches=[Search() for _ in self._series(found)])

    def _flow(self, counts: F64, shown: I64) -> list[Line]:
        seen, analysed, excluded = counts.sum(), counts[shown].sum(), counts[-1]
        steps = {SEEN: seen, EXCLUDED: excluded, UNGROUPED: round(seen - excluded - analysed, 6)}
        steps = {level: math.nan if is_small(count) else count for level, count in steps.items()}
        if math.isnan(sum(steps.values())):
            steps[SEEN] = math.nan
        overall = self.variables.overall
        figures = [(level, overall, count) for level, count in (steps | {ANALYSED: analysed}).items()]
        if self.variables.groups.by:
            groups = enumerate(self.variables.groups.names)
            figures += [(ANALYSED, name, counts[i] if i in shown else math.nan) for i, name in groups]
        return [Line(PEOPLE, level, group, "count", cohort_size(n)) for level, group, n in figures]

    def _labels(self, findings: TableFindings) -> list[str]:
        groups = self.variables.groups
        return [self.variables.overall, *(groups.names[index] for index in findings.shown if groups.by)]

    def _series(self, findings: TableFindings) -> list[tuple[str, str, list[int]]]:
        """For each number, overall and in each group: its name, and the column's label and groups."""
        shown = findings.shown
        if shown != sorted(set(shown) & set(range(len(self.variables.groups)))):
            raise ValueError("the groups to describe are not the study's")
        columns = list(zip(self._labels(findings), [shown, *([index] for index in shown)], strict=False))
        return [(name, label, groups) for name in self.variables.numbers for label, groups in columns]

    def _values(self, name: str, groups: list[int], rows: Rows) -> list[tuple[F64, F64]]:
        inside = np.isin(self.variables.groups.indices(rows), groups)
        return [(np.where(inside, rows.numbers[name], np.nan), np.ones(len(rows)))]

    def _searches(self, findings: TableFindings) -> Histograms | None:
        if not any(search.edges for search in findings.searches):
            return None
        pairs = zip(findings.searches, self._series(findings), strict=True)
        return Histograms(
            [
                each.histogram(partial(self._values, name, groups))
                for each, (name, _, groups) in pairs
                if each.edges
            ]
        )

    def _with_searches(self, findings: TableFindings, total: Total, last: bool) -> TableFindings:
        query = self._searches(findings)
        assert query is not None
        counts = iter(query.read(total))
        room = min(max(_ROOM // len(query.widths), _LEAST_ROOM), _MOST_ROOM)

        def advanced(search: Search) -> Search:
            return search.ended(next(counts)) if last else search.after(next(counts), _wanted, room)

        searches = [advanced(search) if search.edges else search for search in findings.searches]
        if any(search.edges for search in searches):
            return structs.replace(findings, searches=searches)
        medians = [_quartile(search.cells, 0.5).value or 0.0 for search in searches]
        return structs.replace(findings, searches=searches, medians=medians)

    def _moments(self, findings: TableFindings) -> Histograms | None:
        def entries(name: str, groups: list[int], median: float, rows: Rows) -> list[Entry]:
            with np.errstate(over="ignore"):
                distances = np.nan_to_num(self._values(name, groups, rows)[0][0] - median)
            band = np.searchsorted(_BANDS[:-1], abs(distances))
            scaled = distances.clip(-_BANDS[-1], _BANDS[-1]) / _BANDS[band]
            return [Entry(band + (power - 1) * len(_BANDS), scaled**power) for power in _POWERS]

        if not findings.medians:
            return None
        if not np.isfinite(findings.medians).all():
            raise ValueError("a median must be finite")
        pairs = zip(findings.medians, self._series(findings), strict=True)
        return Histograms(
            [Histogram(4, len(_BANDS), partial(entries, name, groups, m)) for m, (name, _, groups) in pairs]
        )

    def _with_moments(self, findings: TableFindings, total: Total) -> TableFindings:
        query, lines = self._moments(findings), list(findings.lines)
        assert query is not None
        counts = {(line.variable, line.group): line.estimate for line in lines if line.statistic == "count"}
        people = [_people(search.cells) for search in findings.searches]
        series = self._series(findings)
        sparse = {name for (name, *_), count in zip(series, people, strict=True) if is_small(count)}
        for (name, label, _), search, median, sums in zip(
            series, findings.searches, findings.medians, query.read(total), strict=True
        ):
            figures = _mean_and_deviation(sums.values, median, _people(search.cells))
            figures |= {statistic: _quartile(search.cells, share) for statistic, share in QUARTILES.items()}
            for statistic, figure in figures.items():
                if name in sparse and label == self.variables.overall:
                    # With the other groups' means, it would give away that of the few.
                    figure = Estimate()
                elif counts[name, label].value is None:
                    # An interval's width would give away the count.
                    figure = Estimate(figure.value)
                lines.append(Line(name, None, label, statistic, figure))
        cells = [search.cells for search in findings.searches]
        widths = [(each.high - each.low)[_wanted(each) & ~each.resolved] for each in cells]
        return TableFindings(lines=lines, resolution=float(np.concatenate(widths).max(initial=0)))


def _people(cells: Cells) -> float:
    return round(float(cells.weight.sum()), 6)


def _ranks(people: float, share: float) -> F64:
    """Counted from 0: the two ranks that a quantile lies between, and the ends of its interval."""
    below, reach = math.floor((people - 1) * share), Z * math.sqrt(people * share * (1 - share))
    return np.floor([below, below + 1, people * share - reach - 0.5, people * share + reach + 0.5])


def _cells_at(cells: Cells, ranks: F64) -> I64:
    return np.searchsorted(cells.weight.cumsum()[:-1], ranks + 0.5)


def _wanted(cells: Cells) -> Array:
    wanted = np.zeros(len(cells.low), bool)
    for share in QUARTILES.values() if _people(cells) >= LEAST_COUNT else ():
        wanted[_cells_at(cells, _ranks(_people(cells), share))] = True
    return wanted


def _quartile(cells: Cells, share: float) -> Estimate:
    """Interpolated between ranks, as R and NumPy do by default, with an interval from the binomial law."""
    if (people := _people(cells)) < LEAST_COUNT:
        return Estimate()
    ranks = _ranks(people, share)
    below, above, low, high = map(tidy, cells.mean[_cells_at(cells, ranks)])
    # An end that would be one of the few lowest or highest values is left open.
    return Estimate.of(
        below + (above - below) * ((people - 1) * share - ranks[0]),
        low if ranks[2] >= LEAST_COUNT - 1 else math.nan,
        high if ranks[3] <= people - LEAST_COUNT else math.nan,
    )


def _mean_and_deviation(sums: F64, median: float, people: float) -> dict[str, Estimate]:
    # The last band holds whatever is too far from the median to be summed.
    if people < LEAST_COUNT or sums[1, -1]:
        return {"mean": Estimate(), "sd": Estimate()}
    first, second, third, fourth = (sums * _BANDS ** _POWERS[:, None]).sum(axis=1) / people
    spread = max(second - first**2, 0)
    peak = fourth - 4 * third * first + 6 * second * first**2 - 3 * first**4
    mean, deviation = median + first, math.sqrt(spread * people / (people - 1))
    reach = stdtrit(people - 1, 0.975) / math.sqrt(people)
    # The logarithm of a deviation has a variance of (kurtosis - 1) / 4n.
    factor = math.exp(reach * math.sqrt(max(peak / spread**2 - 1, 0)) / 2) if spread**2 else 1.0
    return {
        "mean": Estimate.of(mean, mean - reach * deviation, mean + reach * deviation),
        "sd": Estimate.of(deviation, deviation / factor, deviation * factor),
    }
