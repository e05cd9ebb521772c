"""The one way from a file to rows. In a private table, what a row becomes depends on that row alone."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from hushgrad.base.buffers import F64, Array
from hushgrad.data.images.embedding import Encoder, encoder_of, with_files
from hushgrad.data.io.header import TOTAL
from hushgrad.data.io.table import Table, TableSource, read_table
from hushgrad.data.mapping.deriving import derived
from hushgrad.data.mapping.mapped import check_lines, in_file, mapped
from hushgrad.data.mapping.operands import present
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import as_text, category_key
from hushgrad.data.parsing.numbers import NumberCells, decimal_marks, without_far
from hushgrad.data.people import contents, copies_numbered, spelled_alike
from hushgrad.data.person_keys import check_people
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.rows import Rows
from hushgrad.data.schema.derived import Derivations
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.errors import DataError


def rows_of(table: Table, schema: Schema, embed: bool = True) -> Rows:
    """The included rows of a private table that has been opened, with each person's together.

    Whatever does not fit is missing. Unless they are to `embed`, any pictures are only checked.
    """
    check_people(table, schema)
    rows = parse(table, schema)
    rows = cohort(rows, table, schema, ~is_row_of_units(table, rows.numbers))
    if encoder := encoder_of(schema.pictures, table.reading.backbone):
        rows = with_pictures(rows, table, schema, encoder if embed else encoder.checking())
    return by_person(rows, schema)


def with_pictures(rows: Rows, table: Table, schema: Schema, encoder: Encoder) -> Rows:
    """`parse`'s rows, with the pictures that they name. Two people do not have the very same picture."""
    assert schema.pictures is not None
    rows = with_files(rows, schema.pictures.column, table.folder, encoder)
    if schema.person or schema.rows_are_people or (first := contents(rows).is_first_distinct()).all():
        return rows
    note = f"Copies of another picture with the same label, left out: {len(rows) - int(first.sum()):,}."
    return replace(rows.take(np.flatnonzero(first)), notes=(*rows.notes, note))


def cohort(rows: Rows, table: Table, schema: Schema, candidates: Array) -> Rows:
    """Of `parse`'s rows, those `candidates` that the study includes, and a count of the people left out."""
    kept = candidates if table.included is None else candidates & table.included
    if table.included is not None:
        before, after = (
            rows.people.filter(each).n_unique() if schema.person else int(each.sum())
            for each in (candidates, kept)
        )
        note = f"People with no row that meets the study's criteria: {before - after:,} of {before:,}."
        rows = replace(rows, excluded=before - after, notes=(*rows.notes, note))
    return rows if kept.all() else rows.take(np.flatnonzero(kept))


def open_table(file: Path | TableSource, schema: Schema, reading: Reading, *, private: bool = True) -> Table:
    """The table in `file` without its totals, and with the schema's columns, mapped or derived.

    It has every row, included or not, and its cells have not yet been held against ranges or values.
    """
    reading = reading.of_file(file.stem)
    count, names = schema.column_count, schema.names
    no_header = count is not None and reading.header_row is None
    reading = replace(reading, no_header=no_header, missing=(*reading.missing, *schema.missing))
    plan = Derivations(schema.columns, schema.include)
    known = plan.behind([*names, *plan.inputs(None)])
    check_lines(reading, known, schema.columns)
    plain = [name for name in names if name not in plan.order]
    table = read_table(file, reading, () if count else in_file(reading, plain), private=private)
    table = table.numbered(count) if count else table
    table = mapped(_without_totals(table, schema) if private else table, known, schema.person, schema.decimal)
    table = derived(table.with_names(plain, "the described"), schema, names)
    return table.with_names(names, "the described")


def _without_totals(table: Table, schema: Schema) -> Table:
    """A row of totals starts with that word. Among categories the word can be one of them."""
    name, cells = next(iter(table.columns.items()))
    if cells.values.dtype != pl.String or not (totals := cells.values.str.contains(TOTAL).to_numpy()).any():
        return table
    for key, column in schema.columns.items():
        if column.kind == "category" and name in present(table, in_file(table.reading, [key])):
            totals = totals & bool(column.values) & (indices_in(cells.values, column.values, -1) < 0)
    return table.filter(~cells.where(totals))


