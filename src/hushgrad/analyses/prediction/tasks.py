"""The three tasks: classes, a number, and a time to an event. All that differs between them is here."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit

from hushgrad.analyses.follow_up import CENSORED, EVENT, UNUSABLE, FollowUp
from hushgrad.analyses.metrics import exact, from_sums
from hushgrad.analyses.metrics.from_sums import MetricSums, Predict, risks
from hushgrad.analyses.metrics.scores import Scores
from hushgrad.base.buffers import F64, Array
from hushgrad.base.rowwise import softmax
from hushgrad.data.preprocess.columns import MAX_DEVIATIONS, CategoryColumn, NumberColumn
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range

# Enough steps to follow a survival curve, and few enough that each sees some events.
INTERVALS = 10
# They end this many deviations above the mean time, which covers 95% of most cohorts.
_HORIZON_DEVIATIONS = 2.0
_CLASSES_SHOWN = 10
_FURTHEST_TARGET = 1e4


@dataclass(frozen=True)
class Task(ABC):
    """What a model predicts. A row's error is the norm of its loss's gradient by the model's outputs.

    Attributes:
        score_names: Its scores, the chief one first.
        usual_error: What most rows' errors stay under, once the model is trained.
        largest_error: What hardly any row's error passes.
        curvature: About the most that an error grows as the outputs move by 1.
    """

    score_names: ClassVar[tuple[str, ...]]
    usual_error: ClassVar[float] = math.sqrt(0.5)
    largest_error: ClassVar[float] = math.sqrt(2)
    curvature: ClassVar[float] = 0.5

    label: str

    @property
    def columns(self) -> list[str]:
        """Those whose statistics it needs."""
        return [self.label]

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers a model puts out for a row."""

    @property
    def intervals(self) -> int:
        """How many outputs share one effect of the features."""
        return 1

    @abstractmethod
    def fitted(self, statistics: Statistics) -> Self:
        """With what the statistics say of the label."""

    @abstractmethod
    def usable(self, rows: Rows) -> Array:
        """Whether each row has a label."""

    @abstractmethod
    def targets(self, rows: Rows) -> Array:
        """The labels, as the loss takes them."""

    @abstractmethod
    def loss(self, outputs: Any, targets: Any) -> Any:
        """The sum over rows, of PyTorch tensors."""

    @abstractmethod
    def output_gradients(self, outputs: Array, targets: Array) -> Array:
        """The gradient of `loss` by the outputs, in NumPy."""

    @abstractmethod
    def scores(self, outputs: F64, rows: Rows) -> Scores: ...

    @abstractmethod
    def metric_sums(self, predict: Predict) -> MetricSums:
        """The sums over test people that give the scores."""

    @abstractmethod
    def predictions(self, outputs: F64) -> dict[str, Array]:
        """The columns that `predict` writes."""

    @abstractmethod
    def contrasts(self, weights: F64) -> tuple[list[str], F64, bool]:
        """A linear model's effects: their headings, their values, and whether they are logarithms of odds."""

    @abstractmethod
    def in_words(self) -> str: ...

    @abstractmethod
    def prediction_in_words(self) -> str:
        """Which figure the report's calibration is of."""

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """Its fields in a model file."""

    def start(self) -> F64 | None:
        """The outputs of a model that knows only how common each label is, if that is known."""
        return None

    def informative(self, rows: Rows) -> int:
        """How many of these rows, which all have a label, a score's precision rests on."""
        return len(rows)


