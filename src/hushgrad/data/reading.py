"""Reads a site's own file by a description. What a row becomes depends on that row alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.base.buffers import F64
from hushgrad.data.io.header import TOTAL
from hushgrad.data.io.table import Table, TableFile, read_table
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.numbers import NumberReader, units_of
from hushgrad.data.parsing.votes import QUORUM, decimal_marks
from hushgrad.data.people import identities, repeating_identifiers
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.data.schema.schema import Description
from hushgrad.errors import DataError


@dataclass(frozen=True)
class SiteRows:
    """The rows that have a label, with each person's rows next to each other.

    Attributes:
        numbers: Each column of numbers, with NaN where a cell is missing or does not fit.
        categories: Each column of categories, with "" where a cell is missing.
        classes: Each row's index in the description's classes; 0 where the label is a number.
        amounts: Each row's label, where that is a number or a time; otherwise 0.
        persons: Each row's index in `people`.
        people: Each person's identity, for splitting and dealing. It is private text.
        sites: Each row's cell in the column that was named as `site`, or "".
        notes: How the file fitted. They hold exact counts, so they must not leave the site.
    """

    numbers: Mapping[str, F64]
    categories: Mapping[str, pl.Series]
    classes: NDArray[np.int64]
    amounts: F64
    persons: NDArray[np.int64]
    people: pl.Series
    sites: pl.Series
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.persons)

    @property
    def bounds(self) -> NDArray[np.int64]:
        """Person `i` has the rows from `bounds[i]` up to `bounds[i + 1]`."""
        return np.searchsorted(self.persons, np.arange(len(self.people) + 1))

    def take(self, rows: NDArray[np.int64]) -> "SiteRows":
        """These rows, in an order that keeps each person's together. People are numbered anew."""
        kept, persons = np.unique(self.persons[rows], return_inverse=True)
        return SiteRows(
            {name: values[rows] for name, values in self.numbers.items()},
            {name: values.gather(rows) for name, values in self.categories.items()},
            self.classes[rows],
            self.amounts[rows],
            persons,
            self.people.gather(kept),
            self.sites.gather(rows),
            self.notes,
        )

    def of_people(self, chosen: NDArray[np.bool_]) -> "SiteRows":
        return self.take(np.flatnonzero(chosen[self.persons]))

    def features(self, recipe: Recipe) -> NDArray[np.float32]:
        columns = {**self.numbers, **self.categories}
        return recipe.features(len(self), (columns[column.name] for column in recipe.columns))

    def labels(self, recipe: Recipe) -> NDArray[Any]:
        """Each row's class, or what the recipe's `number` or `time` makes of its label."""
        if recipe.time:
            return recipe.time.encode(self.amounts, self.classes == 1)
        return recipe.number.encode(self.amounts) if recipe.number else self.classes

    def outcomes(self, recipe: Recipe) -> NDArray[Any]:
        """The labels to score against. Here numbers are not cut off, nor times put in intervals."""
        if recipe.time:
            return np.stack([self.amounts, self.classes], axis=1)
        return (self.amounts - recipe.number.centre) / recipe.number.scale if recipe.number else self.classes

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The cells and whose they are, for a fingerprint."""
        numbers = {f"number {name}": values for name, values in self.numbers.items()}
        texts = {
            f"text {name}": cells.str.join("\x1f").item().encode() for name, cells in self.categories.items()
        }
        own = {"classes": self.classes, "amounts": self.amounts, "persons": self.persons}
        return numbers | {name: np.frombuffer(text, np.uint8) for name, text in texts.items()} | own

    @staticmethod
    def joined(parts: "Sequence[SiteRows]") -> "SiteRows":
        """The rows of several sites, in order. A person at two of them counts as two people."""
        starts = np.cumsum([0, *(len(each.people) for each in parts)])
        return SiteRows(
            {name: np.concatenate([each.numbers[name] for each in parts]) for name in parts[0].numbers},
            {name: pl.concat([each.categories[name] for each in parts]) for name in parts[0].categories},
            np.concatenate([each.classes for each in parts]),
            np.concatenate([each.amounts for each in parts]),
            np.concatenate([each.persons + start for each, start in zip(parts, starts, strict=False)]),
            pl.concat([each.people for each in parts]),
            pl.concat([each.sites for each in parts]),
        )


def read_site(
    file: Path | TableFile, description: Description, reading: Reading | None = None, site: str | None = None
) -> SiteRows:
    """Read a table by `description`, whatever its separator, order of columns and letter case.

    Args:
        file: The site's file.
        description: What all sites agreed on.
        reading: How this file was saved, where that cannot be told.
        site: In a simulation, the column that says which site holds each row.

    Raises:
        DataError: A column is missing, most of a column does not fit its kind, or an identifier repeats
            and the description does not say who the people are. The message can quote a cell, so it is
            for the site's own staff.
    """
    table = _described_table(file, description, reading or Reading())
    site = site and table.find(site, "site")
    name_of = {name: table.named(name) or name for name in description.names}
    check_people(table, description, [*name_of.values(), *([site] if site else [])])
    who = identities(table, name_of[description.person] if description.person else None)
    voters, persons = _first_rows(who) if description.person else (np.arange(len(table)),) * 2
    numbers = _numbers(table, description, name_of, voters)
    amounts = numbers.pop(description.label, np.zeros(len(table)))
    classes = _classes(table, description, name_of)
    categories = {
        name: table.categories(name_of[name]).cells() for name in description.columns if name not in numbers
    }
    labelled = (classes >= 0) & np.isfinite(amounts) & ((amounts >= 0) | (description.task != "time"))
    (kept,) = np.nonzero(labelled & ~_is_total(table, [name_of[name] for name in categories]))
    sites = table.categories(site).cells() if site else pl.repeat("", len(table), eager=True)
    notes = (*table.notes, *_left_out(len(table) - len(kept)), *_gaps(numbers))
    rows = SiteRows(numbers, categories, classes, amounts, persons, who.gather(voters), sites, notes)
    return rows.take(kept[np.argsort(persons[kept], kind="stable")])


def check_people(table: Table, description: Description, other_uses: list[str]) -> None:
    """Refuse to take each row for a person while an identifier repeats."""
    unstated = description.person is None and not description.rows_are_people
    if unstated and (repeating := repeating_identifiers(table, other_uses)):
        raise DataError(
            f"values repeat in {quoted(repeating)} of {table.file}, so a person may have several rows. Name "
            "the column that tells people apart with `person`, or pass `rows_are_people`"
        )


def _first_rows(who: pl.Series) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each person's first row, in order, and each row's index among those people."""
    firsts = who.arg_unique().to_numpy().astype(np.int64)
    return firsts, who.replace_strict(who.gather(firsts), np.arange(len(firsts))).to_numpy().astype(np.int64)


