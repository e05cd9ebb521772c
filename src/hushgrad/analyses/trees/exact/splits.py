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
    return sums[..., 0], sums[..., 1 : 1 + width], sums[..., 1 + width :].clip(0)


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
        self._order = self._ordering(histograms, ordered, rules)
        firm = np.take_along_axis(histograms * ~self._loose[..., None], self._order[..., None], axis=1)
        spare = self._by_column(histograms * self._loose[..., None])[:, self._column]
        running = firm.cumsum(axis=1)
        running -= (running - firm)[:, self._starts][:, self._column]
        self._whole = histograms[:, : sizes[0]].sum(axis=1)
        self._left = np.stack([running, running + spare], axis=1)
        right = self._whole[:, None, None] - self._left

        counts = np.stack([self._left[..., 0], right[..., 0]])
        allowed = (counts.min(axis=0) >= ENOUGH) & (firm[:, None, :, 0] > 1e-9)
        larger = np.stack(
            [counts[1, :, 0] > counts[0, :, 1] - 1e-9, counts[1, :, 0] <= counts[0, :, 1] - 1e-9], 1
        )
        allowed &= larger | (spare[:, None, :, 0] >= ENOUGH)
        gains = rules.score(self._left) + rules.score(right) - rules.score(self._whole)[:, None, None]
        chance = _chance_gains(self._by_column(people > 1e-9), numeric, histograms.shape[2] // 2)
        gains -= rules.caution * dispersion * chance[:, None, self._column]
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
        sums = self._left[node, loose_left, place]
        return Split(column, left, np.stack([sums, self._whole[node] - sums]))

    def _by_column(self, values: Array) -> F64:
        return np.add.reduceat(values, self._starts, axis=1, dtype=np.float64)

    def _ordering(self, histograms: F64, ordered: Array, rules: Rules) -> I64:
        """Numbers keep their order. Categories take that of the effect in which they differ most."""
        _, gradients, curvatures = terms_of(histograms)
        steps = gradients / (curvatures + rules.ridge)
        chief = self._by_column(steps * gradients).argmax(axis=2)[:, self._column, None]
        keys = np.where(ordered, 0, np.take_along_axis(steps, chief, axis=2)[..., 0])
        return np.lexsort([keys, np.broadcast_to(self._column, keys.shape)], axis=1)


def _chance_gains(bins: F64, numeric: Array, effects: int) -> F64:
    """About the mean of a column's best gain where it has no effect, given how many bins are not empty."""
    cuts = np.maximum(bins - 1, 1)
    search = np.where(numeric, np.log(cuts), 2 / np.pi * (cuts - 1))
    return np.asarray(effects + search * np.sqrt(effects))
