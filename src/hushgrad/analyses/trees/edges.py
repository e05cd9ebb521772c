"""Finds the edges of bins, from a summed histogram on a grid that follows from the columns' statistics."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.analyses.trees.binning import Binning
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.columns import Column, NumberColumn
from hushgrad.data.rows import Rows

# No leaf and no bin of a model without an epsilon rests on fewer people.
FEWEST_PEOPLE = 5
# A sum of people's fractions may fall short of a whole number by its rounding.
ENOUGH = FEWEST_PEOPLE - 1e-6


class BinCounts(BlockQuery):
    """How many people are in each bin of these columns."""

    def __init__(self, binning: Binning, columns: Sequence[int]) -> None:
        self.binning, self.columns = binning, list(columns)

    @property
    def widths(self) -> Sequence[int]:
        return list(map(int, self.binning.sizes[self.columns]))

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        return ([Entry(codes.astype(np.int64))] for codes in self.binning.located(rows).T[self.columns])


def fine_grid(column: Column, cells: int, furthest: float, nearest: float) -> F64:
    """Even near the centre and logarithmic in the tails, and again logarithmic around zero.

    It reaches the `furthest` scales from the centre, and the `nearest` to zero. Neither the centre nor zero
    is an edge, since either may be someone's value.
    """
    if not isinstance(column, NumberColumn):
        return np.zeros(0)
    reach = np.arcsinh(furthest)
    with np.errstate(over="ignore"):
        edges = column.centre + column.scale * np.sinh(np.linspace(-reach, reach, cells // 3 * 2))
        if abs(column.centre) < 3 * column.scale:
            small = column.scale * np.geomspace(nearest, 1, cells // 5, endpoint=False)
            edges = np.concatenate([edges, small, -small[::2]])
    return np.unique(edges[np.isfinite(edges)])


def cuts_of(counts: F64, bins: int, least: float) -> list[int]:
    """The cells after which a histogram is cut, into about so many bins that each hold at `least` so many.

    A crowded cell, such as that of zero, gets a bin to itself. Bins shrink towards both tails.
    """
    filled = np.flatnonzero(counts > 0)
    masses, total = counts[filled].tolist(), float(counts[filled].sum())
    usual = _usual_mass(counts[filled], bins)
    cuts, held, before = [], 0.0, 0.0
    for (cell, following), (mass, coming) in zip(pairwise(filled.tolist()), pairwise(masses), strict=True):
        held += mass
        wanted = min(usual, max(min(before, (total - before) / 2), usual / 8))
        if min(held, total - before - held) >= least and (held >= wanted or coming >= usual):
            cuts.append((cell + following - 1) // 2)
            held, before = 0.0, before + held
    return cuts


def _usual_mass(masses: F64, bins: int) -> float:
    """That of a bin, once the cells that hold more have a bin each."""
    falling = np.sort(masses)[::-1]
    rest = falling[::-1].cumsum()[::-1][:bins]
    return float((rest / (bins - np.arange(len(rest)))).min(initial=np.inf))
