"""A table under an epsilon: a rough histogram of each number places its grid, and one sum has the rest."""

import math
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Step, Total
from hushgrad.analyses.column_statistics.steps import check_statistics, column_steps
from hushgrad.analyses.counting.estimates import Estimate, cohort_size, count_estimate
from hushgrad.analyses.counting.histograms import (
    PLAINLY_SOME,
    Counts,
    Encoding,
    Histogram,
    Histograms,
    checked_edges,
    cumulative_encoding,
    just_below,
    running_totals,
)
from hushgrad.analyses.query import Entry
from hushgrad.analyses.table.findings import (
    ANALYSED,
    EXCLUDED,
    PEOPLE,
    SEEN,
    UNGROUPED,
    Line,
    TableFindings,
    Variables,
)
from hushgrad.analyses.table.noisy_figures import (
    BULGE,
    POWERS,
    Noisy,
    allowing_for_tails,
    figures_of,
    past_limits,
    pooled,
)
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range

# The constants below were chosen with benchmarks/analyses/table_and_survival_coverage.py.
_SCALES_SPEND, _ROUGH_SPEND, _MAIN_SPEND = 20, 12, 68
# Each person's vector is dense, so all the grids of a step have about this many cells.
_ROOM, _LEAST_CELLS, _MOST_CELLS = 4096, 24, 128
# The rough grid of a number with no declared range, in scales from its centre.
_FRAME = np.sinh(np.linspace(-7, 7, _MOST_CELLS - 1)) / 2
# Such a number's limits lie this many times as far from its median as the last values that show.
_BEYOND_SIGHT = 3.0
# The part of a grid's edges that follow the people. The rest are spread evenly, in case those are wrong.
_FOLLOWING = 0.8


