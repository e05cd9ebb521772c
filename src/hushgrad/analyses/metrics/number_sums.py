"""The sums that score a model of a number."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushgrad.analyses.counting.estimates import Estimate
from hushgrad.analyses.counting.histograms import checked_edges
from hushgrad.analyses.metrics.delta_method import Cells, Statistic, ratio
from hushgrad.analyses.metrics.from_sums import MetricSums, Shape
from hushgrad.analyses.metrics.grid import MOST_EDGES, Grid, Rough, spread_out
from hushgrad.analyses.metrics.scores import Bin, Metrics
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64, I64
from hushgrad.data.rows import Rows

# In deviations of the label.
_FURTHEST, _FIXED_REACH = 1e4, 4.0
_MOST_BINS = 10
_BOUNDS = {"r2": (-math.inf, 1), "rmse": (0, math.inf), "mae": (0, math.inf)}
# A ratio of variances is given if the lower one is this many deviations of its noise above 0.
_PLAIN = 3.0
# A square is mostly in the tail, so the errors' knots go far out.
_TAIL_ODDS = 10


@dataclass(frozen=True, kw_only=True)
class Numbers(MetricSums):
    """A histogram of the predictions and their errors, in units of `scale` from `centre`.

    A value is split between the two knots around it, in the shares that keep its mean.
    """

    labels: Callable[[Rows], F64]
    centre: float
    scale: float

    @cached_property
    def _knots(self) -> tuple[F64, F64]:
        """Those of the errors, and those of the predictions."""
        if self.grid is None:
            return spread_out(-_FIXED_REACH, 0, _FIXED_REACH, 0.5, 17), np.linspace(-3, 3, 13)
        errors, predictions = (
            checked_edges(e, MOST_EDGES) for e in (self.grid.outcomes, self.grid.predictions)
        )
        if min(len(errors), len(predictions)) < 2:
            raise ValueError("a grid has two knots or more")
        return errors, predictions

    def _values(self, rows: Rows) -> tuple[F64, F64]:
        labels, predicted = (
            np.nan_to_num(each).clip(-_FURTHEST, _FURTHEST)
            for each in (self.labels(rows), self.predict(rows).outputs[:, 0].astype(np.float64))
        )
        return labels - predicted, predicted

    def _frames(self) -> list[F64]:
        return [spread_out(-2 * _FURTHEST, 0, 2 * _FURTHEST, 0.005, 320 if self.noisy else 2048)] * 2

    def _rough_values(self, rows: Rows) -> list[list[tuple[F64, float]]]:
        return [[(each, 1.0)] for each in self._values(rows)]

    def _placed(self, *roughs: Rough) -> Grid:
        def knots(rough: Rough, odds: float, count: int) -> F64:
            (low, high), centre = rough.reach(odds), rough.quantile(0.5)
            scale = max(rough.quantile(0.8) - rough.quantile(0.2), (high - low) / 1e4)
            return spread_out(low, centre, high, scale, count)

        people = roughs[0].people
        errors = knots(roughs[0], _TAIL_ODDS, self._fineness(people, 160, 0.25, 12, 40))
        # With a knot at 0, the absolute error is exact.
        errors[abs(errors).argmin()] *= errors[0] * errors[-1] > 0
        predictions = knots(roughs[1], 1, self._fineness(people, 80, 0.15, 8, 24))
        return Grid(predictions=tuple(predictions.tolist()), outcomes=tuple(errors.tolist()))

    def _shapes(self) -> list[Shape]:
        return [Shape(1, len(self._knots[0]), len(self._knots[1]))]

    def _entries(self, rows: Rows) -> list[list[Entry]]:
        errors, predictions = map(_split, self._values(rows), self._knots)
        width = len(self._knots[1])
        return [[Entry(i * width + j, a * b) for i, a in errors for j, b in predictions]]

    def _scored(self, tables: Sequence[Cells], detailed: bool) -> Metrics:
        cells, knots = tables[0], self._knots
        found = _statistics(cells, *knots)
        # Under noise the outer knots may fall short of a heavy tail. Nearer ones show how much is in it.
        halved = [each.clip(*(each[[0, -1]] + np.median(each)) / 2) for each in knots]
        nearer = _statistics(cells, *halved) if cells.noisy or self.grid is None else {}
        scores = {}
        for name, each in found.items():
            each = each._replace(bias=each.value - nearer.get(name, each).value)
            scores[name] = self._estimate(name, cells, each)
        bins = tuple(self._bins(cells)) if detailed else ()
        return Metrics(scores=scores, noisy=cells.noisy, calibration=bins)

    def _estimate(self, name: str, cells: Cells, statistic: Statistic) -> Estimate:
        moments = cells.moments(statistic, cells.plausible > 0)
        if name == "rmse":
            # With a long tail, the largest square that a sample lacks is well past the largest that it has.
            moments = moments._replace(highest=2 * moments.highest)
        found = moments.estimate(*_BOUNDS.get(name, ()))
        ends = np.array([found.value, found.low, found.high], np.float64)
        scale = 1.0 if name in ("r2", "calibration_slope") else self.scale
        shift = self.centre if name.startswith("mean") else 0.0
        return Estimate.of(*(np.sqrt(ends) if name == "rmse" else ends) * scale + shift)

    def _bins(self, cells: Cells) -> Iterator[Bin]:
        """Runs of the predictions' knots, with about as many people in each."""
        errors, predicted = self._knots
        people = cells.plausible.sum((0, 1))
        for count in range(_MOST_BINS, 0, -1):
            groups = ((people.cumsum() - people / 2) / people.sum() * count).astype(int).clip(max=count - 1)
            masks = [groups == group for group in np.unique(groups)]
            if all(cells.visible(mask, 2) for mask in masks):
                break
        else:
            return
        # Those who are split to a knot lie nearer the middle, so they lack some of the errors' trend there.
        away = predicted - np.average(predicted, weights=people)
        spread = max(np.average(away**2, weights=people), 1e-12)
        trend = errors @ cells.plausible[0] @ away / people.sum() / spread
        lacking = trend * _added_variance(predicted) * away / spread
        for mask in masks:
            bias = float(np.average(lacking, weights=people * mask))
            place = ratio(predicted * mask, mask * 1.0, cells.values)
            mean = np.clip(place.value, *predicted[mask][[0, -1]])
            observed = ratio((errors[:, None] + mean) * mask, mask * 1.0, cells.values)
            # The point's place along the axis of predictions is noisy too.
            observed = observed._replace(rounding=cells.noise(place.gradient), bias=bias)
            yield Bin(float(mean * self.scale + self.centre), self._estimate("mean_label", cells, observed))


