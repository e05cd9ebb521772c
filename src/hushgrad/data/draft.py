"""Drafts a description from a sample. It copies no value but the class names, and no one person turns it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from msgspec.structs import replace

from hushgrad.data.cells import DATE, category_key, folded, is_genotype, quoted
from hushgrad.data.columns import CategoryColumn, Column, NumberColumn
from hushgrad.data.description import Description, Feature, Task
from hushgrad.data.inference import FEW, MAX_CLASSES, in_class_order
from hushgrad.data.numbers import NumberReader, units_of
from hushgrad.data.options import Reading, Roles
from hushgrad.data.persons import identities, is_identifier
from hushgrad.data.roles import resolve_roles
from hushgrad.data.schema import Schema, read_schema
from hushgrad.data.site_rows import SiteRows, check_people
from hushgrad.data.split import MIN_ROWS
from hushgrad.data.table import Table, read_table, unnamed
from hushgrad.data.votes import NO_SAY, carried
from hushgrad.errors import DataError

# As `category_key` spells them, so "1" also stands for true and yes.
_EVENT_WORDS = ("1", "y", "event", "dead", "died", "death", "deceased", "failed", "failure", "relapse")


def draft(path: Path, roles: Roles, reading: Reading | None = None) -> tuple[Description, list[str]]:
    """Describe the table at `path`.

    Returns:
        The description, and notes on the columns that it leaves out. Both may be published.

    Raises:
        DataError: Among other things, where a few people would decide a column's kind or a class. The
            message says what to declare.
    """
    reading = reading or Reading()
    schema = read_schema(roles.schema) if roles.schema else Schema([], [])
    wanted = [name for name in (roles.label, roles.site, roles.person, roles.event) if name]
    table = read_table(path, reading, wanted, private=True)
    role_of, label_kind = resolve_roles(table, roles)
    column_of = {role: name for name, role in role_of.items()}
    label, event, person = column_of["label"], column_of.get("event"), column_of.get("person")
    sample = _Sample(table.filter(identities(table, person).is_first_distinct()))
    if len(sample.table) < MIN_ROWS:
        raise DataError(f"{table.file} has fewer than {MIN_ROWS} people, too few to tell its columns' kinds")
    task = "time" if event else "classes" if schema.classes else sample.task(label, label_kind)
    classes = [] if task == "number" else schema.classes or sample.classes(event or label)
    kinds = _declared(table, role_of, schema) if schema.columns else sample.kinds(role_of)
    notes = [f"Dropped ({kind}): {name!r}." for name, kind in kinds.items() if isinstance(kind, str)]
    columns = {name: kind for name, kind in kinds.items() if isinstance(kind, Feature)}
    if not columns:
        raise DataError(" ".join([f"{table.file} has no column to learn from.", *notes]))
    description = Description(
        label=label,
        task=task,
        classes=tuple(_event_last(event, classes) if event and not schema.classes else classes),
        event=event,
        person=person,
        rows_are_people=roles.rows_are_people,
        column_count=len(table.columns) if table.reading.no_header else None,
        decimal="," if reading.decimal == "," else "." if reading.decimal else None,
        missing=reading.missing,
        columns=columns,
    )
    check_people(table, description, [name for name, role in role_of.items() if role != "drop"])
    return description, notes


def with_public_values(description: Description, public: SiteRows) -> Description:
    """`description` with the scales and categories that it lacks copied from rows that are not private."""
    columns = dict(description.columns)
    for name, feature in columns.items():
        if feature.kind == "number" and feature.deviation is None:
            fitted = NumberColumn.fit(name, public.numbers[name])
            columns[name] = replace(feature, mean=fitted.centre, deviation=fitted.scale)
        elif feature.kind == "category" and not feature.values:
            values = CategoryColumn.fit(name, public.categories[name]).categories
            columns[name] = replace(feature, values=tuple(values))
    return replace(description, columns=columns)


@dataclass(frozen=True)
class _Sample:
    """`table` holds one row of each person, so that every count is a count of people."""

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
        distinct = category_key(self._present(label)).n_unique()
        support = min(distinct - FEW + NO_SAY, -self._words_over_numbers(label, ""))
        advice = f"say whether the label {label!r} is a number or classes, with `numbers` or `categories`"
        return "number" if carried(support, advice) else "classes"

    def classes(self, name: str) -> list[str]:
        """The classes that several people have, each as most of them spell it."""
        advice = (
            f"too few people have one of the classes of {name!r} to publish it; declare them with `schema`"
        )
        spelled = self._present(name).rename("value").value_counts(sort=True)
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
        present = self._present(name)
        if carried(2 * int(present.str.contains(DATE).sum()) - len(present), advice):
            return "dates"
        distinct = folded(present).n_unique()
        if carried(min(distinct - len(present) / 2, distinct - FEW), advice):
            return "free text or an identifier"
        return self._category(name)

    def _category(self, name: str) -> Feature:
        counts = self._present(name).rename("value").value_counts()
        # One spelling such as Aa is not enough: it could be the numeral Ii, capitalised like a name.
        mixed = [(value.lower(), count) for value, count in counts.iter_rows() if is_genotype(value)]
        twins = counts.filter(folded(counts["value"]).is_in([value for value, _ in mixed]))
        people = sum(count for _, count in mixed)
        support = min(people, int(twins["count"].sum()) - people)
        advice = f"too few people show whether letter case matters in {name!r}; list its values with `schema`"
        return Feature("category", cased=carried(support, advice))

    def _unit(self, name: str) -> str:
        """What follows most of the column's numbers."""
        cells = self.table.columns[name]
        units = units_of(cells.filter(self.table.categories(name) != "")).drop_nulls()
        commonest: str = units.mode().sort()[0] if len(units) else ""
        others = int((units != commonest).sum())
        lead = int((units == commonest).sum()) - others
        return commonest if commonest and carried(lead, f"write all of column {name!r} in one unit") else ""

    def _words_over_numbers(self, name: str, unit: str) -> int:
        reader = NumberReader(self.table, np.arange(len(self.table)))
        numbers = ~np.isnan(reader.readings(name, unit)).all(axis=0)
        return len(reader.text_rows(name, unit)) - int(numbers.sum())

    def _present(self, name: str) -> pl.Series:
        values = self.table.categories(name)
        return values.filter(values != "")


