"""Fits the mean and the slope of a private model of a number again, on labels that keep their tail.

Clipping cuts most off the gradients of the largest labels, so a model of costs would predict too little, and
would tell people apart too little.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Total
from hushgrad.analyses.metrics.from_sums import Predict
from hushgrad.analyses.prediction.learner import Learner, Steps, training_step
from hushgrad.analyses.prediction.settings import PredictionFindings as Findings
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.base.buffers import F64
from hushgrad.data.rows import Rows

# In deviations of the label. Few outputs pass it.
_FURTHEST_OUTPUT = 2.0
# Outputs are weighed up to this many of their own deviations from their mean.
_REACH = 2.0
# A correction that is under the root of this many deviations of its noise is left out.
_DOUBT = 3.0
_LEAST_SLOPE, _MOST_SLOPE = 0.5, 3.0


def refit_steps(learner: Learner, spends: tuple[int, int], people: Callable[[Findings], float]) -> Steps:
    """The two steps, which leave their result in the findings' `line`. `people` gives a noisy count."""

    def outputs(findings: Findings) -> Outputs:
        return Outputs(learner.predict(findings))

    def residuals(findings: Findings) -> Residuals:
        task = learner.model(findings).task
        assert isinstance(task, Number)
        return Residuals(learner.predict(findings), max(map(abs, task.limits)), *findings.outputs)

    def with_outputs(findings: Findings, total: Total) -> Findings:
        moments = outputs(findings).moments(total.values, total.deviation, people(findings))
        return structs.replace(findings, outputs=moments)

    def with_line(findings: Findings, total: Total) -> Findings:
        line = residuals(findings).line(total.values, total.deviation, people(findings))
        return structs.replace(findings, line=line)

    sums = "The sums of the predictions and of their squares"
    gap = "How far the predictions are from the labels"
    return [
        training_step(leaves=sums, ask=outputs, conclude=with_outputs, spend=spends[0]),
        training_step(leaves=gap, ask=residuals, conclude=with_line, spend=spends[1]),
    ]


@dataclass(frozen=True)
class Outputs(BlockQuery):
    """With `t` the output over its furthest, `(t, t^2)`."""

    predict: Predict
    widths = (2,)
    norm = math.sqrt(2)

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        t = (self.predict(rows).outputs[:, 0] / _FURTHEST_OUTPUT).clip(-1, 1)
        yield [Entry(0, t), Entry(1, t * t)]

    def moments(self, total: F64, deviation: float, people: float) -> tuple[float, float]:
        """The outputs' mean, and their standard deviation, which is kept above the noise in it."""
        mean = float(np.clip(total[0] / people, -1, 1))
        variance = max(float(total[1]) / people - mean**2, deviation / people, 1e-12)
        return _FURTHEST_OUTPUT * mean, _FURTHEST_OUTPUT * math.sqrt(variance)


@dataclass(frozen=True)
class Residuals(BlockQuery):
    """The residual over its `largest`, and that times the output's place between -1 and 1."""

    predict: Predict
    largest: float
    mean: float
    spread: float
    widths = (2,)
    norm = math.sqrt(2)

    def __post_init__(self) -> None:
        if not (math.isfinite(self.mean) and 0 < self.spread < math.inf and 0 < self.largest < math.inf):
            raise ValueError("the outputs need a finite mean, and a spread above 0")

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        outputs, labels = self.predict(rows)
        residuals = ((labels - outputs[:, 0]) / self.largest).clip(-1, 1)
        places = ((outputs[:, 0] - self.mean) / (_REACH * self.spread)).clip(-1, 1)
        yield [Entry(0, residuals), Entry(1, residuals * places)]

    def line(self, total: F64, deviation: float, people: float) -> tuple[float, float]:
        """The intercept and slope of the labels on the outputs. What noise could explain is left out."""
        shrunk = total * (1 - _DOUBT * deviation**2 / np.square(total).clip(1e-300)).clip(0)
        shift, tilt = shrunk * self.largest / people
        # For normal outputs, this is the covariance of an output with its place.
        covariance = self.spread * math.erf(_REACH / math.sqrt(2)) / _REACH
        slope = float(np.clip(1 + tilt / covariance, _LEAST_SLOPE, _MOST_SLOPE))
        return float(shift) + self.mean * (1 - slope), slope
