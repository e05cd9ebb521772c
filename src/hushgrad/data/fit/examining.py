"""The check of one table against a schema. It finds all misfits at once, and raises none."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hushgrad.base.buffers import F64, I64
from hushgrad.data.fit.absent import likeliest
from hushgrad.data.fit.categories import against_values
from hushgrad.data.fit.evidence import count_people, one_each, people_by_value, persons_in
from hushgrad.data.fit.misfit import Misfit, refusal, unconfirmed
from hushgrad.data.fit.number_misfits import against_range
from hushgrad.data.io.table import Table, TableSource, read_table
from hushgrad.data.mapping.mapped import in_file
from hushgrad.data.options import FILL_IN, ColumnMap, Reading, SiteMap
from hushgrad.data.parsing.cells import DATE, name_key, quoted
from hushgrad.data.parsing.numbers import NumberCells
from hushgrad.data.parsing.votes import QUORUM
from hushgrad.data.reading import open_table, parse_number_columns
from hushgrad.data.schema.derived import Derivations
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError

_NO_COLUMN = "NULL"


@dataclass
class Fit:
    """How a table fits. All of it is exact, so it stays at the site.

    Attributes:
        table: With the likeliest of its own columns, or an empty one, for any that it lacks.
        numbers: For each column of numbers, one value of each included person, in rising order.
        counts: For each column of categories, how many people have each value.
        absent: The columns that it lacks, each with the one that stands in for it.
    """

    table: Table
    numbers: dict[str, F64]
    counts: dict[str, dict[str, int]]
    absent: Mapping[str, str | None]
    misfits: list[Misfit] = field(default_factory=list)

    def add(self, misfits: Iterable[Misfit]) -> None:
        """Less those that the site map confirms. One column's fault often shows in several ways."""
        blamed = {each.column for each in self.misfits if each.source != "{}"}
        self.misfits += unconfirmed(
            [each for each in misfits if each.column not in blamed], self.table.reading
        )

    def add_follow_up(self, misfits: Iterable[Misfit], event: str) -> None:
        """Times are judged by their events, so those must fit first."""
        if all(each.column != event or each.source == "{}" for each in self.misfits):
            self.add(each for each in misfits if self.absent.get(each.column, "") is not None)

    def refusal(self, against: str, faults: Sequence[str] = ()) -> str:
        """The misfits, any other `faults`, and their remedy, or "" if there is none."""
        reading = self.table.reading
        if reading.map:
            unknown = {name: ColumnMap(FILL_IN) for name, own in self.absent.items() if own is None}
            reading = replace(reading, map=replace(reading.map, columns={**reading.map.columns, **unknown}))
        return refusal(self.table, against, self.misfits, reading, faults) if self.misfits or faults else ""


def examined(
    file: TableSource,
    schema: Schema,
    reading: Reading,
    outcomes: Collection[str | None] = (),
    *,
    private: bool = True,
) -> Fit:
    """Compare a table with what `schema` declares.

    Args:
        file: The table.
        schema: What is expected of it.
        reading: How it was saved, with any site map.
        outcomes: The columns whose unlisted values would leave a row out.
        private: Whether no one person may turn how it is read.

    Raises:
        DataError: The file or its map cannot be read at all.
    """
    absent: dict[str, str | None] = {}
    try:
        table = open_table(file, schema, reading, private=private)
    except DataError:
        reading = reading.of_file(file.stem)
        if not (absent := _absent(file, schema, reading, private)):
            raise
        site_map = reading.map or SiteMap("", {})
        lines = {**site_map.columns, **{name: ColumnMap(own or _NO_COLUMN) for name, own in absent.items()}}
        table = open_table(
            file, schema, replace(reading, map=replace(site_map, columns=lines)), private=private
        )
    persons = persons_in(table, schema.person)
    units = schema.units
    numbers = parse_number_columns(table, units, schema.decimal, (), np.unique(persons, return_index=True)[1])
    # Criteria that admit hardly anyone may have met a column in other units.
    if (included := table.included) is not None and count_people(persons, included) >= QUORUM:
        numbers = {name: np.where(included, values, np.nan) for name, values in numbers.items()}
    fit = Fit(
        table,
        {name: one_each(persons, values) for name, values in numbers.items()},
        {
            name: people_by_value(persons, table.categories(name))
            for name in schema.columns
            if name not in units
        },
        absent,
        [_lacking(name, own, name in schema.columns) for name, own in absent.items()],
    )
    fit.add(_of_source(each, schema, fit) for each in _declared(fit, schema, persons, outcomes))
    return fit


