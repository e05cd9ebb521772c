"""A label that is a number."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hushgrad.analyses.metrics import exact_scores as exact
from hushgrad.analyses.metrics.from_sums import MetricSums, Predict
from hushgrad.analyses.metrics.grid import Grid
from hushgrad.analyses.metrics.number_sums import Numbers
from hushgrad.analyses.metrics.scores import Scores
from hushgrad.analyses.prediction.tasks.task import Task, scale_in
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.columns import MAX_DEVIATIONS
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range

_FURTHEST_TARGET = 1e4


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
        column = scale_in(statistics, self.label)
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

    def row_losses(self, outputs: F64, targets: Array) -> F64:
        return np.asarray(np.square(outputs[:, 0] - targets) / 2)

    def output_gradients(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(outputs - targets[:, None])

    def output_curvatures(self, outputs: Array, targets: Array) -> Array:
        return np.ones(outputs.shape)

    def scores(self, outputs: F64, rows: Rows) -> Scores:
        return {"r2": exact.r2(outputs[:, 0], self._standardised(rows))}

    def metric_sums(self, predict: Predict, grid: Grid | None = None) -> MetricSums:
        return Numbers(
            predict=predict, grid=grid, labels=self._standardised, centre=self.centre, scale=self.scale
        )

    def predictions(self, outputs: F64) -> dict[str, Array]:
        return {"prediction": outputs[:, 0] * self.scale + self.centre}

    def in_words(self) -> str:
        return f"the number {self.label!r}"

    prediction_in_words = in_words

    def stored(self) -> dict[str, Any]:
        return {"number": {"centre": self.centre, "scale": self.scale}}

    def _standardised(self, rows: Rows) -> F64:
        return (rows.numbers[self.label] - self.centre) / self.scale
