"""A linear model's free parameters as one array, and its rows as those parameters see them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.base.buffers import F32, F64, Array
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.rows import Rows

# Features are made for so many values at a time.
_BATCH_VALUES = 2**22
# Under an epsilon it is the only penalty, since the noise sets how far the weights are shrunk.
LEAST_PENALTY = 1.0
# It would let the exact fit of a wide table overfit badly. So past a few columns, all together are
# expected to give an output this variance. Chosen with benchmarks/analyses/linear.py.
_FEW_COLUMNS, _PRIOR_VARIANCE = 30, 6.0


@dataclass(frozen=True)
class Design:
    """A point has a row for each effect: an intercept for each interval of time, then the features' weights.

    An effect is a class, the number, or a kind of event. Of two classes, the first has an output of 0.
    """

    model: Model

    @property
    def intervals(self) -> int:
        return self.model.task.intervals

    @property
    def effects(self) -> int:
        return self.model.task.outputs // self.intervals - self._pinned

    @property
    def width(self) -> int:
        return self.model.preprocessor.width

    @property
    def shape(self) -> tuple[int, int]:
        return self.effects, self.intervals + self.width

    @property
    def penalty(self) -> float:
        """Without an epsilon, of half the squared weights, as scikit-learn's `alpha` or `1 / C`."""
        return max((len(self.model.preprocessor.columns) - _FEW_COLUMNS) / _PRIOR_VARIANCE, LEAST_PENALTY)

    @cached_property
    def mean_square(self) -> float:
        """The mean squared norm of a 1 and a row's features, as far as the columns' statistics tell."""
        return 1 + sum(
            1 - each.missing_share**2
            if isinstance(each, NumberColumn)
            else sum(p - p * p for p in each.shares)
            for each in self.model.preprocessor.columns
        )

    def point(self, weights: Weights) -> F64:
        slopes = weights["output.weight"]
        both = np.hstack([weights[self._bias].reshape(len(slopes), -1), slopes], dtype=np.float64)
        return both[1:] - both[0] if self._pinned else both

    def weights(self, point: F64) -> Weights:
        both = np.pad(point, [(self._pinned, 0), (0, 0)]).astype(np.float32)
        intercepts, slopes = np.split(both, [self.intervals], axis=1)
        return self.model.architecture.start | {
            "output.weight": slopes.copy(),
            self._bias: intercepts.flatten(),
        }

    def outputs(self, point: F64, features: F64) -> F64:
        """In float64, and so not always with the bits of the model's own."""
        intercepts, slopes = np.split(point, [self.intervals], axis=1)
        free = (features @ slopes.T)[:, :, None] + intercepts
        return self.pinned(free.reshape(len(features), intercepts.size))

    def pinned(self, free: F64) -> F64:
        """All of each row's outputs, from the free ones."""
        return np.pad(free, [(0, 0), (self._pinned, 0)])

    def moved(self, point: F64, move: F64) -> F64:
        """`move` has one intercept for each effect, which all its intervals follow."""
        return point + np.repeat(move, [self.intervals] + [1] * self.width, axis=1)

    def free(self, by_output: Array) -> F64:
        """A value for each row and output, in the shape (rows, effects, intervals)."""
        return by_output[:, self._pinned :].reshape(len(by_output), self.effects, self.intervals)

    def examples(self, rows: Rows) -> Iterator[tuple[F32, Array]]:
        """The rows' features and targets, in batches."""
        for batch in rows.in_batches(self.width, _BATCH_VALUES):
            yield self.model.preprocessor.features(batch), self.model.task.targets(batch)

    @property
    def _pinned(self) -> int:
        return int(isinstance(self.model.task, Classes) and self.model.task.outputs == 2)

    @property
    def _bias(self) -> str:
        return "baseline.bias" if self.intervals > 1 else "output.bias"
