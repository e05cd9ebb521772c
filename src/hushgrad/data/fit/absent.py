"""Which of a table's own columns is likeliest to be one that it lacks by name."""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

import numpy as np

from hushgrad.data.io.table import Table
from hushgrad.data.parsing.cells import name_key
from hushgrad.data.parsing.numbers import NumberCells
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.schema.schema import ColumnSchema

# A guess needs this score: a like name, or cells that fill what is declared, or some of each.
_LIKELY = 0.6
# Unrelated names have about this much in common.
_BY_CHANCE = 0.4
_SAME_PLACE = 0.3
_MOST_COLUMNS, _MOST_ROWS = 100, 1000


def likeliest(
    table: Table, absent: Mapping[str, ColumnSchema | None], spare: Sequence[str]
) -> dict[str, str]:
    """For those of `absent` that have a likely match among the table's `spare` columns, that one."""
    names, spare = list(absent)[:_MOST_COLUMNS], spare[:_MOST_COLUMNS]
    head = table.filter(np.arange(len(table)) % (len(table) // _MOST_ROWS + 1) == 0)
    scores = np.zeros((len(names), len(spare)))
    for at, own in enumerate(spare):
        numbers = NumberCells.of(head, own).values(".")
        for index, name in enumerate(names):
            scores[index, at] = _by_name(name, own) + _by_cells(head, own, numbers, absent[name])
            scores[index, at] += _SAME_PLACE * (index == at and len(names) == len(spare))
    guesses = {}
    while scores.max(initial=0) >= _LIKELY:
        index, at = divmod(int(scores.argmax()), len(spare))
        guesses[names[index]], scores[index], scores[:, at] = spare[at], 0, 0
    return guesses


def _by_name(name: str, own: str) -> float:
    short, long = sorted((name_key(name)[:100], name_key(own)[:100]), key=len)
    if len(short) >= 3 and short in long:
        return 1.0
    return max(SequenceMatcher(None, short, long).ratio() - _BY_CHANCE, 0) / (1 - _BY_CHANCE)


def _by_cells(table: Table, own: str, numbers: np.ndarray, column: ColumnSchema | None) -> float:
    cells, known = table.categories(own), numbers[np.isfinite(numbers)]
    if column is None or not (filled := int(cells.filled().sum())):
        return 0.0
    if column.values:
        listed = cells.count(
            (indices_in(cells.values, column.values, -1) >= 0) & (cells.values != "").to_numpy()
        )
        as_many = cells.values.filter(cells.values != "").n_unique() == len(column.values)
        return 0.4 * listed / filled + 0.35 * as_many
    if (2 * len(known) > filled) != (column.kind == "number"):
        return -1.0 if column.kind == "number" else 0.0
    if not column.range:
        return 0.3
    (low, high), (least, most) = column.range, np.quantile(known, [0.05, 0.95])
    overlap = (min(high, most) - max(low, least)) / (max(high, most) - min(low, least))
    return 0.3 + 0.6 * max(float(overlap), 0)
