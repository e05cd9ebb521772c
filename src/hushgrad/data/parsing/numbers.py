"""Reads a table's columns as numbers, settling whether `1,234` is about one or about a thousand."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
import polars as pl

from hushgrad.base.buffers import F64, I64, Array
from hushgrad.data.io.table import Table
from hushgrad.data.parsing.cells import (
    MISSING_NUMBER_MARKS,
    Numbers,
    as_text,
    is_missing,
    normalized,
    parse_numbers,
)
from hushgrad.data.parsing.coded import Coded
from hushgrad.errors import DataError

# A number, and then a short word that starts with a letter or a degree sign: 98 kg, 1.2mmol/L.
_WITH_UNIT = r"^([<>\u2264\u2265=+ -]*[0-9][0-9.,' ]*?) ?([\p{L}\u00b0]\S{0,11})$"

PerRow = TypeVar("PerRow", Coded, Array)


def worded(cells: Coded) -> pl.Series:
    """The different cells of text that are not plain numbers."""
    if cells.values.dtype.is_numeric() or cells.numbers.plain.all():
        return pl.Series(dtype=pl.String)
    return cells.values.filter(~cells.numbers.plain).unique()


def units_of(cells: Coded) -> Coded:
    """Each cell's unit in lower case, "%", or "" for a bare number. Null for text, and for a bare zero."""
    numbers = cells.numbers
    nonzero = np.nan_to_num(np.fmax(abs(numbers.with_point), abs(numbers.with_comma))) > 0
    units, codes = pl.Series([None, ""]), nonzero.astype(np.uint32)
    if len(others := np.flatnonzero(~numbers.plain)) and cells.values.dtype == pl.String:
        text = cells.values.gather(others)
        word = text.str.extract(_WITH_UNIT, 2).str.to_lowercase()
        sign = text.str.extract("(%)$").fill_null(units.gather(codes[others]))
        units = pl.concat([units, sign.zip_with(pl.Series(numbers.readable[others]), word)])
        codes[others] = 2 + np.arange(len(others))
    return Coded(units, cells.spread(codes))[:]


def _without_unit(cells: pl.Series, unit: str) -> pl.Series:
    has_unit = (units_of(Coded(cells)).cells() == unit).fill_null(False)
    return cells.str.extract(_WITH_UNIT, 1).zip_with(has_unit, cells)


