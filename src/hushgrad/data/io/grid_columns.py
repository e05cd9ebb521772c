"""From a grid of cells to named columns, without titles, notes and repeated headers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.data.io.grid import Grid, any_filled, any_true
from hushgrad.data.io.header import end_of_data, find_header, first_data_row
from hushgrad.data.options import Reading
from hushgrad.data.parsing.coded import Coded
from hushgrad.errors import DataError


def unnamed(index: int) -> str:
    return f"column {index + 1}"


def repeat_name(name: str, count: int) -> str:
    return f"{name} (repeat {count})"


def distinct_names(names: Sequence[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else repeat_name(name, seen[name])


def named_columns(
    path: Path, grid: Grid, separator: str | None, reading: Reading, wanted: Sequence[str], private: bool
) -> tuple[dict[str, Coded], I64, tuple[str, ...]]:
    """The columns, each row's line in the file, and notes on what was skipped."""
    if not len(grid):
        raise DataError(f"{path.name} is empty")
    top = (
        first_data_row(grid) if reading.no_header else find_header(path.name, grid, reading, wanted, private)
    )
    first, start = grid.row(top), top if reading.no_header else top + 1
    width = max((index + 1 for index, cell in enumerate(first) if cell), default=1)
    end = len(grid) if private else end_of_data(grid, start, width)
    body = _without_notes(grid[start:], width, separator) if private else grid[start:end]
    _check_widths(path, body, len(first), int(grid.lines[top]), width, separator)
    header = [""] * len(first) if reading.no_header else first
    used = _used_columns(body, header, reading, private)
    if not reading.no_header:
        # Files that were joined end to end carry a header each.
        body = body.filter(any_true((~body.columns[at].holds(header[at]) for at in used), len(body)))
    names = distinct_names([header[index] or unnamed(index) for index in used])
    columns = {name: body.columns[index] for name, index in zip(names, used, strict=True)}
    return columns, body.lines, _skipped(grid, top, end)


def _without_notes(body: Grid, width: int, separator: str | None) -> Grid:
    """A note is a short row of one cell, wherever it stands, unless that is a whole row between quotes."""
    if (body.widths >= width).all():
        return body
    filled = np.sum([column.filled() for column in body.columns], axis=0)
    first = body.columns[0]
    whole = first.where(first.values.str.count_matches(separator or "\n", literal=True) == width - 1)
    return body.filter((body.widths >= width) | (filled > 1) | (whole & (width > 2)))


def _used_columns(body: Grid, header: list[str], reading: Reading, private: bool) -> Sequence[int]:
    """Separators at the ends of lines make columns with neither a name nor cells."""
    if private:
        return range(max((at + 1 for at, name in enumerate(header) if name), default=len(header)))
    used = [at for at, name in enumerate(header) if name or body.columns[at].filled().any()]
    return range(max(used, default=0) + 1) if reading.no_header else used


def _check_widths(path: Path, body: Grid, most: int, top: int, width: int, separator: str | None) -> None:
    """Refuse rows whose cells may have slid into other columns. Line `top` has `most` cells."""
    wrong = (body.widths < width) | any_filled(body.columns[most:], len(body))
    if wrong.any():
        row = wrong.argmax()
        raise DataError(
            f"{path.name}, line {body.lines[row]} has {body.widths[row]} cells, but line {top} has "
            f"{most}. Quote any cell that holds {separator!r}, or pass `separator` or `header_row`"
        )


def _skipped(grid: Grid, top: int, end: int) -> tuple[str, ...]:
    notes = [f"Skipped everything above line {grid.lines[top]} as a title."] if top else []
    if end < len(grid):
        notes.append(f"Skipped everything below line {grid.lines[end - 1]} as totals or notes.")
    return tuple(notes)