@dataclass(frozen=True)
class Classes(Task):
    names: tuple[str, ...]
    shares: tuple[float, ...] = ()
    score_names = ("auc", "accuracy")

    @property
    def outputs(self) -> int:
        return len(self.names)

    def fitted(self, statistics: Statistics) -> Self:
        return replace(self, shares=_shares(statistics, self.label))

    def usable(self, rows: Rows) -> Array:
        return rows.levels(self.label, self.names) >= 0

    def targets(self, rows: Rows) -> Array:
        return rows.levels(self.label, self.names).clip(0)

    def loss(self, outputs: Any, targets: Any) -> Any:
        return -outputs.log_softmax(1).gather(1, targets[:, None]).sum()

    def output_gradients(self, outputs: Array, targets: Array) -> Array:
        errors = softmax(outputs)
        errors[np.arange(len(targets)), targets] -= 1
        return errors

    def scores(self, outputs: F64, rows: Rows) -> Scores:
        labels = rows.levels(self.label, self.names)
        return {"accuracy": exact.accuracy(outputs, labels), "auc": exact.auc(outputs, labels)}

    def metric_sums(self, predict: Predict) -> MetricSums:
        return (
            from_sums.TwoClasses(predict)
            if self.outputs == 2
            else from_sums.ManyClasses(predict, self.outputs)
        )

    def predictions(self, outputs: F64) -> dict[str, Array]:
        chances = softmax(outputs).astype(np.float32)
        columns = {f"probability_{name}": each for name, each in zip(self.names, chances.T, strict=True)}
        return {"prediction": np.array(self.names, object)[chances.argmax(axis=1)], **columns}

    def contrasts(self, weights: F64) -> tuple[list[str], F64, bool]:
        first, *others = self.names
        return [f"Odds of {name!r} against {first!r}" for name in others], weights[1:] - weights[0], True

    def in_words(self) -> str:
        few = self.outputs <= _CLASSES_SHOWN
        return f"{self.label!r} ({' or '.join(map(repr, self.names)) if few else f'{self.outputs} classes'})"

    def prediction_in_words(self) -> str:
        return f"the probability of {self.names[-1]!r}"

    def stored(self) -> dict[str, Any]:
        return {"classes": self.names, "class_shares": self.shares}

    def informative(self, rows: Rows) -> int:
        return len(rows) - int(np.bincount(self.targets(rows), minlength=1).max())

    def start(self) -> F64 | None:
        return np.log(self.shares) - np.log(self.shares).mean() if self.shares else None


