"""Scores, calibration, sensitivity and specificity, from nothing but sums over the test people."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, logsumexp

from hushgrad.analyses.metrics.results import Bin, Estimate, Scorecard, Threshold
from hushgrad.analyses.prediction.targets import NumberTarget
from hushgrad.analyses.prediction.tasks import risks
from hushgrad.analyses.query import Entry, Stage
from hushgrad.base.buffers import F64, I64
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.data.site_data import Predicted

# Bins of log odds. Finer ones would add more noise than they take bias from the AUC.
_EDGES = np.array([-5, -4, -3, -2.5, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4.0])
_BINS = len(_EDGES) + 1
_MIDDLES = expit((np.append(_EDGES[0] - 1, _EDGES) + np.append(_EDGES, _EDGES[-1] + 1)) / 2)
# Bins of a standardised number, which counts up to so many deviations.
_NUMBER_EDGES, _REACH = np.array([-1.25, -0.75, -0.25, 0.25, 0.75, 1.25]), 4.0
# With more classes, a histogram for each would drown the accuracy in noise.
_MOST_RANKED_CLASSES = 20
_RESAMPLES = 1000
# A figure is given only where it rests on a count this many deviations of the noise above 0.
_VISIBLE = 3.0


class Tallies(Stage[Predicted]):
    """Every value is from 0 to 1, so the variance of a sum over people is at most the sum itself."""

    def scorecard(self, total: F64, deviation: float, counted: bool = True) -> Scorecard:
        """`deviation` is that of the noise in each value. Unless `counted`, the total is not of people."""
        spread = np.sqrt(total.clip(0) + deviation**2)
        resampled = total + spread * np.random.default_rng(0).standard_normal((_RESAMPLES, len(total)))
        sums = np.split(np.vstack([total, resampled]), np.cumsum(self.widths)[:-1], axis=1)
        with np.errstate(all="ignore"):
            people, scores, bins, thresholds = self._read(sums, _VISIBLE * deviation)
        return Scorecard(
            scores=scores,
            people=max(people, 0.0) if counted else None,
            noisy=deviation > 0,
            calibration=tuple(bins),
            thresholds=tuple(thresholds),
        )

    @abstractmethod
    def _read(self, sums: list[F64], least: float) -> "_Read":
        """In each block the first line is the total, and the others are resamples of it."""


_Read = tuple[float, dict[str, Estimate], list[Bin], list[Threshold]]


def _estimate(values: F64, low: float = 0.0, high: float = 1.0) -> Estimate:
    values = np.nan_to_num(values, nan=low).clip(low, high)
    first, last = np.quantile(values[1:], [0.025, 0.975])
    return Estimate(float(values[0]), float(min(first, values[0])), float(max(last, values[0])))


def _visible(cells: F64, least: float) -> bool:
    """Whether the sum of the total's cells stands out from their noise."""
    return bool(cells[0].sum() > max(least * np.sqrt(cells[0].size), 1e-3))


def _bins(log_odds: F64) -> I64:
    return np.searchsorted(_EDGES, np.nan_to_num(log_odds))


def _in_order(lower: F64, higher: F64) -> F64:
    """How many pairs have the one from `higher` in a higher bin, along the last axis. A tie is half."""
    pairs: F64 = (higher * (lower.cumsum(-1) - lower / 2)).sum(-1)
    return pairs


def _area(others: F64, members: F64) -> F64:
    pairs: F64 = others.sum(-1) * members.sum(-1)
    return _in_order(others, members) / pairs


def _one_against_rest(rows: Predicted, label: int) -> list[Entry]:
    log_odds = rows.outputs[:, label] - logsumexp(np.delete(rows.outputs, label, axis=1), axis=1)
    return [Entry((rows.labels == label) * _BINS + _bins(log_odds))]


@dataclass(frozen=True)
class TwoClasses(Tallies):
    """One histogram of the predicted log odds for each class."""

    @property
    def widths(self) -> Sequence[int]:
        return [2 * _BINS]

    def entries(self, rows: Predicted) -> Iterator[Sequence[Entry]]:
        yield _one_against_rest(rows, 1)

    def _read(self, sums: list[F64], least: float) -> _Read:
        first, second = np.split(sums[0], 2, axis=1)
        people, half = sums[0].sum(1), int(np.searchsorted(_EDGES, 0)) + 1
        right = first[:, :half].sum(1) + second[:, half:].sum(1)
        scores = {"accuracy": _estimate(right / people)} if _visible(sums[0], least) else {}
        bins = [
            Bin(float(middle), _estimate(second[:, at] / cells.sum(1)), float(cells[0].sum()))
            for at, middle in enumerate(_MIDDLES)
            if _visible(cells := sums[0][:, at::_BINS], least)
        ]
        if not (_visible(first, least / 2) and _visible(second, least / 2)):
            return float(people[0]), scores, bins, []
        missed, cleared = (each.cumsum(1) / each.sum(1, keepdims=True) for each in (second, first))
        thresholds = [
            Threshold(float(expit(edge)), _estimate(1 - missed[:, at]), _estimate(cleared[:, at]))
            for at, edge in enumerate(_EDGES)
        ]
        return float(people[0]), scores | {"auc": _estimate(_area(first, second))}, bins, thresholds


