"""What a task decides: its targets, loss, scores and predictions."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hushgrad.analyses.metrics.from_sums import MetricSums, Predict
from hushgrad.analyses.metrics.grid import Grid
from hushgrad.analyses.metrics.scores import Scores
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows


@dataclass(frozen=True)
class Task(ABC):
    """What a model predicts. A row's error is the norm of its loss's gradient by the model's outputs.

    Attributes:
        usual_error: What most rows' errors stay under, once the model is trained.
        largest_error: What hardly any row's error passes.
        curvature: About the most that an error grows as the outputs move by 1.
    """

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
    @abstractmethod
    def score_names(self) -> tuple[str, ...]:
        """The scores by which its models are compared, the chief one first."""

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
    def row_losses(self, outputs: F64, targets: Array) -> F64:
        """The terms of `loss`, in NumPy."""

    @abstractmethod
    def output_gradients(self, outputs: Array, targets: Array) -> Array:
        """The gradient of `loss` by the outputs, in NumPy."""

    @abstractmethod
    def output_curvatures(self, outputs: Array, targets: Array) -> Array:
        """The second derivative of `loss` by each output: the diagonal of a row's Hessian."""

    @abstractmethod
    def scores(self, outputs: F64, rows: Rows) -> Scores: ...

    @abstractmethod
    def metric_sums(self, predict: Predict, grid: Grid | None = None) -> MetricSums:
        """The sums over test people that give the scores. `grid` is where they placed their cells, if so."""

    @abstractmethod
    def predictions(self, outputs: F64) -> dict[str, Array]:
        """The columns that `predict` writes."""

    @abstractmethod
    def in_words(self) -> str: ...

    @abstractmethod
    def prediction_in_words(self) -> str:
        """Which figure the report's calibration is of."""

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """Its fields in a model file."""

    def chief_score(self, outputs: F64, rows: Rows) -> float | None:
        return self.scores(outputs, rows)[self.score_names[0]]

    def start(self) -> F64 | None:
        """The outputs of a model that knows only how common each label is, if that is known."""
        return None

    def informative(self, rows: Rows) -> int:
        """How many of these rows, which all have a label, a score's precision rests on."""
        return len(rows)


def shares_in(statistics: Statistics, name: str) -> tuple[float, ...]:
    """None is 0, or less than its noise: a model starts from their logarithms, and cannot climb far."""
    column = statistics.columns[name]
    assert isinstance(column, CategoryColumn)  # an outcome's values are declared
    hidden = np.fmin(statistics.share_noise, 0.5 / len(column.shares))
    shares = np.maximum(column.shares, max(0.5 / max(statistics.people or 1e6, 1), hidden))
    return tuple((shares / shares.sum()).tolist())


def scale_in(statistics: Statistics, name: str) -> NumberColumn:
    column = statistics.columns[name]
    assert isinstance(column, NumberColumn)  # statistics follow the schema
    return column
