"""Decides which columns are numbers, which are categories and which are of no use, and fits them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data.parsing.cells import DATE, LIMIT, folded, quoted, uses_case
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.numbers import NumberReader, units_of, worded
from hushgrad.data.preprocess.columns import MAX_CATEGORIES, CategoryColumn, Column, NumberColumn
from hushgrad.errors import DataError

MAX_CLASSES = 1000
# Up to this many different values are a plausible list of categories, however few the rows.
FEW = 20
# For values that could also be read as numbers, the bar is lower.
_FEW_NUMBERS = FEW // 2
# A column's first values, which show of most columns that they are no row numbers.
_GLANCE = 1000
# Words in a column of numbers are stray when they fill less than this share of it.
_STRAY_SHARE = 0.05
# Row numbers span at most this many times their count, as when a fifth of the rows were deleted.
_ROW_NUMBER_SPAN = 1.25
IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]"
    r"|^(index|row ?(number)?|unnamed: 0|__index_level_0__)$)|[a-z]I[dD]$"
)


@dataclass(frozen=True)
class Dropped:
    name: str
    reason: str


def unwanted(name: str) -> Dropped:
    return Dropped(name, "`drop`")


@dataclass(frozen=True)
class Fitter:
    """Types come from the reader's evidence rows, statistics from `rows`. No other row has any effect."""

    reader: NumberReader
    rows: NDArray[np.int64]

    def columns(self, role_of: Mapping[str, str]) -> list[Column | Dropped]:
        """Every column that is not the label, the site or the like."""
        ways = {None: self.infer, "numbers": self.numbers, "categories": self.categories, "drop": unwanted}
        roles = {name: role_of.get(name) for name in self.reader.table.columns}
        return [ways[role](name) for name, role in roles.items() if role in ways]

    def numbers(self, name: str) -> NumberColumn:
        """A column that the user calls numbers: a few words in it count as missing."""
        column = replace(self._fit(name), text_is_missing=True)
        text_rows = self.reader.text_rows(name, column.unit)
        if len(text_rows) and np.isnan(self.reader.seen(self.reader.values(name, column.unit))).all():
            cell = self.reader.table.quote(name, int(text_rows[0]))
            raise DataError(
                f"`numbers` names column {name!r}, but it holds no number, only text such as {cell}"
            )
        return column

    def categories(self, name: str) -> CategoryColumn:
        return CategoryColumn.fit(name, self.reader.table.categories(name)[self.rows])

    def infer(self, name: str) -> Column | Dropped:
        cells = self.reader.seen(self.reader.table.columns[name])
        texts = worded(cells)
        unit = _common_unit(texts)
        text_rows = self.reader.text_rows(name, unit)
        if len(text_rows) or IDENTIFIER.search(name) or _few_limits(cells, texts):
            return self._categories_if_useful(name, text_rows)
        values = self.reader.seen(self.reader.values(name, unit))
        if np.isnan(values).all() or (values == values[0]).all():
            return self._categories_if_useful(name, text_rows)
        if not unit and _counts_rows(values, self.reader.evidence):
            return Dropped(name, "a row number")
        return self._fit(name)

    def _fit(self, name: str) -> NumberColumn:
        unit = self._unit(name)
        return replace(NumberColumn.fit(name, self.reader.values(name, unit).take(self.rows)), unit=unit)

    def _unit(self, name: str) -> str | None:
        """The column's one unit. A bare number may stand beside `98 kg`, but beside `12%` it is unclear."""
        units = self.reader.units(name)
        named = [unit for unit in units if unit]
        if len(named) > 1 or (named == ["%"] and "" in units):
            listed = quoted(unit or "no unit" for unit in units)
            raise DataError(
                f"column {name!r} mixes numbers in different units ({listed}); write them all in one, "
                "or pass `missing` for a cell that marks a missing value"
            )
        return max(units, default=None)

    def _categories_if_useful(self, name: str, text_rows: NDArray[np.int64]) -> Column | Dropped:
        seen = self.reader.seen(self.reader.table.categories(name))
        values = seen.values.unique()
        distinct = values.filter(values != "")
        if len(values) == 1:
            return Dropped(name, "one value" if len(distinct) else "empty")
        mostly_distinct = 2 * len(distinct) > seen.count(seen.values != "")
        if IDENTIFIER.search(name):
            repeats = len(distinct) <= MAX_CATEGORIES and not mostly_distinct
            return self.categories(name) if repeats else Dropped(name, "an identifier")
        if 2 * distinct.str.contains(DATE).sum() > len(distinct):
            return Dropped(name, "dates")
        if len(text_rows):
            self._refuse_stray_text(name, text_rows, len(distinct))
        if mostly_distinct and len(distinct) > FEW:
            return Dropped(name, "free text or an identifier")
        return self.categories(name)

    def _refuse_stray_text(self, name: str, text_rows: NDArray[np.int64], distinct: int) -> None:
        """Many numbers and a few words: the words may be missing marks, errors, or codes like the rest."""
        cells = self.reader.table.columns[name]
        words = (cells if len(text_rows) == len(cells) else cells[text_rows]).values.n_unique()
        numbers = distinct - words
        rare = len(text_rows) < _STRAY_SHARE * len(self.reader.evidence)
        if numbers > words and (rare or (numbers > _FEW_NUMBERS and words <= FEW)):
            raise DataError(
                f"{self.reader.not_a_number(name, int(text_rows[0]))}; or pass `numbers`, `categories` or "
                f"`drop` {name!r}; or `header_row=N` if that row holds the column names"
            )