@dataclass(frozen=True)
class ManyClasses(Tallies):
    """The counts of wrong and right predictions; then histograms of each of `ranked` classes and the rest."""

    ranked: int

    @property
    def widths(self) -> Sequence[int]:
        return [2, *[2 * _BINS] * self.ranked]

    def entries(self, rows: Predicted) -> Iterator[Sequence[Entry]]:
        yield [Entry((rows.outputs.argmax(1) == rows.labels).astype(np.int64))]
        yield from (_one_against_rest(rows, label) for label in range(self.ranked))

    def _read(self, sums: list[F64], least: float) -> _Read:
        counts, *histograms = sums
        scores = {"accuracy": _estimate(counts[:, 1] / counts.sum(1))} if _visible(counts, least) else {}
        halves = [np.split(histogram, 2, axis=1) for histogram in histograms]
        if areas := [_area(*pair) for pair in halves if all(_visible(half, least) for half in pair)]:
            scores["auc"] = _estimate(np.mean(areas, axis=0))
        return float(counts[0].sum()), scores, [], []


@dataclass(frozen=True)
class Numbers(Tallies):
    """Four sums: of 1, the label, its square and the squared error. Then, for each bin of the prediction,
    the sums of 1, the label and the prediction. All are moved and scaled to lie from 0 to 1."""

    target: NumberTarget

    @property
    def widths(self) -> Sequence[int]:
        return [1, 1, 1, 1, *[len(_NUMBER_EDGES) + 1] * 3]

    def entries(self, rows: Predicted) -> Iterator[Sequence[Entry]]:
        labels, predicted = (
            np.nan_to_num(each / _REACH).clip(-1, 1)
            for each in (rows.labels.astype(float), rows.outputs[:, 0])
        )
        overall = (1.0, (labels + 1) / 2, labels**2, np.square(labels - predicted).clip(0, 1))
        yield from ([Entry(0, values)] for values in overall)
        bins = np.searchsorted(_NUMBER_EDGES, predicted * _REACH)
        yield from ([Entry(bins, values)] for values in (1.0, (labels + 1) / 2, (predicted + 1) / 2))

    def _read(self, sums: list[F64], least: float) -> _Read:
        people, label, square, error, counts, labels, predicted = sums
        # Counts are held at their totals, since the sums that they divide move with them.
        variance = square[:, 0] - people[0, 0] * (2 * label[0, 0] / people[0, 0] - 1) ** 2
        r2 = {"r2": _estimate(1 - error[:, 0] / variance, -1)} if _visible(variance[:, None], least) else {}
        low, high = self._values(np.array([0.0, 1.0]))
        bins = [
            Bin(
                float(self._values(predicted[:1, at] / count)[0]),
                _estimate(self._values(labels[:, at] / count), low, high),
                float(count),
            )
            for at, count in enumerate(counts[0])
            if _visible(counts[:, at, None], _REACH * least)
        ]
        return float(people[0, 0]), r2, bins, []

    def _values(self, scaled: F64) -> F64:
        return self.target.decode(((2 * scaled - 1) * _REACH).astype(np.float32))


@dataclass(frozen=True)
class Times(Tallies):
    """One histogram of the risk for each number of intervals survived, with the event next or without."""

    intervals: int

    @property
    def widths(self) -> Sequence[int]:
        return [2 * (self.intervals + 1) * _BINS]

    def entries(self, rows: Predicted) -> Iterator[Sequence[Entry]]:
        survived, event = rows.labels.T
        yield [
            Entry(
                (event * (self.intervals + 1) + survived) * _BINS + _bins(logit(risks(rows.outputs)[:, -1]))
            )
        ]

    def _read(self, sums: list[F64], least: float) -> _Read:
        cells = sums[0].reshape(-1, 2, self.intervals + 1, _BINS)
        events = cells[:, 1, :-1]
        # Those who got through each interval.
        lasted = np.flip(np.flip(cells.sum(1), 1).cumsum(1), 1)[:, 1:]
        share = _in_order(lasted, events).sum(1) / (lasted.sum(2) * events.sum(2)).sum(1)
        scores = {"concordance": _estimate(share)} if _visible(events, least) else {}
        # Kaplan and Meier's estimate, in each bin.
        observed = 1 - (1 - events / np.maximum(events + lasted, 1)).prod(1)
        bins = [
            Bin(float(middle), _estimate(observed[:, at]), float(cells[0, ..., at].sum()))
            for at, middle in enumerate(_MIDDLES)
            if _visible(cells[..., at], least)
        ]
        return float(cells[0].sum()), scores, bins, []


def tallies_for(recipe: Recipe) -> Tallies:
    if recipe.time:
        return Times(recipe.outputs)
    if recipe.number:
        return Numbers(recipe.number)
    classes = recipe.outputs
    return TwoClasses() if classes == 2 else ManyClasses(classes if classes <= _MOST_RANKED_CLASSES else 0)