@dataclass(frozen=True)
class NoisyTable:
    variables: Variables

    def steps(self) -> list[Step[TableFindings]]:
        main = Step(
            leaves="How many people are excluded, are in each group, have each category, or lack a value; "
            "and each number's histogram, sum and sum of squares, by group",
            ask=self._main,
            conclude=self._with_lines,
            spend=_MAIN_SPEND,
        )
        if not self.variables.numbers:
            return [main]
        rough = Step(
            leaves="A histogram of each number, to place a finer one",
            ask=self._rough,
            conclude=self._with_grids,
            spend=_ROUGH_SPEND,
        )
        names, schema = self._unscaled, self.variables.schema
        scales = column_steps(schema, names, spend=_SCALES_SPEND, private=True) if names else []
        return [*(step.within("columns") for step in scales), rough, main]

    @property
    def cells(self) -> int:
        """The most in a number's grid."""
        series = max(len(self.variables.numbers), 1) * len(self.variables.groups)
        return min(max(_ROOM // series, _LEAST_CELLS), _MOST_CELLS)

    @property
    def main_norm(self) -> float:
        return math.sqrt(1 + len(self.variables.names) + len(self.variables.numbers))

    def expected(self, people: float, deviation: float) -> dict[str, Estimate]:
        """The figures of so many normal values, between limits that are 8 standard deviations apart."""
        edges = np.array([NormalDist(0.5, 1 / 8).inv_cdf(at / self.cells) for at in range(1, self.cells)])
        counts = Counts(np.full((1, self.cells), people / self.cells), deviation, _encoding(self.cells))
        sums = people * np.array([[17, BULGE * 15, 17, 0]]) / 64
        return figures_of(Counts(sums, deviation), counts, edges, (0, 1))

    @property
    def _unscaled(self) -> list[str]:
        return [name for name in self.variables.unranged if not self.variables.schema.columns[name].deviation]

    def _frame(self, findings: TableFindings, name: str) -> F64:
        column = self.variables.schema.columns[name]
        if column.range:
            return np.unique(np.linspace(*column.range, _MOST_CELLS - 1))
        centre, scale = column.mean or 0.0, column.deviation or 1.0
        if not column.deviation:
            check_statistics(statistics := findings.columns.statistics, self.variables.schema, self._unscaled)
            found = statistics and statistics.columns[name]
            assert isinstance(found, NumberColumn)
            centre, scale = found.centre, found.scale
        with np.errstate(all="ignore"):
            edges = np.unique(centre + max(scale, abs(centre) * 1e-12) * _FRAME)
        return checked_edges(edges.tolist(), _MOST_CELLS)

    def _histogram(self, name: str, edges: F64, by_group: bool) -> Histogram:
        def entries(rows: Rows) -> list[Entry]:
            values, group = rows.numbers[name], self.variables.groups.indices(rows)
            counted = (group >= 0) & ~np.isnan(values)
            return [
                Entry(
                    by_group * group.clip(0) * cells + np.searchsorted(edges, values), counted.astype(float)
                )
            ]

        cells, series = len(edges) + 1, len(self.variables.groups) if by_group else 1
        return Histogram(series, cells, entries, _encoding(cells))

    def _rough(self, findings: TableFindings) -> Histograms:
        numbers = self.variables.numbers
        return Histograms([self._histogram(name, self._frame(findings, name), False) for name in numbers])

    def _with_grids(self, findings: TableFindings, total: Total) -> TableFindings:
        grids = {}
        for name, counts in zip(self.variables.numbers, self._rough(findings).read(total), strict=True):
            frame = self._frame(findings, name)
            low, high = self.variables.schema.columns[name].range or _limits(frame, counts)
            shares = running_totals(counts.values[0]) / max(counts.values.sum(), 1)
            points = np.unique(np.clip([low, *frame, high], low, high))
            # Only the middle of the distribution holds a quartile.
            places = _FOLLOWING * np.interp(points, frame, shares).clip(0.05, 0.95)
            places += (1 - _FOLLOWING) * np.linspace(0, 1, len(points))
            edges = np.interp(np.linspace(places[0], places[-1], self.cells - 2), places, points)
            grids[name] = np.unique([low, *edges[1:-1].clip(low, high), high]).tolist()
        return structs.replace(findings, grids=grids)

    def _grid(self, findings: TableFindings, name: str) -> tuple[F64, Range]:
        """A number's edges and its limits, below and above which lie the first and last cells."""
        edges = checked_edges(findings.grids.get(name, []), self.cells - 2)
        limits = float(edges[0]), float(edges[-1])
        if not 0 < limits[1] - limits[0] < math.inf or not math.isfinite(
            math.nextafter(limits[0], -math.inf)
        ):
            raise ValueError(f"the grid of {name!r} must span a finite range")
        if self.variables.schema.columns[name].range not in (None, limits):
            raise ValueError(f"the grid of {name!r} must span its declared range")
        return np.append(just_below(edges[0]), edges), limits

    def _main(self, findings: TableFindings) -> Histograms:
        def moments(name: str, low: float, high: float, rows: Rows) -> list[Entry]:
            values, group = rows.numbers[name], self.variables.groups.indices(rows)
            u, gaps = (np.nan_to_num(values).clip(low, high) - low) / (high - low), np.isnan(values)
            parts = [*(part * ~gaps for part in ((1 - u) ** 2, BULGE * u * (1 - u), u**2)), 1.0 * gaps]
            return [Entry(4 * group.clip(0) + index, part * (group >= 0)) for index, part in enumerate(parts)]

        variables = self.variables
        histograms = [variables.flow(), *map(variables.levels, variables.categories)]
        for name in variables.numbers:
            edges, limits = self._grid(findings, name)
            histograms.append(Histogram(len(variables.groups), 4, partial(moments, name, *limits)))
            histograms.append(self._histogram(name, edges, True))
        return Histograms(histograms)

    def _with_lines(self, findings: TableFindings, total: Total) -> TableFindings:
        variables = self.variables
        flow, *rest = self._main(findings).read(total)
        numbers = rest[len(variables.categories) :]
        lines = self._counts(flow, rest[: len(variables.categories)], numbers[::2])
        limits, overflowing = {}, []
        for name, moments, counts in zip(variables.numbers, numbers[::2], numbers[1::2], strict=True):
            edges, limits[name] = self._grid(findings, name)
            columns = list(zip(variables.labels, _columns(moments), _columns(counts), strict=False))
            beyond, noise = past_limits(columns[0][-1])
            if (beyond > PLAINLY_SOME * noise).any():
                overflowing.append(name)
            for label, sums, cells in columns:
                figures = figures_of(sums, cells, edges, limits[name])
                if name in overflowing:
                    figures |= {"mean": Estimate(), "sd": Estimate()}
                elif not variables.schema.columns[name].range:
                    figures = allowing_for_tails(figures, cells, limits[name])
                lines += [Line(name, None, label, *figure) for figure in figures.items()]
        return TableFindings(lines=lines, limits=limits, overflowing=overflowing)

    def _counts(self, flow: Counts, categories: list[Counts], moments: list[Counts]) -> list[Line]:
        variables, noise = self.variables, flow.deviation**2
        tables = [Noisy(each.values, np.full(each.values.shape, noise)) for each in categories]
        present = np.array([POWERS[0], [0, 0, 0, 1]])
        tables += [
            Noisy(each.values @ present.T, np.tile(each.variance(present), (len(each.values), 1)))
            for each in moments
        ]
        *grouped, ungrouped, excluded = flow.values[0]
        sizes = pooled([Noisy(np.array(grouped), np.full(len(grouped), noise)), *map(Noisy.total, tables)])
        cohort, cohort_noise = map(float, sizes.total())
        # Without `by` or `include`, their cells hold nothing but noise.
        excluded, excluded_noise = (excluded, noise) if variables.schema.include else (0.0, 0.0)
        ungrouped, ungrouped_noise = (ungrouped, noise) if variables.groups.by else (0.0, 0.0)
        seen = cohort_size(cohort + ungrouped + excluded, cohort_noise + ungrouped_noise + excluded_noise)
        # So that the printed figures add up.
        added = float(np.clip([cohort, ungrouped, excluded], 0, None).sum())
        steps = {
            SEEN: Estimate(added, seen.low, max(seen.high or 0, added)),
            EXCLUDED: cohort_size(excluded, excluded_noise),
            UNGROUPED: cohort_size(ungrouped, ungrouped_noise),
            ANALYSED: cohort_size(cohort, cohort_noise),
        }
        lines = [Line(PEOPLE, level, variables.overall, "count", each) for level, each in steps.items()]
        for label, size, variance in zip(variables.labels[1:], *sizes, strict=False):
            lines.append(Line(PEOPLE, ANALYSED, label, "count", count_estimate(size, cohort, variance)))
        for name, table in zip([*variables.categories, *variables.numbers], tables, strict=True):
            for label, *cells in zip(
                variables.labels, *map(_with_overall, table.adding_up_to(sizes)), strict=False
            ):
                counts = [count_estimate(count, cohort, each) for count, each in zip(*cells, strict=True)]
                lines += variables.count_lines(name, label, counts)
        return lines


def _encoding(cells: int) -> Encoding:
    """A quartile is a quarter of the grand total from the middle, and a median is at it."""
    return cumulative_encoding(cells, 0.2)


def _with_overall(values: F64) -> F64:
    """The sum of the groups' rows, and then those rows."""
    return np.concatenate([values.sum(axis=0, keepdims=True), values])


def _columns(counts: Counts) -> list[Counts]:
    """All the groups together, and then each, as one series."""
    overall, *groups = (replace(counts, values=series[None]) for series in _with_overall(counts.values))
    return [replace(overall, deviation=counts.deviation * math.sqrt(len(groups))), *groups]


def _limits(frame: F64, counts: Counts) -> Range:
    """Noise hides a tail, so the limits lie well past the last values that show above it."""
    cells = counts.values[0]
    people, totals = max(cells.sum(), 1), running_totals(cells)
    tail = min(PLAINLY_SOME * math.sqrt(counts.variance(np.tri(len(cells))[len(cells) // 4])), people / 4)
    first, middle, last = np.searchsorted(totals[:-1], [tail, people / 2, people - tail])
    below, above = frame[middle] - frame[max(first - 1, 0)], frame[last] - frame[middle]
    # The scale, since a column that is mostly one value shows no spread.
    least = (frame[-1] - frame[0]) / (_FRAME[-1] - _FRAME[0])
    below, above = (_BEYOND_SIGHT * max(each, least) for each in (below, above))
    return frame[middle] - below, frame[middle] + above
