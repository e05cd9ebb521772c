"""Applies a site map to a table. Each line reads the file's own columns, never another line's."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from hushgrad.data.expressions.row_values import Value
from hushgrad.data.io.table import Table, TableSource, read_table
from hushgrad.data.mapping.operands import Operands, present
from hushgrad.data.options import ColumnMap, Reading
from hushgrad.data.parsing.cells import as_text, is_missing, name_key, normalized, quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.dates import as_dates
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.schema.schema import ColumnSchema
from hushgrad.errors import DataError


def read_mapped(
    file: Path | TableSource, reading: Reading, wanted: Sequence[str] = (), *, private: bool = False
) -> Table:
    """`read_table` with any site map applied, for a draft. The columns that the map reads are used up."""
    reading = reading.of_file(file.stem)
    table = read_table(file, reading, in_file(reading, wanted), private=private)
    if reading.map is None:
        return table
    used = {name for key, line in reading.map.columns.items() for name in present(table, _names(key, line))}
    result = mapped(table, wanted, None, None)
    left = used - set(present(result, [*wanted, *reading.map.columns]))
    return replace(result, columns={name: each for name, each in result.columns.items() if name not in left})


def in_file(reading: Reading, names: Sequence[str]) -> list[str]:
    """What the file calls these columns, or those that they are made from."""
    lines = {name_key(key): line for key, line in reading.map.columns.items()} if reading.map else {}
    return [each for name in names for each in _names(name, lines.get(name_key(name), ColumnMap()))]


def _names(key: str, line: ColumnMap) -> Sequence[str]:
    if line.source is None:
        return [key]
    from hushgrad.data.expressions.expression import parse_expression  # loads sqlglot

    with suppress(ValueError):
        return parse_expression(line.source).names
    return [line.source]


def mapped_for_model(table: Table, needed: Sequence[str], label: str | None, decimal: str | None) -> Table:
    """`mapped`, by the lines that a model needs. New rows may lack the rest of its study's columns."""
    if (site_map := table.reading.map) is None:
        return table
    keys, lines = set(map(name_key, needed)), {}
    for key, line in site_map.columns.items():
        at_hand = table.named(line.source or key) or all(map(table.named, _names(key, line)))
        if name_key(key) in keys or (at_hand and name_key(key) == name_key(label or "")):
            lines[key] = line
    unused = quoted(key for key in site_map.columns if key not in lines)
    notes = [f"Lines of the site map that this model has no use for: {unused}."] * bool(unused)
    reading = replace(table.reading, map=replace(site_map, columns=lines))
    return mapped(replace(table, reading=reading, notes=(*table.notes, *notes)), needed, None, decimal)


def labels_as_needed(table: Table, numbers: Collection[str], values: Mapping[str, Sequence[str]]) -> Table:
    """Value labels give way to their codes in `numbers`, and where more codes than labels are `values`."""

    def listed(cells: Iterable[str], name: str) -> int:
        return int((indices_in(pl.Series(list(cells)), values[name], -1) >= 0).sum())

    labelled = {name: each for name in values if (each := table.labels.get(table.named(name) or ""))}
    # One code alone proves nothing: the 1 of 1 and 2 also matches "yes".
    coded = [
        name for name, each in labelled.items() if listed(each.values(), name) > max(listed(each, name), 1)
    ]
    return table.with_codes([*numbers, *coded])


def check_lines(reading: Reading, known: Collection[str], columns: Mapping[str, ColumnSchema]) -> None:
    """Refuse a line for none of the `known` columns, or one that gives a value that the study lacks."""
    if reading.map is None:
        return
    spelled = {name_key(name): name for name in known}
    for key, line in reading.map.columns.items():
        where = f"in the site map {reading.map.name}, the line {quoted([key])}"
        if (name := spelled.get(name_key(key))) is None:
            raise DataError(f"{where} is for none of the study's columns, which are {quoted(known)}")
        # A derived column that reads its own name takes the line as its input.
        if (column := columns.get(name)) and column.values and column.source is None:
            given = pl.Series([each for each in line.values.values() if each], dtype=pl.String)
            if unknown := quoted(given.filter(indices_in(given, column.values, -1) < 0).unique().sort()):
                raise DataError(f"{where} gives {unknown}, but the study has {quoted(column.values)}")