@dataclass(frozen=True)
class Number(Task):
    """A model's one output stands for `(label - centre) / scale`. Training holds labels in `range`."""

    centre: float = 0.0
    scale: float = 1.0
    range: Range | None = field(default=None, compare=False)
    score_names = ("r2",)
    usual_error = 1.0
    largest_error = 3.0
    curvature = 1.0

    def __post_init__(self) -> None:
        if not (math.isfinite(self.centre) and 0 < self.scale < math.inf):
            raise ValueError("a numeric label needs a finite centre and a scale above 0")

    @property
    def outputs(self) -> int:
        return 1

    def fitted(self, statistics: Statistics) -> Self:
        column = _number(statistics, self.label)
        return replace(self, centre=column.centre, scale=column.scale, range=column.range)

    def refitted(self, intercept: float, slope: float) -> Self:
        """So that an output stands for what `intercept + slope * output` did."""
        return replace(self, centre=self.centre + intercept * self.scale, scale=slope * self.scale)

    @property
    def limits(self) -> Range:
        """The lowest and highest target. They keep a heavy tail, but not a typing error."""
        if self.range is None:
            return -MAX_DEVIATIONS, MAX_DEVIATIONS
        low, high = ((end - self.centre) / self.scale for end in self.range)
        return min(max(low, -_FURTHEST_TARGET), -1), max(min(high, _FURTHEST_TARGET), 1)

    def usable(self, rows: Rows) -> Array:
        return ~np.isnan(rows.numbers[self.label])

    def targets(self, rows: Rows) -> Array:
        return np.nan_to_num(self._standardised(rows)).clip(*self.limits).astype(np.float32)

    def loss(self, outputs: Any, targets: Any) -> Any:
        return (outputs[:, 0] - targets).square().sum() / 2

    def output_gradients(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(outputs - targets[:, None])

    def scores(self, outputs: F64, rows: Rows) -> Scores:
        return {"r2": exact.r2(outputs[:, 0], self._standardised(rows))}

    def metric_sums(self, predict: Predict) -> MetricSums:
        return from_sums.Numbers(predict, self.centre, self.scale)

    def predictions(self, outputs: F64) -> dict[str, Array]:
        return {"prediction": outputs[:, 0] * self.scale + self.centre}

    def contrasts(self, weights: F64) -> tuple[list[str], F64, bool]:
        return [f"Change in {self.label!r}"], weights * self.scale, False

    def in_words(self) -> str:
        return f"the number {self.label!r}"

    prediction_in_words = in_words

    def stored(self) -> dict[str, Any]:
        return {"number": {"centre": self.centre, "scale": self.scale}}

    def _standardised(self, rows: Rows) -> F64:
        return (rows.numbers[self.label] - self.centre) / self.scale


@dataclass(frozen=True)
class Time(Task):
    """Time from `origin` on is cut into intervals that end at `ends`, and a model gives each one's hazard.

    An output is the log odds of the event in one interval, for someone still at risk. With competing events,
    as many outputs again are for any of those.
    """

    follow_up: FollowUp
    ends: Sequence[float] = tuple(range(1, INTERVALS + 1))
    shares: tuple[float, ...] = ()
    origin: float = 0.0
    score_names = ("concordance",)
    usual_error = 1.0

    def __post_init__(self) -> None:
        if not self.ends or not all(
            early < late < math.inf for early, late in pairwise((self.origin, *self.ends))
        ):
            raise ValueError("intervals of time must end at finite times that rise")

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.follow_up.event, self.label, self.follow_up.entry) if name]

    @property
    def causes(self) -> int:
        return 2 if self.follow_up.competing else 1

    @property
    def intervals(self) -> int:
        return len(self.ends)

    @property
    def outputs(self) -> int:
        return self.causes * self.intervals

    def fitted(self, statistics: Statistics) -> Self:
        times = _number(statistics, self.label)
        horizon = max(times.centre, 0) + _HORIZON_DEVIATIONS * times.scale
        origin = 0.0
        if self.follow_up.entry:
            # Where people enter late, as when the time is their age, nothing is known of the hazard before.
            entries = _number(statistics, self.follow_up.entry)
            if _HORIZON_DEVIATIONS * entries.scale < entries.centre < horizon:
                origin = entries.centre - entries.scale
        ends = [origin + (horizon - origin) * (index + 1) / INTERVALS for index in range(INTERVALS)]
        return replace(self, ends=ends, shares=_shares(statistics, self.follow_up.event), origin=origin)

    def usable(self, rows: Rows) -> Array:
        return np.asarray(self.follow_up.spells(rows).status != UNUSABLE)

    def targets(self, rows: Rows) -> Array:
        """For each row: its first interval at risk, the one after the last that it survived, and its status.

        Someone is in an interval if they are followed at its middle, or have an event in it. An event after
        the last interval counts as surviving them all.
        """
        (entry, time, status), ends = self.follow_up.spells(rows), np.asarray(self.ends)
        middles = (ends + np.append(self.origin, ends[:-1])) / 2
        status = np.where(time < self.origin, CENSORED, status)
        survived = np.where(status > CENSORED, np.searchsorted(ends, time), np.searchsorted(middles, time))
        first = np.minimum(np.searchsorted(middles, entry), survived)
        return np.stack([first, survived, status.clip(0) * (survived < len(ends))], axis=1)

    def loss(self, outputs: Any, targets: Any) -> Any:
        odds = outputs.unflatten(1, (self.causes, self.intervals))
        places = outputs.new_ones(self.intervals).cumsum(0) - 1
        at_risk, ended = self._exposure(targets, places)
        happened = sum(
            (ended * (targets[:, 2:] == EVENT + cause) * odds[:, cause]).sum() for cause in range(self.causes)
        )
        return (at_risk * odds.logsumexp(1).logaddexp(odds.new_zeros(()))).sum() - happened

    def output_gradients(self, outputs: Array, targets: Array) -> Array:
        at_risk, ended = self._exposure(targets, np.arange(self.intervals))
        happened = ended[:, None] & (targets[:, 2:] == EVENT + np.arange(self.causes))[:, :, None]
        errors: Array = at_risk[:, None] * from_sums.hazards(outputs, self.causes) - happened
        return errors.reshape(outputs.shape)

    def scores(self, outputs: F64, rows: Rows) -> Scores:
        entry, time, status = self.follow_up.spells(rows)
        return {
            "concordance": exact.concordance(risks(outputs, self.causes)[:, -1], time, status == EVENT, entry)
        }

    def metric_sums(self, predict: Predict) -> MetricSums:
        return from_sums.Times(predict, self.intervals, self.causes, self.follow_up.entry is not None)

    def predictions(self, outputs: F64) -> dict[str, Array]:
        by_end = zip(self.ends, risks(outputs, self.causes).astype(np.float32).T, strict=True)
        return {f"risk_by_{end:.6g}": column for end, column in by_end}

    def contrasts(self, weights: F64) -> tuple[list[str], F64, bool]:
        return ["Odds of the event in an interval"], weights[:1], True

    def in_words(self) -> str:
        return self.follow_up.in_words()

    def prediction_in_words(self) -> str:
        risk = f"the risk of the event by {self.label} = {self.ends[-1]:,.4g}"
        return f"{risk}, for someone with none by {self.origin:,.4g}" if self.origin else risk

    def stored(self) -> dict[str, Any]:
        own = self.follow_up
        time = {"event": own.event, "event_value": own.event_value, "entry": own.entry, "ends": self.ends}
        return {"classes": own.values, "class_shares": self.shares, "time": time | {"origin": self.origin}}

    def start(self) -> F64 | None:
        if not self.shares:
            return None
        event = self.shares[self.follow_up.values.index(self.follow_up.event_value)]
        shares = np.array([event, sum(self.shares[1:]) - event][: self.causes])
        # The average person is followed for about half of the intervals.
        return np.repeat(logit(shares / (self.intervals / 2)), self.intervals)

    def informative(self, rows: Rows) -> int:
        return int((self.follow_up.spells(rows).status == EVENT).sum())

    @staticmethod
    def _exposure(targets: Any, places: Any) -> tuple[Any, Any]:
        """In which intervals each row is at risk, and in which it has an event of any kind."""
        first, survived, status = targets[:, :1], targets[:, 1:2], targets[:, 2:]
        ended = (places == survived) & (status > CENSORED)
        return ((places >= first) & (places < survived)) | ended, ended


def stored_task(fields: dict[str, Any]) -> Task:
    """The inverse of `Task.stored`. Anything malformed raises ValueError, TypeError or KeyError."""
    label, classes, shares = (
        fields["label"],
        tuple(fields.get("classes", ())),
        tuple(fields.get("class_shares", ())),
    )
    if time := fields.get("time"):
        follow_up = FollowUp(label, time["event"], classes, time["event_value"], time["entry"])
        return Time(label, follow_up, time["ends"], shares, time.get("origin", 0.0))
    return Number(label, **fields["number"]) if fields.get("number") else Classes(label, classes, shares)


def _shares(statistics: Statistics, name: str) -> tuple[float, ...]:
    """None is 0, since a model starts from their logarithms."""
    column = statistics.columns[name]
    assert isinstance(column, CategoryColumn)  # an outcome's values are declared
    shares = np.maximum(column.shares, 0.5 / max(statistics.people or 1e6, 1))
    return tuple((shares / shares.sum()).tolist())


def _number(statistics: Statistics, name: str) -> NumberColumn:
    column = statistics.columns[name]
    assert isinstance(column, NumberColumn)  # statistics follow the schema
    return column
