"""Finds exact values, such as a median or the times of events, from a few summed histograms with no noise.

The first grid is logarithmic and holds every float. Each later one cuts up the cells that matter, and puts a
very narrow cell round the mean of each: if a cell's values are tied, the next histogram shows it.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from hushgrad.analyses.analysis import F, Question, Step
from hushgrad.analyses.counting.histograms import (
    Counts,
    Histogram,
    checked_edges,
    just_below,
    rows_per_person,
)
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64, Array
from hushgrad.data.rows import Rows

_STEPS = 9
MAX_EDGES = 20_000
# Values this many floats apart, or closer, count as tied: they agree to about 15 digits.
_TIED = 16
_POWERS = 2.0 ** np.r_[-1074:-32:48, -32:-8:4, -8:24, 24:64:4, 64:1023:48]
_FIRST_EDGES = np.concatenate([-_POWERS[::-1], [0], _POWERS])


class Cells(NamedTuple):
    """The cells that hold any value, in order. Each holds the values above `low` and up to `high`."""

    low: F64
    high: F64
    weight: F64
    rows: F64
    mean: F64

    @property
    def resolved(self) -> Array:
        """Whether all of a cell's values are its mean."""
        # A mean is only as precise as its cell is narrow.
        widest = np.where(self.rows == 1, abs(self.mean), 0) + _TIED * _spacing(self.mean)
        return np.asarray(self.high - self.low <= widest)


class Search(Struct, frozen=True):
    """The grid to count on next, unless the search is over, and the cells that it leaves as they are."""

    edges: list[float] = field(default_factory=_FIRST_EDGES.tolist)
    kept: np.ndarray = field(default_factory=lambda: np.zeros((5, 0)))

    @property
    def cells(self) -> Cells:
        return Cells(*self.kept)

    def for_sites(self) -> "Search":
        return Search(self.edges)

    def histogram(self, values_of: Callable[[Rows], list[tuple[F64, F64]]]) -> Histogram:
        """`values_of` gives pairs of each row's value, or NaN for none, and its weight."""
        bounds = _bounds(checked_edges(self.edges, MAX_EDGES))
        cells = len(bounds) - 1

        def entries(rows: Rows) -> list[Entry]:
            found, whole = [], rows_per_person(rows)
            for values, weights in values_of(rows):
                present, values = ~np.isnan(values), np.nan_to_num(values)
                cell = np.searchsorted(bounds[1:-1], values)
                with np.errstate(all="ignore"):
                    place = np.nan_to_num((values - bounds[cell]) / (bounds[cell + 1] - bounds[cell]))
                parts = (weights, whole, whole * place)
                found += [Entry(cell + cells * index, part * present) for index, part in enumerate(parts)]
            return found

        return Histogram(3, cells, entries)

    def after(self, counts: Counts, choose: Callable[[Cells], Array], room: int) -> "Search":
        """The search once its grid is counted. `choose` says which cells matter, and `room` is in edges."""
        bounds, (weight, count, places) = _bounds(np.array(self.edges)), counts.values
        new = count > 0.5
        new[np.searchsorted(bounds[1:-1], self.cells.high)] = False
        low, high, count = bounds[:-1][new], bounds[1:][new], count[new].round()
        mean = low + (high - low) * (places[new] / count).clip(0, 1)
        table = np.concatenate([self.kept, [low, high, weight[new], count, mean]], axis=1)
        table = table[:, np.argsort(table[1])]
        cells = Cells(*table)
        # If there is no room for all, the highest go first: a curve is most sensitive where few are at risk.
        chosen = np.flatnonzero(choose(cells) & ~cells.resolved)[-max(room // 4, 1) :]
        return Search(_cut(Cells(*table[:, chosen]), room), np.delete(table, chosen, axis=1))

    def ended(self, counts: Counts) -> "Search":
        """The search, stopped once its grid is counted."""
        return self.after(counts, lambda cells: np.zeros(len(cells.low), bool), 0)


def search_steps(
    leaves: str, ask: Callable[[F], Question | None], conclude: Callable[..., F]
) -> list[Step[F]]:
    """As many as a search may take. `conclude` is also told whether its step is the `last`."""
    return [
        Step(leaves=leaves, ask=ask, conclude=partial(conclude, last=step == _STEPS - 1))
        for step in range(_STEPS)
    ]


def tidy(value: float) -> float:
    """A resolved cell's mean, without its rounding error."""
    return float(f"{value:.15g}")


def _spacing(values: F64) -> F64:
    return 2 * np.spacing(abs(values) / 2)


def _bounds(edges: F64) -> F64:
    return np.concatenate([[-sys.float_info.max], edges, [sys.float_info.max]])


def _cut(cells: Cells, room: int) -> list[float]:
    low, high, _, count, mean = cells
    spare = max(room - 4 * len(low), 0) / max(count.sum(), 1)
    parts = np.minimum(count * min(spare, 4), 4 * room // max(len(low), 1)).astype(np.int64) + 1
    owner = np.repeat(np.arange(len(low)), parts)
    fraction = (np.arange(len(owner)) - (parts.cumsum() - parts)[owner]) / parts[owner]
    slack = _TIED / 4 * _spacing(mean) + (high - low) * (count * 2.0**-53)
    around = np.clip([just_below(mean - slack), mean + slack], low, high).ravel()
    edges = np.unique(np.concatenate([low[owner] + (high - low)[owner] * fraction, high, around]))
    return list(edges[abs(edges) < sys.float_info.max].tolist())
