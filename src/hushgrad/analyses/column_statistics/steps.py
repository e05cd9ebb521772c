"""The steps that find columns' statistics, for analyses to embed, and the check of what they found."""

import math
from collections.abc import Mapping, Sequence

from msgspec import structs

from hushgrad.analyses.analysis import Findings, Step, Total
from hushgrad.analyses.column_statistics.moments import Moments
from hushgrad.analyses.column_statistics.ranges import Ranges
from hushgrad.data.preprocess.columns import MAX_CATEGORIES, CategoryColumn, Column, NumberColumn
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.schema.schema import ColumnSchema, Range, Schema
from hushgrad.data.site_data import People

_RANGES_SHARE = 0.6


class ColumnFindings(Findings, frozen=True, kw_only=True):
    """What is known of the columns so far.

    Attributes:
        ranges: Those that were found for columns of numbers that declare none.
        statistics: The result, which the last step sets.
    """

    ranges: dict[str, Range] = {}  # noqa: RUF012
    statistics: Statistics | None = None


def column_steps(
    schema: Schema, names: Sequence[str], *, spend: int, private: bool, people: People = "all"
) -> list[Step[ColumnFindings]]:
    """At most three steps, the last of which sets `statistics`.

    Args:
        schema: The study's columns.
        names: Those whose statistics are wanted.
        spend: The budget of all the steps together. Each gets at least 1. A step that declarations make
            needless is left out, and its part is not spent.
        private: Whether the sums are noisy.
        people: Whom they sum over.
    """
    columns = {name: schema.columns[name] for name in names}
    ranges, first = Ranges(unranged(columns)), max(min(round(spend * _RANGES_SHARE), spend - 1), 1)

    def moments(findings: ColumnFindings) -> Moments:
        return Moments(columns, ranges_of(columns, findings))

    def with_ranges(findings: ColumnFindings, total: Total) -> ColumnFindings:
        return ColumnFindings(ranges=ranges.ranges(total.values, total.deviation))

    def with_statistics(findings: ColumnFindings, total: Total) -> ColumnFindings:
        return structs.replace(
            findings, statistics=moments(findings).statistics(total.values, total.deviation)
        )

    steps = [
        Step(
            leaves="How many people's numbers are of each order of magnitude",
            ask=lambda _: ranges,
            conclude=with_ranges,
            spend=first,
            people=people,
        ),
        Step(
            leaves="Sums that give the number of people, the columns' scales and the categories' shares",
            ask=moments,
            conclude=with_statistics,
            spend=max(spend - first, 1),
            people=people,
        ),
    ]
    return steps if ranges.names else steps[1:]


def unranged(columns: Mapping[str, ColumnSchema]) -> list[str]:
    """The columns of numbers that declare nothing."""
    return [
        name for name, each in columns.items() if each.kind == "number" and not (each.range or each.deviation)
    ]


def ranges_of(columns: Mapping[str, ColumnSchema], findings: ColumnFindings) -> dict[str, Range]:
    """The range, declared or found, of each column whose moments are needed."""
    ranges = {}
    for name, each in columns.items():
        if each.kind == "number" and each.deviation is None:
            low, high = ranges[name] = each.range or findings.ranges.get(name, (0, 0))
            if not 0 < high - low < math.inf:
                raise ValueError(f"the range of {name!r} is neither declared nor found")
    return ranges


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
    return not declared.values and column.width <= MAX_CATEGORIES and column.cased == declared.cased
