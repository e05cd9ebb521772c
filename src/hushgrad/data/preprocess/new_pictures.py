"""Reads new pictures as the preprocessor of a saved model expects them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from hushgrad.data.images.arrays import are_pictures, is_table
from hushgrad.data.images.embedding import Encoder, encoder_of, picture_columns, with_arrays, with_files
from hushgrad.data.io import idx
from hushgrad.data.io.picture_folder import FILE, LABEL, SUFFIXES
from hushgrad.data.io.table import Table, TableSource, path_of, table_of_columns
from hushgrad.data.mapping.mapped import read_mapped
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import as_text, quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.preprocess.new_rows import NewRows
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows
from hushgrad.errors import DataError


def read_new_pictures(
    file: TableSource, preprocessor: Preprocessor, reading: Reading, keep: Sequence[str], label: str
) -> NewRows:
    """Read the pictures that a model is to be applied to.

    Args:
        file: A picture, a folder of them, a table that names them, an IDX file, or a folder of IDX files
            whose test images are used.
        preprocessor: The model's.
        reading: How a table was saved, and where the model's backbone is.
        keep: Columns to copy as they are. That of the pictures' files always is.
        label: The column to return as `labels`, if there is one.
    """
    path, pictures = path_of(file), preprocessor.whitening.pictures if preprocessor.whitening else None
    encoder = encoder_of(pictures, reading.backbone)
    if path and (not is_table(path) if path.is_dir() else idx.is_idx(path)):
        if keep:
            raise ValueError("`keep` is for tables, and IDX images have no columns")
        return _from_idx(path, encoder, preprocessor.shape)
    if path and path.name.lower().endswith(SUFFIXES) and not path.is_dir():
        table = table_of_columns(path.name, [(FILE, Coded(pl.Series([str(path)])))], [], reading)
    else:
        table = read_mapped(file, reading, [pictures.column if pictures else FILE])
    column = table.named(pictures.column if pictures and not table.listing else FILE) or _only_column(table)
    names = [column, *(table.find(name, "keep") for name in keep)]
    kept = {name: as_text(table.columns[name].cells()) for name in names}
    rows = replace(_blank(len(table)), categories={column: kept[column]})
    rows = with_files(rows, column, table.folder, encoder or Encoder.of_pixels(*preprocessor.shape[1:]))
    if rows.images is not None and preprocessor.shape[0] != 3:
        rows = _with_images(
            rows, rows.images.mean(axis=1, keepdims=True, dtype=np.float32), preprocessor.shape
        )
    labels = table.categories(found) if (found := table.named(LABEL if table.listing else label)) else None
    return NewRows(rows, table.lines, labels if labels and labels.filled().any() else None, kept, table.notes)


def _only_column(table: Table) -> str:
    if len(found := picture_columns(table)) != 1:
        has = f"{quoted(found)} all do" if found else "none does"
        raise DataError(
            f"this model takes pictures, so one column of {table.file} must name their files; {has}"
        )
    return found[0]


def _from_idx(path: Path, encoder: Encoder | None, shape: tuple[int, ...]) -> NewRows:
    labels = None
    if path.is_dir():
        part = idx.read_part(path, idx.TEST)
        if part is None:
            raise DataError(f"{path} has no test images (t10k-images-idx3-ubyte); name an IDX file")
        images, labels = part[0], Coded(pl.Series(part[1])).text()
    else:
        images = idx.read_images(path)
    if encoder and not are_pictures(images):
        raise DataError(f"the model takes grey or colour pictures of bytes, and {path.name} holds others")
    rows = _blank(len(images))
    rows = with_arrays(rows, FILE, images, encoder) if encoder else _with_images(rows, images, shape)
    return NewRows(rows, np.arange(1, len(images) + 1), labels)


def _with_images(rows: Rows, images: np.ndarray, shape: tuple[int, ...]) -> Rows:
    if images.shape[1:] != shape:
        raise DataError(f"the model takes images of shape {shape}, not {images.shape[1:]}")
    return replace(rows, images=images)


def _blank(count: int) -> Rows:
    return Rows({}, {}, np.arange(count), pl.Series(dtype=pl.String))
