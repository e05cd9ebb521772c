"""Options that say how a table was saved and what its columns are for, shared by `train` and `predict`."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from hushgrad.data.options import Reading


def _column(name: str, text: str, metavar: str | None = "COL") -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Columns", show_default=False)


def _file(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Reading", show_default=False)


Label = Annotated[
    list[str] | None, _column("--label", "The column to predict: a name, a number from 1, or 'last'.")
]
Site = Annotated[list[str] | None, _column("--site", "Make one client of each value in this column.")]
Event = Annotated[
    list[str] | None,
    _column("--event", "The label is a time, and this column says if it ended in the event."),
]
Person = Annotated[list[str] | None, _column("--person", "The column that says whose row it is.")]
RowsArePeople = Annotated[
    bool, _column("--rows-are-people", "Each row is a person, although an identifier repeats.", None)
]
Drop = Annotated[list[str] | None, _column("--drop", "Leave this column out. May be repeated.")]
Category = Annotated[
    list[str] | None, _column("--category", "Use this column as categories. May be repeated.")
]
Number = Annotated[list[str] | None, _column("--number", "Use this column as numbers. May be repeated.")]
Schema = Annotated[
    Path | None, _column("--schema", "A TOML file that declares classes, ranges and categories.", "FILE")
]


def only(setting: str, columns: list[str] | None) -> str | None:
    """The one column of an option. Were the last of two to win, the first would silently become a feature."""
    if columns and len(set(columns)) > 1:
        raise ValueError(f"`{setting}` takes one column, not {' and '.join(map(repr, columns))}")
    return columns[0] if columns else None


def _reading(
    *,
    no_header: Annotated[bool, _file("--no-header", "The table has no row of column names.")] = False,
    header_row: Annotated[int | None, _file("--header-row", "The line with the column names.", "N")] = None,
    separator: Annotated[
        str | None, _file("--separator", "The character between cells, or 'tab'.", "CHAR")
    ] = None,
    decimal: Annotated[str | None, _file("--decimal", "The decimal mark: '.' or ','.", "CHAR")] = None,
    encoding: Annotated[
        str, _file("--encoding", "The text encoding, if not UTF-8: cp1252, utf-16...", "NAME")
    ] = Reading.encoding,
    sheet: Annotated[str | None, _file("--sheet", "The workbook's sheet to read.", "NAME")] = None,
    missing: Annotated[
        list[str] | None, _file("--missing", "One more mark for a missing value. May be repeated.", "TEXT")
    ] = None,
) -> Reading:
    return Reading(
        no_header=no_header,
        header_row=header_row,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
        missing=tuple(missing or ()),
    )


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `_reading`, which reach it as one keyword argument, `reading`."""
    options = signature(_reading).parameters

    @wraps(command)
    def run(**values: Any) -> None:
        reading = _reading(**{name: values.pop(name) for name in options})
        command(**values, reading=reading)

    own = [parameter for name, parameter in signature(command).parameters.items() if name != "reading"]
    run.__signature__ = Signature([*own, *options.values()])  # type: ignore[attr-defined]
    return run
