"""Release 0.2's two sums for columns' statistics, for the studies and runs that it began."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hushgrad.analyses.analysis import Step, Total
from hushgrad.analyses.column_statistics.category_shares import Declared
from hushgrad.analyses.column_statistics.column_query import Block, ColumnSums
from hushgrad.analyses.column_statistics.magnitudes import magnitude_of
from hushgrad.analyses.column_statistics.moments import Moments
from hushgrad.analyses.column_statistics.steps import ColumnFindings, noise_of, statistics_of, window_for
from hushgrad.analyses.column_statistics.windows import Window
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.hashed import HashedColumn, hashes_of
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range, Schema

# Bin `e` held the magnitudes above 2^(e-1), up to 2^e.
_EXPONENTS = np.arange(-41, 51)
_SIGNIFICANT_BUCKET, _MOST_BUCKETS = 3.3, 100


class _Magnitudes(Block):
    width = 2 * len(_EXPONENTS) - 1

    def entries(self, rows: Rows, name: str) -> Sequence[Entry]:
        values = rows.numbers[name]
        bins = np.searchsorted(2.0 ** _EXPONENTS[1:-1], abs(values)) + self.width // 2 * (values < 0)
        return [Entry(np.where(values == 0, self.width - 1, bins), 1.0 - np.isnan(values))]


@dataclass(frozen=True)
class _Buckets(Block):
    cased: bool
    width = 1024

    def entries(self, rows: Rows, name: str) -> Sequence[Entry]:
        return [Entry(hashes_of(rows.categories[name], self.cased, 10, leading_zeros=False))]

    def column(self, name: str, sums: F64, people: float, deviation: float) -> HashedColumn:
        fullest = np.sort(np.argsort(-sums, kind="stable")[:_MOST_BUCKETS])
        kept = fullest[sums[fullest] > _SIGNIFICANT_BUCKET * deviation]
        return HashedColumn(
            name, (sums[kept] / people).clip(0, 1).tolist(), kept.tolist(), self.cased, 10, False
        )


class _Count(Block):
    """Where the label is a number, a second count stood in place of the classes."""

    width = 1

    def entries(self, rows: Rows, name: str) -> Sequence[Entry]:
        return [Entry(0)]


def column_steps_then(schema: Schema, label: str, event: str | None) -> list[Step[ColumnFindings]]:
    """That release's "ranges", unless all are declared, and its "moments". They are for rows with a label."""
    outcome = event or label
    classes = schema.columns[outcome].values
    columns = {
        name: schema.columns[name] for name in [*(name for name in schema.columns if name != label), label]
    }
    numbers = [name for name, each in columns.items() if each.kind == "number" and not each.deviation]
    ranges = ColumnSums({name: _Magnitudes() for name in numbers if not columns[name].range})

    def with_ranges(findings: ColumnFindings, total: Total) -> ColumnFindings:
        found = ranges.by_name(total.values).items()
        return findings_then(
            {name: magnitude_of(each, noise_of(total), _EXPONENTS).range for name, each in found}
        )

    def moments(findings: ColumnFindings) -> ColumnSums:
        blocks: dict[str, Block] = {outcome: Declared(classes)} if classes else {"": _Count()}
        for name, each in columns.items():
            if each.kind == "category":
                blocks[name] = Declared(each.values) if each.values else _Buckets(each.cased)
        for name in numbers:
            blocks[name] = Moments(window_for(name, columns[name], findings))
        return ColumnSums(blocks, counts=True)

    def with_statistics(findings: ColumnFindings, total: Total) -> ColumnFindings:
        return ColumnFindings(statistics=statistics_of(columns, moments(findings), total))

    steps = [
        Step(
            leaves="How many people's numbers are of each order of magnitude",
            ask=lambda _: ranges,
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
    return steps if ranges.columns else steps[1:]


def findings_then(ranges: Mapping[str, Range | None] | None) -> ColumnFindings:
    """From the `ranges` that it stored."""
    return ColumnFindings(
        windows={name: Window(range=(each[0], each[1])) for name, each in (ranges or {}).items() if each}
    )