def mapped(
    table: Table, needed: Sequence[str], person: str | None = None, decimal: str | None = None
) -> Table:
    """The table with a column for each line of its map. A renamed column stays only if it is `needed`."""
    site_map = table.reading.map
    if site_map is None:
        return table
    keys = next(iter(in_file(table.reading, [person])), None) if person else None
    operands = Operands(table, keys, decimal, present(table, in_file(table.reading, needed)))
    made, notes, renamed = {}, [], dict[str | None, str]()
    labels = dict(table.labels)
    for key, line in site_map.columns.items():
        try:
            made[key], unread = _made(replace(operands, date_format=line.date_format, line=key), key, line)
        except ValueError as error:
            raise DataError(f"in the site map {site_map.name}, the line {quoted([key])} {error}") from None
        notes += unread
        renamed.setdefault(source := table.named(line.source or key), key)
        # What `values` gives is the study's own word, even where it is also one of the file's labels.
        own = table.labels.get(source or "", {})
        labels[key] = {label: code for label, code in own.items() if label not in line.values.values()}
    kept, columns = set(present(table, needed)), {}
    replaced = set(present(table, list(made)))
    for name, cells in table.columns.items():
        if name in renamed:
            columns[renamed[name]] = made[renamed[name]]
        if name not in replaced and (name in kept or name not in renamed):
            columns[name] = cells
    notes = [*table.notes, *site_map.described(), *notes]
    computed = frozenset(key for key, line in site_map.columns.items() if not table.named(line.source or key))
    return replace(
        table,
        columns=columns | made,
        notes=tuple(notes),
        settled=frozenset(made),
        labels={name: each for name, each in labels.items() if each},
        computed=computed,
    )


def _made(operands: Operands, key: str, line: ColumnMap) -> tuple[Coded, list[str]]:
    from hushgrad.data.expressions.expression import parse_expression  # loads sqlglot

    table, text = operands.table, line.source or key
    if table.named(text) is not None:
        name = table.find(text, "map")
        cells = _without(table, name, (*line.missing, *table.reading.missing))
        if line.date_format:
            operands = replace(operands, table=replace(table, columns=table.columns | {name: cells}))
            cells = cells_of(_dates(operands.cells(name)))
        if name in table.labels:
            cells = _recoded(table.with_codes([name]).columns[name], cells, line.values)
        return _recoded(table.columns[name], cells, line.values), operands.notes()
    lacking = f"names a column {quoted([text])} that {table.file} lacks"
    try:
        expression = parse_expression(text)
    except ValueError as error:
        raise ValueError(
            f"{lacking}; nor is that an expression: {error}. {table.describe_columns()}"
        ) from None
    if absent := quoted(name for name in expression.names if table.named(name) is None):
        raise ValueError(f"needs {absent}, which {table.file} lacks. {table.describe_columns()}")
    names = {name: table.find(name, "map") for name in expression.names}
    blanked = {name: _without(table, name, line.missing) for name in names.values()}
    operands = replace(operands, table=replace(table, columns=table.columns | blanked))
    columns = {name: operands.cells(found) for name, found in names.items()}
    cells = cells_of(
        expression.evaluate(columns, len(table), partial(_spelled, dates=bool(line.date_format)))
    )
    return _recoded(cells, cells, line.values), operands.notes()


def _dates(value: Value) -> pl.Series:
    return as_dates(value.views["date"]()).cast(pl.String)


def _spelled(value: Value, dates: bool) -> pl.Series:
    if dates and {"date", "text"} <= value.views.keys():
        return _dates(value)
    return value.views["number"]() if value.views.keys() == {"number"} else value.text()


def cells_of(values: pl.Series) -> Coded:
    """An expression's numbers or text, as a table holds them."""
    return Coded.of(values.fill_null("")) if values.dtype == pl.String else Coded(values)


def _without(table: Table, name: str, codes: Sequence[str]) -> Coded:
    """A code that is a number stands for that number however it is written: 999 for 999.0."""
    cells = table.columns[name]
    if not codes:
        return cells
    gaps = table.with_codes([name]).columns[name].numbers.among(codes)
    if cells.values.dtype != pl.String:
        return cells.map(lambda values: values.set(pl.Series(gaps), None))
    listed = cells.values.str.to_lowercase().is_in([code.strip().lower() for code in codes])
    return cells.map(lambda values: values.set(listed | pl.Series(gaps), ""))


def _recoded(source: Coded, cells: Coded, values: Mapping[str, str]) -> Coded:
    """`cells`, but for the rows in which `source` has one of `values`. The key "" is for a missing cell."""
    if not values:
        return cells
    text, keys = source.text().map(normalized), normalized(pl.Series(list(values))).to_list()
    found = indices_in(text.values, keys, -1)
    if "" in keys:
        found[(found < 0) & is_missing(text.values, ()).to_numpy()] = keys.index("")
    new = pl.Series([None, *values.values()]).gather(text.spread(found + 1))
    return Coded.of(new.fill_null(as_text(cells.cells())))