def _split(values: F64, knots: F64) -> list[tuple[I64, F64]]:
    place = np.interp(values, knots, np.arange(len(knots)))
    lower = np.minimum(place.astype(np.int64), len(knots) - 2)
    upper = (place - lower).clip(0, 1)
    return [(lower, 1 - upper), (lower + 1, upper)]


def _added_variance(knots: F64) -> F64:
    """What splitting adds to the square of a value near each knot, if values are spread evenly."""
    gaps = np.pad(np.diff(knots), 1)
    return np.asarray((gaps[1:] ** 3 + gaps[:-1] ** 3) / (gaps[1:] + gaps[:-1]).clip(1e-300) / 6)


def _statistics(cells: Cells, errors: F64, predicted: F64) -> dict[str, Statistic]:
    """In the knots' units. That of "rmse" is its square."""
    counts, one = cells.values, np.ones(())
    added = _added_variance(errors)[:, None], _added_variance(predicted)
    labels = errors[:, None] + predicted
    if cells.noisy:
        # The corners hold nothing but noise, which their squares would magnify.
        middles = np.median(errors), np.median(predicted)
        reach = np.hypot(errors[[0, -1]] - middles[0], predicted[[0, -1]] - middles[1])
        labels = labels.clip(sum(middles) - reach[0], sum(middles) + reach[1])
    errors = errors[:, None]
    means = {"mean_label": labels, "mean_prediction": predicted, "calibration_intercept": errors}
    found = {name: ratio(each, one, counts) for name, each in (means | {"mae": abs(errors)}).items()}
    y, p = labels - found["mean_label"].value, predicted - found["mean_prediction"].value

    def of_squares(above: F64, below: F64, by_added: tuple[float, float]) -> Statistic:
        # Tied values make splitting add anything from nothing to one and a half times as much.
        statistic, total = ratio(above, below, counts), (below * counts).sum()
        parts = [(cells.plausible[0] * each).sum(axis) for each, axis in zip(added, (1, 0), strict=True)]
        rounding = math.hypot(*(by * np.linalg.norm(part) for by, part in zip(by_added, parts, strict=True)))
        return statistic._replace(rounding=rounding / total / 2)

    def plain(squares: F64) -> bool:
        return bool((squares * counts).sum() > max(_PLAIN * cells.noise(squares), 1e-6 * counts.sum()))

    squares, variances = errors**2 - added[0], (y**2 - added[0] - added[1], p**2 - added[1])
    found["rmse"] = of_squares(squares, one, (1, 0))
    if plain(variances[0]):
        found["r2"] = of_squares(variances[0] - squares, variances[0], (1, 1))
    if plain(variances[1] - added[1]):
        found["calibration_slope"] = of_squares(y * p - added[1], variances[1], (0, 1))
    return found
