"""Where the cells of the test people's histograms go. A rough histogram on a fixed frame says so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct

from hushgrad.analyses.counting.histograms import Counts, checked_edges, running_totals
from hushgrad.analyses.metrics.delta_method import VISIBLE
from hushgrad.base.buffers import F64
from hushgrad.base.lazy_scipy import expit, logit, uniform_filter1d

MOST_EDGES, MOST_CUTS = 1100, 12
# Thresholds are at least this far apart, as a share of the people and of the predicted cases together.
_CUTS_APART = 0.075
# A rough histogram is of use if it holds this many deviations of its noise.
LEAST_SIGNAL = 5.0
# From the roundest: a half, then those like 2%, then all of one digit, of two and of three.
_DIGITS = (
    [50],
    [10, 20, 50],
    range(10, 100, 10),
    range(10, 100, 5),
    range(10, 100),
    [n / 10 for n in range(100, 1000)],
)
_ROUND_PROBABILITIES = tuple(
    dict.fromkeys(
        float(f"{digits * 10.0**-power:.3g}")
        for some in _DIGITS
        for power in range(2, 3 if some == [50] else 6)
        for digits in some
    )
)


class Grid(Struct, frozen=True, kw_only=True):
    """The cells of the histograms that score a model.

    Attributes:
        predictions: The edges for the predicted log odds, or the knots for a predicted number.
        cuts: Round probabilities that the model reaches, the roundest first. They are edges too.
        outcomes: The edges for a time, or the knots for a number's errors.
        ties: For each cell of times, the share of its pairs that are tied.
        earlier: Whether the horizons before the last get histograms of their own.
    """

    predictions: tuple[float, ...]
    cuts: tuple[float, ...] = ()
    outcomes: tuple[float, ...] = ()
    ties: tuple[float, ...] = ()
    earlier: bool = True


class RiskCells:
    """The cells of predicted log odds, with the grid's edges and `also` those. Each holds its lower edge.

    Raises ValueError for a bad grid.
    """

    def __init__(self, grid: Grid, also: Sequence[float] = ()) -> None:
        if len(grid.cuts) > MOST_CUTS or not all(0 < cut < 1 for cut in grid.cuts):
            raise ValueError(f"a grid has up to {MOST_CUTS} thresholds, between 0 and 1")
        self.edges = np.union1d(checked_edges(grid.predictions, MOST_EDGES), [*logit(grid.cuts), *also])
        ends = np.pad(self.edges, 1, "reflect", reflect_type="odd")
        self.log_odds, self.widths = (ends[1:] + ends[:-1]) / 2, np.diff(ends)
        # For each threshold, the first cell from it up.
        self.cuts = {cut: int(self.indices(logit(cut))) for cut in grid.cuts}

    def __len__(self) -> int:
        return len(self.edges) + 1

    def indices(self, log_odds: F64) -> np.typing.NDArray[np.int64]:
        return np.searchsorted(self.edges, np.nan_to_num(log_odds), side="right")

    def rounding(self, moves: F64) -> float:
        """A figure's doubt, given its gradient by each cell's log odds: they may be tied anywhere in it."""
        return float(np.linalg.norm(moves * self.widths)) / math.sqrt(12)


def spread_out(low: float, centre: float, high: float, scale: float, count: int) -> F64:
    """Points from `low` to `high`, which are even within `scale` of the `centre` and sparser beyond."""
    first, last = np.arcsinh((np.array([low, high]) - centre) / scale)
    return np.asarray(centre + scale * np.sinh(np.linspace(first, last, count)))


def risk_frame(noisy: bool) -> F64:
    """The edges of a rough histogram of log odds."""
    return spread_out(-40, 0, 40, 4, 320 if noisy else 8192)


def fixed_risk_grid(centre: float, cells: int) -> Grid:
    """For when nothing is known but the `centre` of the log odds, and that only roughly."""
    edges = spread_out(min(centre, 0) - 6, centre, max(centre, 0) + 6, 0.4, cells - 1)
    shares = expit((edges - centre) / 1.2)
    return Grid(predictions=tuple(edges.tolist()), cuts=_cuts(edges, shares))


@dataclass(frozen=True)
class Rough:
    """A histogram of one series, whose inner cells lie between the points of `frame`."""

    counts: Counts
    frame: F64

    @cached_property
    def people(self) -> float:
        return max(float(self.counts.values.sum()), 1e-9)

    @cached_property
    def shares(self) -> F64:
        """The share of the people up to each point of the frame."""
        return running_totals(self.counts.values[0]) / self.people

    @cached_property
    def _noise(self) -> float:
        return math.sqrt(self.counts.variance(np.ones(len(self.frame) + 1)))

    def holds(self, deviations: float) -> bool:
        """Whether its people are so many times its noise."""
        return self.people >= max(deviations * self._noise, 1)

    def quantile(self, share: float) -> float:
        at = int(np.searchsorted(self.shares, share).clip(1, len(self.frame) - 1))
        return float(np.interp(share, self.shares[at - 1 : at + 1], self.frame[at - 1 : at + 1]))

    @cached_property
    def seen(self) -> tuple[float, float]:
        """The points of the frame outside which there are too few people to show through the noise."""
        first, last = np.searchsorted(self.shares, [self._hidden, 1 - self._hidden])
        first = np.clip(first - 1, 0, len(self.frame) - 2)
        return float(self.frame[first]), float(self.frame[np.clip(last, first + 1, len(self.frame) - 1)])

    def reach(self, odds: float) -> tuple[float, float]:
        """Where it is so many `odds` to 1 that no one lies beyond, if the hidden tails are exponential."""
        # The more that is hidden, the less is known of a tail's shape.
        stretch = max(math.log(odds * self.people) / -math.log(self._hidden), 1.1) * (1 + self._hidden) ** 2
        centre = self.quantile(0.5)
        low, high = (centre + stretch * (end - centre) for end in self.seen)
        return low, high

    @property
    def _hidden(self) -> float:
        return float(np.clip(VISIBLE * self._noise / self.people, 1e-9, 0.2))


def placed_risk_grid(rough: Rough, cells: int) -> Grid:
    """A third of the edges follow the predicted cases, a third the others, and a third the log odds."""
    (low, high), (first, last) = rough.seen, rough.reach(3)
    inside = (rough.frame >= low) & (rough.frame <= high)
    points, shares = rough.frame[inside], rough.shares[inside]
    chances = expit((points[1:] + points[:-1]) / 2)
    people = np.diff(np.concatenate([[0], shares[1:-1], [1]]))
    cases, others = (np.append(0, (people * each).cumsum()) for each in (chances, 1 - chances))
    mass = (cases / max(cases[-1], 1e-300) + others / max(others[-1], 1e-300)) / 2
    knots = np.concatenate([[min(first, low - 1e-6)], points, [max(last, high + 1e-6)]])
    # Edges that crowded round a tied value would leave it at the very end of a wide cell.
    window = int(np.ptp(np.searchsorted(mass, [0.1, 0.9]))) // 3 + 1
    smooth = np.append(0, uniform_filter1d(np.diff(mass), window).clip(0).cumsum())
    places = 2 * np.pad(smooth, 1, "edge") + (knots - knots[0]) / (knots[-1] - knots[0])
    edges = np.interp(np.linspace(0, places[-1], cells - 1), places, knots)
    return Grid(predictions=tuple(np.unique(edges).tolist()), cuts=_cuts(points, mass))


def _cuts(log_odds: F64, shares: F64) -> tuple[float, ...]:
    """The roundest probabilities that are well apart in `shares`."""
    places, cuts = np.interp(logit(_ROUND_PROBABILITIES), log_odds, shares), list[float]()
    free = abs(places - 0.5) < 0.5 - _CUTS_APART
    while free.any():
        cut = _ROUND_PROBABILITIES[free.argmax()]
        if len(cuts) > 3 and cut != float(f"{cut:.2g}"):
            break
        cuts.append(cut)
        free &= abs(places - places[free.argmax()]) > _CUTS_APART
    return tuple(cuts)
