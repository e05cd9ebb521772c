"""Options that say how a table was saved and what its columns are for, which several commands share."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from hushgrad.cli.shared_options import in_panel


def _column(name: str, text: str, metavar: str | None = "COL") -> Any:
    return in_panel("Columns", text, metavar, name)


def _file(name: str, text: str, metavar: str | None = None) -> Any:
    return in_panel("Reading", text, metavar, name)


Label = Annotated[
    list[str] | None, _column("--label", "The column to predict: a name, a number from 1, or 'last'.")
]
Site = Annotated[list[str] | None, _column("--site", "Make one client of each value in this column.")]
Event = Annotated[
    list[str] | None,
    _column("--event", "The label is a time, and this column says if it ended in the event."),
]
EventValue = Annotated[
    str | None, _column("--event-value", "The value of that column which is the event.", "VALUE")
]
Entry = Annotated[
    list[str] | None, _column("--entry", "The time at which a row comes under observation, if not 0.")
]
Person = Annotated[list[str] | None, _column("--person", "The column that says whose row it is.")]
Pictures = Annotated[
    str | None, _column("--pictures", "The column that names each row's PNG or JPEG file, to learn from.")
]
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
    tables: Sequence[Path],
    *,
    no_header: Annotated[bool, _file("--no-header", "The table has no row of column names.")] = False,
    header_row: Annotated[int | None, _file("--header-row", "The line with the column names.", "N")] = None,
    separator: Annotated[
        str | None, _file("--separator", "The character between cells, or 'tab'.", "CHAR")
    ] = None,
    decimal: Annotated[str | None, _file("--decimal", "The decimal mark: '.' or ','.", "CHAR")] = None,
    encodings: Annotated[
        list[str] | None,
        _file(
            "--encoding", "If not UTF-8: cp1252, utf-16... With NAME=, of that file alone.", "[NAME=]ENCODING"
        ),
    ] = None,
    sheet: Annotated[str | None, _file("--sheet", "The workbook's sheet to read.", "NAME")] = None,
    missing: Annotated[
        list[str] | None, _file("--missing", "One more mark for a missing value. May be repeated.", "TEXT")
    ] = None,
    maps: Annotated[
        list[str] | None,
        _file("--map", "A site map, to rename and recode. With NAME=, of that file alone.", "[NAME=]FILE"),
    ] = None,
    backbone: Annotated[
        Path | None, _file("--backbone", "The folder of a pretrained network that reads pictures.", "DIR")
    ] = None,
) -> dict[str, Any]:
    by_file = {"encoding": _by_file("encoding", encodings, tables), "map": _by_file("map", maps, tables)}
    saved = {"no_header": no_header, "header_row": header_row, "separator": separator, "decimal": decimal}
    return saved | by_file | {"sheet": sheet, "missing": missing, "backbone": backbone}


def _by_file(setting: str, given: list[str] | None, tables: Sequence[Path]) -> dict[str | None, str]:
    """Each `NAME=VALUE` by its name, and a bare value, which is for all other files, by None."""
    stems, found = [path.name if path.is_dir() else path.stem for path in tables], dict[str | None, str]()
    for text in given or ():
        name, is_named, value = text.partition("=")
        if not is_named or (name not in stems and Path(text).is_file()):
            name, value = "", text
        if not value or found.setdefault(name or None, value) != value:
            raise ValueError(f"`{setting}` takes one value for {repr(name) if name else 'all files'}")
    return found


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `_reading`, which reach it as one dict of keywords, `reading`."""
    options = {name: each for name, each in signature(_reading).parameters.items() if name != "tables"}

    @wraps(command)
    def run(**values: Any) -> None:
        given = [values.get(name) or [] for name in ("data", "sample", "public")]
        tables = [Path(path) for each in given for path in (each if isinstance(each, list) else [each])]
        reading = _reading(tables, **{name: values.pop(name) for name in options})
        command(**values, reading=reading)

    own = [parameter for name, parameter in signature(command).parameters.items() if name != "reading"]
    run.__signature__ = Signature([*own, *options.values()])  # type: ignore[attr-defined]
    return run
