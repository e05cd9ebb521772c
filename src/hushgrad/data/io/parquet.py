"""Reads a Parquet file, keeping its numbers typed."""

from pathlib import Path

import polars as pl

from hushgrad.data.io.grid import check_size, check_text_length
from hushgrad.data.parsing.cells import stripped
from hushgrad.data.parsing.coded import Coded, own_categories
from hushgrad.errors import DataError


def read_parquet(path: Path) -> tuple[dict[str, Coded], list[str]]:
    """The columns as numbers or text, and the names of those left out for holding lists or bytes."""
    try:
        scan = pl.scan_parquet(path, glob=False)
        types = scan.collect_schema()
        check_size(path, len(types), len(types) * scan.select(pl.len()).collect().item())
        left_out = sorted(name for name, kind in types.items() if not is_flat(kind))
        flat = [
            as_cells(pl.nth(at), kind)
            for at, (name, kind) in enumerate(types.items())
            if name not in left_out
        ]
        columns = {column.name: coded(column) for column in scan.select(flat).collect()}
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"{path.name} is not a Parquet file that can be read: {reason}") from error
    # A text that is repeated takes its room only once, until rows are spelled out to tell people apart.
    texts = [column for column in columns.values() if column.values.dtype == pl.String]
    check_text_length(path, sum(int(each.values.str.len_bytes().to_numpy() @ each.counts) for each in texts))
    return columns, left_out


def is_flat(kind: pl.DataType) -> bool:
    """Whether each cell holds one number or text."""
    return not (kind.is_nested() or kind in (pl.Binary, pl.Object))


def as_cells(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    """Parquet lists a column's different texts once. Asked for categories, polars takes that list over."""
    if kind == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if kind.is_numeric():
        return column
    return (column if kind == pl.String else column.cast(pl.String)).cast(own_categories())


def coded(column: pl.Series) -> Coded:
    if column.dtype.is_numeric():
        return Coded(column)
    return Coded.of_categorical(column.fill_null("") if column.has_nulls() else column).map(stripped)
