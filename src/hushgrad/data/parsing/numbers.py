"""Reads a table's columns as numbers, settling whether `1,234` is about one or about a thousand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hushgrad.base.buffers import F64, Array
from hushgrad.data.io.table import Table
from hushgrad.data.parsing.cells import MISSING_NUMBER_MARKS, Numbers, is_missing
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.votes import carried, no_say
from hushgrad.errors import DataError

# A number, and then a short word that starts with a letter or a degree sign: 98 kg, 1.2mmol/L.
_WITH_UNIT = r"^([<>\u2264\u2265=+ -]*[0-9][0-9.,' ]*?) ?([\p{L}\u00b0]\S{0,11})$"


def far_outside(values: F64, bounds: tuple[float, float] | None) -> Array:
    """Whether each is beyond a declared range by more than half its width, as 999 is for a BMI."""
    if bounds is None:
        return np.zeros(len(values), bool)
    low, high = furthest(bounds)
    return (values < low) | (values > high)


def without_far(
    numbers: Mapping[str, F64], ranges: Mapping[str, tuple[float, float] | None]
) -> tuple[dict[str, F64], list[str]]:
    """`numbers` with NaN for whatever is `far_outside` its column's range, and notes on that."""
    kept, notes = dict(numbers), []
    for name, values in numbers.items():
        if (far := far_outside(values, ranges.get(name))).any():
            kept[name] = np.where(far, np.nan, values)
            notes.append(f"Numbers far outside the range of {name!r}, read as missing: {far.sum():,}.")
    return kept, notes


def furthest(bounds: tuple[float, float]) -> tuple[float, float]:
    """The lowest and highest number that is not `far_outside`."""
    low, high = bounds
    return low - (high - low) / 2, high + (high - low) / 2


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
class NumberCells:
    """A column that is read as numbers in some `unit`, before its decimal mark is settled.

    Attributes:
        cells: The cells, without a unit that is a word.
        numbers: What each of their `values` reads as. A mark for a missing value reads as NaN.
    """

    table: Table
    name: str
    unit: str | None
    cells: Coded
    numbers: Numbers

    @classmethod
    def of(cls, table: Table, name: str, unit: str | None = None) -> "NumberCells":
        cells = table.columns[name]
        if unit and unit != "%" and not cells.values.dtype.is_numeric():
            cells = cells.text().map(lambda values: _without_unit(values, unit.lower()))
        numbers = cells.numbers
        if table.marks(name):
            gaps = numbers.among(table.marks(name))
            point, comma = (np.where(gaps, np.nan, each) for each in numbers[:2])
            numbers = Numbers(point, comma, numbers.plain)
        return cls(table, name, unit, cells, numbers)

    def values(self, mark: str) -> F64:
        """Each row's number, or NaN. The decimal `mark` counts only for a cell that reads in two ways."""
        first, second = self.numbers[:2] if mark == "." else self.numbers[1::-1]
        return self.cells.spread(first if first is second else np.where(np.isnan(first), second, first))

    def words(self) -> Array:
        """Whether each row holds neither a number nor a mark for a missing one."""
        cells, marks = self.cells, (*self.table.marks(self.name), *MISSING_NUMBER_MARKS)
        if cells.values.dtype.is_numeric() or cells.numbers.plain.all():
            return np.zeros(len(cells), bool)
        is_text = ~cells.numbers.readable
        is_text[is_text] = ~is_missing(cells.values.filter(is_text), marks).to_numpy()
        return cells.where(is_text)

    def misfits(self) -> Array:
        """`words`, and numbers in another unit. A bare number fits any but percent: 12 could be 1,200%."""
        unfit, cells = self.words(), self.table.columns[self.name]
        if self.unit == "%" or (self.unit is not None and worded(cells).str.ends_with("%").any()):
            units = units_of(cells)
            other = units.where(((units.values == "%") != (self.unit == "%")).fill_null(False))
            unfit |= other & self.cells.where(self.numbers.readable)
        return unfit

    def comma_lead(self) -> Array:
        """For each row, 1 if only a decimal comma explains it, and -1 if only a point does."""
        return self.cells.spread(self.numbers.comma_lead)

    def not_a_number(self, row: int) -> str:
        cell, unit = self.table.quote(self.name, row), f" in {self.unit}" if self.unit else ""
        return (
            f"{self.table.locate(row)}: {cell} is not a number{unit}, as column {self.name!r} should hold. "
            f"Correct it, or pass `missing` {cell} if it marks a missing value"
        )


def decimal_marks(
    table: Table,
    columns: Mapping[str, NumberCells],
    usual: str | None,
    voters: Array | slice,
    witnesses: Sequence[NumberCells] = (),
) -> dict[str, str]:
    """The mark of each of `columns`, by the vote of the rows `voters`, one for each person.

    A column has the table's mark unless it clearly shows the other. So has a table the `usual` one.
    In a private table, only `columns` and the `witnesses` show the table's mark.
    """
    ambiguous = {name: each for name, each in columns.items() if each.numbers.ambiguous.any()}
    if table.reading.decimal or not ambiguous:
        return dict.fromkeys(columns, table.reading.decimal or ".")
    # What a private table reads as must not depend on a column that nobody uses.
    used = {each.name for each in columns.values()}
    others = (
        witnesses
        if table.private
        else [NumberCells.of(table, name) for name in table.columns if name not in used]
    )
    shown = sum((each.comma_lead()[voters] for each in (*columns.values(), *others)), np.int64(0))
    table_lead, few, marks = int(np.sign(shown).sum()), no_say(table.private), dict.fromkeys(columns, ".")
    for name, each in ambiguous.items():
        cells, numbers, lead = each.cells, each.numbers, int(each.comma_lead()[voters].sum())
        unclear = _unclear(each)
        marks[name] = _vote(table, lead, _vote(table, table_lead, usual or ".", unclear), unclear)
        # Between commas, or in a typed file, 1.234 has a decimal point unless the table shows otherwise.
        has_comma = abs(numbers.with_point) > abs(numbers.with_comma)
        unexplained = cells.where(numbers.ambiguous & ((table.separator not in (",", None)) | has_comma))
        if (
            usual is None
            and all(0 <= x <= few for x in (table_lead, abs(lead)))
            and unexplained[voters].sum() > few
        ):
            raise DataError(unclear)
    return marks


def _vote(table: Table, comma_lead: int, default: str, unclear: str) -> str:
    if default == ".":
        return "," if carried(comma_lead, unclear, table.private) else "."
    return "." if carried(-comma_lead, unclear, table.private) else ","


def _unclear(column: NumberCells) -> str:
    table, row = column.table, int(column.cells.where(column.numbers.ambiguous).argmax())
    point, comma = (column.values(mark)[row] for mark in ".,")
    return (
        f"{table.locate(row)}: {table.quote(column.name, row)} in column {column.name!r} can be {point:.10g} "
        f"or {comma:.10g}; pass `decimal=.` for the first or `decimal=,` for the second"
    )
