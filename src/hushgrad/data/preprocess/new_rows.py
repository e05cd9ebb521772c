"""Turns new rows or images into features, by the recipe of a saved model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data.io import idx
from hushgrad.data.io.table import Table, TableFile
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import as_text, quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.numbers import NumberReader
from hushgrad.data.preprocess.columns import Column, NumberColumn, indices_in
from hushgrad.data.preprocess.preprocessor import Pixels, Recipe
from hushgrad.errors import DataError

_HOW_SAVED = ("encoding", "separator", "sheet", "header_row")
# A column is taken to be coded in another way (M for male) when its share of unlisted categories is this
# much above the share in training, over enough rows that it cannot be chance.
_MAX_MORE_UNLISTED = 0.5
_ENOUGH_ROWS = 10


@dataclass(frozen=True)
class NewRows:
    """`lines` is each row's line in the file. `labels` is there when the file has them, "" for none."""

    features: NDArray[np.float32]
    lines: NDArray[np.int64]
    labels: Coded | None = None
    kept: dict[str, pl.Series] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def read_new_rows(path: Path, recipe: Recipe, reading: Reading, keep: Sequence[str] = ()) -> NewRows:
    if recipe.pixels:
        if keep:
            raise ValueError("`keep` is for tables, and this model takes images")
        return _images(path, recipe.pixels)
    if reading.no_header and not recipe.positions:
        raise DataError("this model knows its columns by name, so the table needs a header")
    table, kept = _read_like_training(path, recipe, reading, keep)
    same_export = recipe.reading.separator in (None, table.separator)
    reader = NumberReader.of_all(table, recipe.usual_decimal if same_export else None)
    notes = [note for column in recipe.columns for note in _check(reader, column)]
    label = table.named(recipe.label)
    labels = table.categories(label) if label else None
    if (
        labels is not None
        and not (recipe.number or recipe.time)
        and (indices_in(labels.values, recipe.classes, -1) < 0).all()
    ):
        notes += [f"No accuracy is given: {label!r} holds none of the classes {quoted(recipe.classes)}."]
        labels = None
    features = recipe.table_features(reader, reader.evidence)
    return NewRows(features, table.lines, labels, kept, (*table.notes, *notes))


def _read_like_training(
    path: Path, recipe: Recipe, given: Reading, keep: Sequence[str]
) -> tuple[Table, dict[str, pl.Series]]:
    """What cells mean carries over from training. How the file was saved does only where it is needed."""
    trained = recipe.reading
    reading = replace(
        given,
        no_header=bool(recipe.positions) and given.header_row is None,
        decimal=given.decimal or trained.decimal,
        missing=(*given.missing, *trained.missing),
    )
    unset = [name for name in _HOW_SAVED if getattr(given, name) == getattr(Reading, name)]
    carried = [name for name in unset if getattr(trained, name) != getattr(Reading, name)]
    file, errors = TableFile(path), []
    for count in range(len(carried) + 1 if path.is_file() else 1):
        for names in combinations(carried, count):
            try:
                settings = {name: getattr(trained, name) for name in names}
                return _read(file, recipe, replace(reading, **settings), keep)
            except DataError as error:
                errors.append(error)
    raise errors[0]


def _read(
    file: TableFile, recipe: Recipe, reading: Reading, keep: Sequence[str]
) -> tuple[Table, dict[str, pl.Series]]:
    names = [column.name for column in recipe.columns]
    table = file.read(reading, () if recipe.positions else names)
    kept = {
        name: as_text(table.columns[name].cells()) for name in (table.find(each, "keep") for each in keep)
    }
    if recipe.positions:
        table = table.numbered(recipe.positions, optional=recipe.label)
    table.require(names, "the model's")
    return table, kept


def _check(reader: NumberReader, column: Column) -> list[str]:
    """Refuse a column that is written unlike the model's, and say how many cells the model cannot use."""
    name = reader.table.named(column.name) or column.name
    if isinstance(column, NumberColumn):
        return _check_numbers(reader, column, name)
    cells = reader.table.categories(name)
    is_new, filled = column.indices(cells.values) == column.width, (cells.values != "").to_numpy()
    if not is_new.any():
        return []
    examples, present = quoted(cells.values.filter(is_new).unique().sort(), 5), cells.count(filled)
    unlisted = cells.count(is_new & filled) / max(present, 1)
    if present >= _ENOUGH_ROWS and unlisted - (1 - sum(column.shares)) > _MAX_MORE_UNLISTED:
        raise DataError(
            f"{reader.table.file}: {unlisted:.0%} of column {name!r} are categories that the model does not "
            f"know ({examples}). Write them as in training, or pass `missing` for each to do without them"
        )
    return [f"New categories in {name!r}, read as the average: {cells.count(is_new):,} ({examples})."]


def _check_numbers(reader: NumberReader, column: NumberColumn, name: str) -> list[str]:
    if not column.text_is_missing:
        reader.refuse_text(name, column.unit)
    fitting = {"%"} if column.unit == "%" else {"", column.unit}
    if column.unit is not None and (others := set(reader.units(name)) - fitting):
        found, trained = min(others) or "no unit", column.unit or "no unit"
        raise DataError(
            f"{reader.table.file}: column {name!r} has numbers with {found!r}, but the model was trained "
            f"on numbers with {trained!r}; write them as in training"
        )
    gaps = np.count_nonzero(np.isnan(reader.values(name, column.unit)))
    text_rows = reader.text_rows(name, column.unit)
    if gaps == len(reader.table) and len(text_rows) >= _ENOUGH_ROWS:
        raise DataError(reader.not_a_number(name, int(text_rows[0])))
    noted = gaps and (len(text_rows) or not column.missing_share)
    return [f"Missing numbers in {name!r}, read as the average: {gaps:,}."] if noted else []


def _images(path: Path, pixels: Pixels) -> NewRows:
    labels = None
    if path.is_dir():
        part = idx.read_part(path, idx.TEST)
        if part is None:
            raise DataError(f"{path} has no test images (t10k-images-idx3-ubyte); name an IDX file")
        images, labels = part[0], Coded(pl.Series(part[1])).text()
    else:
        images = idx.read_images(path)
    if images.shape[1:] != tuple(pixels.shape):
        raise DataError(f"the model takes images of shape {tuple(pixels.shape)}, not {images.shape[1:]}")
    return NewRows(pixels.features(images), np.arange(1, len(images) + 1), labels)
