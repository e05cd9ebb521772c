"""Intervals for any smooth function of a histogram of people, from its gradient by the counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hushgrad.analyses.counting.estimates import Estimate, Z
from hushgrad.analyses.counting.histograms import Counts, settled, without_negatives
from hushgrad.analyses.counting.suppression import LEAST_COUNT
from hushgrad.base.buffers import F64, Array

# These two were chosen with benchmarks/analyses/validation_coverage.py. A figure is given only where it rests
# on a count this many deviations of the noise above 0.
VISIBLE = 3.0
# A small sample may lack the people who would move a figure most, so each end allows for this many of them.
_UNSEEN = 0.5
# An interval says nothing if it spans more than this share of all that the figure can be.
_WIDEST = 0.85


class Statistic(NamedTuple):
    """A function's value at a histogram, and its gradient by the counts.

    Attributes:
        rounding: The deviation that comes of not knowing where in its cell each prediction is.
        bias: How far finer cells might move the value, with its sign.
    """

    value: float
    gradient: F64
    rounding: float = 0.0
    bias: float = 0.0


def ratio(above: F64, below: F64, counts: F64) -> Statistic:
    """Of two weighted sums of the counts."""
    total = (below * counts).sum()
    value = float((above * counts).sum() / total)
    return Statistic(value, np.broadcast_to((above - value * below) / total, counts.shape))


class Moments(NamedTuple):
    """A figure, the moments of its error, its `bias`, and the most that one person lowers and raises it."""

    value: float
    variance: float
    third: float
    bias: float
    lowest: float
    highest: float

    @classmethod
    def of_mean(cls, parts: Sequence["Moments"], overlap: float) -> "Moments":
        """`overlap` is how many times their covariances may multiply the variance."""
        value, variance, third, bias, lowest, highest = np.array(parts).T / len(parts)
        spread = overlap * variance.mean(), third.mean() / len(parts)
        return cls(value.sum(), *spread, bias.sum(), lowest.min(), highest.max())

    def estimate(self, low: float = -math.inf, high: float = math.inf) -> Estimate:
        """Within the figure's bounds. For a share, this is close to Wilson's interval."""
        below, above = self._reach(-self.third, -self.lowest), self._reach(self.third, self.highest)
        if not math.isfinite(self.value + self.bias + below + above):
            return Estimate()
        # Noise can put the value past a bound. The interval keeps its width on the other side.
        value = min(max(self.value, low), high)
        ends = max(value + min(self.bias, 0) - below, low), min(value + max(self.bias, 0) + above, high)
        return Estimate() if ends[1] - ends[0] > _WIDEST * (high - low) else Estimate.of(value, *ends)

    def _reach(self, third: float, extreme: float) -> float:
        """The distance `d` at which `d = Z sqrt(variance)`, as the variance grows with the figure."""
        variance = self.variance + _UNSEEN * extreme**2
        growth = Z**2 / 2 * max(third + _UNSEEN * extreme**3, 0) / max(variance, 1e-300)
        return growth + math.sqrt(Z**2 * variance + growth**2)


@dataclass(frozen=True)
class Cells:
    """A summed histogram, of the shape (series, outcome's cells, prediction's cells).

    A person adds 1 in all, spread over their rows. So Poisson's variance holds if each has one row, and is
    too large otherwise, however alike a person's rows are.
    """

    counts: Counts
    outcomes: int

    @cached_property
    def values(self) -> F64:
        values = self.counts.values.reshape(len(self.counts.values), self.outcomes, -1)
        return values if self.noisy else settled(values)

    @cached_property
    def plausible(self) -> F64:
        """With no count below 0."""
        return without_negatives(self.values) if self.noisy else self.values

    @property
    def noisy(self) -> bool:
        return self.counts.deviation > 0

    def split(self, parts: int) -> list["Cells"]:
        """Into so many histograms of fewer series."""
        return [
            replace(self, counts=replace(self.counts, values=each))
            for each in np.split(self.counts.values, parts)
        ]

    def count(self, weights: F64 | Array | float = 1.0) -> float:
        return round(float((weights * self.values).sum()), 4)

    def noise(self, weights: F64 | Array | float) -> float:
        """The deviation of the noise in `count`."""
        if not self.noisy:
            return 0.0
        lines = np.broadcast_to(weights, self.values.shape).reshape(self.counts.values.shape)
        return math.sqrt(self.counts.variance(lines.astype(np.float64)).sum())

    def visible(self, weights: F64 | Array | float = 1.0, times: float = 1.0) -> bool:
        """Whether a count is not small and stands out from its noise, so many `times` over."""
        return self.count(weights) >= times * max(LEAST_COUNT, VISIBLE * self.noise(weights))

    def moments(self, statistic: Statistic, possible: Array | None = None) -> Moments:
        """Unseen people may be in the `possible` cells: by default, wherever anyone's prediction is."""
        gradient, counts = np.broadcast_to(statistic.gradient, self.values.shape), self.plausible
        possible = counts.sum((0, 1)) > 0 if possible is None else possible
        reachable = gradient[np.broadcast_to(possible, counts.shape)]
        squares = counts * gradient**2
        return Moments(
            statistic.value,
            float(squares.sum()) + self.noise(gradient) ** 2 + statistic.rounding**2,
            float((squares * gradient).sum()),
            statistic.bias,
            float(reachable.min(initial=0)),
            float(reachable.max(initial=0)),
        )


def merged(counts: F64, axis: int = -1) -> F64:
    """With cells joined in pairs from the top. What that does to a figure shows what the cells have done."""
    cells = counts.shape[axis]
    return np.asarray(np.add.reduceat(counts, np.union1d(0, np.arange(cells % 2, cells, 2)), axis))
