"""Tells from a sample what kind each column is, and which classes a label has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from hushgrad.base.buffers import F64
from hushgrad.data.io.grid_columns import unnamed
from hushgrad.data.io.table import Table
from hushgrad.data.parsing.cells import (
    DATE,
    LIMIT,
    category_key,
    folded,
    is_genotype,
    looks_numeric,
    quoted,
    uses_case,
)
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.numbers import NumberCells, units_of, worded
from hushgrad.data.parsing.units import UNITS
from hushgrad.data.parsing.votes import NO_SAY, QUORUM, carried, no_say
from hushgrad.data.person_keys import could_be_code, is_identifier
from hushgrad.data.preprocess.columns import MAX_CATEGORIES
from hushgrad.data.schema.events import says_censored
from hushgrad.data.schema.schema import MAX_VALUES, ColumnSchema
from hushgrad.data.schema.stacked import in_first_file
from hushgrad.errors import DataError

# Up to this many different values are a plausible list of categories, however few the rows.
_FEW = 20
# For values that could also be read as numbers, the bar is lower.
_FEW_NUMBERS = _FEW // 2
# A column's first values, which show of most columns that they are no row numbers.
_GLANCE = 1000
# An identifier whose values have this many people each, on average, names groups of them.
_PEOPLE_TO_A_CODE = 4
# Words in a column of numbers are stray when they fill less than this share of it.
_STRAY_SHARE = 0.05
# Row numbers span at most this many times their count, as when a fifth of the rows were deleted.
_ROW_NUMBER_SPAN = 1.25


@dataclass(frozen=True)
class Sample:
    """A private `table` holds one row of each person, so that every count is a count of people.

    Its decisions are votes, and it goes without the rules that a single row can turn.
    """

    table: Table
    refuses_layouts: ClassVar[bool] = True
    reads_later_rows: ClassVar[bool] = True

    def column(self, name: str, role: str | None) -> ColumnSchema | str:
        """A column's kind, or the reason for leaving it out. `role` is what the user says that it holds."""
        if role == "category":
            return self._category(name)
        if role == "number":
            return self._number(name, asked=True)
        if self.table.private and self.is_identifier(name):
            return self._category(name) if self.holds_codes(name) else "an identifier"
        if self.table.private and name == unnamed(list(self.table.columns).index(name)):
            return self._kind(name) if self.table.reading.no_header else "no name"
        return self._kind(name)

    def holds_numbers(self, label: str) -> bool:
        """Whether a label is a number, as opposed to classes."""
        distinct = category_key(self._present(label)["value"]).n_unique()
        support = min(distinct - _FEW + no_say(self.table.private), -self._words_over_numbers(label, ""))
        advice = f"say whether the label {label!r} is a number or classes, with `number` or `category`"
        return self._carried(support, advice)

    def classes(self, name: str) -> list[str]:
        """The classes that have a say, in order, each as most people spell it."""
        advice = (
            f"too few people have one of the classes of {name!r} to publish it; declare them with `schema`"
        )
        classes = []
        for spellings, counts in self._spellings(name, no_say(self.table.private) + 1):
            # A lead of two is one that a single person cannot turn into a lead for another spelling.
            lead = counts[0] - max(counts[1:], default=0)
            if self._carried(sum(counts), advice) and self.table.private and lead < 2:
                raise DataError(f"{name!r} spells one class in two ways; declare the classes with `schema`")
            classes.append(spellings[0])
        found = pl.Series(classes, dtype=pl.String).sort()
        numbers = _as_numbers(found)
        fractions = not numbers.has_nulls() and (numbers != numbers.round()).any()
        scattered = fractions or 2 * len(found) > self._present(name)["count"].sum()
        if len(found) > MAX_VALUES or (len(found) > _FEW and scattered and not self.table.private):
            raise DataError(
                f"the label {name!r} has {len(found):,} different values, such as {quoted(found.head(3))}. "
                f"They cannot be classes, which must repeat and be at most {MAX_VALUES:,}: group the values, "
                "or choose another `label`"
            )
        if len(found) < 2:
            has = f"only the class {quoted(found)}" if classes else "no class"
            raise DataError(
                f"{name!r} has {has}{' that several people have' * self.table.private}, and needs two; "
                "check `label`, or declare the classes with `schema`"
            )
        return _in_order(classes)

    def common(self, name: str, fewest: int, covered: float) -> list[str]:
        """The categories that `fewest` people have, in order, if they are a share `covered` of the column."""
        groups = sorted(self._spellings(name, fewest), key=lambda each: (-sum(each[1]), each[0]))
        groups = groups[:MAX_CATEGORIES]
        enough = sum(sum(counts) for _, counts in groups) >= covered * int(self._present(name)["count"].sum())
        return _in_order([spellings[0] for spellings, _ in groups]) if enough else []

    def holds_codes(self, name: str) -> bool:
        """Whether a private identifier is a key into a short list, as a shop's or a diagnosis's is."""
        values, counts = self._present(name)
        many = values.n_unique() - min(MAX_CATEGORIES, int(counts.sum()) / _PEOPLE_TO_A_CODE)
        advice = f"a few people would decide whether {name!r} is an identifier; pass `category` or `drop`"
        return could_be_code(name) and not self._carried(many, advice)

    def holds_grades(self, name: str, advice: str) -> bool:
        """Whether a column has few values, and mostly words and limits, as in `None`, `Norm` and `>7`."""
        values, counts = self._present(name)
        is_limit = values.str.contains(LIMIT).to_numpy()
        if not self.table.private:
            return bool(is_limit.any()) and len(values) <= _FEW_NUMBERS
        numeric, lettered = looks_numeric(values), values.str.contains(r"^\p{L}").to_numpy()
        limits, plain, words = (
            int(counts.filter(x).sum()) for x in (is_limit, numeric & ~is_limit, lettered & ~numeric)
        )
        graded = min(limits, int(counts.sum()) - 2 * plain, _FEW_NUMBERS + QUORUM - len(values))
        # Among numbers "unknown" is missing, but without them it is a category.
        return carried(max(graded, min(words, QUORUM + NO_SAY - plain - limits)), advice)

    def has_leading_zeros(self, name: str, advice: str) -> bool:
        """Whether a column holds codes such as the postcode 01067."""
        if (cells := self.table.columns[name]).values.dtype != pl.String:
            return False
        return self._carried(cells.count(cells.values.str.contains("^0[0-9]+$")), advice)

    def says_censored(self, name: str, values: Sequence[str]) -> bool:
        return says_censored(name, values)

    def is_identifier(self, name: str) -> bool:
        return is_identifier(name)

    def may_publish(self, unit: str) -> bool:
        """Any other word after a number could be a cell's own text, such as the name of a drug."""
        return unit in UNITS

    def _carried(self, support: float, advice: str) -> bool:
        return carried(support, advice, self.table.private)

    def _kind(self, name: str) -> ColumnSchema | str:
        advice = f"a few people would decide the kind of column {name!r}; pass `number`, `category` or `drop`"
        if not self.is_identifier(name) and (number := self._if_numbers(name, advice)):
            return number
        values, counts = self._present(name)
        people, distinct = int(counts.sum()), folded(values).n_unique() if self.table.private else len(values)
        if not self.table.private and len(values) + (people < len(self.table)) == 1:
            return "one value" if people else "empty"
        if self.is_identifier(name):
            # Each file may number its rows from 1.
            most = min(MAX_CATEGORIES, people / 2, in_first_file(self.table) / 2)
            return self._category(name) if distinct <= most else "an identifier"
        if self._carried(2 * int(counts.filter(values.str.contains(DATE)).sum()) - people, advice):
            return "dates"
        if not (
            self.table.private or self.holds_grades(name, advice) or self.has_leading_zeros(name, advice)
        ):
            self._refuse_stray_words(name, distinct)
        if self._carried(min(distinct - people / 2, distinct - _FEW), advice):
            return "free text or an identifier"
        return self._category(name)

    def _if_numbers(self, name: str, advice: str) -> ColumnSchema | str | None:
        cells = self.table.columns[name]
        if self.has_leading_zeros(name, advice):
            return None
        if self.table.private:
            number = self._number(name)
            words = self._words_over_numbers(name, number.unit)
            graded = words < QUORUM and len(worded(cells)) and self.holds_grades(name, advice)
            return None if graded or carried(words, advice) else number
        column = NumberCells.of(self.table, name, _common_unit(cells))
        # A few values such as "<30" are better kept apart, as categories.
        limits = worded(cells).str.contains(LIMIT).any() and cells.values.n_unique() <= _FEW_NUMBERS
        if limits or column.words().any():
            return None
        if np.isnan(values := column.values(".")).all() or (values == values[0]).all():
            return None
        counts = _counts_rows(values) or _counts_rows(values[: in_first_file(self.table)])
        return "a row number" if counts and not column.unit else self._number(name)

    def _number(self, name: str, asked: bool = False) -> ColumnSchema:
        """With the unit that follows most of its numbers."""
        cells, unit = self.table.columns[name], ""
        if (worded(cells) != "").any():
            # Only a user's mark for a missing value can look like a number.
            if self.table.reading.missing:
                cells = cells[np.flatnonzero(self.table.categories(name).filled())]
            unit = self._unit(name, dict(units_of(cells).tally().drop_nulls().rows()))
        if asked and not self.table.private:
            column = NumberCells.of(self.table, name, unit)
            if (words := column.words()).any() and not column.numbers.readable.any():
                cell = self.table.quote(name, int(words.argmax()))
                raise DataError(
                    f"`number` names column {name!r}, but it holds no number, only text such as {cell}"
                )
        return ColumnSchema("number", unit=unit)

    def _unit(self, name: str, counts: dict[str, int]) -> str:
        if self.table.private:
            unit = min(counts, key=lambda each: (-counts[each], each), default="")
            lead = 2 * counts.get(unit, 0) - sum(counts.values())
            return (
                unit
                if self.may_publish(unit) and carried(lead, f"write all of column {name!r} in one unit")
                else ""
            )
        # A bare number may stand beside 98 kg, but beside 12% it is unclear.
        if len(counts.keys() - {""}) > 1 or counts.keys() == {"", "%"}:
            listed = quoted(unit or "no unit" for unit in sorted(counts))
            raise DataError(
                f"column {name!r} mixes numbers in different units ({listed}); write them all in one, "
                "or pass `missing` for a cell that marks a missing value"
            )
        return max(counts, default="")

    def _category(self, name: str) -> ColumnSchema:
        counts = self._present(name)
        if not self.table.private:
            return ColumnSchema("category", cased=uses_case(counts["value"]))
        # Aa alone is not enough, since it could be a numeral capitalised like a name: Ii.
        mixed = pl.Series([is_genotype(value) for value in counts["value"]], dtype=pl.Boolean)
        counts = counts.with_columns(folded(counts["value"]), mixed=counts["count"] * mixed)
        totals = counts.group_by("value").sum().select("count", "mixed").iter_rows()
        support = max((min(some, everyone - some) for everyone, some in totals), default=0)
        advice = f"too few people show whether letter case matters in {name!r}; list its values with `schema`"
        return ColumnSchema("category", cased=carried(support, advice))

    def _refuse_stray_words(self, name: str, distinct: int) -> None:
        """Many numbers and a few words: the words may be missing marks, errors, or codes like the rest."""
        column = NumberCells.of(self.table, name, _common_unit(self.table.columns[name]))
        rows = np.flatnonzero(column.words())
        words = self.table.columns[name][rows].values.n_unique()
        numbers, rare = distinct - words, len(rows) < _STRAY_SHARE * len(self.table)
        if 0 < words < numbers and (rare or (numbers > _FEW_NUMBERS and words <= _FEW)):
            raise DataError(
                f"{column.not_a_number(int(rows[0]))}; or pass `number`, `category` or "
                f"`drop` {name!r}; or `header_row=N` if that row holds the column names"
            )

    def _words_over_numbers(self, name: str, unit: str) -> int:
        column = NumberCells.of(self.table, name, unit)
        return int(column.words().sum()) - column.cells.count(column.numbers.readable)

    def _spellings(self, name: str, fewest: int) -> list[tuple[list[str], list[int]]]:
        """For each category that `fewest` people have: its spellings and their counts, commonest first."""
        spelled = self._present(name).sort("count", "value", descending=[True, False])
        keys = spelled["value"] if self._category(name).cased else folded(spelled["value"])
        groups = spelled.group_by(keys.alias("key")).agg("value", "count").select("value", "count")
        return groups.filter(pl.col("count").list.sum() >= fewest).rows()

    def _present(self, name: str) -> pl.DataFrame:
        """Each `value` that is not missing, with its `count`."""
        return self.table.categories(name).tally().filter(pl.col("value") != "")


