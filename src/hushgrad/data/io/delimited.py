"""Reads delimited text as a grid, a block of lines at a time.

Polars splits a block whose lines are all alike. It can tell neither how many cells a ragged row has, nor on
which line a row starts after a quoted line break, so such a block goes to the standard library's parser.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from hushgrad.base.buffers import Bytes
from hushgrad.data.io.grid import HEAD_ROWS, Grid, Line, check_size, check_text_length, open_data
from hushgrad.data.parsing.cells import PADDING, looks_numeric, stripped
from hushgrad.data.parsing.coded import Coded
from hushgrad.errors import DataError

MAX_LINE_LENGTH = 4_000_000
_SEPARATORS = "\t;|,"
# Characters in a block: enough that polars' fixed cost for a call, and for each column, is small. Ragged text
# stays at the least, since its cells pass through Python strings.
_BLOCK = 2**20
_BLOCK_PER_COLUMN = 250_000
_LARGEST_BLOCK = 2**25
_WELL_QUOTED = r'^([^"]*| *("[^"]*")+)$'
_QUOTE_OR_PADDING = f'["{PADDING}]'
_LF, _CR, _QUOTE = b'\n\r"'


def read_delimited(path: Path, encoding: str, separator: str | None) -> tuple[Grid, str]:
    """The file's cells, and the separator between them."""
    with _text_errors(path, encoding), open_data(path, "rt", encoding=encoding, newline="") as file:
        first = _next_block(path, file, _BLOCK)
        separator = separator or _likeliest_separator(list(islice(_lines(first), HEAD_ROWS)))
        return Grid.joined(path, _blocks(path, file, first, separator)), separator


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")


def _next_block(path: Path, file: IO[str], size: int) -> str:
    """`size` characters, and the rest of the last line."""
    text, rest = file.read(size), file.readline(MAX_LINE_LENGTH)
    if len(rest) == MAX_LINE_LENGTH:
        raise DataError(f"{path.name} has a line of more than {MAX_LINE_LENGTH:,} characters, the limit")
    return text + rest


def _blocks(path: Path, file: IO[str], text: str, separator: str) -> Iterator[Grid]:
    line, length, width = 1, 0, _usual_width(list(islice(_lines(text), HEAD_ROWS)), separator)
    while text:
        length += len(text)
        check_text_length(path, length)
        # Many files end with an empty line, which should not make the last block ragged.
        filled = text.rstrip("\r\n") if text.endswith(("\n\n", "\n\r\n")) else text
        if (columns := _parse_regular(path, filled, separator)) is not None:
            count = len(columns[0])
            grid = Grid(columns, np.full(count, len(columns)), np.arange(line, line + count))
            count += len(text[len(filled) :].splitlines()[1:])
            size = min(max(_BLOCK, _BLOCK_PER_COLUMN * len(columns)), _LARGEST_BLOCK)
        else:
            further_lines = iter(lambda: _next_block(path, file, 0), "")
            rows, count = _parse_any(path, list(_lines(text)), further_lines, separator, line, width)
            grid, size = Grid.of_lines(path, rows), _BLOCK
        yield grid
        line += count
        text = _next_block(path, file, size)


def _parse_regular(path: Path, text: str, separator: str) -> list[Coded] | None:
    """The columns, if every line is one row, all are equally wide, and quotes stand only around cells.

    Polars is told nothing of quotes. They are checked and removed afterwards, once for each different cell.
    """
    if separator not in _SEPARATORS:
        return None
    text = text if text.endswith("\n") else text + "\n"
    outside_quotes = text[: text.index("\n")].split('"')[::2]
    width = 1 + sum(part.count(separator) for part in outside_quotes)
    check_size(path, width, 0)
    # With a header of ours, polars cannot take the first cell for a byte-order mark or a packed file's start.
    content = (separator.join(map(str, range(width))) + "\n" + text).encode()
    data, mark = np.frombuffer(content, np.uint8), ord(separator)
    returns = np.flatnonzero(data == _CR) if "\r" in text else np.zeros(0, np.int64)
    if (data[returns + 1] != _LF).any():
        return None
    lines, separators = np.count_nonzero(data == _LF), np.count_nonzero(data == mark)
    if separators > lines * (width - 1) and '"' in text:
        data = _hide_quoted(data, mark)
        content, separators = data.tobytes(), np.count_nonzero(data == mark)
    # Polars refuses a long row but pads a short one. If none is long, this count shows that none is short.
    if separators != lines * (width - 1):
        return None
    try:
        cells = pl.read_csv(
            content, separator=separator, quote_char=None, infer_schema=False, empty_string_is_null=False
        )
    except pl.exceptions.PolarsError:
        return None
    columns = [Coded.if_repetitive(column) for column in cells]
    # As signed bytes, no padding is above a quote. If only line ends and tabs are so low, cells are bare.
    between_cells = lines + len(returns) + (separators if separator == "\t" else 0)
    bare = np.count_nonzero(data.view(np.int8) <= _QUOTE) == between_cells
    return columns if bare else _unquoted(columns, separator)


