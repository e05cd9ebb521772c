"""Which exact counts to withhold, so that none from 1 to 4 is printed or follows from those that are."""

import bisect
from collections.abc import Iterable

import numpy as np

from hushgrad.base.buffers import F64, Array
from hushgrad.base.lazy_scipy import dijkstra

LEAST_COUNT = 5


def is_small(counts: F64 | float) -> Array:
    """Zero is not small: it describes nobody."""
    return np.asarray((counts > 0) & (counts < LEAST_COUNT))


def withheld_cells(counts: F64) -> Array:
    """For a table of (levels, groups) whose groups' totals are printed: which cells to withhold.

    The result has one more column, for the levels' totals. Each small cell lies on a cycle of withheld cells,
    round which people could be moved without changing any printed figure.
    """
    table = np.column_stack([counts, counts.sum(axis=1)])
    levels, columns = table.shape
    withheld = is_small(table).copy()
    for level, column in np.argwhere(withheld):
        # To take people from a small cell is a last resort: two small cells in a line would have a small sum.
        adding = np.where(table > 0, np.where(withheld, 1e-6, 1 + table / table.max()), 0)
        adding[level, column] = 0
        taking = adding + 1e3 * (adding > 0) * is_small(table)
        # An arc from a level to a column adds to their cell, and the arc back takes from it. Totals go the
        # other way, since they move with the cells that they add up.
        onward = np.column_stack([adding[:, :-1], taking[:, -1]])
        back = np.column_stack([taking[:, :-1], adding[:, -1]])
        graph = np.block([[np.zeros((levels, levels)), onward], [back.T, np.zeros((columns, columns))]])
        start, node = (level, levels + column) if column == columns - 1 else (levels + column, level)
        before = dijkstra(graph, indices=start, return_predecessors=True)[1]
        while before[node] >= 0:
            withheld[min(node, before[node]), max(node, before[node]) - levels] = True
            node = before[node]
    return withheld


def spaced(counts: F64, candidates: Iterable[int], shown: Iterable[int]) -> list[int]:
    """The indices `shown`, and each of the `candidates` that is no small count from its neighbours.

    Earlier candidates have the first claim.
    """
    kept = sorted(shown)
    for index in candidates:
        place = bisect.bisect_left(kept, index)
        gaps = abs(counts[kept[max(place - 1, 0) : place + 1]] - counts[index]).round(6)
        if index not in kept[place : place + 1] and not is_small(gaps).any():
            kept.insert(place, index)
    return kept
