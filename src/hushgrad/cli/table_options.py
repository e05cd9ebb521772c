"""Options that say how a table was saved and what its columns are for, shared by `train` and `predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _column(name: str, text: str, metavar: str = "COL") -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Columns", show_default=False)


def _file(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Reading", show_default=False)


Label = Annotated[
    str | None, _column("--label", "The column to predict: a name, a number from 1, or 'last'.")
]
Site = Annotated[str | None, _column("--site", "Make one client of each value in this column.")]
Drop = Annotated[list[str] | None, _column("--drop", "Leave this column out. May be repeated.")]
Category = Annotated[
    list[str] | None, _column("--category", "Use this column as categories. May be repeated.")
]
Number = Annotated[list[str] | None, _column("--number", "Use this column as numbers. May be repeated.")]
Schema = Annotated[
    Path | None, _column("--schema", "A TOML file that declares classes, ranges and categories.", "FILE")
]

NoHeader = Annotated[bool, _file("--no-header", "The table has no row of column names.")]
HeaderRow = Annotated[int | None, _file("--header-row", "The line that holds the column names.", "N")]
Separator = Annotated[str | None, _file("--separator", "The character between cells, or 'tab'.", "CHAR")]
Decimal = Annotated[str | None, _file("--decimal", "The decimal mark: '.' or ','.", "CHAR")]
Encoding = Annotated[str, _file("--encoding", "The text encoding, if not UTF-8: cp1252, utf-16...", "NAME")]
Sheet = Annotated[str | None, _file("--sheet", "The workbook's sheet to read.", "NAME")]
Missing = Annotated[
    list[str] | None, _file("--missing", "One more mark for a missing value. May be repeated.", "TEXT")
]
