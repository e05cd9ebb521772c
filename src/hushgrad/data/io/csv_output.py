"""Writes CSV in which users' text stays text."""

from collections.abc import Sequence

import polars as pl


def as_csv(columns: Sequence[pl.Series]) -> str:
    """Two columns may have one name."""
    header = _inert(pl.Series([column.name for column in columns])).to_frame().transpose()
    body = pl.DataFrame(
        {str(at): _inert(each) if each.dtype == pl.String else each for at, each in enumerate(columns)}
    )
    return header.write_csv(include_header=False) + body.write_csv(include_header=False)


def _inert(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before what a spreadsheet would run. A lone sign or a plain number is harmless."""
    is_formula = cells.str.contains(r"^\s*[=@+-]|^[\t\r]") & ~cells.str.contains(r"^[+-][0-9]*[.,]?[0-9]*$")
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells)
