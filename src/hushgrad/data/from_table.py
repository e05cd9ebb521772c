"""Makes a data set of a table of classes, with a recipe that is fitted on its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hushgrad.data.dataset_rows import UNKNOWN, Dataset, Rows, check_classes, describe_rows, describe_unknown
from hushgrad.data.io.table import Table
from hushgrad.data.options import Roles
from hushgrad.data.parsing.cells import folded, normalized, quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.numbers import NumberReader
from hushgrad.data.preprocess.columns import MAX_CATEGORIES, CategoryColumn, Column, NumberColumn, indices_in
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.data.schema.inference import Dropped, Fitter, find_classes
from hushgrad.data.schema.roles import resolve_declared, resolve_roles
from hushgrad.data.schema.schema_file import Schema, read_schema
from hushgrad.data.split import Split, at_random, by_class, with_public_slice
from hushgrad.errors import DataError

_NO_SITE = "(no site)"


@dataclass(frozen=True)
class _Uses:
    """The columns that the user's settings name, each with its role."""

    label: str
    site: str | None
    role_of: dict[str, str]


def from_table(table: Table, roles: Roles, seed: int, private: bool = False) -> Dataset:
    """With `private`, the recipe comes from the schema or a public slice of the rows, as in release 0.1."""
    schema = read_schema(roles.schema) if roles.schema else Schema([], [])
    uses = _resolve(table, roles)
    if not private:
        table = _labelled(table, uses.label)
    labels = table.categories(uses.label)
    if private:
        split = _blind_split(labels, schema, seed)
        classes, class_notes = _classes(uses.label, labels[split.public], schema, private)
        codes = labels.spread(indices_in(labels.values, classes, UNKNOWN))
        reader, fitted_on = NumberReader(table, split.public), split.public
    else:
        classes, class_notes = _classes(uses.label, labels, schema, private)
        codes = _known_labels(table, labels, classes)
        split = by_class(codes, seed)
        reader, fitted_on = NumberReader.of_all(table), split.train
    fitter = Fitter(reader, fitted_on)
    columns = _declared(reader, uses, schema) if schema.columns else fitter.columns(uses.role_of)
    recipe = _recipe(reader, uses.label, classes, columns)
    names, sites = site_names(table.columns[uses.site]) if uses.site else ((), None)
    features = recipe.table_features(reader, split.order)
    rows = Rows(features, codes[split.order], None if sites is None else sites[split.order])
    train, test, public = rows.divide(split)
    site_notes = [f"Sites: {len(names):,}, from the column {uses.site!r}."] if uses.site else []
    notes = (*table.notes, *class_notes, *site_notes, *_describe(columns), *_origin(split, schema, private))
    return Dataset(table.file, train, test, public, recipe, (*notes, *describe_unknown(test)), names)


def _resolve(table: Table, roles: Roles) -> _Uses:
    role_of, _ = resolve_roles(table, roles)
    by_role = {role: name for name, role in role_of.items()}
    return _Uses(by_role["label"], by_role.get("site"), role_of)


def _labelled(table: Table, label: str) -> Table:
    present = table.categories(label).filled()
    if present.all():
        return table
    first = int(present.argmin())
    note = f"Rows left out for having no label: {(~present).sum():,} (the first is {table.locate(first)})."
    return replace(table.filter(present), notes=(*table.notes, note))


def _blind_split(labels: Coded, schema: Schema, seed: int) -> Split:
    """Only a test row's label matters here: without one it cannot be scored."""
    split = at_random(len(labels), seed)
    split = replace(split, test=split.test[labels.filled()[split.test]])
    if not len(split.test):
        raise DataError("none of the test rows has a label; check `label`")
    return split if schema.columns and schema.classes else with_public_slice(split, seed)


def _classes(label: str, seen: Coded, schema: Schema, private: bool) -> tuple[list[str], list[str]]:
    classes, merged = (schema.classes, []) if schema.classes else find_classes(label, seen)
    check_classes(classes, f"the label {label!r}", private)
    notes = [f"Label {label!r}, with the classes {quoted(classes)}."]
    if merged:
        notes.append(f"Read as other spellings of those classes: {quoted(merged)}.")
    return classes, notes


def _known_labels(table: Table, labels: Coded, classes: list[str]) -> NDArray[np.int64]:
    codes = labels.spread(indices_in(labels.values, classes, UNKNOWN))
    if (codes == UNKNOWN).any():
        row = int(codes.argmin())
        raise DataError(f"{table.locate(row)}: the class {quoted([labels.cell(row)])} is not in the schema")
    return codes


def _recipe(reader: NumberReader, label: str, classes: list[str], columns: list[Column | Dropped]) -> Recipe:
    table = reader.table
    used = tuple(column for column in columns if not isinstance(column, Dropped))
    if not used:
        reasons = " ".join(_describe(columns)) or table.describe_columns()
        raise DataError(f"{table.file} has no column to learn from. {reasons}")
    numbered = len(table.columns) if table.reading.no_header else None
    recipe = Recipe(classes=tuple(classes), label=label, columns=used, positions=numbered)
    return _remembering(recipe, reader)


def _remembering(recipe: Recipe, reader: NumberReader) -> Recipe:
    """With how the table was read. New rows may show another decimal mark, unless the user overruled it."""
    reading = reader.table.reading
    shown = reader.marks_shown_in(
        [column.name for column in recipe.columns if isinstance(column, NumberColumn)]
    )
    usual = reading.decimal or (min(shown) if len(shown) == 1 else None)
    overruled = reading.decimal if shown - {reading.decimal} else None
    # A mark that the user named holds for any new table, and one that was found only for a table like this.
    separator = reading.separator if reading.decimal else reader.table.separator
    return replace(
        recipe, reading=replace(reading, decimal=overruled, separator=separator), usual_decimal=usual
    )


def _declared(reader: NumberReader, uses: _Uses, schema: Schema) -> list[Column | Dropped]:
    columns: list[Column | Dropped] = []
    for name, column in resolve_declared(reader.table, uses.role_of, schema.columns).items():
        columns.append(Dropped(name, column) if isinstance(column, str) else replace(column, name=name))
        if isinstance(column, NumberColumn):
            reader.refuse_text(name)
    return columns


def site_names(column: Coded) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """The sites in a column, whatever their letter case, and each cell's index among them."""
    cells = column.text().map(lambda values: normalized(values).replace("", _NO_SITE))
    spellings = cells.values.unique().sort()
    names = spellings.filter(folded(spellings).is_first_distinct()).to_list()
    return tuple(names), cells.spread(indices_in(cells.values, names, 0))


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
    return [f"{group}: {quoted(names, 60)}." for group, names in groups.items() if names]


def _origin(split: Split, schema: Schema, private: bool) -> list[str]:
    learned = "Scaling and categories" if schema.classes else "Scaling, categories and classes"
    sizes, origin = describe_rows(split, learned)
    if schema.columns:
        declared = "Scaling, categories and classes" if schema.classes else "Scaling and categories"
        origin = f"{declared} come from the declared schema, and from no row."
    unfit = "In a private row, a value that does not fit them counts as missing."
    return [sizes, origin, unfit] if private else [sizes, origin]