def _common_unit(texts: pl.Series) -> str | None:
    """The one word that follows many different numbers. A few, such as "4 doors", are categories."""
    if len(texts) <= _FEW_NUMBERS:
        return None
    words = [unit for unit in units_of(Coded(texts)).cells() if unit not in (None, "", "%")]
    return words[0] if len(words) > _FEW_NUMBERS and len(set(words)) == 1 else None


def _few_limits(cells: Coded, texts: pl.Series) -> bool:
    """Whether the cells are a few values such as "<30", which are better kept apart, as categories."""
    return bool(texts.str.contains(LIMIT).any()) and cells.values.n_unique() <= _FEW_NUMBERS


def _counts_rows(values: NDArray[np.float64], rows: NDArray[np.int64]) -> bool:
    """Whether `values` go up in step with their rows, or are different integers with few gaps."""
    if len(values) <= FEW or len(set(values[:_GLANCE])) < len(values[:_GLANCE]):
        return False
    if not all((np.isfinite(part) & (part == part.round())).all() for part in (values[:_GLANCE], values)):
        return False
    dense = np.ptp(values) < _ROW_NUMBER_SPAN * len(values) and len(np.unique(values)) == len(values)
    return bool(dense or np.ptp(values - rows) == 0)


def find_classes(name: str, labels: Coded) -> tuple[list[str], list[str]]:
    """The classes in order, each in its commonest spelling, and the other spellings merged into them."""
    counts = labels.tally().filter(pl.col("value") != "")
    spellings = counts.sort("count", "value", descending=[True, False])["value"]
    is_first = (spellings if uses_case(spellings) else folded(spellings)).is_first_distinct()
    classes = spellings.filter(is_first)
    numbers = _as_numbers(classes)
    fractions = numbers.null_count() == 0 and (numbers != numbers.round()).any()
    scattered = fractions or 2 * len(classes) > counts["count"].sum()
    if len(classes) > MAX_CLASSES or (len(classes) > FEW and scattered):
        raise DataError(
            f"the label {name!r} has {len(classes):,} different values, such as {quoted(classes.head(3))}. "
            f"They cannot be classes, which must repeat and be at most {MAX_CLASSES:,}: group the values, "
            "or choose another `label`"
        )
    return in_class_order(classes), spellings.filter(~is_first).to_list()


def in_class_order(classes: pl.Series) -> list[str]:
    """By value if all are numbers, and otherwise by the alphabet."""
    classes = classes.sort()
    numbers = _as_numbers(classes)
    order = numbers if numbers.null_count() == 0 else folded(classes)
    return classes.gather(np.argsort(order.to_numpy(), kind="stable")).to_list()


def _as_numbers(classes: pl.Series) -> pl.Series:
    return classes.str.replace(",", ".").cast(pl.Float64, strict=False)