def mostly_words(table: Table, name: str, unit: str | None, persons: I64) -> Iterator[Misfit]:
    """A few cells that are no numbers are missing. When most are not, it is written in another way."""
    cells = NumberCells.of(table, name, unit)
    if (unfit := cells.misfits()).sum() < QUORUM:
        return
    if count_people(persons, unfit) < count_people(persons, ~np.isnan(cells.values(".")) & ~unfit) + QUORUM:
        return
    row = int(unfit.argmax())
    words = people_by_value(persons[unfit], table.categories(name)[np.flatnonzero(unfit)])
    found = (
        f"should hold numbers{f' in {unit}' * bool(unit)}, but most of it does not, "
        f"such as {table.quote(name, row)} in {table.locate(row)}"
    )
    if table.categories(name).cells(slice(row, row + 1)).str.contains(DATE).all():
        yield Misfit(
            name,
            found,
            "For a length of time, count the days from its start",
            f"days_between({FILL_IN}, {{}})",
        )
    elif len(words) <= 2 * QUORUM:
        advice = 'Say which number each stands for, or "" for a missing value'
        yield Misfit(name, found, advice, values=dict.fromkeys(sorted(words), FILL_IN))
    else:
        yield Misfit(name, found, "Say how to make the number from the table's columns", FILL_IN)


def _declared(fit: Fit, schema: Schema, persons: I64, outcomes: Collection[str | None]) -> Iterator[Misfit]:
    table = fit.table
    for name, column in schema.columns.items():
        if column.kind == "number":
            words = list(mostly_words(table, name, column.unit, persons))
            yield from words or (against_range(name, fit.numbers[name], column.range) if column.range else ())
        elif column.values:
            counts = included = fit.counts[name]
            if name in outcomes and table.included is not None:
                rows = np.flatnonzero(table.included)
                included = people_by_value(persons[rows], table.categories(name)[rows])
            yield from against_values(name, counts, column.values, included if name in outcomes else None)


def _of_source(misfit: Misfit, schema: Schema, fit: Fit) -> Misfit:
    """A column that the study derives is mended where it comes from."""
    plan, name = Derivations(schema.columns), misfit.column
    inputs = plan.inputs(name)
    if not inputs or name in inputs or not all(map(fit.table.named, inputs)):
        return misfit
    advice = f"The study derives it from {quoted(inputs)}: check their units and codes"
    return Misfit(name, misfit.finding, advice, by_size=misfit.by_size)


def _absent(file: TableSource, schema: Schema, reading: Reading, private: bool) -> dict[str, str | None]:
    """The columns that are needed but that neither the table nor its map has, each with a likely match."""
    if schema.column_count:
        return {}
    plan, given = Derivations(schema.columns, schema.include), reading.map.columns if reading.map else {}
    names = [*schema.names, *plan.inputs(None)]
    table = read_table(file, reading, in_file(reading, names), private=private)
    if len(table.columns) == 1:
        return {}
    has = {*map(name_key, (*table.columns, *given))}
    needed = {name: None for name in names if not plan.inputs(name) or name in plan.inputs(name)}
    for name in reversed(plan.order):
        if name_key(name) not in has:
            needed |= dict.fromkeys(each for each in plan.inputs(name) if not plan.inputs(each))
    absent = {name: schema.columns.get(name) for name in needed if name_key(name) not in has}
    used = set(map(name_key, in_file(reading, [*plan.behind(names), *given])))
    guesses = likeliest(table, absent, [name for name in table.columns if name_key(name) not in used])
    return {name: guesses.get(name) for name in absent}


def _lacking(name: str, own: str | None, may_be_empty: bool) -> Misfit:
    advice = "Name the column that holds it" + f", or write {_NO_COLUMN} if this site has none" * may_be_empty
    advice = advice if own is None else f"The likeliest of its columns is {quoted([own])}"
    return Misfit(name, "is not in the table", advice, "{}")
