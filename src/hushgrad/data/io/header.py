"""Finds the row of column names, below any title, and the rows of data under it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import polars as pl

from hushgrad.data.io.grid import HEAD_ROWS, Grid, any_true
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import MISSING_NUMBER_MARKS, is_missing, looks_numeric, name_key
from hushgrad.errors import DataError

# The most rows that are skipped as a title above a table, or as notes below it.
_TITLE_ROWS = 30
# A cell that comes this often in its column is a value. Fewer times, and one row could deny a true header.
_RECURRING = 3
TOTAL = r"(?i)^((grand )?totals?|sum):?$"


def find_header(file: str, grid: Grid, reading: Reading, wanted: Sequence[str], private: bool) -> int:
    """The header's row in `grid`: the one asked for, the one that holds `wanted`, or the last above data.

    With `private`, a row of data is never taken for it, since the header is published.
    """
    if reading.header_row is not None:
        (rows,) = np.nonzero(grid.lines == reading.header_row)
        if not len(rows):
            raise DataError(f"{file} has nothing on line {reading.header_row}, which `header_row` names")
        return int(rows[0])
    head = grid.head()
    candidates = _well_filled(head)[:_TITLE_ROWS]
    keys = {name_key(name) for name in wanted}
    if private:
        header = _certain_header(grid, head, candidates, keys)
    elif any((matches := {row: _names_in(head, row, keys) for row in candidates}).values()):
        header = max(candidates, key=matches.__getitem__)
    else:
        header = _last_row_of_names(head, candidates, reading)
    if header is None:
        raise DataError(
            f"{file} seems to have no column names: line {grid.lines[candidates[0]]} looks like data. "
            "Pass `no_header` and give columns by number (`label=last`), or pass `header_row=N`"
        )
    return header


def first_data_row(grid: Grid) -> int:
    """In a table with no header, the first row that is more than a title."""
    widest = int(grid.widths[:HEAD_ROWS].max())
    rows = range(min(len(grid), _TITLE_ROWS))
    return next((row for row in rows if widest <= 2 or _filled(grid.row(row)) > 1), 0)


def end_of_data(grid: Grid, first: int, width: int) -> int:
    """The row after the last one of data: people put notes and totals under a table."""
    end = len(grid)
    while end > max(first + 1, len(grid) - _TITLE_ROWS) and _is_footer(grid, end - 1, first, width):
        end -= 1
    return end


def _is_footer(grid: Grid, row: int, first: int, width: int) -> bool:
    cells = grid.row(row)
    if _filled(cells) == 1 and len(cells) < width:
        return not looks_numeric(cells).any()
    column, text = next(((index, cell) for index, cell in enumerate(cells) if cell), (0, ""))
    return bool(re.match(TOTAL, text)) and not grid.columns[column].holds(text)[first:row].any()


def _certain_header(grid: Grid, head: list[list[str]], candidates: list[int], keys: set[str]) -> int | None:
    """The first row that holds all of `keys`, or else the first below a one-cell title, if it is no data."""
    named = [row for row in candidates if keys and keys <= set(map(name_key, head[row]))]
    row = (named or candidates)[0]
    names = head[row]
    if not named and any(_filled(above) > 1 for above in head[:row]):
        return None
    # Where a user has named columns, the others may be called anything, such as 2024.
    checked = [at for at, name in enumerate(names) if name and (not named or name_key(name) in keys)]
    if not named and looks_numeric(names).any():
        return None
    again = [column.holds(name)[row + 1 :] for column, name in zip(grid.columns, names, strict=False)]
    not_a_copy = any_true((~same for same in again), len(grid) - row - 1)
    return None if any((again[at] & not_a_copy).sum() >= _RECURRING for at in checked) else row


def _names_in(head: list[list[str]], row: int, keys: set[str]) -> int:
    """How many of `keys` the row holds, unless it is a row of data that happens to hold one as a value."""
    found = {name_key(cell): at for at, cell in enumerate(head[row]) if name_key(cell) in keys}
    repeated = _repeated(head, row) if found else set()
    if repeated & {*found.values()} and (len(repeated) > 1 or looks_numeric(head[row]).any()):
        return 0
    return len(found)


def _repeated(head: list[list[str]], row: int) -> set[int]:
    """The columns in which the row's cell comes again below, other than in a copy of the row."""
    below = [other for other in head[row + 1 :] if other != head[row]]
    pairs = (enumerate(zip(head[row], other, strict=False)) for other in below)
    return {at for pair in pairs for at, (cell, again) in pair if cell and cell == again}


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _well_filled(head: list[list[str]]) -> list[int]:
    """Rows with more cells than a title has."""
    usual = Counter(_filled(row) for row in reversed(head)).most_common(1)[0][0]
    return [index for index, row in enumerate(head) if 2 * _filled(row) > usual] or [0]


def _last_row_of_names(head: list[list[str]], candidates: list[int], reading: Reading) -> int | None:
    width = max(map(len, head))
    cells = pl.Series([cell for row in head for cell in row + [""] * (width - len(row))], dtype=pl.String)
    numeric = looks_numeric(cells).reshape(-1, width)
    missing = is_missing(cells, (*reading.missing, *MISSING_NUMBER_MARKS)).to_numpy().reshape(-1, width)
    text = ~numeric & ~missing
    lower = slice(len(head) // 2, None)
    of_numbers = numeric[lower].sum(axis=0) > text[lower].sum(axis=0)
    if not of_numbers.any():
        first = candidates[0]
        return None if 2 * len(_repeated(head, first)) > len(head[first]) else first
    names = [row for row in candidates if text[row, of_numbers].any()]
    if not names or names[0] != candidates[0]:
        return None
    below = takewhile(lambda row: row in names and not numeric[row, of_numbers].any(), candidates[1:])
    return max(below, default=names[0])
