"""The scores of a predicted probability, from how many cases and others there are in each of its cells."""

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec import structs

from hushgrad.analyses.counting.estimates import Estimate, Z
from hushgrad.analyses.counting.histograms import without_negatives
from hushgrad.analyses.counting.suppression import is_small
from hushgrad.analyses.metrics.delta_method import VISIBLE, Cells, Moments, Statistic, merged, ratio
from hushgrad.analyses.metrics.grid import RiskCells
from hushgrad.analyses.metrics.recalibration import Recalibration
from hushgrad.analyses.metrics.scores import Bin, Metrics, Threshold
from hushgrad.base.buffers import F64, Array
from hushgrad.base.lazy_scipy import expit

# In a table, the first line counts the others and the second the cases.
OTHERS, CASES, BOTH = np.array([[1.0], [0.0]]), np.array([[0.0], [1.0]]), np.ones((2, 1))
# A slope takes this many times the cases that other scores do, and a bin this many times the people.
_FOR_A_SLOPE, _FOR_A_BIN = 1.6, 2.0
_SEARCH_STEPS = 6


def below(counts: F64) -> F64:
    """How many are in lower cells, along the last axis. Those in the same cell count as half."""
    return np.asarray(counts.cumsum(-1) - counts / 2)


def auc(table: F64) -> Statistic:
    others, cases = table / table.sum(1, keepdims=True)
    value = float(cases @ below(others))
    return Statistic(value, (np.array([1 - below(cases), below(others)]) - value) / table.sum(1)[:, None])


def average_precision(table: F64) -> Statistic:
    """The mean over the cases of the share of cases among those in the same cell or a higher one."""
    cases, flagged = table[1], table[:, ::-1].cumsum(1)[:, ::-1]
    precision = flagged[1] / flagged.sum(0).clip(1e-9)
    value, pull = float(cases @ precision / cases.sum()), cases / flagged.sum(0).clip(1e-9)
    # A case above everyone else would have a precision of 1.
    own = (flagged[1] + 1) / (flagged.sum(0) + 1)
    gradient = np.array([-(pull * precision).cumsum(), own - value + (pull * (1 - precision)).cumsum()])
    return Statistic(value, gradient / cases.sum())


def with_bias(score: Callable[[F64], Statistic], table: F64) -> Statistic:
    statistic = score(table)
    return statistic._replace(bias=statistic.value - score(merged(table)).value)


def mean_of(values: F64, slopes: F64, table: F64, risk: RiskCells) -> Statistic:
    """`slopes` are those of the `values` by the log odds."""
    moves = (table * slopes).sum(0) / table.sum()
    return ratio(values, BOTH, table)._replace(rounding=risk.rounding(moves))


def mean_predicted(table: F64, risk: RiskCells) -> Statistic:
    chances = expit(risk.log_odds)
    # Most people may be tied at the edge of one wide cell, which is 1.7 deviations from its middle.
    return mean_of(chances * BOTH, math.sqrt(3) * chances * (1 - chances), table, risk)


def brier(table: F64, risk: RiskCells) -> Statistic:
    chances = expit(risk.log_odds)
    return mean_of((chances - CASES) ** 2, 2 * (chances - CASES) * chances * (1 - chances), table, risk)


