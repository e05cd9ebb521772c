"""Drafts a schema from a sample. A private draft copies only the classes, and no one person turns it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import structs

from hushgrad.data.fit.layouts import refuse_starts, refuse_visit_rows
from hushgrad.data.images.embedding import picture_columns, pictures_in
from hushgrad.data.io.picture_folder import FILE, LABEL
from hushgrad.data.io.table import Table, TableSource
from hushgrad.data.mapping.deriving import derived
from hushgrad.data.mapping.mapped import read_mapped
from hushgrad.data.options import Reading, Roles
from hushgrad.data.parsing.cells import folded, quoted
from hushgrad.data.people import spelled_alike
from hushgrad.data.person_keys import behaving_as_keys, check_people, is_identifier, named_as_people
from hushgrad.data.schema.column_kinds import Sample
from hushgrad.data.schema.describing import described
from hushgrad.data.schema.events import in_event_order, listed_value
from hushgrad.data.schema.pictures import Pictures
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.data.schema.stacked import stacked
from hushgrad.errors import DataError

# With fewer, a fifth is not even two test rows.
MIN_ROWS = 10
_SINGLE = ("label", "site", "person", "event", "entry", "pictures")
_MARKS: dict[str | None, Literal[".", ","]] = {".": ".", ",": ","}


class Draft(NamedTuple):
    """A schema, the names in it of the label, the event and the entry, and notes on what was done unasked.

    Of an event's values, the first means censored and the second is the event.
    """

    schema: Schema
    label: str | None
    event: str | None
    notes: list[str]
    entry: str | None = None


def read_sample(
    file: Path | TableSource, roles: Roles, declared: Schema, reading: Reading, private: bool
) -> Table:
    """A table to draft from. `declared` is the schema that `roles` names."""
    reading = reading.of_file(file.stem)
    no_header = reading.no_header or (declared.column_count is not None and reading.header_row is None)
    missing = tuple(dict.fromkeys((*reading.missing, *declared.missing)))
    table = read_mapped(
        file, replace(reading, no_header=no_header, missing=missing), roles.named, private=private
    )
    table = table.with_codes(roles.numbers)
    return derived(table, structs.replace(declared, include=None), list(declared.columns))


def draft_tables(
    tables: Sequence[Table],
    roles: Roles,
    declared: Schema,
    sampler: type[Sample] = Sample,
    describe: bool = False,
) -> Draft:
    """Describe the rows of all `tables` together. To `describe` is to copy values and ranges too.

    If they are private, all of the draft may be published. If not, every row has a say: a class of one row is
    listed, a stray word among numbers is refused, and a key that repeats is the `person`.

    Raises:
        DataError: Among other things, where a few people would decide a column's kind or a class. The
            message says what to declare.
    """
    first, table = tables[0], stacked(tables)
    roles = _with_usual_roles(roles, declared, first)
    if first.listing and roles.label == LABEL and not table.categories(LABEL).filled().any():
        raise DataError(f"{first.file} has pictures but no classes; name the folder that holds the classes")
    role_of, label_kind = resolve_roles(table, roles)
    # Subfolders are classes, even where many are named by numbers.
    label_kind = label_kind or ("category" if first.listing else None)
    each_row = roles.rows_are_people or declared.rows_are_people
    if not (table.private or each_row or first.listing or "person" in role_of.values()):
        used = [name for name, role in role_of.items() if role != "drop"]
        role_of |= dict.fromkeys(
            (named_as_people(first, used) or behaving_as_keys(first, used))[:1], "person"
        )
    label, site, person, event, entry, files = map({role: x for x, role in role_of.items()}.get, _SINGLE)
    if event and not label:
        raise ValueError("`event` goes with a `label`, which is the time")
    if not event and (entry or roles.event_value is not None):
        raise ValueError("`event_value` and `entry` go with an `event`")
    if sampler.refuses_layouts and not files:
        kept = [name for name in first.columns if role_of.get(name) != "drop"]
        refuse_visit_rows(first, person, kept, [label] if label in kept else [])
    sample = sampler(_voters(table, person, label))
    if len(sample.table) < MIN_ROWS:
        few = f"{MIN_ROWS} {'people' if table.private else 'rows with a label' if label else 'rows'}"
        raise DataError(f"it takes at least {few} to tell the kinds of columns, and {table.file} has fewer")
    listed = {table.find(name, "schema"): column for name, column in declared.columns.items()}
    name = event or label
    # A class may show only in people's later rows, as the event does in start and stop rows.
    of_classes = sampler(_voters(table, person, label, name)) if sampler.reads_later_rows else sample
    outcomes = _number_label(sample, label, bool(event), label_kind, listed)
    if name and name not in outcomes:
        outcomes[name] = _classes(of_classes, name, listed.get(name), bool(event), roles.event_value)
    outcomes |= {entry: listed.get(entry, ColumnSchema("number"))} if entry else {}
    if files:
        # The model takes the pictures alone, so only columns that are asked for are kept, for other analyses.
        role_of = {name: "drop" for name in table.columns if name not in listed} | role_of
    kinds = _features(sample, role_of, {name: each for name, each in listed.items() if name not in outcomes})
    columns = {name: kind for name, kind in kinds.items() if isinstance(kind, ColumnSchema)}
    notes = [f"Dropped ({kind}): {name!r}." for name, kind in kinds.items() if name not in columns]
    if not (columns or event or files):
        notes.append("If one names picture files, say so with `pictures`." * bool(picture_columns(first)))
        raise DataError(" ".join([f"{table.file} has no column to learn from.", *notes]).strip())
    schema = Schema(
        person=person,
        rows_are_people=each_row or not (table.private or person or first.listing),
        column_count=len(table.columns) if table.reading.no_header else None,
        decimal=_MARKS.get(table.reading.decimal, declared.decimal),
        missing=table.reading.missing,
        include=declared.include,
        pictures=_pictures(files, declared, first.reading.backbone),
        columns=columns | outcomes,
    )
    # An identifier that was only guessed to hold categories may yet be a person's key.
    guessed = [name for name in columns if is_identifier(name) and name not in (*role_of, *listed)]
    certain = {name: each for name, each in schema.columns.items() if name not in guessed}
    for each in tables:
        check_people(each, structs.replace(schema, columns=certain), site)
    if sampler.refuses_layouts and label and event and not entry:
        refuse_starts(table, [name for name in columns if name not in role_of], label)
    if describe:
        schema, copied = described(schema, sample, [entry, event and label])
        notes += copied
    return Draft(schema, label, event, notes, entry)


def _with_usual_roles(roles: Roles, declared: Schema, first: Table) -> Roles:
    """With those that the schema or a folder of pictures implies."""
    pictures = FILE if first.listing else declared.pictures.column if declared.pictures else None
    return replace(
        roles,
        label=roles.label or (LABEL if first.listing else None),
        person=roles.person or declared.person,
        pictures=roles.pictures or pictures,
    )


def _pictures(column: str | None, declared: Schema, backbone: Path | None) -> Pictures | None:
    if column is None and backbone:
        raise ValueError("`backbone` is for a folder of pictures, or for a table with `pictures`")
    if column and declared.pictures and (declared.pictures.digest or not backbone):
        return structs.replace(declared.pictures, column=column)
    return pictures_in(column, backbone) if column else None


def resolve_roles(table: Table, roles: Roles) -> tuple[dict[str, str], str | None]:
    """Each named column's role, and "number" or "category" if the label is named as one of those too."""
    asked = [(role, getattr(roles, role)) for role in _SINGLE if getattr(roles, role) is not None]
    several = {"drop": roles.drop, "category": roles.categories, "number": roles.numbers}
    asked += [(role, column) for role, columns in several.items() for column in columns]
    role_of: dict[str, str] = {}
    label_kind = None
    for role, column in asked:
        name = table.find(column, role)
        if role_of.get(name) == "label" and role in ("category", "number") and label_kind in (None, role):
            label_kind = role
        elif role_of.setdefault(name, role) != role:
            raise ValueError(f"column {name!r} is given to both `{role_of[name]}` and `{role}`")
    return role_of, label_kind


