"""Reads a table's columns as numbers, settling whether `1,234` is about one or about a thousand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data.cells import MISSING_NUMBER_MARKS, is_missing, parse_numbers, quoted
from hushgrad.data.table import Table
from hushgrad.errors import DataError

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class NumberReader:
    """Only the `evidence` rows may show which decimal mark the table uses, so private rows never do."""

    table: Table
    evidence: NDArray[np.int64]

    def values(self, name: str) -> Floats:
        """The column, with NaN for a missing value and for text."""
        with_point, with_comma = self._readings(name)
        ambiguous = ~np.isnan(with_point) & ~np.isnan(with_comma) & (with_point != with_comma)
        if ambiguous.any() and self._mark(name, with_point, with_comma, ambiguous) == ",":
            with_point, with_comma = with_comma, with_point
        return np.where(np.isnan(with_point), with_comma, with_point)

    def text_rows(self, name: str) -> NDArray[np.int64]:
        """The evidence rows that hold neither a number nor a mark for a missing one."""
        cells = self.table.columns[name].gather(self.evidence)
        if cells.dtype.is_numeric() or cells.cast(pl.Float64, strict=False).null_count() == 0:
            return self.evidence[:0]
        with_point, with_comma = parse_numbers(cells)
        (others,) = np.nonzero((with_point.is_null() & with_comma.is_null()).to_numpy())
        marks = (*self.table.reading.missing, *MISSING_NUMBER_MARKS)
        return self.evidence[others].compress(~is_missing(cells.gather(others), marks).to_numpy())

    def refuse_text(self, name: str) -> None:
        if len(rows := self.text_rows(name)):
            raise DataError(self.not_a_number(name, int(rows[0])))

    def not_a_number(self, name: str, row: int) -> str:
        cell = quoted([self.table.columns[name][row]])
        return (
            f"{self.table.locate(row)}: {cell} is not a number, as the rest of column {name!r} is. "
            f"Correct it, or pass `missing` {cell} if it marks a missing value"
        )

    def _readings(self, name: str) -> tuple[Floats, Floats]:
        cells, marks = self.table.columns[name], self.table.reading.missing
        if cells.dtype.is_numeric():
            values = cells.cast(pl.Float64).to_numpy()
            codes = parse_numbers(pl.Series(marks, dtype=pl.String))[0].to_numpy()
            return (np.where(np.isin(values, codes), np.nan, values),) * 2
        with_point, with_comma = parse_numbers(cells.set(is_missing(cells, marks), "") if marks else cells)
        return with_point.to_numpy(), with_comma.to_numpy()

    def _mark(self, name: str, with_point: Floats, with_comma: Floats, ambiguous: NDArray[np.bool_]) -> str:
        if self.table.reading.decimal:
            return self.table.reading.decimal
        marks = self._marks_shown(with_point, with_comma) or self._marks_in_table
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

    def _marks_shown(self, with_point: Floats, with_comma: Floats) -> set[str]:
        no_point, no_comma = np.isnan(with_point[self.evidence]), np.isnan(with_comma[self.evidence])
        return {"," if comma else "." for comma in np.unique(no_point[no_point != no_comma])}

    @cached_property
    def _marks_in_table(self) -> set[str]:
        return {mark for name in self.table.columns for mark in self._marks_shown(*self._readings(name))}