def _described_table(file: Path | TableFile, description: Description, reading: Reading) -> Table:
    count = description.column_count
    no_header = count is not None and reading.header_row is None
    reading = replace(reading, no_header=no_header, missing=(*reading.missing, *description.missing))
    table = read_table(file, reading, () if count else description.names, private=True)
    if count:
        table = table.numbered(count)
    table.require(description.names, "the described")
    for name in description.names:
        # This refuses a name that two columns have.
        table.find(name, "columns")
    return table


def _numbers(
    table: Table, description: Description, name_of: Mapping[str, str], voters: NDArray[np.int64]
) -> dict[str, F64]:
    units = {name: each.unit for name, each in description.columns.items() if each.kind == "number"}
    if description.task != "classes":
        units[description.label] = ""
    in_file = {name_of[name]: unit for name, unit in units.items()}
    marks = decimal_marks(NumberReader(table, voters), in_file, description.decimal)
    reader = NumberReader.of_all(table)
    return {
        name: _fitting_values(reader, name_of[name], unit, marks[name_of[name]])
        for name, unit in units.items()
    }


def _fitting_values(reader: NumberReader, name: str, unit: str, mark: str) -> F64:
    """A bare number fits any unit but percent, since 12 could be 12% or 1,200%."""
    values, unfit = reader.values(name, unit, mark), np.zeros(len(reader.table), bool)
    unfit[reader.text_rows(name, unit)] = True
    if unit == "%" or "%" in reader.units(name):
        units = units_of(reader.table.columns[name])
        unfit |= units.where(((units.values == "%") != (unit == "%")).fill_null(False)) & ~np.isnan(values)
    values = np.where(unfit, np.nan, values)
    _refuse_misfit(reader.table, name, unfit, ~np.isnan(values), f"numbers{unit and f' in {unit}'}")
    return values


def _classes(table: Table, description: Description, name_of: Mapping[str, str]) -> NDArray[np.int64]:
    if not description.classes:
        return np.zeros(len(table), np.int64)
    name = name_of[description.event or description.label]
    cells = table.categories(name)
    classes = cells.spread(indices_in(cells.values, description.classes, -1))
    unfit = (classes < 0) & cells.filled()
    _refuse_misfit(table, name, unfit, classes >= 0, f"the classes {quoted(description.classes)}")
    return classes


def _refuse_misfit(
    table: Table, name: str, unfit: NDArray[np.bool_], fit: NDArray[np.bool_], kind: str
) -> None:
    """A few cells that do not fit are missing. When most do not, the column is written in another way."""
    if unfit.sum() >= fit.sum() + QUORUM:
        row = int(unfit.argmax())
        raise DataError(
            f"column {name!r} should hold {kind}, but most of it does not, "
            f"such as {table.quote(name, row)} in {table.locate(row)}"
        )


def _is_total(table: Table, categories: list[str]) -> NDArray[np.bool_]:
    """A row of totals starts with that word. Among categories the word can be one of them."""
    name, cells = next(iter(table.columns.items()))
    if name in categories or cells.values.dtype != pl.String:
        return np.zeros(len(table), bool)
    return cells.where(cells.values.str.contains(TOTAL))


def _left_out(count: int) -> list[str]:
    return [f"Rows left out for having no label that fits: {count:,}."] if count else []


def _gaps(numbers: Mapping[str, F64]) -> list[str]:
    counts = {name: int(np.isnan(values).sum()) for name, values in numbers.items()}
    return [f"Missing numbers in {name!r}: {count:,}." for name, count in counts.items() if count]
