"""Turns new rows or images into features, by the recipe of a saved model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data import idx
from hushgrad.data.cells import quoted
from hushgrad.data.columns import CategoryColumn, NumberColumn, indices_in
from hushgrad.data.numbers import NumberReader
from hushgrad.data.options import Reading
from hushgrad.data.recipe import Pixels, Recipe
from hushgrad.data.table import Table, read_table, unnamed
from hushgrad.errors import DataError


@dataclass(frozen=True)
class NewRows:
    """`lines` is each row's line in the file. `labels` is there when the file has them, "" for none."""

    features: NDArray[np.float32]
    lines: NDArray[np.int64]
    labels: pl.Series | None = None
    kept: dict[str, pl.Series] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def read_new_rows(path: Path, recipe: Recipe, reading: Reading, keep: Sequence[str] = ()) -> NewRows:
    if recipe.pixels:
        if keep:
            raise ValueError("`keep` is for tables, and this model takes images")
        return _images(path, recipe.pixels)
    if recipe.positions and reading.header_row is None:
        reading = replace(reading, no_header=True)
    if reading.no_header and not recipe.positions:
        raise DataError("this model knows its columns by name, so the table needs a header")
    names = [column.name for column in recipe.columns]
    table = read_table(path, reading, () if recipe.positions else names)
    kept = {name: table.text(name) for name in (table.find(column, "keep") for column in keep)}
    if recipe.positions:
        table = _by_position(table, recipe.positions, recipe.label)
    if absent := quoted(name for name in names if table.named(name) is None):
        raise DataError(f"{table.file} lacks the model's columns {absent}. {table.describe_columns()}")
    reader = NumberReader(table, np.arange(len(table)))
    notes = [note for column in recipe.columns for note in _check(reader, column)]
    label = table.named(recipe.label)
    labels = table.categories(label) if label else None
    features = recipe.table_features(reader, reader.evidence)
    return NewRows(features, table.lines, labels, kept, (*table.notes, *notes))


def _by_position(table: Table, count: int, label: str) -> Table:
    """Name the columns as they were in training, when the label may have been taken out."""
    names = [unnamed(index) for index in range(count)]
    if len(table.columns) == count - 1:
        names = [name for name in names if name != label]
    if len(table.columns) != len(names):
        raise DataError(
            f"{table.file} has {len(table.columns)} columns, but the model was trained on a table with "
            f"no header, and needs its {count} columns, or {count - 1} without the label"
        )
    return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))


def _check(reader: NumberReader, column: NumberColumn | CategoryColumn) -> list[str]:
    """Refuse text where a number belongs, and say how many cells the model cannot use."""
    name = reader.table.named(column.name) or column.name
    if isinstance(column, NumberColumn):
        reader.refuse_text(name)
        gaps = 0 if column.missing_share else np.isnan(reader.values(name)).sum()
        return [f"Missing numbers in {name!r}, read as the average: {gaps:,}."] if gaps else []
    values = reader.table.categories(name)
    new = values.filter(indices_in(values, column.categories, -1) < 0)
    count, examples = len(new), quoted(new.unique().sort(), 5)
    return [f"New categories in {name!r}, read as the average: {count:,} ({examples})."] if count else []


def _images(path: Path, pixels: Pixels) -> NewRows:
    labels = None
    if path.is_dir():
        part = idx.read_part(path, idx.TEST)
        if part is None:
            raise DataError(f"{path} has no test images (t10k-images-idx3-ubyte); name an IDX file")
        images, labels = part[0], pl.Series(part[1]).cast(pl.String)
    else:
        images = idx.read_images(path)
    if images.shape[1:] != tuple(pixels.shape):
        raise DataError(f"the model takes images of shape {tuple(pixels.shape)}, not {images.shape[1:]}")
    return NewRows(pixels.features(images), np.arange(1, len(images) + 1), labels)
