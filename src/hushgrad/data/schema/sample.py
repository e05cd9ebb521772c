"""Tells from a sample what kind each column is, and which classes the label has."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hushgrad.data.dataset_rows import check_classes
from hushgrad.data.io.table import Table, unnamed
from hushgrad.data.parsing.cells import DATE, category_key, folded, is_genotype, uses_case
from hushgrad.data.parsing.numbers import NumberReader, units_of, worded
from hushgrad.data.parsing.votes import NO_SAY, carried
from hushgrad.data.people import is_identifier
from hushgrad.data.preprocess.columns import Column, NumberColumn
from hushgrad.data.schema.inference import FEW, MAX_CLASSES, Dropped, Fitter, find_classes, in_class_order
from hushgrad.data.schema.schema import Feature, Task
from hushgrad.errors import DataError


@dataclass(frozen=True)
class Sample:
    """Private rows. `table` holds one row of each person, so that every count is a count of people."""

    table: Table

    def kinds(self, role_of: dict[str, str]) -> dict[str, Feature | str]:
        """Each column as a feature, or the reason for leaving it out."""
        kinds: dict[str, Feature | str] = {}
        for index, name in enumerate(self.table.columns):
            match role_of.get(name):
                case "numbers":
                    kinds[name] = Feature("number", unit=self._unit(name))
                case "categories":
                    kinds[name] = self._category(name)
                case None if is_identifier(name):
                    kinds[name] = "an identifier"
                case None if name == unnamed(index) and not self.table.reading.no_header:
                    kinds[name] = "no name"
                case None:
                    kinds[name] = self._kind(name)
        return kinds

    def task(self, label: str, kind: str | None) -> Task:
        if kind:
            return "number" if kind == "numbers" else "classes"
        distinct = category_key(self._present(label)["value"]).n_unique()
        support = min(distinct - FEW + NO_SAY, -self._words_over_numbers(label, ""))
        advice = f"say whether the label {label!r} is a number or classes, with `numbers` or `categories`"
        return "number" if carried(support, advice) else "classes"

    def classes(self, name: str) -> list[str]:
        """The classes that several people have, each as most of them spell it."""
        advice = (
            f"too few people have one of the classes of {name!r} to publish it; declare them with `schema`"
        )
        spelled = self._present(name).sort("count", descending=True)
        keys = spelled["value"] if self._category(name).cased else folded(spelled["value"])
        groups = spelled.group_by(keys.alias("key")).agg("value", "count").select("value", "count")
        classes = []
        for spellings, counts in groups.filter(pl.col("count").list.sum() > NO_SAY).iter_rows():
            # A lead of two is one that a single person cannot turn into a lead for another spelling.
            if carried(sum(counts), advice) and counts[0] - max(counts[1:], default=0) < 2:
                raise DataError(f"{name!r} spells one class in two ways; declare the classes with `schema`")
            classes.append(spellings[0])
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise DataError(
                f"{name!r} needs 2 to {MAX_CLASSES:,} classes that several people have, and has "
                f"{len(classes):,}; check `label`, or declare the classes with `schema`"
            )
        return in_class_order(pl.Series(classes))

    def _kind(self, name: str) -> Feature | str:
        unit, advice = self._unit(name), _say_kind(name)
        if not carried(self._words_over_numbers(name, unit), advice):
            return Feature("number", unit=unit)
        values, counts = self._present(name)
        people = int(counts.sum())
        if carried(2 * int(counts.filter(values.str.contains(DATE)).sum()) - people, advice):
            return "dates"
        distinct = folded(values).n_unique()
        if carried(min(distinct - people / 2, distinct - FEW), advice):
            return "free text or an identifier"
        return self._category(name)

    def _category(self, name: str) -> Feature:
        counts = self._present(name)
        # Aa alone is not enough, since it could be a numeral capitalised like a name: Ii.
        mixed = pl.Series([is_genotype(value) for value in counts["value"]], dtype=pl.Boolean)
        counts = counts.with_columns(folded(counts["value"]), mixed=counts["count"] * mixed)
        totals = counts.group_by("value").sum().select("count", "mixed").iter_rows()
        support = max((min(some, everyone - some) for everyone, some in totals), default=0)
        advice = f"too few people show whether letter case matters in {name!r}; list its values with `schema`"
        return Feature("category", cased=carried(support, advice))

    def _unit(self, name: str) -> str:
        """What follows most of the column's numbers."""
        cells = self.table.columns[name]
        if (worded(cells) == "").all():
            return ""
        # Only a user's mark for a missing value can look like a number.
        if self.table.reading.missing:
            cells = cells[np.flatnonzero(self.table.categories(name).filled())]
        units = units_of(cells).tally().drop_nulls()
        commonest: str
        commonest, count = min(units.rows(), key=lambda unit: (-unit[1], unit[0]), default=("", 0))
        lead = count - (units["count"].sum() - count)
        return commonest if commonest and carried(lead, f"write all of column {name!r} in one unit") else ""

    def _words_over_numbers(self, name: str, unit: str) -> int:
        reader = NumberReader.of_all(self.table)
        cells, numbers = reader.readings(name, unit)
        return len(reader.text_rows(name, unit)) - cells.count(numbers.readable)

    def _present(self, name: str) -> pl.DataFrame:
        """Each `value` that is not missing, with its `count`."""
        return self.table.categories(name).tally().filter(pl.col("value") != "")


class OpenSample(Sample):
    """A sample that is not private."""

    def kinds(self, role_of: dict[str, str]) -> dict[str, Feature | str]:
        reader = NumberReader.of_all(self.table)
        columns = Fitter(reader, reader.evidence).columns(role_of)
        return {column.name: self._undeclared(column) for column in columns}

    def task(self, label: str, kind: str | None) -> Task:
        if kind is None and len(self._present(label)) > FEW and self._words_over_numbers(label, "") < 0:
            return "number"
        return super().task(label, kind or "categories")

    def classes(self, name: str) -> list[str]:
        classes, _ = find_classes(name, self.table.categories(name))
        check_classes(classes, f"column {name!r}", private=False)
        return classes

    def _undeclared(self, column: Column | Dropped) -> Feature | str:
        if isinstance(column, Dropped):
            return column.reason
        if isinstance(column, NumberColumn):
            return Feature("number", unit=column.unit or "")
        return Feature("category", cased=uses_case(self._present(column.name)["value"]))


def _say_kind(name: str) -> str:
    return f"a few people would decide the kind of column {name!r}; pass `numbers`, `categories` or `drop`"
