"""Scores, calibration, sensitivity and specificity, from nothing but sums over the test people."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, logit, logsumexp

from hushgrad.analyses.metrics.scores import Bin, Estimate, Metrics, Threshold
from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.rowwise import softmax
from hushgrad.data.rows import Rows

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


class Predicted(NamedTuple):
    """A model's outputs beside the task's targets."""

    outputs: F64
    labels: Array


Predict: TypeAlias = Callable[[Rows], Predicted]


def hazards(outputs: Array, causes: int) -> F64:
    """For each row, cause and interval, the chance of that event for someone still at risk."""
    odds = outputs.reshape(len(outputs), causes, outputs.shape[1] // causes).transpose(0, 2, 1)
    with_none = np.concatenate([odds, np.zeros_like(odds[..., :1])], axis=2)
    chances = softmax(with_none.reshape(-1, causes + 1)).reshape(with_none.shape)
    return chances[..., :-1].transpose(0, 2, 1)


def risks(outputs: F64, causes: int) -> F64:
    """The cumulative incidence of the event by the end of each interval."""
    return _incidence(hazards(outputs, causes))


def _incidence(rates: F64) -> F64:
    """Aalen and Johansen's sum, from hazards by cause (the event first) and interval."""
    free = np.cumprod(1 - rates.sum(1), axis=1)
    before = np.concatenate([np.ones_like(free[:, :1]), free[:, :-1]], axis=1)
    return np.asarray((before * rates[:, 0]).cumsum(axis=1))


@dataclass(frozen=True)
class MetricSums(BlockQuery):
    """Every value is from 0 to 1, so the variance of a sum over people is at most the sum itself."""

    predict: Predict

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        return self._entries(self.predict(rows))

    def metrics(self, total: F64, deviation: float, counted: bool = True) -> Metrics:
        """`deviation` is that of the noise in each value. Unless `counted`, the total is not of people."""
        spread = np.sqrt(total.clip(0) + deviation**2)
        resampled = total + spread * np.random.default_rng(0).standard_normal((_RESAMPLES, len(total)))
        sums = np.split(np.vstack([total, resampled]), np.cumsum(self.widths)[:-1], axis=1)
        with np.errstate(all="ignore"):
            people, scores, bins, thresholds = self._read(sums, _VISIBLE * deviation)
        return Metrics(
            scores=scores,
            people=max(people, 0.0) if counted else None,
            noisy=deviation > 0,
            calibration=tuple(bins),
            thresholds=tuple(thresholds),
        )

    @abstractmethod
    def _entries(self, rows: Predicted) -> Iterator[Sequence[Entry]]: ...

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
class TwoClasses(MetricSums):
    """One histogram of the predicted log odds for each class."""

    @property
    def widths(self) -> Sequence[int]:
        return [2 * _BINS]

    def _entries(self, rows: Predicted) -> Iterator[Sequence[Entry]]:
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
class ManyClasses(MetricSums):
    """The counts of wrong and right predictions; then histograms of each class and the rest."""

    classes: int

    @property
    def ranked(self) -> int:
        return self.classes if self.classes <= _MOST_RANKED_CLASSES else 0

    @property
    def widths(self) -> Sequence[int]:
        return [2, *[2 * _BINS] * self.ranked]

    def _entries(self, rows: Predicted) -> Iterator[Sequence[Entry]]:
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
class Numbers(MetricSums):
    """Four sums: of 1, the label, its square and the squared error. Then, for each bin of the prediction,
    the sums of 1, the label and the prediction. All are moved and scaled to lie from 0 to 1."""

    centre: float
    scale: float

    @property
    def widths(self) -> Sequence[int]:
        return [1, 1, 1, 1, *[len(_NUMBER_EDGES) + 1] * 3]

    def _entries(self, rows: Predicted) -> Iterator[Sequence[Entry]]:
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
        return (2 * scaled - 1) * _REACH * self.scale + self.centre


@dataclass(frozen=True)
class Times(MetricSums):
    """A histogram of the risk for each status and number of intervals survived; then one for each entry."""

    intervals: int
    causes: int
    delayed: bool

    @property
    def widths(self) -> Sequence[int]:
        cells = (self.intervals + 1) * _BINS
        return [(1 + self.causes) * cells, *[cells] * self.delayed]

    def _entries(self, rows: Predicted) -> Iterator[Sequence[Entry]]:
        first, survived, status = rows.labels.T
        bins = _bins(logit(risks(rows.outputs, self.causes)[:, -1].clip(0, 1)))
        yield [Entry((status * (self.intervals + 1) + survived) * _BINS + bins)]
        if self.delayed:
            yield [Entry(first * _BINS + bins)]

    def _read(self, sums: list[F64], least: float) -> _Read:
        cells = sums[0].reshape(-1, 1 + self.causes, self.intervals + 1, _BINS)
        ended, events = cells[:, 1:, :-1], cells[:, 1, :-1]
        leaving = cells.sum(1) - (sums[1].reshape(-1, self.intervals + 1, _BINS) if self.delayed else 0)
        # Those who had entered, and got through each interval.
        lasted = np.flip(np.flip(leaving, 1).cumsum(1), 1)[:, 1:]
        share = _in_order(lasted, events).sum(1) / (lasted.sum(2) * events.sum(2)).sum(1)
        scores = {"concordance": _estimate(share)} if _visible(events, least) else {}
        observed = _incidence(ended / np.maximum(ended.sum(1) + lasted, 1)[:, None])[:, -1]
        bins = [
            Bin(float(middle), _estimate(observed[:, at]), float(cells[0, ..., at].sum()))
            for at, middle in enumerate(_MIDDLES)
            if _visible(cells[..., at], least)
        ]
        return float(cells[0].sum()), scores, bins, []
