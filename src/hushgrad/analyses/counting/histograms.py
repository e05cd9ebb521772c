"""Several histograms in one sum, and the noise in what is read from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from hushgrad.analyses.analysis import Total
from hushgrad.analyses.query import BlockQuery, Entry, spans_of
from hushgrad.base.buffers import F64, I64
from hushgrad.base.jit import kernel
from hushgrad.base.lazy_scipy import isotonic_regression
from hushgrad.data.rows import Rows

# In deviations of its noise, a count that is plainly not 0.
# Chosen with benchmarks/analyses/table_and_survival_coverage.py.
PLAINLY_SOME = 3.5


class Encoding(NamedTuple):
    """A person in cell `k` sends row `k` of `sent`, whose norm is 1. `read` is the inverse of that matrix."""

    sent: F64
    read: F64


@cache
def cumulative_encoding(cells: int, grand_total: float) -> Encoding:
    """For histograms from which running totals are read. `grand_total` says how much that one matters.

    In a plain histogram a running total's noise grows with the root of the number of cells. Here it grows
    with the logarithm, so a fine grid costs little. This is the matrix mechanism, with the fourth root of the
    workload's Gram matrix as its strategy.
    """
    workload = np.tri(cells) - 0.5
    values, vectors = np.linalg.eigh(workload.T @ workload + cells * grand_total**2)
    root = (vectors * values**0.25) @ vectors.T
    sent = root / np.linalg.norm(root, axis=1, keepdims=True)
    return Encoding(sent, np.linalg.inv(sent))


@dataclass(frozen=True)
class Histogram:
    """One block of a sum: so many series of so many cells. `entries` index them series by series.

    Attributes:
        share: Its part of the step's budget, relative to the other histograms' shares.
        norm: The most that a row's entries have.
    """

    series: int
    cells: int
    entries: Callable[[Rows], Sequence[Entry]]
    encoding: Encoding | None = None
    excluded: int | None = None
    share: float = 1.0
    norm: float = 1.0

    @property
    def scale(self) -> float:
        return math.sqrt(self.share) / self.norm

    @property
    def sent(self) -> F64:
        """What an entry of 1 in each cell adds to its series. With no encoding, each cell stands alone."""
        return self.scale * (np.ones((1, 1)) if self.encoding is None else self.encoding.sent)


@dataclass(frozen=True)
class Counts:
    """A summed histogram, of shape (series, cells). Each series has noise of its own."""

    values: F64
    deviation: float
    encoding: Encoding | None = None

    def variance(self, weights: F64) -> F64:
        """That of the noise in a series' cells times `weights`, whose last axis runs over the cells."""
        loads = self.loadings(weights)
        return np.asarray((loads**2).sum(axis=-1))

    def loadings(self, weights: F64) -> F64:
        """The same noise, as multiples of independent standard normal variables."""
        return self.deviation * (weights if self.encoding is None else weights @ self.encoding.read.T)


class Histograms(BlockQuery):
    """Each histogram is encoded, and scaled to its share of the step's budget."""

    def __init__(self, histograms: Sequence[Histogram]) -> None:
        self._histograms = histograms

    @property
    def widths(self) -> Sequence[int]:
        return [each.series * each.cells for each in self._histograms]

    @property
    def norm(self) -> float:  # type: ignore[override]
        return math.sqrt(sum(each.share for each in self._histograms))

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        return (each.entries(rows) for each in self._histograms)

    def total(self, rows: Rows, site: int) -> F64:
        return self._encoded(super().total(rows, site))

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        sent = [each.sent for each in self._histograms]
        starts, entries = np.cumsum([0, *self.widths]), list(self._weighted(rows, site))
        for first, last, span in spans_of(rows, people):
            batch, persons = np.zeros((last - first, self.size)), rows.persons[span] - first
            for block, indices, values in entries:
                _add_encoded(persons, indices[span], values[span], starts[block], sent[block], batch)
            yield batch

    def of_excluded(self) -> F64 | None:
        vector = np.zeros(self.size)
        for each, block in zip(self._histograms, self.blocks(vector), strict=True):
            if each.excluded is not None:
                block[each.excluded] = 1
        return self._encoded(vector) if vector.any() else None

    def read(self, total: Total) -> list[Counts]:
        """Each histogram's sum."""
        found = []
        for each, block in zip(self._histograms, self.blocks(total.values), strict=True):
            values = block.reshape(each.series, each.cells) / each.scale
            values = values if each.encoding is None else values @ each.encoding.read
            found.append(Counts(values, total.deviation / each.scale, each.encoding))
        return found

    def _encoded(self, vector: F64) -> F64:
        pairs = zip((each.sent for each in self._histograms), self.blocks(vector), strict=True)
        return np.concatenate([(block.reshape(-1, len(sent)) @ sent).ravel() for sent, block in pairs])


@kernel(cost=lambda persons, _, __, ___, sent, ____: 300 * len(persons) * (3 + len(sent)))
def _add_encoded(persons: I64, indices: I64, values: F64, start: int, sent: F64, batch: F64) -> None:
    """`indices` count from the start of the vector, and their block begins at `start`."""
    cells = len(sent)
    for row in range(len(persons)):
        value = values[row]
        if value:
            cell = (indices[row] - start) % cells
            series, pattern = batch[persons[row], indices[row] - cell :], sent[cell]
            for index in range(cells):
                series[index] += value * pattern[index]


def running_totals(cells: F64) -> F64:
    """How many values lie at or below each edge, made to rise from 0 to the number of people."""
    return np.asarray(isotonic_regression(cells.cumsum()[:-1]).x.clip(0, max(cells.sum(), 0)))


def without_negatives(counts: F64) -> F64:
    """Noisy histograms along the last axis, with about the same running totals."""
    lines = counts.reshape(-1, counts.shape[-1])
    totals = [np.concatenate([[0], running_totals(line), [max(line.sum(), 0)]]) for line in lines]
    return np.diff(totals).reshape(counts.shape)


def checked_edges(edges: Sequence[float], most: int) -> F64:
    """Edges from the coordinator, of cells that hold their upper edge. Raises ValueError for a bad grid."""
    array = np.asarray(edges, np.float64)
    if array.ndim != 1 or not 0 < len(array) <= most:
        raise ValueError(f"a grid has from 1 to {most:,} edges")
    if not np.isfinite(array).all() or (array[1:] <= array[:-1]).any():
        raise ValueError("a grid's edges must be finite, and rise")
    return array


def just_below(values: F64 | float) -> F64:
    """The edges that give these values cells of their own."""
    return np.asarray(np.nextafter(values, -math.inf))


def rows_per_person(rows: Rows) -> F64:
    """As an entry's value, it undoes the mean over a person's rows."""
    return np.bincount(rows.persons)[rows.persons].astype(np.float64)


def settled(counts: F64) -> F64:
    """Exact counts, without the rounding error of adding up fractions of people."""
    return np.round(counts, 6) + 0.0
