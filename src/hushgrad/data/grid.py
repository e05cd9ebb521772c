"""The cells of a text file or a workbook, before anything is known of headers or types."""

import csv
import gzip
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from zlib import error as ZlibError

import numpy as np
import polars as pl
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from hushgrad.data.cells import looks_numeric, name_key, quoted, stripped, typed_text
from hushgrad.data.options import Reading
from hushgrad.errors import DataError

MAX_CELLS = 200_000_000
MAX_COLUMNS = 10_000
# The separator and the header are told from this many rows at the top.
HEAD_ROWS = 100
_SEPARATORS = "\t;|,"
# Cells move into polars this many at a time, since a Python string takes several times the memory.
_CHUNK_CELLS = 200_000

Line = tuple[int, Sequence[str]]


@dataclass(frozen=True)
class Grid:
    """Rows of any lengths, laid end to end in `cells`. Rows with nothing in them are left out."""

    cells: pl.Series
    starts: NDArray[np.int64]
    widths: NDArray[np.int64]
    lines: NDArray[np.int64]
    separator: str | None

    def __len__(self) -> int:
        return len(self.starts)

    def row(self, index: int) -> list[str]:
        return self.cells.slice(int(self.starts[index]), int(self.widths[index])).to_list()

    def column(self, index: int, rows: NDArray[np.int64]) -> pl.Series:
        """One cell of each of `rows`, empty where the row is too short."""
        present = self.widths[rows] > index
        cells = self.cells.gather(self.starts[rows] + index * present)
        return cells if present.all() else cells.set(pl.Series(~present), "")


@contextmanager
def open_data(path: Path, mode: str, **settings: Any) -> Iterator[IO[Any]]:
    opener: Callable[..., IO[Any]] = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **settings) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, ZlibError) as error:
        raise DataError(f"{path.name} is not a complete gzip file: {error}") from error


def check_size(path: Path, columns: int, cells: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{path.name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")
    if cells > MAX_CELLS:
        raise DataError(f"{path.name} has more than {MAX_CELLS:,} cells, which is the limit")


def read_text(path: Path, reading: Reading) -> Grid:
    with _text_errors(path, reading), open_data(path, "rt", encoding=reading.encoding, newline="") as file:
        head = list(islice(file, HEAD_ROWS))
        separator = reading.separator or _likeliest_separator(head)
        return _collect(path, _parse(path, chain(head, file), separator), separator)


def read_workbook(path: Path, sheet: str | None, wanted: Sequence[str]) -> Grid:
    """The named sheet, or else the only one with data, or else the only one that mentions `wanted`."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            grids = {name: _read_sheet(path, book, name) for name in _sheets_to_read(path, book, sheet)}
    except CalamineError as error:
        raise DataError(f"{path.name} is not a workbook that can be read: {error}") from error
    filled = [name for name, grid in grids.items() if len(grid)] or list(grids)[:1]
    chosen = [name for name in filled if _mentions(grids[name], wanted)] or filled
    if len(chosen) != 1:
        raise DataError(f"{path.name} has data in the sheets {quoted(filled)}; choose one with `sheet=NAME`")
    return grids[chosen[0]]


def _sheets_to_read(path: Path, book: CalamineWorkbook, sheet: str | None) -> list[str]:
    if sheet is None:
        return [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    matches = [name for name in book.sheet_names if name_key(name) == name_key(sheet)]
    if not matches:
        raise DataError(f"{path.name} has no sheet {sheet!r}; its sheets are {quoted(book.sheet_names)}")
    return matches[:1]


def _read_sheet(path: Path, book: CalamineWorkbook, name: str) -> Grid:
    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    return _collect(path, enumerate(([typed_text(cell) for cell in row] for row in rows), 1), None)


def _mentions(grid: Grid, wanted: Sequence[str]) -> bool:
    head = {name_key(cell) for index in range(min(len(grid), HEAD_ROWS)) for cell in grid.row(index)}
    return all(name_key(name) in head for name in wanted)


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


def _parse(path: Path, text: Iterable[str], separator: str) -> Iterator[Line]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path.name}, line {line}: a quote is unclosed or misplaced ({error})") from error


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


def _collect(path: Path, rows: Iterable[Line], separator: str | None) -> Grid:
    chunks: list[pl.Series] = []
    pending: list[str] = []
    widths, lines, total = [], [], 0
    for line, row in rows:
        if not "".join(row).strip():
            continue
        pending += row
        total += len(row)
        widths.append(len(row))
        lines.append(line)
        check_size(path, len(row), total)
        if len(pending) >= _CHUNK_CELLS:
            chunks.append(stripped(pl.Series(pending, dtype=pl.String)))
            pending = []
    chunks.append(stripped(pl.Series(pending, dtype=pl.String)))
    sizes = np.array(widths, np.int64)
    return Grid(pl.concat(chunks, rechunk=True), sizes.cumsum() - sizes, sizes, np.array(lines), separator)
