"""The steps that find columns' statistics, for analyses to embed, and the check of what they found."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from msgspec import field, structs

from hushgrad.analyses.analysis import Findings, Step, Total
from hushgrad.analyses.column_statistics.category_shares import Declared, Prefixes
from hushgrad.analyses.column_statistics.column_query import Block, ColumnSums
from hushgrad.analyses.column_statistics.magnitudes import Magnitude, Magnitudes, magnitude_of
from hushgrad.analyses.column_statistics.moments import Moments
from hushgrad.analyses.column_statistics.waves import Ladder, Located, Waves
from hushgrad.analyses.column_statistics.windows import Window, window_of
from hushgrad.analyses.query import Concatenation, Query
from hushgrad.data.preprocess.columns import MAX_DEVIATIONS, MAX_WIDTH, CategoryColumn, Column, NumberColumn
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.data.site_data import People

# The first two steps' shares of the budget. Chosen with benchmarks/analyses/column_statistics.py.
_SHARES = (0.38, 0.27)
# An exact sum is taken to have this much noise, which covers its rounding.
_ROUNDING = 1e-4
T = TypeVar("T")


class ColumnFindings(Findings, frozen=True, kw_only=True):
    """What is known of the columns so far. Each step keeps only what the next needs.

    Attributes:
        magnitudes: From the first step, for numbers that declare nothing.
        ladders: The waves that the second step asks of those.
        windows: From the second step.
        prefixes: The first bits of the hashes of undeclared categories.
        statistics: The result, which the last step sets.
    """

    magnitudes: dict[str, Magnitude] = field(default_factory=dict)
    ladders: dict[str, Ladder] = field(default_factory=dict)
    windows: dict[str, Window] = field(default_factory=dict)
    prefixes: dict[str, list[int]] = field(default_factory=dict)
    statistics: Statistics | None = None


def column_steps(
    schema: Schema,
    names: Sequence[str],
    *,
    spend: int,
    private: bool,
    people: People = "all",
    features: Collection[str] = (),
) -> list[Step[ColumnFindings]]:
    """Three steps, or one where every column declares its range or values. The last sets `statistics`.

    Args:
        schema: The study's columns.
        names: Those whose statistics are wanted.
        spend: The budget of all the steps together. Each gets at least 1. A step that declarations make
            needless is left out, and its part is not spent.
        private: Whether the sums are noisy. If not, there is no budget to share, and each step gets 1.
        people: Whom they sum over.
        features: Those in which a placeholder reads as missing. In the others, every number is real.
    """
    first, second = (max(round(spend * share * private), 1) for share in _SHARES)
    spends = first, second, max(spend * private - first - second, 1)
    survey = _Survey({name: schema.columns[name] for name in names}, second / first, features)
    steps = [
        Step(leaves=leaves, ask=ask, conclude=conclude, spend=share, people=people)
        for share, (leaves, ask, conclude) in zip(
            spends,
            [
                (
                    "Counts of numbers by their order of magnitude, and of categories by their hashes",
                    survey.first,
                    survey.after_first,
                ),
                (
                    "Sums that show where each column's numbers are, and finer counts of the hashes",
                    survey.second,
                    survey.after_second,
                ),
                (
                    "Sums that give the number of people, the columns' scales and the categories' shares",
                    survey.last,
                    survey.after_last,
                ),
            ],
            strict=True,
        )
    ]
    return steps if survey.unranged or survey.hashed else steps[-1:]


class _Survey:
    """The three questions, and what follows from each. The second has `ratio` times the first's budget."""

    def __init__(self, columns: Mapping[str, ColumnSchema], ratio: float, features: Collection[str]) -> None:
        self._columns, self._ratio, self._features = columns, ratio, features
        bare = {
            name: each.kind
            for name, each in columns.items()
            if not (each.range or each.deviation or each.values)
        }
        self.unranged = [name for name, kind in bare.items() if kind == "number"]
        self.hashed = [name for name, kind in bare.items() if kind == "category"]

    def first(self, findings: ColumnFindings) -> ColumnSums:
        return ColumnSums(dict.fromkeys(self.unranged, Magnitudes()) | self._prefixes(0, findings))

    def after_first(self, findings: ColumnFindings, total: Total) -> ColumnFindings:
        sums, deviation = self.first(findings).by_name(total.values), noise_of(total)
        magnitudes = {name: magnitude_of(sums[name], deviation) for name in self.unranged}
        ladders = {
            name: ladder
            for name, each in magnitudes.items()
            # An exact mean and variance need no narrower window than the histogram's, but for an offset.
            if total.deviation or each.crowded or name in self._features
            if (ladder := Ladder.of(each.bulk, each.signal * math.sqrt(self._ratio), each.crowded))
        }
        prefixes = {
            name: list(each.found(sums[name], deviation))
            for name, each in self._prefixes(0, findings).items()
        }
        # The second step is skipped if the noise allows no wave, and then these windows stand.
        return ColumnFindings(
            magnitudes=magnitudes, windows=self._windows(magnitudes, {}), ladders=ladders, prefixes=prefixes
        )

    def second(self, findings: ColumnFindings) -> Query | None:
        parts = [part for part in self._second_parts(findings) if part.size]
        if len(parts) < 2:
            return parts[0] if parts else None
        return Concatenation(parts, [round(part.norm**2) for part in parts], noisy=False)

    def after_second(self, findings: ColumnFindings, total: Total) -> ColumnFindings:
        (counts, waves), deviation = self._second_parts(findings), noise_of(total)
        sums = counts.by_name(total.values[: counts.size]) | waves.by_name(total.values[counts.size :])
        located = {name: each.located(sums[name], deviation) for name, each in waves.ladders.items()}
        prefixes = {
            name: list(each.found(sums[name], deviation))
            for name, each in self._prefixes(1, findings).items()
        }
        return ColumnFindings(windows=self._windows(findings.magnitudes, located), prefixes=prefixes)

    def last(self, findings: ColumnFindings) -> ColumnSums:
        blocks: dict[str, Block] = dict(self._prefixes(2, findings))
        for name, each in self._columns.items():
            if each.values:
                blocks[name] = Declared(each.values)
            elif each.kind == "number" and not each.deviation:
                blocks[name] = Moments(window_for(name, each, findings))
        return ColumnSums(blocks, counts=True)

    def after_last(self, findings: ColumnFindings, total: Total) -> ColumnFindings:
        found = statistics_of(self._columns, self.last(findings), total)
        return ColumnFindings(
            statistics=structs.replace(found, share_noise=total.deviation / (found.people or 1))
        )

    def _windows(
        self, magnitudes: Mapping[str, Magnitude], located: Mapping[str, Located]
    ) -> dict[str, Window]:
        return {
            name: window_of(each, located.get(name), name in self._features)
            for name, each in magnitudes.items()
        }

    def _second_parts(self, findings: ColumnFindings) -> tuple[ColumnSums, Waves]:
        waves = Waves({name: findings.ladders[name] for name in self.unranged if name in findings.ladders})
        return ColumnSums(self._prefixes(1, findings)), waves

    def _prefixes(self, stage: int, findings: ColumnFindings) -> dict[str, Prefixes]:
        return {
            name: Prefixes(
                stage, _found(findings.prefixes, name) if stage else [0], self._columns[name].cased
            )
            for name in self.hashed
        }


