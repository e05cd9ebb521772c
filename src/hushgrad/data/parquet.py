"""Reads a Parquet file, keeping its numbers typed."""

from pathlib import Path

import polars as pl

from hushgrad.data.cells import stripped
from hushgrad.data.grid import check_size, check_text_length
from hushgrad.errors import DataError


def read_parquet(path: Path) -> tuple[pl.DataFrame, list[str]]:
    """The columns as numbers or text, and the names of those left out for holding lists or bytes."""
    try:
        scan = pl.scan_parquet(path, glob=False)
        types = scan.collect_schema()
        check_size(path, len(types), len(types) * scan.select(pl.len()).collect().item())
        left_out = sorted(name for name, kind in types.items() if kind.is_nested() or kind == pl.Binary)
        flat = [index for index, name in enumerate(types) if name not in left_out]
        columns = [_numbers_or_text(column) for column in scan.select(pl.nth(flat)).collect()]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"{path.name} is not a Parquet file that can be read: {reason}") from error
    # A text that is repeated takes its room only once, until it is stripped.
    lengths = (column.str.len_bytes().cast(pl.Int64).sum() for column in columns if column.dtype == pl.String)
    check_text_length(path, sum(map(int, lengths)))
    return pl.DataFrame([stripped(each) if each.dtype == pl.String else each for each in columns]), left_out


def _numbers_or_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    return column if column.dtype.is_numeric() else column.cast(pl.String).fill_null("")
