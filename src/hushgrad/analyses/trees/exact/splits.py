"""The best split of each node, from its histograms."""

from bisect import bisect
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.trees.edges import ENOUGH
from hushgrad.base.buffers import F64, I64, Array


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How trees are grown.

    Attributes:
        rate: The part of its Newton step that a leaf takes.
        ridge: Added to a leaf's curvature.
        caution: A split's gain is counted less this many times what chance would give its column.
    """

    depth: int
    rate: float
    ridge: float
    caution: float = 0.5

    @classmethod
    def suiting(cls, task: Task, people: float) -> "Rules":
        """Fewer people, or a rarer outcome, get more and smaller trees."""
        # The figures were chosen with benchmarks/analyses/trees.py.
        if isinstance(task, Classes | Time):
            people *= min(4 * (1 - (max(task.shares) if isinstance(task, Classes) else task.shares[0])), 1)
        size = bisect((2_000, 10_000), people)
        # A number's curvature is 1 for each person, several times a likelihood's.
        ridge = (2, 3, 4)[size] * (5 if isinstance(task, Number) else 1)
        return cls(depth=3 + size, rate=(0.15, 0.2, 0.3)[size], ridge=ridge)

    def values(self, sums: F64) -> F64:
        """The effects of leaves with these sums."""
        _, gradients, curvatures = terms_of(sums)
        return np.asarray(-self.rate * gradients / (curvatures + self.ridge))

    def score(self, sums: F64) -> F64:
        """Twice what a whole Newton step takes off the loss."""
        _, gradients, curvatures = terms_of(sums)
        return np.asarray((gradients**2 / (curvatures + self.ridge)).sum(axis=-1))


class Split(NamedTuple):
    """`column` counts among those of the histogram. `sums` has those of the left side, and of the right."""

    column: int
    left: Array
    sums: F64


def terms_of(sums: F64) -> tuple[F64, F64, F64]:
    """The people, the gradients and the curvatures."""
    width = sums.shape[-1] // 2
    return sums[..., 0], sums[..., 1 : 1 + width], np.maximum(sums[..., 1 + width :], 0)


class Candidates:
    """Every split of some nodes: each column's bins are put in order, and cut anywhere.

    A column's `loose` bins, which are its gaps or the categories that few of the node's people have, stay
    together on either side. If even together they have few people, they go with the larger side.

    Args:
        histograms: By node, bin and term.
        sizes: Each column's number of bins.
        numeric: Whether each column is of numbers.
        dispersion: The mean squared gradient over the mean curvature, which is the unit of a chance gain.

    Attributes:
        gains: By node and column, that of the best split.
    """

    def __init__(self, histograms: F64, sizes: I64, numeric: Array, rules: Rules, dispersion: float) -> None:
        self._starts, self._sizes = sizes.cumsum() - sizes, sizes
        self._column, people = np.arange(len(sizes)).repeat(sizes), histograms[..., 0]
        ordered = numeric[self._column]
        last = np.arange(len(ordered)) == (self._starts + sizes - 1)[self._column]
        self._loose = np.where(ordered, last, people < ENOUGH)
        # From here on the terms come first, since NumPy is slow along a short last axis.
        sums = np.ascontiguousarray(histograms.transpose(2, 0, 1))
        self._order = self._ordering(sums, ordered, rules)
        places = self._order + len(ordered) * np.arange(len(people))[:, None]
        firm = (sums * ~self._loose).reshape(len(sums), -1).take(places, axis=1)
        spare = self._by_column(sums * self._loose).repeat(sizes, axis=-1)
        running = firm.cumsum(axis=-1)
        running -= (running[..., self._starts] - firm[..., self._starts]).repeat(sizes, axis=-1)
        self._whole = histograms[:, : sizes[0]].sum(axis=1)
        self._left = left = np.stack([running, running + spare], axis=2)
        right = self._whole.T[..., None, None] - left

        allowed = (np.minimum(left[0], right[0]) >= ENOUGH) & (firm[0, :, None] > 1e-9)
        right_is_larger = right[0, :, 0] > left[0, :, 1] - 1e-9
        allowed &= np.stack([right_is_larger, ~right_is_larger], axis=1) | (spare[0, :, None] >= ENOUGH)
        gains = rules.score(left.transpose(1, 2, 3, 0)) + rules.score(right.transpose(1, 2, 3, 0))
        gains -= rules.score(self._whole)[:, None, None]
        chance = _chance_gains(self._by_column(people > 1e-9), numeric, len(sums) // 2)
        gains -= (rules.caution * dispersion * chance).repeat(sizes, axis=-1)[:, None]
        self._gains = np.where(allowed, gains, -np.inf)
        self.gains: F64 = np.maximum.reduceat(self._gains.max(axis=1), self._starts, axis=1)

    def best(self, node: int) -> Split | None:
        """None if no split gains anything."""
        loose_left, place = np.unravel_index(self._gains[node].argmax(), self._gains.shape[1:])
        if not self._gains[node, loose_left, place] > 0:
            return None
        column = int(self._column[place])
        start, left = self._starts[column], np.zeros(self._sizes[column], bool)
        left[self._order[node, start : place + 1] - start] = True
        left[self._loose[node, start : start + len(left)]] = loose_left
        sums = self._left[:, node, loose_left, place]
        return Split(column, left, np.array([sums, self._whole[node] - sums]))

    def _by_column(self, values: Array) -> F64:
        return np.add.reduceat(values, self._starts, axis=-1, dtype=np.float64)

    def _ordering(self, sums: F64, ordered: Array, rules: Rules) -> I64:
        """Numbers keep their order. Categories take that of the effect in which they differ most."""
        order = np.tile(np.arange(len(ordered)), (sums.shape[1], 1))
        if len(listed := np.flatnonzero(~ordered)):
            _, gradients, curvatures = (each.T for each in terms_of(sums.T))
            steps = gradients / (curvatures + rules.ridge)
            chief = self._by_column(steps * gradients).argmax(axis=0)[:, self._column[listed]]
            keys = steps[chief, np.arange(len(order))[:, None], listed]
            order[:, listed] = listed[np.lexsort([keys, np.broadcast_to(self._column[listed], keys.shape)])]
        return order


def _chance_gains(bins: F64, numeric: Array, effects: int) -> F64:
    """About the mean of a column's best gain where it has no effect, given how many bins are not empty."""
    cuts = np.maximum(bins - 1, 1)
    search = np.where(numeric, np.log(cuts), 2 / np.pi * (cuts - 1))
    return np.asarray(effects + search * np.sqrt(effects))
