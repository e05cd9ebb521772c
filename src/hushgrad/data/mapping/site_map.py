"""Reads a site map, which says how one site's file becomes a study's columns."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hushgrad.base.checks import plain_reason
from hushgrad.base.toml_files import read_toml
from hushgrad.data.options import FILL_IN, ColumnMap, Reading, SiteMap
from hushgrad.data.parsing.cells import name_key, quoted, typed_text
from hushgrad.data.parsing.dates import check_format
from hushgrad.errors import DataError

MAX_BYTES = 2**20
Cell = str | bool | int | float


class _Line(Struct, forbid_unknown_fields=True):
    source: str | None = msgspec.field(default=None, name="from")
    values: dict[str, Cell] = {}
    missing: list[Cell] | Cell = []
    date_format: str | None = None
    confirmed: bool = False


class _HowSaved(Struct, forbid_unknown_fields=True, omit_defaults=True):
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    date_format: str | None = None


class _File(Struct, forbid_unknown_fields=True):
    reading: dict[str, Any] = {}
    columns: dict[str, Any] = {}


def with_map(reading: Reading, path: Path) -> Reading:
    """`reading`, with the site map in the file `path`, whose [reading] overrules it.

    Raises:
        DataError: The map cannot be used. The message names the key at fault.
    """
    try:
        return with_map_lines(reading, read_toml(path, MAX_BYTES), path.name)
    except ValueError as error:
        raise DataError(f"the site map {path} cannot be used: {error}") from None


def with_map_lines(reading: Reading, document: dict[str, Any], name: str) -> Reading:
    """`with_map`, for a map that has been parsed and is called `name`. Raises ValueError."""
    where, columns = "its top", {}
    try:
        file = _converted(document, _File)
        for key, line in file.columns.items():
            where = f"the line {quoted([key])}"
            columns[key] = _column(_converted({"from": line} if isinstance(line, str) else line, _Line))
        where = "[columns]"
        if len({name_key(key) for key in columns} - {""}) < len(columns):
            raise ValueError("a column is named twice, or has no name")
        where = "[reading]"
        saved = msgspec.to_builtins(_converted(file.reading, _HowSaved))
        lines = tuple(f"{key} = {value!r}" for key, value in saved.items())
        if (date_format := saved.pop("date_format", None)) is not None:
            check_format(date_format)
        _check_encoding(saved.get("encoding", "utf-8"))
        return replace(reading, **saved, map=SiteMap(name, columns, date_format, lines))
    except ValueError as error:
        raise ValueError(f"in {where}, {plain_reason(error)}") from None


def _converted(lines: object, kind: type[Struct]) -> Any:
    keys = kind.__struct_encode_fields__
    if isinstance(lines, dict) and (unknown := [key for key in lines if key not in keys]):
        raise ValueError(f"{quoted(unknown[:1])} is not one of the keys {quoted(keys)}")
    return msgspec.convert(lines, kind)


def _check_encoding(name: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError(f"{quoted([name])} is not a known text encoding") from None


def _column(line: _Line) -> ColumnMap:
    from hushgrad.data.expressions.syntax import MAX_LENGTH  # loads sqlglot

    if line.source is not None and not 0 < len(line.source) <= MAX_LENGTH:
        raise ValueError(f"'from' is empty, or longer than {MAX_LENGTH:,} characters")
    if line.date_format is not None:
        check_format(line.date_format)
    if FILL_IN in (line.source or "") or FILL_IN in line.values.values():
        raise ValueError(f"{FILL_IN} is still to be replaced")
    missing = line.missing if isinstance(line.missing, list) else [line.missing]
    values = {cell.strip(): typed_text(value) for cell, value in line.values.items()}
    return ColumnMap(line.source, values, tuple(map(typed_text, missing)), line.date_format, line.confirmed)
