"""Makes a data set of a table. When rows are private, the recipe depends on none of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.errors import DataError
from hushgrad.training.data.cells import show, spelling
from hushgrad.training.data.columns import MAX_CATEGORIES, CategoryColumn, Column, NumberColumn, positions
from hushgrad.training.data.inference import Dropped, Fitter, find_classes
from hushgrad.training.data.numbers import NumberReader
from hushgrad.training.data.options import Reading, Roles
from hushgrad.training.data.recipe import Recipe
from hushgrad.training.data.rows import UNKNOWN, Dataset, Rows, check_classes, describe_rows
from hushgrad.training.data.schema import Schema, read_schema
from hushgrad.training.data.split import Split, at_random, by_class, with_public_slice
from hushgrad.training.data.table import Table, read_table

_NO_SITE = "(no site)"


@dataclass(frozen=True)
class _Uses:
    """The columns that the user's options name, each with its option."""

    label: str
    site: str | None
    options: dict[str, str]


def from_table(path: Path, roles: Roles, reading: Reading, seed: int, private: bool) -> Dataset:
    schema = read_schema(roles.schema) if roles.schema else None
    table = read_table(path, reading, [name for name in (roles.label, roles.site) if name])
    uses = _resolve(table, roles)
    if not private:
        table = _labelled(table, uses.label)
    labels = table.categories(uses.label)
    classes, split, class_notes = _classes_and_split(table, uses.label, labels, schema, seed, private)
    reader = NumberReader(table, split.public if private else np.arange(len(table)))
    if schema:
        columns = _declared(reader, uses, schema)
    else:
        columns = _inferred(Fitter(reader, split.public if private else split.train), uses)
    used = tuple(column for column in columns if not isinstance(column, Dropped))
    if not used:
        raise DataError(f"{table.file} has no column to learn from. {' '.join(_describe(columns))}".strip())
    numbered = len(table.columns) if table.reading.no_header else None
    recipe = Recipe(classes=tuple(classes), label=uses.label, columns=used, positions=numbered)
    site_names, sites = _sites(table, uses.site, split.order)
    features = recipe.table_features(reader, split.order)
    rows = Rows(features, positions(labels, classes, UNKNOWN)[split.order], sites)
    notes = (*table.notes, *class_notes, *_describe(columns), *_origin(split, roles.schema))
    return Dataset(table.file, *rows.divide(split), recipe, notes, site_names)


def _resolve(table: Table, roles: Roles) -> _Uses:
    if roles.label is None:
        raise DataError(
            f"say which column of {table.file} to predict with --label. {table.describe_columns()}"
        )
    asked = {
        "--label": [roles.label],
        "--site": [roles.site] if roles.site else [],
        "--drop": roles.drop,
        "--category": roles.categories,
        "--number": roles.numbers,
    }
    options: dict[str, str] = {}
    for option, columns in asked.items():
        for name in (table.find(column, option) for column in columns):
            if options.setdefault(name, option) != option:
                raise ValueError(f"column {name!r} is given to both {options[name]} and {option}")
    by_option = {option: name for name, option in options.items()}
    return _Uses(by_option["--label"], by_option.get("--site"), options)


def _labelled(table: Table, label: str) -> Table:
    present = (table.categories(label) != "").to_numpy()
    if present.all():
        return table
    first = int(present.argmin())
    note = f"Rows left out for having no label: {(~present).sum():,} (the first is {table.place(first)})."
    return replace(table.take(np.flatnonzero(present)), notes=(*table.notes, note))


def _classes_and_split(
    table: Table, label: str, labels: pl.Series, schema: Schema | None, seed: int, private: bool
) -> tuple[list[str], Split, list[str]]:
    split = at_random(len(table), seed)
    if private and not schema:
        split = with_public_slice(split, seed)
    seen = labels.gather(split.public) if private else labels
    classes, merged = (schema.classes, []) if schema else find_classes(label, seen)
    check_classes(classes, f"the label {label!r}", private)
    notes = [f"Label {label!r}, with the classes {show(classes)}."]
    if merged:
        notes.append(f"Also read as those classes, letter case aside: {show(merged)}.")
    if private:
        notes.append("A private row of any other class takes part, but teaches nothing.")
        return classes, split, notes
    codes = positions(labels, classes, UNKNOWN)
    if (codes == UNKNOWN).any():
        row = int(codes.argmin())
        raise DataError(f"{table.place(row)}: the class {show([labels[row]])} is not in the schema")
    return classes, by_class(codes, seed), notes


def _inferred(fitter: Fitter, uses: _Uses) -> list[Column | Dropped]:
    columns: list[Column | Dropped] = []
    for name in fitter.reader.table.columns:
        match uses.options.get(name):
            case None:
                columns.append(fitter.infer(name))
            case "--number":
                columns.append(fitter.numbers(name))
            case "--category":
                columns.append(fitter.categories(name))
            case "--drop":
                columns.append(Dropped(name, "--drop"))
    return columns


def _declared(reader: NumberReader, uses: _Uses, schema: Schema) -> list[Column | Dropped]:
    table = reader.table
    columns: dict[str, Column | Dropped] = {}
    for column in schema.columns:
        name = table.find(column.name, "--schema")
        if name in columns or uses.options.get(name) not in (None, "--drop"):
            raise ValueError(
                f"column {name!r} is given to both {uses.options.get(name, '--schema')} and --schema"
            )
        columns[name] = Dropped(name, "--drop") if name in uses.options else replace(column, name=name)
        if isinstance(columns[name], NumberColumn):
            reader.refuse_text(name)
    others = [name for name in table.columns if name not in (*columns, uses.label, uses.site)]
    return [*columns.values(), *(Dropped(name, "not in the schema") for name in others)]


def _sites(
    table: Table, site: str | None, rows: NDArray[np.int64]
) -> tuple[tuple[str, ...], NDArray[np.int64] | None]:
    if site is None:
        return (), None
    cells = spelling(table.columns[site]).replace("", _NO_SITE)
    spellings = cells.unique().sort()
    names = spellings.filter(spellings.str.to_lowercase().is_first_distinct()).to_list()
    return tuple(names), positions(cells, names, 0)[rows]


def _describe(columns: Sequence[Column | Dropped]) -> list[str]:
    groups: dict[str, list[str]] = {"Numbers": [], "Categories": []}
    for column in columns:
        if isinstance(column, Dropped):
            group = f"Dropped ({column.reason})"
        elif isinstance(column, CategoryColumn):
            group = "Categories" + (f" (the {MAX_CATEGORIES} commonest)" * (column.width == MAX_CATEGORIES))
        else:
            group = "Numbers"
        groups.setdefault(group, []).append(column.name)
    return [f"{group}: {show(names, 60)}." for group, names in groups.items() if names]


def _origin(split: Split, schema: Path | None) -> list[str]:
    learned = "Scaling, categories and classes"
    sizes, origin = describe_rows(split, learned)
    return [sizes, f"{learned} come from the schema {schema.name}, and from no row." if schema else origin]