def _say_kind(name: str) -> str:
    return f"a few people would decide the kind of column {name!r}; pass `numbers`, `categories` or `drop`"


def _event_last(event: str, values: list[str]) -> list[str]:
    is_event = category_key(pl.Series(values)).is_in(_EVENT_WORDS).to_list()
    # Some programs write 1 for censored and 2 for the event.
    if sorted(is_event) != [False, True] or "2" in values:
        raise DataError(
            f"column {event!r} holds {quoted(values)}; declare two classes with `schema`, "
            "first the value for censored and then the value for the event"
        )
    return values[::-1] if is_event[0] else values


def _declared(table: Table, role_of: dict[str, str], schema: Schema) -> dict[str, Feature | str]:
    kinds: dict[str, Feature | str] = {}
    for column in schema.columns:
        name = table.find(column.name, "schema")
        role = "schema" if name in kinds else role_of.get(name)
        if role not in (None, "drop"):
            raise ValueError(f"column {name!r} is given to both `{role}` and `schema`")
        kinds[name] = "`drop`" if role else _feature(column, schema)
    return kinds | {name: "not in the schema" for name in table.columns if name not in (*kinds, *role_of)}


def _feature(column: Column, schema: Schema) -> Feature:
    if isinstance(column, CategoryColumn):
        return Feature("category", values=tuple(column.categories))
    if isinstance(column, NumberColumn) and column.name not in schema.ranges:
        return Feature("number", mean=column.centre, deviation=column.scale)
    return Feature("number", range=schema.ranges[column.name])