def is_row_of_units(table: Table, numbers: Mapping[str, F64]) -> Array:
    """A row of units is nobody. It has no number, but words where several should be, or only dashes."""
    blank = np.all([np.ones(len(table), bool), *map(np.isnan, numbers.values())], axis=0)
    if len(numbers) < 2 or not blank.any():
        return np.zeros(len(table), bool)
    odd = table.filter(blank)
    words = np.sum([NumberCells.of(odd, name).words() for name in numbers], axis=0)
    dashes = [cells.map(as_text).cells().is_in(["", "-"]) for cells in odd.columns.values()]
    blank[blank] = (words >= 2) | np.all(dashes, axis=0)
    return np.asarray(blank)


def parse(table: Table, schema: Schema, strict: Collection[str] = ()) -> Rows:
    """The cells of `table`, in its order. Who the people are is left to `by_person`.

    A cell that does not fit is missing, or in the `strict` columns an error. A number that is far
    outside its declared range is missing.
    """
    units = schema.units
    keys = spelled_alike(table.columns[schema.person]).cells() if schema.person else None
    voters = slice(None) if keys is None else keys.arg_unique().to_numpy()
    numbers = parse_number_columns(table, units, schema.decimal, strict, voters)
    categories = {
        name: _categories(table, name, each, name in strict)
        for name, each in schema.columns.items()
        if name not in units
    }
    if schema.pictures:
        categories[schema.pictures.column] = as_text(table.columns[schema.pictures.column].cells())
    numbers, far = without_far(numbers, {name: each.range for name, each in schema.columns.items()})
    gaps = {name: int(np.isnan(values).sum()) for name, values in numbers.items()}
    notes = [f"Missing numbers in {name!r}: {count:,}." for name, count in gaps.items() if count]
    people = pl.repeat("", len(table), eager=True) if keys is None else keys
    return Rows(numbers, categories, np.arange(len(table)), people, notes=(*table.notes, *notes, *far))


def by_person(rows: Rows, schema: Schema) -> Rows:
    """`parse`'s rows, with each person's together.

    Without a column for the person, a row is known by its `contents`. Copies of it are numbered, so that
    they are as many people, and it makes no difference which of them has which number.
    """
    return rows.grouped(rows.people if schema.person else copies_numbered(contents(rows), " "))


def parse_number_columns(
    table: Table,
    units: Mapping[str, str | None],
    usual_mark: str | None,
    strict: Collection[str] = (),
    voters: Array | slice = slice(None),
) -> dict[str, F64]:
    """The columns of `units` as finite numbers or NaN. The rows `voters` decide the decimal mark."""
    columns = {name: NumberCells.of(table, name, unit) for name, unit in units.items()}
    marks, numbers = decimal_marks(table, columns, usual_mark, voters), {}
    for name, column in columns.items():
        values, unfit = column.values(marks[name]), column.misfits()
        if name in strict and unfit.any():
            raise DataError(column.not_a_number(int(unfit.argmax())))
        fit = np.isfinite(values) & ~unfit
        numbers[name] = values if fit.all() else np.where(fit, values, np.nan)
    return numbers


def _categories(table: Table, name: str, column: ColumnSchema, strict: bool) -> pl.Series:
    """Private cells lose whatever spelling the study cannot see, so that no analysis can come to see it."""
    cells = table.categories(name)
    if not column.values:
        key = partial(category_key, leading_zeros=True)
        return (cells.map(key) if table.private and not column.cased else cells).cells()
    levels = cells.spread(indices_in(cells.values, column.values, len(column.values)))
    unfit = (levels == len(column.values)) & cells.filled()
    if strict and unfit.any():
        row = int(unfit.argmax())
        raise DataError(f"{table.locate(row)}: {table.quote(name, row)} is not among the values of {name!r}")
    # Where "missing" is itself listed, what is unlisted must not join it.
    return pl.Series([*column.values, "?" * ("" in column.values)]).gather(levels)
