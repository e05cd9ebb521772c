"""A task's loss, as trees see it: by the few effects that a leaf adds to a row's outputs."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from hushgrad.analyses.metrics.from_sums import hazards
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.base.buffers import F64, Array
from hushgrad.base.lazy_scipy import expit
from hushgrad.base.rowwise import softmax
from hushgrad.data.rows import Rows

_targets: WeakKeyDictionary[Rows, tuple[str, Array]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Objective:
    """Two classes have one effect, the log odds, and more have one each. So has each kind of event."""

    task: Task

    @property
    def binary(self) -> bool:
        return isinstance(self.task, Classes) and self.task.outputs == 2

    @property
    def width(self) -> int:
        """The number of effects."""
        return 1 if self.binary else self.task.outputs // self.task.intervals

    @property
    def baseline(self) -> int:
        """How many outputs have a level of their own, which no tree can move: the intervals of time."""
        return self.task.outputs if self.task.intervals > 1 else 0

    @property
    def overlap(self) -> float:
        """How much further than alone an effect's Newton step goes, when the other classes' take theirs."""
        return self.width / (self.width - 1) if isinstance(self.task, Classes) and not self.binary else 1.0

    def targets(self, rows: Rows) -> Array:
        """The task's. They are kept for the next step."""
        if _targets.get(rows, ("",))[0] != (key := repr(self.task)):
            _targets[rows] = key, self.task.targets(rows)
        return _targets[rows][1]

    def stored(self, effects: F64) -> F64:
        """As a forest's values."""
        return effects * [-0.5, 0.5] if self.binary else effects

    def effects(self, stored: F64) -> F64:
        """The inverse of `stored`."""
        return stored[..., 1:] - stored[..., :1] if self.binary else stored

    def outputs(self, effects: F64, bias: F64) -> F64:
        return np.asarray(self.stored(effects).repeat(self.task.intervals, axis=1) + bias)

    def by_output(self, effects: F64, bias: F64, targets: Array) -> tuple[F64, F64]:
        """Each row's gradient and curvature."""
        outputs = self.outputs(effects, bias)
        return self.task.output_gradients(outputs, targets), self.task.output_curvatures(outputs, targets)

    def derivatives(self, effects: F64, bias: F64, targets: Array) -> tuple[F64, F64]:
        """The same, by effect."""
        if self.binary:
            chances = expit(effects + self.effects(bias))
            return chances - targets[:, None], chances * (1 - chances)
        shape = len(effects), self.width, self.task.intervals
        gradients, curvatures = (
            each.reshape(shape).sum(axis=2) for each in self.by_output(effects, bias, targets)
        )
        return gradients, curvatures

    def bounded(self, effects: F64, bias: F64, targets: Array, reach: float) -> F64:
        """Each row's gradient, over the longest that any outcome would give it, or for a number over `reach`.

        The norm is at most 1. It is cut to that for a number, and seldom for a time.
        """
        gradients, _ = self.derivatives(effects, bias, targets)
        longest: F64 | float = reach
        if self.binary:
            return np.asarray(gradients / np.maximum(abs(gradients), 1 - abs(gradients)))
        if isinstance(self.task, Classes):
            chances = softmax(self.outputs(effects, bias))
            longest = np.sqrt((chances**2).sum(axis=1) + 1 - 2 * chances.min(axis=1))[:, None]
        elif isinstance(self.task, Time):
            longest = hazards(self.outputs(effects, bias), self.width).sum(axis=(1, 2)).clip(1, 2)[:, None]
        return np.asarray(gradients / np.maximum(longest, np.sqrt((gradients**2).sum(axis=1))[:, None]))

    def usual_squares(self) -> F64:
        """By effect, about the mean square of `bounded` before anything is learnt."""
        if not isinstance(self.task, Classes | Time):
            return np.full(1, 0.25)
        shares = np.array(self.task.shares)
        if isinstance(self.task, Time):
            start = self.task.start()
            assert start is not None  # it has its shares
            return np.asarray(expit(start).reshape(self.width, -1).sum(axis=1) / 2 * 0.8)
        return np.asarray(shares.min(keepdims=True) * 1.2 if self.binary else shares * (1 - shares))

    def largest_gradient(self) -> float:
        """What hardly any row's gradient is longer than, unless the label is a number."""
        if isinstance(self.task, Time):
            return 1 + 2 * float(self.usual_squares().sum())
        return 1.0 if self.binary else 2**0.5
