"""The cells of a text file or a workbook, before anything is known of headers or types."""

import gzip
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from zlib import error as ZlibError

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data.parsing.cells import stripped
from hushgrad.data.parsing.coded import Coded
from hushgrad.errors import DataError

MAX_CELLS = 200_000_000
MAX_COLUMNS = 10_000
MAX_TEXT_LENGTH = 2**32
# A real table takes far more than a byte for 100 cells, however it is packed. A file that takes less is
# refused before it is unpacked, unless its cells are few enough to be harmless.
_MAX_CELLS_PER_BYTE = 100
_HARMLESS_CELLS = 10_000_000
# The separator and the header are told from this many rows at the top.
HEAD_ROWS = 100

Line = tuple[int, Sequence[str]]


@dataclass(frozen=True)
class Grid:
    """Rows of `widths` cells, padded with empty ones. `lines` holds each row's line in the file."""

    columns: Sequence[Coded]
    widths: NDArray[np.int64]
    lines: NDArray[np.int64]

    @classmethod
    def of_lines(cls, path: Path, lines: Iterable[Line]) -> "Grid":
        rows = {line: row for line, row in lines if any(row)}
        widths = np.array([len(row) for row in rows.values()], np.int64)
        width = int(widths.max(initial=1))
        check_size(path, width, width * len(rows))
        padded = [cell for row in rows.values() for cell in (*row, *[""] * (width - len(row)))]
        cells = stripped(pl.Series(padded, dtype=pl.String))
        columns = [Coded.if_repetitive(cells.gather_every(width, index)) for index in range(width)]
        return cls(columns, widths, np.array(list(rows), np.int64))

    @classmethod
    def joined(cls, path: Path, parts: Iterable["Grid"]) -> "Grid":
        """`parts` one below another, without the rows that have nothing in them."""
        kept, width, height = [], 1, 0
        for part in parts:
            kept.append(part)
            width, height = max(width, len(part.columns)), height + len(part)
            check_size(path, width, width * height)
        if not height:
            return cls.of_lines(path, [])
        columns = [Coded.joined([part._padded(at) for part in kept if len(part)]) for at in range(width)]
        widths = np.concatenate([part.widths for part in kept])
        lines = np.concatenate([part.lines for part in kept])
        return cls(columns, widths, lines).filter(any_filled(columns, height))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Grid":
        return Grid([column[rows] for column in self.columns], self.widths[rows], self.lines[rows])

    def filter(self, kept: NDArray[np.bool_]) -> "Grid":
        return self if kept.all() else self[np.flatnonzero(kept)]

    def row(self, index: int) -> list[str]:
        return [column.cell(index) for column in self.columns[: self.widths[index]]]

    def head(self) -> list[list[str]]:
        rows = zip(*(column.cells(slice(HEAD_ROWS)).to_list() for column in self.columns), strict=True)
        return [list(row[:width]) for row, width in zip(rows, self.widths, strict=False)]

    def _padded(self, at: int) -> Coded:
        if at < len(self.columns):
            return self.columns[at]
        return Coded(pl.Series([""]), np.zeros(len(self), np.uint32))


def any_filled(columns: Iterable[Coded], height: int) -> NDArray[np.bool_]:
    """Whether each row holds anything."""
    return any_true((column.filled() for column in columns), height)


def any_true(columns: Iterable[NDArray[np.bool_]], height: int) -> NDArray[np.bool_]:
    """Each row's `any`. It stops at the first column that settles all rows, which is usually the first."""
    found = np.zeros(height, bool)
    for column in columns:
        found |= column
        if found.all():
            break
    return found


@contextmanager
def open_data(path: Path, mode: str, **settings: Any) -> Iterator[IO[Any]]:
    opener: Callable[..., IO[Any]] = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **settings) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, ZlibError) as error:
        raise DataError(f"{path.name} is not a complete gzip file: {error}") from error


def check_text_length(path: Path, length: int) -> None:
    if length > MAX_TEXT_LENGTH:
        raise DataError(f"{path.name} has more than {MAX_TEXT_LENGTH:,} characters, which is the limit")


def most_cells(path: Path) -> int:
    by_size = max(_HARMLESS_CELLS, _MAX_CELLS_PER_BYTE * path.stat().st_size) if path.is_file() else MAX_CELLS
    return min(by_size, MAX_CELLS)


def check_size(path: Path, columns: int, cells: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{path.name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")
    if cells > MAX_CELLS:
        raise DataError(f"{path.name} has more than {MAX_CELLS:,} cells, which is the limit")
    if cells > most_cells(path):
        raise DataError(
            f"{path.name} unpacks to {cells:,} cells or more from only {path.stat().st_size:,} bytes; "
            f"the limit is {_MAX_CELLS_PER_BYTE} cells a byte. Remove its empty or repeated rows and columns"
        )
