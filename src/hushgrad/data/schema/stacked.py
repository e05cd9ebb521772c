"""Several files as one table, so that a draft treats them all alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hushgrad.data.io.table import Table
from hushgrad.data.parsing.cells import as_text, name_key
from hushgrad.data.parsing.coded import Coded

# A row's entry in `lines` is its line, plus this much for each file before its own.
_FILE = 2**40


@dataclass(frozen=True)
class Stacked(Table):
    """It has every column that any of its `parts` has, with empty cells where a part lacks it."""

    parts: Sequence[Table] = ()

    def locate(self, row: int) -> str:
        index, line = divmod(int(self.lines[row]), _FILE)
        return self.parts[index].place_of(line)


def stacked(tables: Sequence[Table]) -> Table:
    """`tables` one below another. Columns are spelled as in the first table that has them."""
    first = tables[0]
    if len(tables) == 1:
        return first
    names = {name_key(name): name for name in first.columns}
    later = [name for table in tables[1:] for name in table.columns]
    added = [name for name in later if name_key(name) not in names and names.setdefault(name_key(name), name)]
    return Stacked(
        first.file,
        {name: Coded.joined([_text(table, name) for table in tables]) for name in (*first.columns, *added)},
        np.concatenate([table.lines.astype(np.int64) + at * _FILE for at, table in enumerate(tables)]),
        first.reading,
        first.separator,
        private=first.private,
        settled=first.settled,
        parts=tables,
    )


def in_first_file(table: Table) -> int:
    """How many rows are from the first file."""
    return int(np.searchsorted(table.lines, _FILE)) if isinstance(table, Stacked) else len(table)


def _text(table: Table, name: str) -> Coded:
    if (own := table.named(name)) is None:
        return Coded(pl.Series([""]), np.zeros(len(table), np.uint8))[:]
    return table.columns[own].map(as_text)