@dataclass(frozen=True)
class Outcomes:
    """Cases and others by their predicted risk, as weighted sums of a histogram.

    Attributes:
        weights: Of the shape (2, series, outcome's cells): what someone there adds to others and to cases.
        weights_gradient: If they depend on the counts, their gradient by those of each series and outcome.
    """

    cells: Cells
    risk: RiskCells
    weights: F64
    weights_gradient: F64 | None = None

    @classmethod
    def of_classes(cls, cells: Cells, risk: RiskCells) -> "Outcomes":
        return cls(cells, risk, np.eye(2)[:, :, None])

    @cached_property
    def table(self) -> F64:
        """With no count below 0."""
        return without_negatives(self._sums)

    def moments(self, statistic: Statistic) -> Moments:
        """Of a statistic of `table`. A Newton step undoes what making the counts positive did to it."""
        step = float((statistic.gradient * (self._sums - self.table)).sum())
        return self._moments(statistic._replace(value=statistic.value + step))

    def share(self, some: F64 | Array, among: F64 | Array) -> Estimate:
        """Of two masks of the table. With no count below 0, thresholds' shares rise and fall together."""
        return self._moments(ratio(some * among, among * BOTH, self.table)).estimate(0, 1)

    def counted(self, mask: F64 | Array) -> F64:
        """The cells of the histogram that hold the people in this part of the table."""
        return np.sign(self.weights).transpose(1, 2, 0) @ (mask * BOTH)

    def has_both(self, times: float = 1.0) -> bool:
        return all(self.cells.visible(self.counted(each), times) for each in (OTHERS, CASES))

    def printable(self, mask: F64 | Array = BOTH, times: float = 1.0) -> bool:
        """Whether this part of the table holds enough people, and no exact count that is small."""
        counts = np.array([self.cells.count(self.counted(mask * each)) for each in (OTHERS, CASES)])
        return self.cells.visible(self.counted(mask), times) and (
            self.cells.noisy or not is_small(counts).any()
        )

    def scores(self) -> dict[str, Estimate]:
        """Those that the counts allow."""
        # Made positive, the counts far out would flatten the line.
        table, risk, fit = self.table, self.risk, Recalibration(self._sums, self.risk)
        if not self.printable():
            return {}
        scores = {
            "prevalence": self.share(CASES, BOTH),
            "mean_predicted": self._mean_predicted(),
            "brier": self.moments(brier(table, risk)).estimate(0, 1),
        }
        if self.has_both():
            scores["auc"] = self.moments(with_bias(auc, table)).estimate(0, 1)
            scores["average_precision"] = self._average_precision()
            scores["calibration_intercept"] = self._intercept(fit)
        if self.has_both(_FOR_A_SLOPE):
            scores["calibration_slope"] = self._slope(fit)
        return scores

    def metrics(self, detailed: bool) -> Metrics:
        """Only `detailed` ones have calibration and thresholds."""
        scores, noisy = self.scores(), self.cells.noisy
        if not (scores and detailed and self.has_both()):
            return Metrics(scores=scores, noisy=noisy)
        cuts = self._cuts()
        thresholds = tuple(self._threshold(cut) for cut in cuts)
        return Metrics(scores=scores, noisy=noisy, calibration=tuple(self._bins(cuts)), thresholds=thresholds)

    @cached_property
    def _sums(self) -> F64:
        return np.tensordot(self.weights, self.cells.values, 2)

    def _moments(self, statistic: Statistic) -> Moments:
        by_cell = self._by_cell(statistic.gradient)
        if self.weights_gradient is not None:
            by_weight = np.tensordot(statistic.gradient, self.cells.values, (1, 2))
            by_cell += np.tensordot(self.weights_gradient, by_weight, 3)[..., None]
        return self.cells.moments(statistic._replace(gradient=by_cell))

    def _mean_predicted(self) -> Estimate:
        """A few people with high risks can make most of a rare outcome's mean, and a sample may lack them."""
        found = self.moments(mean_predicted(self.table, self.risk))
        return found._replace(highest=(1 - found.value) / self.table.sum()).estimate(0, 1)

    def _intercept(self, fit: Recalibration) -> Estimate:
        """It moves as the logarithm of the rarer count, and so further where noise has raised that count."""
        counts = self._sums.sum(axis=1)
        rarer, side = (CASES, 1) if counts[1] < counts[0] else (OTHERS, -1)
        reach = min(Z * self.cells.noise(self._by_cell(rarer * np.ones(len(self.risk)))) / counts.min(), 0.9)
        return self._moments(fit.intercept()._replace(bias=side * (math.log1p(-reach) + reach))).estimate()

    def _average_precision(self) -> Estimate:
        # Noise can put cases above everyone else, each with a precision of 1, which no gradient foresees.
        top = self.cells.noise(self._by_cell(CASES * (np.arange(len(self.risk)) == len(self.risk) - 1)))
        found = with_bias(average_precision, self.table)._replace(rounding=top / self.table[1].sum())
        return self.moments(found).estimate(0, 1)

    def _slope(self, fit: Recalibration) -> Estimate:
        estimate = self._moments(fit.slope()).estimate()
        if not self.cells.noisy or (high := estimate.high) is None:
            return estimate
        weights = fit.information() * BOTH
        if not (weights * self._sums).sum() > VISIBLE * self.cells.noise(self._by_cell(weights)):
            return Estimate()
        # The steeper the line, the less the counts say of it. So the upper end is that of a score test.
        for _ in range(_SEARCH_STEPS):
            further = self._moments(fit.slope(near=high)).estimate().high
            if further is None or further < high + 0.02 * abs(high):
                return structs.replace(estimate, high=further and max(further, high))
            high = further
        return structs.replace(estimate, high=None)

    def _by_cell(self, weights: F64) -> F64:
        return self.weights.transpose(1, 2, 0) @ weights

    def _between(self, low: float, high: float) -> Array:
        places, cuts = np.arange(len(self.risk)), self.risk.cuts
        return np.asarray((places >= cuts.get(low, 0)) & (places < cuts.get(high, len(places))))

    def _cuts(self) -> list[float]:
        """The thresholds with enough people on both sides, and between each other."""
        cuts = [0.0, 1.0]
        for cut in self.risk.cuts:
            at = bisect.bisect(cuts, cut)
            if all(
                self.printable(self._between(*ends), _FOR_A_BIN)
                for ends in pairwise((cuts[at - 1], cut, cuts[at]))
            ):
                cuts.insert(at, cut)
        return cuts[1:-1]

    def _bins(self, cuts: list[float]) -> Iterator[Bin]:
        for mask in (self._between(*ends) for ends in pairwise((0.0, *cuts, 1.0))):
            predicted = mean_predicted(self.table * mask, self.risk).value
            yield Bin(predicted, self.share(CASES, mask))

    def _threshold(self, cut: float) -> Threshold:
        flagged = self._between(cut, 1.0)
        shares = self.share(flagged, CASES), self.share(~flagged, OTHERS), self.share(CASES, flagged)
        return Threshold(cut, *shares, self.share(flagged, BOTH))
