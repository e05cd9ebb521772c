"""The analysis `table`."""

import math
from collections.abc import Callable, Sequence

import polars as pl
from msgspec import structs

from hushgrad.analyses.analysis import Analysis, Context, Settings, Step
from hushgrad.analyses.counting.estimates import count_estimate, widening
from hushgrad.analyses.counting.grouping import Groups
from hushgrad.analyses.sections import Block
from hushgrad.analyses.table.exact import ExactTable
from hushgrad.analyses.table.findings import TableFindings, Variables
from hushgrad.analyses.table.noisy import NoisyTable
from hushgrad.analyses.table.write_up import WriteUp
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError

# Columns of numbers times columns of the table.
MAX_SERIES = 1000


class TableSettings(Settings, frozen=True, kw_only=True, tag="table"):
    """A paper's baseline table.

    Attributes:
        by: The category whose values head the table's columns, after the one for everyone.
        variables: The columns to describe. By default, every number, and every category with declared values.
    """

    by: str | None = None
    variables: tuple[str, ...] | None = None


class BaselineTable(Analysis[TableSettings, TableFindings]):
    """The flow of people, then counts, missing values, means, deviations and quartiles, by group."""

    settings_type = TableSettings
    findings_type = TableFindings

    def __init__(self, settings: TableSettings, context: Context) -> None:
        super().__init__(settings, context)
        schema, names = context.schema, settings.variables
        groups = Groups.of(schema, settings.by)
        if names is None:
            named = (
                name for name, each in schema.columns.items() if each.kind == "number" or each.values[1:]
            )
            names = tuple(name for name in named if name != settings.by)
        if len({*names, settings.by}) <= len(names):
            raise ValueError("variables must differ from one another, and from by")
        for name in names:
            if schema.column(name, "a variable").kind == "category":
                schema.levels(name, "a variable")
        self._variables = Variables(schema, names, groups)
        if len(self._variables.numbers) * (len(groups) + 1) > MAX_SERIES:
            raise ValueError(
                f"a table is limited to {MAX_SERIES:,} summaries of a number in a group: list fewer variables"
            )

    @classmethod
    def drafted(cls, schema: Schema, label: str | None, event: str | None) -> Settings:
        by = event or label
        return TableSettings(by=by if by and 2 <= len(schema.columns[by].values) <= 6 else None)

    def purpose(self) -> str:
        count, by = len(self._variables.names), self.settings.by
        groups = f", overall and by {by!r}" * (by is not None)
        columns = self.context.schema.columns if self.settings.variables is None else {}
        unnamed = ", ".join(repr(name) for name in columns if name not in (by, *self._variables.names))
        without = f", but not the categories that declare no values ({unnamed})" * bool(unnamed)
        return f"It counts the people, and describes {count:,} column{'s' * (count != 1)}{groups}{without}."

    def steps(self) -> Sequence[Step[TableFindings]]:
        return (NoisyTable if self.context.private else ExactTable)(self._variables).steps()

    def table(self, findings: TableFindings) -> pl.DataFrame:
        places = {name: index for index, name in enumerate(self._variables.names)}
        lines = sorted(findings.lines, key=lambda line: places.get(line.variable, -1))
        words = dict.fromkeys(["variable", "level", "group", "statistic"], pl.String)
        return pl.DataFrame(
            [(*structs.astuple(line)[:-1], *structs.astuple(line.estimate)) for line in lines],
            words | dict.fromkeys(["estimate", "low", "high"], pl.Float64),
            orient="row",
        )

    def section(self, findings: TableFindings) -> Sequence[Block]:
        return WriteUp(self._variables, self.context.private, findings).section()

    def methods(self, findings: TableFindings) -> str:
        return WriteUp(self._variables, self.context.private, findings).methods()

    def summary(self, findings: TableFindings) -> Sequence[str]:
        return WriteUp(self._variables, self.context.private, findings).summary()

    def forecast(self, people: int, deviation: Callable[[Step[TableFindings]], float]) -> Sequence[str]:
        table, variables, people = NoisyTable(self._variables), self._variables, max(people, 1)
        noise, size = deviation(table.steps()[-1]) * table.main_norm, people / len(variables.groups)
        whom = f"a group of {size:,.0f}" if variables.groups.by else f"{size:,.0f} people"
        count = widening(
            count_estimate(size / 5, people, noise**2 * 0.6), math.sqrt(size / 5 * (1 - size / 5 / people))
        )
        lines = [f"For {whom}, the count of a category that 20% have {count}."]
        if variables.numbers:
            noisy, error = table.expected(size, noise), 1 / 8 / math.sqrt(size)
            lines.append(
                "For a bell-shaped number whose range spans 8 standard deviations, the mean "
                f"{widening(noisy['mean'], error)}, and the median "
                f"{widening(noisy['median'], error * math.sqrt(math.pi / 2))}."
            )
        if unranged := variables.unranged:
            lines.append(
                f"Declare a range for {', '.join(map(repr, unranged))}: without one, part of the budget "
                "goes on finding limits, means have wider intervals, and standard deviations have no upper "
                "bound."
            )
        return lines

    def column_statistics(self, findings: TableFindings) -> Statistics | None:
        return findings.columns.statistics

    def check_rows(self, rows: Rows) -> Sequence[str]:
        ungrouped, by = int((self._variables.groups.indices(rows) < 0).sum()), self.settings.by
        if ungrouped == len(rows) > 0:
            raise DataError(f"no row can be used for {self.name!r}: {by!r} never has one of its values")
        notes = [f"{ungrouped:,} of {len(rows):,} rows are left out, as {by!r} has none of its values."]
        notes = notes if ungrouped else []
        for name in self._variables.numbers if self.context.private else ():
            low, high = self.context.schema.columns[name].range or (-math.inf, math.inf)
            if outside := int(((rows.numbers[name] < low) | (rows.numbers[name] > high)).sum()):
                notes.append(
                    f"In {outside:,} of {len(rows):,} rows, {name!r} is cut off at its range for the mean."
                )
        return notes