def noise_of(total: Total) -> float:
    """The deviation of the noise in each value, which is never 0."""
    return max(total.deviation, _ROUNDING)


def window_for(name: str, declared: ColumnSchema, findings: ColumnFindings) -> Window:
    """The window of a column of numbers, declared or found. Raises ValueError if it is neither."""
    return (
        Window(range=declared.range, limits=declared.range)
        if declared.range
        else _found(findings.windows, name)
    )


def statistics_of(columns: Mapping[str, ColumnSchema], query: ColumnSums, total: Total) -> Statistics:
    """From the last sum, in which a column that declares its mean has no block."""
    people, sums, found = max(float(total.values[0]), 1.0), query.by_name(total.values), {}
    for name, declared in columns.items():
        column = (
            query.columns[name].column(name, sums[name], people, noise_of(total)) if name in sums else None
        )
        if column is None:
            mean, scale = declared.mean or 0.0, declared.deviation or 1.0
            around = mean - MAX_DEVIATIONS * scale, mean + MAX_DEVIATIONS * scale
            column = NumberColumn(name, mean, scale, range=declared.range or around)
        found[name] = (
            structs.replace(column, unit=declared.unit) if isinstance(column, NumberColumn) else column
        )
    return Statistics(columns=found, people=people)


def _found(findings: Mapping[str, T], name: str) -> T:
    if name not in findings:
        raise ValueError(f"the step before found nothing for {name!r}")
    return findings[name]


def check_statistics(statistics: Statistics | None, schema: Schema, names: Sequence[str]) -> None:
    """Raise ValueError unless these are statistics that the steps could have found for these columns."""
    if statistics is None or statistics.columns.keys() != set(names):
        raise ValueError("the statistics are not those of the study's columns")
    if statistics.people is not None and not 0 < statistics.people < math.inf:
        raise ValueError("the statistics need a finite number of people above 0")
    for name, column in statistics.columns.items():
        if column.name != name or not _fits(column, schema.columns[name]):
            raise ValueError(f"the statistics of {name!r} do not fit the study's column")


def _fits(column: Column, declared: ColumnSchema) -> bool:
    if isinstance(column, NumberColumn):
        return declared.kind == "number" and column.unit in (None, declared.unit)
    if declared.kind != "category" or not all(0 <= share <= 1 for share in column.shares):
        return False
    if isinstance(column, CategoryColumn):
        return bool(declared.values) and tuple(column.categories) == declared.values
    return not declared.values and column.width <= MAX_WIDTH and column.cased == declared.cased
