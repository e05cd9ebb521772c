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

from hushgrad.data.cells import any_filled, stripped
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

    cells: pl.DataFrame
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
        columns = {str(index): cells.gather_every(width, index) for index in range(width)}
        return cls(pl.DataFrame(columns), widths, np.array(list(rows), np.int64))

    @classmethod
    def joined(cls, path: Path, parts: Iterable["Grid"]) -> "Grid":
        """`parts` one below another, without the rows that have nothing in them."""
        kept, width, height = [cls.of_lines(path, [])], 1, 0
        for part in parts:
            kept.append(part)
            width, height = max(width, part.cells.width), height + len(part)
            check_size(path, width, width * height)
        cells = pl.concat([part.cells for part in kept], how="diagonal").fill_null("")
        widths = np.concatenate([part.widths for part in kept])
        lines = np.concatenate([part.lines for part in kept])
        return cls(cells, widths, lines).filter(any_filled(cells, len(cells)).to_numpy())

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Grid":
        return Grid(self.cells[rows], self.widths[rows], self.lines[rows])

    def filter(self, kept: NDArray[np.bool_]) -> "Grid":
        return self if kept.all() else Grid(self.cells.filter(kept), self.widths[kept], self.lines[kept])

    def row(self, index: int) -> list[str]:
        return list(self.cells.row(index)[: self.widths[index]])

    def head(self) -> list[list[str]]:
        return [self.row(index) for index in range(min(len(self), HEAD_ROWS))]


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


def check_size(path: Path, columns: int, cells: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{path.name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")
    if cells > MAX_CELLS:
        raise DataError(f"{path.name} has more than {MAX_CELLS:,} cells, which is the limit")
    if path.is_file() and cells > max(_HARMLESS_CELLS, _MAX_CELLS_PER_BYTE * path.stat().st_size):
        raise DataError(
            f"{path.name} unpacks to {cells:,} cells or more from only {path.stat().st_size:,} bytes; "
            f"the limit is {_MAX_CELLS_PER_BYTE} cells a byte. Remove its empty or repeated rows and columns"
        )
