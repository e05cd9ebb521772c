"""A table's columns as the operands of expressions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from hushgrad.base.buffers import Array
from hushgrad.data.expressions.row_values import TYPES, Kind, Value, View, conditions, finite
from hushgrad.data.io.table import Table
from hushgrad.data.options import ColumnMap
from hushgrad.data.parsing.cells import BLANK_SIGNS
from hushgrad.data.parsing.dates import is_ambiguous, read_dates
from hushgrad.data.parsing.numbers import NumberCells, decimal_marks
from hushgrad.data.parsing.votes import QUORUM, no_say
from hushgrad.data.people import spelled_alike
from hushgrad.errors import DataError


@dataclass(frozen=True)
class Operands:
    """It keeps track of how each column was read, to tell afterwards which cells were of no use.

    Attributes:
        table: The cells.
        person: The column by which people are counted, where a count decides something.
        decimal: The usual decimal mark.
        witnesses: The columns in use, whose numbers show the file's decimal mark.
        date_format: That of the dates.
        line: The key of the site map's line that reads them, if one does.
    """

    table: Table
    person: str | None = None
    decimal: str | None = None
    witnesses: Collection[str] = ()
    date_format: str | None = None
    line: str | None = None
    _read: dict[str, dict[Kind, pl.Series]] = field(default_factory=dict, init=False)

    def cells(self, name: str, cased: bool = False) -> Value:
        """A column that nothing describes, as whatever an expression needs."""

        def view(kind: Kind) -> View:
            return lambda: self._read.setdefault(name, {}).setdefault(kind, self._as(kind, name))

        return Value.of(
            {kind: view(kind) for kind in TYPES}, cased, lambda: self._as("text", name).is_not_null()
        )

    def numbers(self, name: str, unit: str = "") -> pl.Series:
        column = NumberCells.of(self.table.with_codes([name]), name, unit or None)
        mark = "."
        if column.numbers.ambiguous.any():
            others = [NumberCells.of(self.table, each) for each in self.witnesses if each != name]
            mark = decimal_marks(self.table, {name: column}, self.decimal, self._voters, others)[name]
        return finite(np.where(column.misfits(), np.nan, column.values(mark)))

    def notes(self) -> list[str]:
        """Counts of the cells that could not be read. Raises DataError where that is most of a column."""
        notes, table = [], self.table
        for name, views in self._read.items():
            if "text" in views:
                continue
            fit = np.any([view.is_not_null().to_numpy() for view in views.values()], axis=0)
            if (unfit := self._as("text", name).is_not_null().to_numpy() & ~fit).any():
                kinds = " or ".join(sorted(f"{kind}s" for kind in views)).replace("conditions", "yes or no")
                example = f"such as {table.quote(name, row := int(unfit.argmax()))} in {table.locate(row)}"
                if self._people(unfit) >= self._people(fit) + QUORUM:
                    raise DataError(
                        f"column {name!r} should hold {kinds}, but most of it does not, {example}. "
                        "A site map (`map`) can give its date_format, values or missing codes"
                    )
                notes.append(f"Cells of {name!r} that are not {kinds}: {unfit.sum():,}, {example}.")
        return notes

    def _as(self, kind: Kind, name: str) -> pl.Series:
        if kind == "number":
            return self.numbers(name)
        text = self.table.categories(name).map(lambda values: values.replace(["", *BLANK_SIGNS], None))
        if kind == "date":
            date_format = self.date_format or (self.table.reading.map and self.table.reading.map.date_format)
            if not date_format:
                self._refuse_ambiguous(name, text.where(is_ambiguous(text.values)))
            return text.map(lambda values: read_dates(values, date_format or None)).cells()
        if kind == "condition":
            codes = self.table.with_codes([name]).categories(name)
            return text.map(conditions).cells().fill_null(codes.map(conditions).cells())
        return text.cells()

    def _refuse_ambiguous(self, name: str, unclear: Array) -> None:
        if self._people(unclear) > no_say(self.table.private):
            row, key, site_map = int(unclear.argmax()), self.line or name, self.table.reading.map
            entry = site_map.columns.get(key, ColumnMap()) if site_map else ColumnMap()
            mark = next((each for each in ".-" if each in self.table.quote(name, row)), "/")
            year = "%Y" if pl.Series([self.table.quote(name, row)]).str.contains("[0-9]{4}").item() else "%y"
            line = replace(entry, date_format=mark.join(["%d", "%m", year])).line(key)
            raise DataError(
                f"{self.table.locate(row)}: {self.table.quote(name, row)} in column {name!r} can be more "
                "than one date. Give its format in a site map (`map`), under [columns]. "
                f"If the day is first: {line}"
            )

    def _people(self, rows: Array) -> int:
        return self._keys.filter(rows).n_unique()

    @cached_property
    def _keys(self) -> pl.Series:
        if self.person is None or (name := self.table.named(self.person)) is None:
            return pl.Series(np.arange(len(self.table)))
        return spelled_alike(self.table.columns[name]).cells()

    @cached_property
    def _voters(self) -> Array:
        return self._keys.arg_unique().to_numpy()


def present(table: Table, names: Sequence[str]) -> list[str]:
    """Those of `names` that the table has, as it spells them."""
    return [found for name in names if (found := table.named(name)) is not None]
