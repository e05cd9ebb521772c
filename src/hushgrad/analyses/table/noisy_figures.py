"""Figures from noisy histograms, with intervals for the sampling, the noise and the grid."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import structs

from hushgrad.analyses.counting.estimates import Estimate, Z
from hushgrad.analyses.counting.histograms import Counts
from hushgrad.analyses.table.findings import QUARTILES
from hushgrad.base.buffers import F64
from hushgrad.base.lazy_scipy import isotonic_regression
from hushgrad.data.schema.schema import Range

# A number at `u` between its limits sends ((1 - u)^2, BULGE u (1 - u), u^2). This is the largest factor
# with which the norm is at most 1.
BULGE = math.sqrt(14)
# The weights that turn those sums, and the count of the missing, into the sums of 1, u and u^2.
POWERS = np.array([[1, 2 / BULGE, 1, 0], [0, 1 / BULGE, 1, 0], [0, 0, 1, 0]])
# In deviations of its noise: how large a count must be to divide by, and a variance to be told from none.
_CLEAR_COUNT, _CLEAR_VARIANCE, _LIKELY_VARIANCE = 4.0, 3.5, 2.5
# An interval for a mean that spans more of its limits than this says nothing.
_WIDEST_MEAN = 0.5


class Noisy(NamedTuple):
    """Values, and the variance of the noise in each."""

    values: F64
    variances: F64

    def total(self) -> "Noisy":
        return Noisy(self.values.sum(axis=-1), self.variances.sum(axis=-1))

    def adding_up_to(self, sizes: "Noisy") -> "Noisy":
        """Each group's cells, by least squares, given the estimate of its size that pools all histograms."""
        total = self.total()
        part = self.variances / total.variances[:, None]
        return Noisy(
            self.values + part * (sizes.values - total.values)[:, None],
            self.variances * (1 - part) + part**2 * sizes.variances[:, None],
        )


def pooled(estimates: list[Noisy]) -> Noisy:
    """Independent estimates of the same values, weighted by their precision."""
    variances = 1 / np.sum([1 / each.variances for each in estimates], axis=0)
    return Noisy(variances * np.sum([each.values / each.variances for each in estimates], axis=0), variances)


def _quantile(counts: Counts, edges: F64, share: float) -> Estimate:
    """From one series. The interval runs between edges, so it holds wherever values lie within a cell."""
    cells = counts.values[0]
    people, weights = cells.sum(), np.tri(len(edges), len(cells)) - share
    if people < _CLEAR_COUNT * math.sqrt(counts.variance(np.ones(len(cells)))):
        return Estimate()
    # A forecast's cells have no noise, so it is spared the import.
    excess = weights @ cells if (cells >= 0).all() else isotonic_regression(weights @ cells).x
    reach = Z * np.sqrt(counts.variance(weights) + people * share * (1 - share))
    below, above = np.flatnonzero(excess < -reach), np.flatnonzero(excess > reach)
    if not (len(below) and len(above)):
        return Estimate()
    crossing = np.searchsorted(excess, 0)
    # Cells hold their upper edge, so the quantile lies above the lower one.
    low = math.nextafter(edges[below[-1]], math.inf)
    return Estimate.of(_roundest(edges[crossing - 1], edges[crossing]), low, edges[above[0]])


def _roundest(low: float, high: float) -> float:
    """The number of fewest digits in a cell: where values are tied, it is often the very value."""
    places = -math.floor(math.log10(high - low))
    rounded = (round(float(low / 2 + high / 2), each) + 0.0 for each in (places - 1, places))
    return next((each for each in rounded if low < each <= high), high)


def figures_of(moments: Counts, counts: Counts, edges: F64, limits: Range) -> dict[str, Estimate]:
    """The mean, deviation and quartiles of one number in one group, from one series of each sum."""
    quartiles = {name: _quantile(counts, edges, share) for name, share in QUARTILES.items()}
    figures = {"mean": Estimate(), "sd": Estimate()} | quartiles
    people, first, second = POWERS @ moments.values[0]
    if people < max(_CLEAR_COUNT * math.sqrt(moments.variance(POWERS[0])), 1):
        return figures
    start, span = limits[0], limits[1] - limits[0]
    mean = first / people
    centre, variance = min(max(mean, 0), 1), second / people - mean**2
    squares = (POWERS[2] - 2 * centre * POWERS[1] + (centre**2 - max(variance, 0)) * POWERS[0]) / people
    variance_noise = float(moments.variance(squares))
    most_variance = min(max(variance, 0) + math.sqrt(variance_noise), 0.25)

    mean_noise = float(moments.variance((POWERS[1] - centre * POWERS[0]) / people))
    reach = Z * math.sqrt(mean_noise + most_variance / people)
    ends = np.clip([centre, centre - reach, centre + reach], 0, 1)
    if ends[2] - ends[1] <= _WIDEST_MEAN:
        figures["mean"] = Estimate.of(*(start + span * ends))

    # The histogram bounds the fourth moment, on which the variance's sampling error depends.
    distances = abs(np.concatenate([[0], (edges - start) / span, [1]]).clip(0, 1) - centre)
    fourths = np.maximum(distances[:-1], distances[1:]) ** 4 / people
    fourth = max(fourths @ counts.values[0], 0) + math.sqrt(counts.variance(fourths))
    fourth = min(fourth, distances.max() ** 2 * most_variance)
    # The square of the mean's noise is lost from the variance.
    variance += mean_noise
    error = math.sqrt(variance_noise + max(fourth - variance**2, variance**2) / people)
    # To give a variance only when it stands out would pick those that the noise has raised. So that is judged
    # from the quartiles, which have other noise, unless it stands out beyond doubt.
    likely = (_normal_deviation(quartiles) / span) ** 2
    if variance > (0 if likely > _LIKELY_VARIANCE * error else _CLEAR_VARIANCE * error):
        variances = np.clip([variance, variance - Z * error, variance + Z * error], 0, 0.25)
        figures["sd"] = Estimate.of(*(span * np.sqrt(variances)))
    return figures


def allowing_for_tails(figures: dict[str, Estimate], counts: Counts, limits: Range) -> dict[str, Estimate]:
    """For a number with no declared range, whose tails the noise hides.

    A mean's interval is moved out as if twice the count past a limit, and one deviation of its noise, lay
    twice as far from the mean; on the side of a skew, three times as far.
    Cutting values off lowers a deviation by any amount, so its interval has no upper end.
    """
    mean, deviation = figures["mean"], figures["sd"]
    figures = figures | {"sd": structs.replace(deviation, high=None) if deviation.low else Estimate()}
    if mean.value is None or mean.low is None or mean.high is None:
        return figures
    beyond, noise = past_limits(counts)
    shifts = (2 * beyond.clip(0) + noise) / max(counts.values.sum(), 1) * (np.array(limits) - mean.value)
    if (median := figures["median"].value) is not None:
        shifts[int(mean.value > median)] *= 2
    return figures | {"mean": Estimate.of(mean.value, mean.low + shifts[0], mean.high + shifts[1])}


def past_limits(counts: Counts) -> tuple[F64, F64]:
    """How many lie below and above the grid, and the deviation of the noise in each."""
    ends = np.eye(counts.values.shape[1])[[0, -1]]
    return ends @ counts.values[0], np.sqrt(counts.variance(ends))


def _normal_deviation(figures: dict[str, Estimate]) -> float:
    """That of a normal law with these quartiles, or 0 if they are withheld."""
    low, high = figures["q1"].value, figures["q3"].value
    return 0.0 if low is None or high is None else (high - low) / 1.349
