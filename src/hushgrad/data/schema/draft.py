"""Drafts a description from a sample. It copies no value but the class names, and no one person turns it."""

from pathlib import Path

import polars as pl
from msgspec.structs import replace

from hushgrad.data.io.table import Table, TableFile, read_table
from hushgrad.data.options import Reading, Roles
from hushgrad.data.parsing.cells import category_key, quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.people import identities, names_people, repeating_identifiers
from hushgrad.data.preprocess.columns import MAX_CATEGORIES, CategoryColumn, Column, NumberColumn
from hushgrad.data.reading import SiteRows, check_people
from hushgrad.data.schema.roles import resolve_declared, resolve_roles
from hushgrad.data.schema.sample import OpenSample, Sample
from hushgrad.data.schema.schema import Description, Feature
from hushgrad.data.schema.schema_file import Schema, read_schema
from hushgrad.data.split import MIN_ROWS
from hushgrad.errors import DataError

# As `category_key` spells them, so "1" also stands for true and yes.
_EVENT_WORDS = ("1", "y", "event", "dead", "died", "death", "deceased", "failed", "failure", "relapse")


def draft(
    file: Path | TableFile, roles: Roles, reading: Reading | None = None, *, private: bool = True
) -> tuple[Description, list[str]]:
    """Describe a table.

    Args:
        file: The sample.
        roles: What the user says of its columns.
        reading: How it was saved, where that cannot be told.
        private: If False, every row has a say: a class of one row is listed, a stray word among numbers is
            refused, and an identifier that repeats is taken for `person`.

    Returns:
        The description, and notes on the columns that it leaves out unasked. If `private`, both may be
        published.

    Raises:
        DataError: Among other things, where a few people would decide a column's kind or a class. The
            message says what to declare.
    """
    reading = reading or Reading()
    schema = read_schema(roles.schema) if roles.schema else Schema([], [])
    table = read_table(file, reading, roles.named, private=private)
    role_of, label_kind = resolve_roles(table, roles)
    if not (private or roles.person or roles.rows_are_people):
        role_of |= dict.fromkeys(_likely_person(table, role_of)[:1], "person")
    column_of = {role: name for name, role in role_of.items()}
    label, event, person = column_of["label"], column_of.get("event"), column_of.get("person")
    sample = Sample(_first_row_of_each(table, person)) if private else OpenSample(table)
    if len(sample.table) < MIN_ROWS:
        raise DataError(f"{table.file} has fewer than {MIN_ROWS} people, too few to tell its columns' kinds")
    task = "time" if event else "classes" if schema.classes else sample.task(label, label_kind)
    classes = [] if task == "number" else schema.classes or sample.classes(event or label)
    kinds = _declared(table, role_of, schema) if schema.columns else sample.kinds(role_of)
    columns = {name: kind for name, kind in kinds.items() if isinstance(kind, Feature)}
    notes = {name: f"Dropped ({kind}): {name!r}." for name, kind in kinds.items() if name not in columns}
    if not columns:
        raise DataError(" ".join([f"{table.file} has no column to learn from.", *notes.values()]))
    description = Description(
        label=label,
        task=task,
        classes=tuple(_event_last(event, classes) if event and not schema.classes else classes),
        event=event,
        person=person,
        rows_are_people=roles.rows_are_people or not (private or person),
        column_count=len(table.columns) if table.reading.no_header else None,
        decimal="," if reading.decimal == "," else "." if reading.decimal else None,
        missing=reading.missing,
        columns=columns,
    )
    check_people(table, description, [name for name, role in role_of.items() if role != "drop"])
    return description, [note for name, note in notes.items() if role_of.get(name) != "drop"]


def holds_plain_classes(table: Table, roles: Roles) -> bool:
    """Whether a table that is not private has classes for its label, and a row for each person."""
    role_of, label_kind = resolve_roles(table, roles)
    if roles.person or roles.event or (not roles.rows_are_people and _likely_person(table, role_of)):
        return False
    label = next(name for name, role in role_of.items() if role == "label")
    declared = roles.schema and read_schema(roles.schema).classes
    return bool(declared) or OpenSample(table).task(label, label_kind) == "classes"


def with_public_values(description: Description, public: SiteRows) -> Description:
    """`description` with the scales and categories that it lacks copied from rows that are not private."""
    columns = dict(description.columns)
    for name, feature in columns.items():
        if feature.kind == "number" and feature.deviation is None:
            fitted = NumberColumn.fit(name, public.numbers[name])
            columns[name] = replace(feature, mean=fitted.centre, deviation=fitted.scale)
        elif feature.kind == "category" and not feature.values:
            values = CategoryColumn.fit(name, Coded.of(public.categories[name])).categories
            columns[name] = replace(feature, values=tuple(values))
    return replace(description, columns=columns)


def _first_row_of_each(table: Table, person: str | None) -> Table:
    return table if person is None else table.filter(identities(table, person).is_first_distinct().to_numpy())


def _likely_person(table: Table, role_of: dict[str, str]) -> list[str]:
    """An identifier with few values, unless named after people, is something like a shop: a category."""
    repeating = repeating_identifiers(table, [name for name, role in role_of.items() if role != "drop"])
    named = [name for name in repeating if names_people(name)]
    return named or [name for name in repeating if table.columns[name].values.n_unique() > MAX_CATEGORIES]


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
    columns = resolve_declared(table, role_of, schema.columns).items()
    return {name: each if isinstance(each, str) else _feature(each, schema) for name, each in columns}


def _feature(column: Column, schema: Schema) -> Feature:
    if isinstance(column, CategoryColumn):
        return Feature("category", values=tuple(column.categories))
    if isinstance(column, NumberColumn) and column.name not in schema.ranges:
        return Feature("number", mean=column.centre, deviation=column.scale)
    return Feature("number", range=schema.ranges[column.name])
