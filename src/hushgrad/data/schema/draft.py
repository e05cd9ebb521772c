"""Drafts a schema from a sample. A private draft copies only the classes, and no one person turns it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl

from hushgrad.data.io.table import Table, TableFile
from hushgrad.data.mapping.mapped import read_mapped
from hushgrad.data.options import Reading, Roles
from hushgrad.data.parsing.cells import category_key, quoted
from hushgrad.data.people import spelled_alike
from hushgrad.data.person_keys import behaving_as_keys, check_people, named_as_people
from hushgrad.data.schema.inference import Sample
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.data.schema.schema_file import read_schema
from hushgrad.errors import DataError

# With fewer, a fifth is not even two test rows.
MIN_ROWS = 10
_SINGLE = ("label", "site", "person", "event")
# As `category_key` spells them, so "1" also stands for true and yes.
_EVENT_WORDS = ("1", "y", "event", "dead", "died", "death", "deceased", "failed", "failure", "relapse")
_MARKS: dict[str | None, Literal[".", ","]] = {".": ".", ",": ","}


class Draft(NamedTuple):
    """A schema, the names in it of the label and the event, and notes on the columns left out unasked."""

    schema: Schema
    label: str | None
    event: str | None
    notes: list[str]


def draft(
    file: Path | TableFile, roles: Roles, reading: Reading | None = None, *, private: bool = True
) -> Draft:
    """Describe a table.

    Args:
        file: The sample.
        roles: What the user says of its columns.
        reading: How it was saved, where that cannot be told.
        private: If True, all of the draft may be published. If False, every row has a say: a class of one
            row is listed, a stray word among numbers is refused, and a key that repeats is the `person`.

    Raises:
        DataError: Among other things, where a few people would decide a column's kind or a class. The
            message says what to declare.
    """
    reading = (reading or Reading()).of_file(file if isinstance(file, Path) else file.path)
    declared = read_schema(roles)
    no_header = reading.no_header or (declared.column_count is not None and reading.header_row is None)
    missing = tuple(dict.fromkeys((*reading.missing, *declared.missing)))
    table = read_mapped(
        file, replace(reading, no_header=no_header, missing=missing), roles.named, private=private
    )
    return draft_table(table, roles, declared)


def draft_table(table: Table, roles: Roles, declared: Schema, sampler: type[Sample] = Sample) -> Draft:
    """`draft`, for a table that has been read. `declared` is the schema that `roles` names."""
    role_of, label_kind = resolve_roles(table, replace(roles, person=roles.person or declared.person))
    each_row = roles.rows_are_people or declared.rows_are_people
    if not (table.private or each_row or "person" in role_of.values()):
        used = [name for name, role in role_of.items() if role != "drop"]
        role_of |= dict.fromkeys(
            (named_as_people(table, used) or behaving_as_keys(table, used))[:1], "person"
        )
    label, site, person, event = map({role: name for name, role in role_of.items()}.get, _SINGLE)
    if event and not label:
        raise ValueError("`event` goes with a `label`, which is the time")
    sample = sampler(_voters(table, person, label))
    if len(sample.table) < MIN_ROWS:
        few = f"{MIN_ROWS} {'people' if table.private else 'rows with a label' if label else 'rows'}"
        raise DataError(f"it takes at least {few} to tell the kinds of columns, and {table.file} has fewer")
    listed = {table.find(name, "schema"): column for name, column in declared.columns.items()}
    outcomes = dict(_outcomes(sample, label, event, label_kind, listed))
    kinds = _features(sample, role_of, {name: each for name, each in listed.items() if name not in outcomes})
    columns = {name: kind for name, kind in kinds.items() if isinstance(kind, ColumnSchema)}
    notes = [f"Dropped ({kind}): {name!r}." for name, kind in kinds.items() if name not in columns]
    if not (columns or event):
        raise DataError(" ".join([f"{table.file} has no column to learn from.", *notes]))
    schema = Schema(
        person=person,
        rows_are_people=each_row or not (table.private or person),
        column_count=len(table.columns) if table.reading.no_header else None,
        decimal=_MARKS.get(table.reading.decimal, declared.decimal),
        missing=table.reading.missing,
        columns=columns | outcomes,
    )
    check_people(table, schema, site)
    return Draft(schema, label, event, notes)


def resolve_roles(table: Table, roles: Roles) -> tuple[dict[str, str], str | None]:
    """Each named column's role, and "numbers" or "categories" if the label is named as one of those too."""
    asked = [(role, getattr(roles, role)) for role in _SINGLE if getattr(roles, role) is not None]
    asked += [(role, column) for role in ("drop", "categories", "numbers") for column in getattr(roles, role)]
    role_of: dict[str, str] = {}
    label_kind = None
    for role, column in asked:
        name = table.find(column, role)
        if role_of.get(name) == "label" and role in ("categories", "numbers") and label_kind in (None, role):
            label_kind = role
        elif role_of.setdefault(name, role) != role:
            raise ValueError(f"column {name!r} is given to both `{role_of[name]}` and `{role}`")
    return role_of, label_kind


def _voters(table: Table, person: str | None, label: str | None) -> Table:
    """A private person has one vote. Other rows have a say unless they lack a label, as units do."""
    if not table.private:
        return table.filter(table.categories(label).filled()) if label else table
    if person is None:
        return table
    return table.filter(spelled_alike(table.columns[person]).cells().is_first_distinct().to_numpy())


def _outcomes(
    sample: Sample, label: str | None, event: str | None, kind: str | None, listed: dict[str, ColumnSchema]
) -> Iterator[tuple[str, ColumnSchema]]:
    if label is None:
        return
    if label in listed:
        kind = "numbers" if listed[label].kind == "number" else "categories"
    if event or kind == "numbers" or (kind is None and sample.holds_numbers(label)):
        yield label, listed[label] if label in listed and kind == "numbers" else ColumnSchema("number")
        if event is None:
            return
    name = event or label
    classes = listed[name].values if name in listed else ()
    if not classes:
        classes = tuple(_event_last(event, sample.classes(event)) if event else sample.classes(label))
    if "" in classes or len(classes) < 2 or (event and len(classes) > 2):
        raise DataError(
            f"`schema` must give {name!r} {'two' if event else 'two or more'} classes, each with a name"
        )
    yield name, ColumnSchema("category", values=classes)


def _event_last(event: str, values: list[str]) -> list[str]:
    is_event = category_key(pl.Series(values)).is_in(_EVENT_WORDS).to_list()
    # Some programs write 1 for censored and 2 for the event.
    if sorted(is_event) != [False, True] or "2" in values:
        raise DataError(
            f"column {event!r} holds {quoted(values)}; declare two classes with `schema`, "
            "first the value for censored and then the value for the event"
        )
    return values[::-1] if is_event[0] else values


def _features(
    sample: Sample, role_of: dict[str, str], listed: dict[str, ColumnSchema]
) -> dict[str, ColumnSchema | str]:
    """Each other column, or the reason for leaving it out. A schema that lists any of them lists all."""
    free = [name for name in sample.table.columns if role_of.get(name) not in (*_SINGLE, "drop")]
    if not listed:
        return {name: sample.column(name, role_of.get(name)) for name in free}
    for name in listed:
        if role_of.get(name, "drop") != "drop":
            raise ValueError(f"column {name!r} is given to both `{role_of[name]}` and `schema`")
    kept = {name: column for name, column in listed.items() if name in free}
    return {**kept, **{name: "not in the schema" for name in free if name not in listed}}
