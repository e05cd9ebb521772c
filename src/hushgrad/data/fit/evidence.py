"""Evidence about a table is counted in people, so that one with many rows has no more say than another."""

import numpy as np
import polars as pl

from hushgrad.base.buffers import F64, I64, Array
from hushgrad.data.io.table import Table
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.people import spelled_alike


def persons_in(table: Table, person: str | None) -> I64:
    """A number for each row's person."""
    if person is None:
        return np.arange(len(table))
    return spelled_alike(table.columns[person]).cells().rank("dense").to_numpy().astype(np.int64) - 1


def count_people(persons: I64, rows: Array) -> int:
    """How many people have any of the `rows`, which is a mask."""
    return int(np.count_nonzero(np.bincount(persons[rows])))


def one_each(persons: I64, values: F64) -> F64:
    """Each person's first number, in rising order."""
    known = ~np.isnan(values)
    if _all_differ(persons):
        return np.sort(values[known])
    return np.sort(values[known][np.unique(persons[known], return_index=True)[1]])


def people_by_value(persons: I64, cells: Coded) -> dict[str, int]:
    """How many people have each value, commonest first. Nobody counts for an empty cell."""
    if _all_differ(persons):
        counts = cells.tally()
    else:
        pairs = pl.DataFrame({"value": cells.cells(), "person": persons}).unique()
        counts = pairs.group_by("value").len("count")
    return dict(counts.filter(pl.col("value") != "").sort("count", "value", descending=[True, False]).rows())


def _all_differ(persons: I64) -> bool:
    return bool(np.bincount(persons).max(initial=0) <= 1)
