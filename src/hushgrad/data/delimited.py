"""Reads delimited text as a grid, a block of lines at a time.

Polars parses a block whose lines are all alike. It can tell neither how many cells a ragged row has, nor on
which line a row starts after a quoted line break, so such a block goes to the standard library's parser.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from hushgrad.data.cells import PADDING, looks_numeric, stripped
from hushgrad.data.grid import HEAD_ROWS, Grid, Line, check_size, check_text_length, open_data
from hushgrad.data.options import Reading
from hushgrad.errors import DataError

MAX_LINE_LENGTH = 4_000_000
_SEPARATORS = "\t;|,"
# Characters in a block: enough that polars' fixed cost for a call, and for each column, is small.
_BLOCK = 2**20
_BLOCK_PER_COLUMN = 10_000


def read_delimited(path: Path, reading: Reading) -> tuple[Grid, str]:
    """The file's cells, and the separator between them."""
    with _text_errors(path, reading), open_data(path, "rt", encoding=reading.encoding, newline="") as file:
        first = _next_block(path, file, _BLOCK)
        separator = reading.separator or _likeliest_separator(list(islice(_lines(first), HEAD_ROWS)))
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
    line, length = 1, 0
    while text:
        length += len(text)
        check_text_length(path, length)
        if (cells := _parse_regular(path, text, separator)) is not None:
            count = len(cells)
            grid = Grid(cells, np.full(count, cells.width), np.arange(line, line + count))
        else:
            further_lines = iter(lambda: _next_block(path, file, 0), "")
            rows, count = _parse_any(path, list(_lines(text)), further_lines, separator, line)
            grid = Grid.of_lines(path, rows)
        yield grid
        line += count
        text = _next_block(path, file, max(_BLOCK, _BLOCK_PER_COLUMN * grid.cells.width))


def _parse_regular(path: Path, text: str, separator: str) -> pl.DataFrame | None:
    """The cells, if every line is one row, all are equally wide, and quotes stand only around cells."""
    text = text.replace("\r\n", "\n") if "\r" in text else text
    text = text if text.endswith("\n") else text + "\n"
    if separator not in _SEPARATORS or "\r" in text:
        return None
    # Searching the text once for padding is faster than stripping each cell.
    unpadded = _is_cells(text, separator, f"[^{PADDING}]")
    if not unpadded and '"' in text and not _is_cells(text, separator, r"[^\n]"):
        return None
    outside_quotes = text[: text.index("\n")].split('"')[::2]
    width = 1 + sum(part.count(separator) for part in outside_quotes)
    check_size(path, width, 0)
    # Polars pads a short row with empty cells, so each line gets one more cell that shows where it ended.
    marked = f"{separator.join(map(str, range(width)))}{separator}end\n".encode()
    marked += text.encode().replace(b"\n", f"{separator}.\n".encode())
    try:
        cells = pl.read_csv(marked, separator=separator, infer_schema=False, empty_string_is_null=False)
    except pl.exceptions.PolarsError:
        return None
    if not (cells["end"] == ".").all():
        return None
    return cells.drop("end") if unpadded else cells.drop("end").select(stripped(pl.all()))


def _is_cells(text: str, separator: str, edge: str) -> bool:
    """Whether `text` is cells with no line break or stray quote, each starting and ending with an `edge`."""
    mark = rf"\x{ord(separator):02x}"

    def content(inner: str, barred: str) -> str:
        end = rf'[[^"\n{barred}]&&{edge}]'
        return f"({end}({inner}*{end})?)?"

    bare = content(rf'[^"\n{mark}]', mark)
    quoted = content(r'[^"\n]', "")
    return bool(pl.Series([text]).str.contains(rf'\A((("{quoted}")+|{bare})[\n{mark}])*\z').item())


def _parse_any(
    path: Path, lines: list[str], further_lines: Iterable[str], separator: str, first: int
) -> tuple[list[Line], int]:
    """The rows that start in `lines`, and how many lines they take: a quoted cell can run on."""
    reader = csv.reader(chain(lines, further_lines), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Line] = []
    while (done := reader.line_num) < len(lines):
        try:
            rows.append((first + done, next(reader)))
        except csv.Error as error:
            where = f"{path.name}, line {first + done}"
            raise DataError(f"{where}: a quote is unclosed or misplaced ({error})") from error
    return rows, done


@contextmanager
def _text_errors(path: Path, reading: Reading) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{path.name} is not {reading.encoding.removesuffix('-sig')} text; name its encoding, "
            "for example `encoding=cp1252` or `encoding=utf-16`"
        ) from error
    except LookupError as error:
        raise ValueError(f"`encoding` {reading.encoding!r} is not a known text encoding") from error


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
    clean = ~cells.str.contains(f"[{_SEPARATORS}]") | looks_numeric(stripped(cells))
    return count / len(rows) * (int(clean.sum()) + 1) / (len(cells) + 1)