def _as_numbers(values: pl.Series) -> pl.Series:
    return values.str.replace(",", ".").cast(pl.Float64, strict=False)


def _in_order(values: list[str]) -> list[str]:
    found = pl.Series(values, dtype=pl.String).sort()
    order = folded(found) if (numbers := _as_numbers(found)).has_nulls() else numbers
    return found.gather(np.argsort(order.to_numpy(), kind="stable")).to_list()


def _common_unit(cells: Coded) -> str | None:
    """The one word that follows many different numbers. A few, such as "4 doors", are categories."""
    if len(texts := worded(cells)) <= _FEW_NUMBERS:
        return None
    words = [unit for unit in units_of(Coded(texts)).cells() if unit not in (None, "", "%")]
    return words[0] if len(words) > _FEW_NUMBERS and len(set(words)) == 1 else None


def _counts_rows(values: F64) -> bool:
    """Whether `values` are different integers with few gaps."""
    if len(values) <= _FEW or len(set(values[:_GLANCE])) < len(values[:_GLANCE]):
        return False
    if not all((np.isfinite(part) & (part == part.round())).all() for part in (values[:_GLANCE], values)):
        return False
    return bool(np.ptp(values) < _ROW_NUMBER_SPAN * len(values) and len(np.unique(values)) == len(values))
