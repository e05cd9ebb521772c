"""Reads a pandas or polars frame as the Parquet file that it would make. pandas needs no pyarrow here."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta
from typing import Any

import numpy as np
import polars as pl

from hushgrad.data.io.grid import MAX_COLUMNS
from hushgrad.data.io.parquet import as_cells, coded, is_flat
from hushgrad.data.io.table import Table, TableSource, table_of_columns
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import typed_text
from hushgrad.errors import DataError


def is_frame(data: object) -> bool:
    """Whoever holds a pandas frame has imported pandas."""
    pandas = sys.modules.get("pandas")
    return isinstance(data, pl.DataFrame | pl.LazyFrame) or bool(
        pandas and isinstance(data, pandas.DataFrame)
    )


class TableFrame(TableSource):
    """A copy of a frame's cells, so that a later change to the frame changes nothing here.

    A row with nothing in it is nobody, as in a file, unless the caller needs an answer for `every_row`.
    """

    def __init__(self, frame: Any, name: str, every_row: bool = False) -> None:
        super().__init__(name, name, id(frame))
        frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
        if frame.shape[1] > MAX_COLUMNS:
            raise DataError(f"{name} has {frame.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}")
        columns = frame.get_columns() if isinstance(frame, pl.DataFrame) else _of_pandas(frame)
        self._left_out = sorted(each.name for each in columns if not is_flat(each.dtype))
        self._columns = [(each.name, coded(_cells(each))) for each in columns if is_flat(each.dtype)]
        self._every_row = every_row

    def read(self, reading: Reading, wanted: Sequence[str] = (), *, private: bool = False) -> Table:
        reading = reading.of_file(self.stem)
        table = table_of_columns(self.name, self._columns, self._left_out, reading, self._every_row)
        if not len(table):
            raise DataError(f"{self.name} has no rows")
        return replace(table, stem=self.stem, private=private)


def _cells(column: pl.Series) -> pl.Series:
    column = column.fill_nan(None) if column.dtype.is_float() else column
    return pl.select(as_cells(pl.lit(column), column.dtype)).to_series()


def _of_pandas(frame: Any) -> list[pl.Series]:
    """An index with a name holds data, such as whose row it is. One without a name only counts rows."""
    columns = [(_name(name), column) for name, column in frame.items()]
    taken = {name for name, _ in columns}
    levels = [
        (_name(name), frame.index.get_level_values(at))
        for at, name in enumerate(frame.index.names)
        if name is not None and _name(name) not in taken
    ]
    return [_series(column).alias(name) for name, column in (*levels, *columns)]


def _name(name: object) -> str:
    return " ".join(map(typed_text, name)).strip() if isinstance(name, tuple) else typed_text(name)


def _series(column: Any) -> pl.Series:
    gaps, kind = np.asarray(column.isna()), getattr(column.dtype, "numpy_dtype", column.dtype)
    if isinstance(kind, np.dtype) and kind.kind in "iuf":
        numbers = pl.Series(column.to_numpy(kind.newbyteorder("="), copy=True, na_value=0))
        return numbers.set(pl.Series(gaps), None)
    cells = np.where(gaps, "", column.to_numpy(object))
    kinds = set(map(type, cells))
    if any(issubclass(each, list | tuple | dict | set | bytes | np.ndarray) for each in kinds):
        return pl.Series(dtype=pl.Binary)
    return pl.Series(cells.tolist() if kinds == {str} else list(map(_text, cells)), dtype=pl.String)


def _text(cell: object) -> str:
    if isinstance(cell, timedelta):
        return typed_text(cell.total_seconds())
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return typed_text(float(cell) if isinstance(cell, np.floating) else cell)
