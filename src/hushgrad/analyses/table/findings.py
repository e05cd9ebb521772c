"""What the coordinator knows of a baseline table, and the sums that it has with or without an epsilon."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct, field, structs

from hushgrad.analyses.analysis import Findings
from hushgrad.analyses.column_statistics.steps import ColumnFindings
from hushgrad.analyses.counting.estimates import Estimate
from hushgrad.analyses.counting.grouping import EVERYONE, Groups
from hushgrad.analyses.counting.histograms import Histogram
from hushgrad.analyses.counting.search import Search
from hushgrad.analyses.query import Entry
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range, Schema

PEOPLE = "(people)"
QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
SEEN, EXCLUDED, UNGROUPED, ANALYSED = "seen", "excluded", "in no group", "analysed"


class Line(Struct, frozen=True, array_like=True):
    """One row of the CSV file."""

    variable: str
    level: str | None
    group: str
    statistic: str
    estimate: Estimate


class TableFindings(Findings, frozen=True, kw_only=True):
    """The last step keeps only what may be printed.

    Attributes:
        shown: Without an epsilon, the indices of the groups that are large enough to describe.
        searches: Without an epsilon, the search for each number's quartiles, overall and in each such group.
        medians: What those found, about which moments are then summed.
        resolution: The most that a quartile is off, if the steps ran out before it was found.
        columns: Under an epsilon, the centres and scales of numbers that declare none.
        grids: Under an epsilon, each number's grid.
        lines: The results.
        limits: Under an epsilon, the limits within which each number's mean and deviation were taken.
        overflowing: The numbers that plainly pass those limits.
    """

    shown: list[int] = field(default_factory=list)
    searches: list[Search] = field(default_factory=list)
    medians: list[float] = field(default_factory=list)
    resolution: float = 0.0
    columns: ColumnFindings = field(default_factory=ColumnFindings)
    grids: dict[str, list[float]] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    limits: dict[str, Range] = field(default_factory=dict)
    overflowing: list[str] = field(default_factory=list)

    def for_sites(self) -> "TableFindings":
        return structs.replace(self, searches=[search.for_sites() for search in self.searches])


@dataclass(frozen=True)
class Variables:
    """What a table describes, and the histograms that count it."""

    schema: Schema
    names: Sequence[str]
    groups: Groups

    @property
    def numbers(self) -> list[str]:
        return [name for name in self.names if self.schema.columns[name].kind == "number"]

    @property
    def unranged(self) -> list[str]:
        """The numbers that declare no range."""
        return [name for name in self.numbers if not self.schema.columns[name].range]

    @property
    def categories(self) -> list[str]:
        return [name for name in self.names if self.schema.columns[name].kind == "category"]

    @property
    def overall(self) -> str:
        """The name of the column for everyone, which is no group's."""
        name = EVERYONE
        while self.groups.by and name in self.groups.names:
            name = f"({name})"
        return name

    @property
    def labels(self) -> list[str]:
        """The names of the table's columns."""
        return [self.overall, *(self.groups.names if self.groups.by else ())]

    def flow(self) -> Histogram:
        """Its cells: each group, those in none, and the excluded."""
        count = len(self.groups)
        return Histogram(
            1, count + 2, lambda rows: [Entry(self.groups.indices(rows) % (count + 1))], excluded=count + 1
        )

    def levels(self, name: str) -> Histogram:
        """A series for each group. The last cell is for missing values."""
        values = self.schema.columns[name].values
        cells = len(values) + 1

        def entries(rows: Rows) -> list[Entry]:
            group = self.groups.indices(rows)
            return [
                Entry(group.clip(0) * cells + rows.levels(name, values) % cells, (group >= 0).astype(float))
            ]

        return Histogram(len(self.groups), cells, entries)

    def count_lines(self, name: str, group: str, counts: Sequence[Estimate]) -> list[Line]:
        """The counts of a category's values, or of the numbers that are present, and then of the missing."""
        levels: Sequence[str | None] = self.schema.columns[name].values or [None]
        lines = [Line(name, level, group, "count", each) for level, each in zip(levels, counts, strict=False)]
        return [*lines, Line(name, None, group, "missing", counts[-1])]