def _hide_quoted(data: Bytes, separator: int) -> Bytes:
    """With a carriage return, which no cell holds, for each separator between quotes."""
    quoted = np.logical_xor.accumulate(data == _QUOTE)
    return np.where(quoted & (data == separator), np.uint8(_CR), data)


def _unquoted(columns: list[Coded], separator: str) -> list[Coded] | None:
    """The cells without their quotes and padding, or None if a quote is out of place."""
    # Columns with codes have few values, so one call for all of them saves time.
    chosen = [
        at
        for at, column in enumerate(columns)
        if column.codes is not None or column.values.str.contains(_QUOTE_OR_PADDING).any()
    ]
    values = pl.concat([pl.Series(dtype=pl.String), *(columns[at].values for at in chosen)])
    if values.str.contains('"', literal=True).any():
        if not values.str.contains(_WELL_QUOTED).all():
            return None
        values = values.str.strip_chars_start(" ").str.strip_prefix('"').str.strip_suffix('"')
        values = values.str.replace_many(['""', "\r"], ['"', separator])
    values, columns = stripped(values), columns.copy()
    for at in chosen:
        count = len(columns[at].values)
        columns[at], values = Coded(values[:count], columns[at].codes), values[count:]
    return columns


def _parse_any(
    path: Path, lines: list[str], further_lines: Iterable[str], separator: str, first: int, width: int
) -> tuple[list[Line], int]:
    """The rows that start in `lines`, and how many lines they take: a quoted cell can run on."""
    reader = csv.reader(chain(lines, further_lines), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Line] = []
    while (done := reader.line_num) < len(lines):
        try:
            rows.append((first + done, next(reader)))
        except csv.Error as error:
            last = f", up to line {first + reader.line_num - 1}" * (reader.line_num > done + 1)
            where = f"{path.name}, line {first + done}"
            raise DataError(f"{where}: a quote is unclosed or misplaced{last} ({error})") from error
        if reader.line_num > done + 1 and _holds_rows(rows[-1][1], separator, width):
            raise DataError(
                f"{path.name}: a quote in line {first + done} is closed only in line "
                f"{first + reader.line_num - 1}, which would make one row of lines that look like rows. "
                "Remove the stray quotes; or, if it is one cell, save the table as a workbook or Parquet"
            )
    return rows, done


def _holds_rows(cells: Sequence[str], separator: str, width: int) -> bool:
    """Whether most lines of a row with line breaks would be rows of `width` cells but for its quotes."""
    text = separator.join(
        cell if "\n" in cell or "\r" in cell else cell.replace(separator, "") for cell in cells
    )
    lines = [line for line in _lines(text) if line.strip()]
    full = [line for line in lines if line.count(separator) + 1 >= width]
    # Prose has commas too, but its lines do not begin with a number where the table's rows do.
    if cells[0].isdecimal():
        full = [line for line in full if not line.partition(separator)[0].strip().replace(" ", "").isalpha()]
    return width > 1 and len(full) >= max(2, len(lines) / 2)


def _usual_width(head: list[str], separator: str) -> int:
    """The commonest number of cells in lines that are whole rows, as those with paired quotes are."""
    bare = [line.split('"')[::2] for line in head if line.strip() and line.count('"') % 2 == 0]
    widths = Counter(1 + sum(part.count(separator) for part in parts) for parts in bare)
    return max(widths, key=lambda width: (width > 1, widths[width]), default=1)


@contextmanager
def _text_errors(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text; name its encoding, "
            "for example `encoding=cp1252` or `encoding=utf-16`"
        ) from error
    except LookupError as error:
        raise ValueError(f"`encoding` {encoding!r} is not a known text encoding") from error


def _likeliest_separator(head: list[str]) -> str:
    best = max(_SEPARATORS, key=lambda separator: _fit(head, separator))
    fit = _fit(head, best)
    # Spaces also stand between words, so they separate cells only when nothing else comes near.
    if fit < 0.5 and _fit(head, " ") > 0.8:
        return " "
    return best if fit else ","


def _fit(head: list[str], separator: str) -> float:
    """From 0 to 1: how evenly `separator` splits the lines, into cells free of the other separators."""
    try:
        rows = [row for row in csv.reader(head, delimiter=separator, skipinitialspace=True) if any(row)]
    except csv.Error:
        return 0.0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths or (widths.total() == 1 and len(rows) > 2):
        return 0.0
    width, count = widths.most_common(1)[0]
    cells = pl.Series([cell for row in rows if len(row) == width for cell in row], dtype=pl.String)
    clean = ~cells.str.contains(f"[{_SEPARATORS}]").to_numpy() | looks_numeric(stripped(cells))
    return count / len(rows) * (int(clean.sum()) + 1) / (len(cells) + 1)