@dataclass(frozen=True)
class NumberReader:
    """Only the `evidence` rows may show which decimal mark the table uses, so private rows never do.

    `evidence` ascends. `usual_mark` holds where those rows show none.
    """

    table: Table
    evidence: I64
    usual_mark: str | None = None
    _columns: dict[tuple[str, str], Coded] = field(default_factory=dict, init=False, repr=False)
    _values: dict[tuple[str, str, str | None], F64] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_all(cls, table: Table, usual_mark: str | None = None) -> "NumberReader":
        return cls(table, np.arange(len(table)), usual_mark)

    def values(self, name: str, unit: str | None = None, mark: str | None = None) -> F64:
        """The column, with NaN for a missing value and for text. A number may be followed by `unit`.

        `mark` is the decimal mark, if that is already settled. The result must not be written to.
        """
        key = name, unit or "", mark
        if key not in self._values:
            self._values[key] = self._settled(name, unit, mark)
        return self._values[key]

    def text_rows(self, name: str, unit: str | None = None) -> I64:
        """The evidence rows that hold neither a number nor a mark for a missing one."""
        cells = self._cells(name, unit)
        if cells.values.dtype.is_numeric() or cells.numbers.plain.all():
            return self.evidence[:0]
        is_text, marks = ~cells.numbers.readable, (*self.table.reading.missing, *MISSING_NUMBER_MARKS)
        is_text[is_text] = ~is_missing(cells.values.filter(is_text), marks).to_numpy()
        chosen = self.seen(cells.where(is_text))
        return self.evidence if chosen.all() else self.evidence[chosen]

    def units(self, name: str) -> list[str]:
        """The different `units_of` the evidence rows."""
        cells, marks = self.seen(self.table.columns[name]), self.table.reading.missing
        if marks:
            cells = Coded(cells.values.unique())
            cells = Coded(cells.values.filter(~is_missing(normalized(as_text(cells.values)), marks)))
        numbers = cells.numbers
        units = {""} if (numbers.plain & (numbers.with_point != 0)).any() else set()
        if len(words := worded(cells)):
            units |= set(units_of(Coded(words)).values.drop_nulls())
        return sorted(units)

    def refuse_text(self, name: str, unit: str | None = None) -> None:
        if len(rows := self.text_rows(name, unit)):
            raise DataError(self.not_a_number(name, int(rows[0])))

    def not_a_number(self, name: str, row: int) -> str:
        cell = self.table.quote(name, row)
        return (
            f"{self.table.locate(row)}: {cell} is not a number, as the rest of column {name!r} is. "
            f"Correct it, or pass `missing` {cell} if it marks a missing value"
        )

    def readings(self, name: str, unit: str | None = None) -> tuple[Coded, Numbers]:
        """The column, and its `values` as numbers, but for those that mark a missing one."""
        cells = self._cells(name, unit)
        with_point, with_comma, plain = cells.numbers
        if not self.table.reading.missing:
            return cells, cells.numbers
        # As numbers, so that the mark 999 also stands for 999.0.
        codes = self._missing_numbers
        coded = np.isin(with_point, codes.with_point) | np.isin(with_comma, codes.with_comma)
        return cells, Numbers(np.where(coded, np.nan, with_point), np.where(coded, np.nan, with_comma), plain)

    def seen(self, column: PerRow) -> PerRow:
        """The evidence rows of a column."""
        return column if len(self.evidence) == len(column) else column[self.evidence]

    def marks_shown_in(self, names: Iterable[str]) -> set[str]:
        return {mark for name in names for mark in self._marks_shown(*self.readings(name))}

    def _cells(self, name: str, unit: str | None) -> Coded:
        cells = self.table.columns[name]
        if not unit or unit == "%" or cells.values.dtype.is_numeric():
            return cells
        if (name, unit) not in self._columns:
            self._columns[name, unit] = cells.text().map(lambda values: _without_unit(values, unit))
        return self._columns[name, unit]

    def _settled(self, name: str, unit: str | None, mark: str | None) -> F64:
        cells, numbers = self.readings(name, unit)
        first, second = numbers.with_point, numbers.with_comma
        if first is not second:
            if numbers.ambiguous.any() and (mark or self._mark(name, cells, numbers)) == ",":
                first, second = second, first
            first = np.where(gaps, second, first) if (gaps := np.isnan(first)).any() else first
        return cells.spread(first)

    def _mark(self, name: str, cells: Coded, numbers: Numbers) -> str:
        if self.table.reading.decimal:
            return self.table.reading.decimal
        marks = self._marks_shown(cells, numbers) or self._marks_in_table
        marks = {self.usual_mark} if self.usual_mark and len(marks) != 1 else marks
        if len(marks) == 1:
            return next(iter(marks))
        # Between commas, or in a typed file, a point is a decimal point unless the table shows otherwise.
        has_comma = cells.values.filter(numbers.ambiguous).str.contains(",").any()
        if self.table.separator in (",", None) and not has_comma:
            return "."
        row = int(cells.where(numbers.ambiguous).argmax())
        with_point, with_comma = cells.spread(numbers.with_point)[row], cells.spread(numbers.with_comma)[row]
        raise DataError(
            f"{self.table.locate(row)}: {self.table.quote(name, row)} in column {name!r} can be "
            f"{with_point:.10g} or {with_comma:.10g}; "
            "pass `decimal=.` for the first or `decimal=,` for the second"
        )

    def _marks_shown(self, cells: Coded, numbers: Numbers) -> set[str]:
        if numbers.with_point is numbers.with_comma:
            return set()
        lead = numbers.comma_lead
        return {mark for mark, sign in ((".", -1), (",", 1)) if self.seen(cells.where(lead == sign)).any()}

    @cached_property
    def _marks_in_table(self) -> set[str]:
        return self.marks_shown_in(self.table.columns)

    @cached_property
    def _missing_numbers(self) -> Numbers:
        return parse_numbers(pl.Series(self.table.reading.missing))