def _voters(table: Table, person: str | None, label: str | None, classes: str | None = None) -> Table:
    """A private person has one vote, or one for each of their `classes`. Other rows need a label."""
    if not table.private:
        return table.filter(table.categories(label).filled()) if label else table
    if person is None:
        return table
    keys = spelled_alike(table.columns[person]).cells()
    if classes:
        keys = keys + "\n" + table.categories(classes).map(folded).cells()
    return table.filter(keys.is_first_distinct().to_numpy())


def _number_label(
    sample: Sample, label: str | None, is_time: bool, kind: str | None, listed: dict[str, ColumnSchema]
) -> dict[str, ColumnSchema]:
    """The label, if it is a number."""
    if label in listed:
        kind = "number" if listed[label].kind == "number" else "category"
    if label and (is_time or kind == "number" or (kind is None and sample.holds_numbers(label))):
        return {label: listed[label] if label in listed and kind == "number" else ColumnSchema("number")}
    return {}


def _classes(
    sample: Sample, name: str, listed: ColumnSchema | None, is_event: bool, event_value: str | None
) -> ColumnSchema:
    column = listed if listed and listed.kind == "category" else ColumnSchema("category")
    classes = column.values or tuple(sample.classes(name))
    if "" in classes or len(classes) < 2:
        raise DataError(f"`schema` must give {name!r} two or more classes, each with a name")
    if is_event and event_value is None and sample.says_censored(name, classes):
        raise DataError(
            f"the name of column {name!r} suggests that it marks those who had no event. Say which of "
            f"{quoted(classes)} is the event, with `event_value`"
        )
    if is_event and not column.values:
        classes = in_event_order(name, classes, event_value)
    elif event_value is not None:
        if (chosen := listed_value(name, classes, event_value)) == classes[0]:
            raise DataError(f"`event_value` is {chosen!r}, but `schema` lists that first, as censored")
        classes = (classes[0], chosen, *(value for value in classes[1:] if value != chosen))
    return ColumnSchema("category", values=classes, source=column.source)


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
