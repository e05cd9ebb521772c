"""Release 0.2's two sums for columns' statistics, for the studies and runs that it began."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Step, Total
from hushgrad.analyses.column_statistics.moments import Moments
from hushgrad.analyses.column_statistics.ranges import Ranges
from hushgrad.analyses.column_statistics.steps import ColumnFindings, ranges_of, unranged
from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range, Schema


@dataclass
class _Labelled(BlockQuery):
    """A query over the rows that have a label, as that release read no others."""

    query: BlockQuery
    schema: Schema
    label: str
    event: str | None
    # Where the label is a number, a second count stood in place of the classes.
    counts_twice: bool = False

    @property
    def widths(self) -> Sequence[int]:
        return [*[1] * self.counts_twice, *self.query.widths]

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        labelled = np.ones(len(rows), bool)
        for name in filter(None, [self.label, self.event]):
            if name in rows.numbers:
                labelled &= rows.numbers[name] >= (0 if self.event else -np.inf)
            else:
                labelled &= rows.levels(name, self.schema.columns[name].values) >= 0
        weights = (
            labelled * (np.bincount(rows.persons) / np.bincount(rows.persons, labelled).clip(1))[rows.persons]
        )
        for block in (*[[Entry(0)]] * self.counts_twice, *self.query.entries(rows, site)):
            yield [replace(entry, values=entry.values * weights) for entry in block]


def column_steps_then(schema: Schema, label: str, event: str | None) -> list[Step[ColumnFindings]]:
    """That release's "ranges", unless all are declared, and its "moments". They sum over training people."""
    outcome = event or label
    has_classes = schema.columns[outcome].kind == "category"
    features = [name for name in schema.columns if name not in (label, event)]
    columns = {name: schema.columns[name] for name in [*[outcome] * has_classes, *features, label]}
    ranges = Ranges(unranged(columns))

    def with_ranges(findings: ColumnFindings, total: Total) -> ColumnFindings:
        return ColumnFindings(ranges=ranges.ranges(total.values, total.deviation))

    def moments(findings: ColumnFindings) -> _Labelled:
        return _Labelled(
            Moments(columns, ranges_of(columns, findings)), schema, label, event, not has_classes
        )

    def with_statistics(findings: ColumnFindings, total: Total) -> ColumnFindings:
        count, classes = moments(findings).blocks(total.values)[:2]
        # The classes add up to the count too, each with its own noise.
        people = np.average([count[0], classes.sum()], weights=[1, 1 / len(classes)])
        sums = np.append(people, total.values[1 if has_classes else 2 :])
        statistics = Moments(columns, ranges_of(columns, findings)).statistics(sums, total.deviation)
        if has_classes:
            classes = classes.clip(max(total.deviation, 1.0) / 2)
            shares = (classes / classes.sum()).tolist()
            statistics.columns[outcome] = structs.replace(statistics.columns[outcome], shares=shares)
        return structs.replace(findings, statistics=statistics)

    steps = [
        Step(
            leaves="How many people's numbers are of each order of magnitude",
            ask=lambda _: _Labelled(ranges, schema, label, event),
            conclude=with_ranges,
            people="training",
        ),
        Step(
            leaves="Counts that give the number of people, the columns' scales and the classes' shares",
            ask=moments,
            conclude=with_statistics,
            people="training",
        ),
    ]
    return steps if ranges.names else steps[1:]


def findings_then(ranges: Mapping[str, Range | None] | None) -> ColumnFindings:
    """From the `ranges` that it stored."""
    return ColumnFindings(ranges={name: (each[0], each[1]) for name, each in (ranges or {}).items() if each})
