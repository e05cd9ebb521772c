"""Reads a table's columns as numbers, settling whether `1,234` is about one or about a thousand."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.base.buffers import F64
from hushgrad.data.cells import (
    MISSING_NUMBER_MARKS,
    as_text,
    is_missing,
    looks_numeric,
    normalized,
    parse_numbers,
    per_distinct,
    quoted,
)
from hushgrad.data.table import Table
from hushgrad.errors import DataError

# A number, and then a short word that starts with a letter or a degree sign: 98 kg, 1.2mmol/L.
_WITH_UNIT = r"^([<>\u2264\u2265=+ -]*[0-9][0-9.,' ]*?) ?([\p{L}\u00b0]\S{0,11})$"


def units_of(cells: pl.Series) -> pl.Series:
    """Each cell's unit in lower case, "%", or "" for a bare number. Null for text, and for a bare zero."""
    if cells.dtype.is_numeric():
        return pl.repeat("", len(cells), eager=True).set((cells == 0).fill_null(True), None)
    with_point, with_comma = parse_numbers(cells)
    number = with_point.fill_null(with_comma)
    word = cells.str.extract(_WITH_UNIT, 2).str.to_lowercase()
    sign = cells.str.extract("(%)$").fill_null("")
    return word.zip_with(number.is_null(), sign.set((number == 0).fill_null(False) & (sign == ""), None))


def _all_plain_numbers(cells: pl.Series) -> bool:
    """The first cell settles a column of words without a pass over all of it."""
    parts = (cells.head(1), cells)
    return cells.dtype.is_numeric() or not any(p.cast(pl.Float64, strict=False).has_nulls() for p in parts)


def _without_unit(cells: pl.Series, unit: str) -> pl.Series:
    return cells.str.extract(_WITH_UNIT, 1).zip_with((units_of(cells) == unit).fill_null(False), cells)


@dataclass(frozen=True)
class NumberReader:
    """Only the `evidence` rows may show which decimal mark the table uses, so private rows never do.

    `usual_mark` holds where they show none.
    """

    table: Table
    evidence: NDArray[np.int64]
    usual_mark: str | None = None

    def values(self, name: str, unit: str | None = None) -> F64:
        """The column, with NaN for a missing value and for text. A number may be followed by `unit`."""
        with_point, with_comma = self.readings(name, unit)
        ambiguous = ~np.isnan(with_point) & ~np.isnan(with_comma) & (with_point != with_comma)
        if ambiguous.any() and self._mark(name, with_point, with_comma, ambiguous) == ",":
            with_point, with_comma = with_comma, with_point
        return np.where(np.isnan(with_point), with_comma, with_point)

    def text_rows(self, name: str, unit: str | None = None) -> NDArray[np.int64]:
        """The evidence rows that hold neither a number nor a mark for a missing one."""
        cells = self._evidence_in(self._cells(name, unit))
        if _all_plain_numbers(cells):
            return self.evidence[:0]
        distinct, marks = cells.unique(), (*self.table.reading.missing, *MISSING_NUMBER_MARKS)
        words = distinct.filter(~looks_numeric(distinct) & ~is_missing(distinct, marks))
        if len(words) in (0, len(distinct)):
            return self.evidence[: len(cells) if len(words) else 0]
        return self.evidence.compress(cells.is_in(words.implode()).to_numpy())

    def units(self, name: str) -> list[str]:
        """The different `units_of` the evidence rows."""
        cells = self._evidence_in(self.table.columns[name])
        if _all_plain_numbers(cells) and not self.table.reading.missing:
            return [""] if (cells.cast(pl.Float64).fill_nan(0) != 0).any() else []
        cells = cells.unique()
        present = cells.filter(~is_missing(normalized(as_text(cells)), self.table.reading.missing))
        return sorted(set(units_of(present).drop_nulls().unique()))

    def refuse_text(self, name: str, unit: str | None = None) -> None:
        if len(rows := self.text_rows(name, unit)):
            raise DataError(self.not_a_number(name, int(rows[0])))

    def not_a_number(self, name: str, row: int) -> str:
        cell = quoted([self.table.columns[name][row]])
        return (
            f"{self.table.locate(row)}: {cell} is not a number, as the rest of column {name!r} is. "
            f"Correct it, or pass `missing` {cell} if it marks a missing value"
        )

    def readings(self, name: str, unit: str | None = None) -> tuple[F64, F64]:
        """The column with a decimal point, and with a decimal comma."""
        cells, marks = self._cells(name, unit), self.table.reading.missing
        if cells.dtype.is_numeric():
            readings = [cells.cast(pl.Float64).to_numpy()] * 2
        else:
            readings = [values.to_numpy() for values in parse_numbers(cells)]
        if marks:
            # As numbers, so that the mark 999 also stands for 999.0.
            codes = parse_numbers(pl.Series(marks))
            coded = np.isin(readings[0], codes[0].to_numpy()) | np.isin(readings[1], codes[1].to_numpy())
            readings = [np.where(coded, np.nan, values) for values in readings]
        return readings[0], readings[1]

    def _cells(self, name: str, unit: str | None) -> pl.Series:
        cells = self.table.columns[name]
        if not unit or unit == "%" or cells.dtype.is_numeric():
            return cells
        return per_distinct(cells, lambda distinct: _without_unit(distinct, unit))

    def _evidence_in(self, cells: pl.Series) -> pl.Series:
        return cells if len(self.evidence) == len(cells) else cells.gather(self.evidence)

    def _mark(self, name: str, with_point: F64, with_comma: F64, ambiguous: NDArray[np.bool_]) -> str:
        if self.table.reading.decimal:
            return self.table.reading.decimal
        marks = self._marks_shown(with_point, with_comma) or self._marks_in_table
        marks = {self.usual_mark} if self.usual_mark and len(marks) != 1 else marks
        if len(marks) == 1:
            return next(iter(marks))
        cells = self.table.columns[name].filter(ambiguous)
        # Between commas, or in a typed file, a point is a decimal point unless the table shows otherwise.
        if self.table.separator in (",", None) and not cells.str.contains(",").any():
            return "."
        row = int(ambiguous.argmax())
        raise DataError(
            f"{self.table.locate(row)}: {cells[0]!r} in column {name!r} can be {with_point[row]:.10g} or "
            f"{with_comma[row]:.10g}; pass `decimal=.` for the first or `decimal=,` for the second"
        )

    def _marks_shown(self, with_point: F64, with_comma: F64) -> set[str]:
        no_point, no_comma = np.isnan(with_point[self.evidence]), np.isnan(with_comma[self.evidence])
        return {"," if comma else "." for comma in np.unique(no_point[no_point != no_comma])}

    def marks_shown_in(self, names: Iterable[str]) -> set[str]:
        return {mark for name in names for mark in self._marks_shown(*self.readings(name))}

    @cached_property
    def _marks_in_table(self) -> set[str]:
        return self.marks_shown_in(self.table.columns)
