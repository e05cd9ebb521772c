"""The sums that calibrate a fit: each is one Newton step, shortened by as much as its noise calls for."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from hushgrad.analyses.analysis import Total
from hushgrad.analyses.prediction.tasks.time_to_event import hazard_step
from hushgrad.analyses.trees.noisy.queries import FitQuery
from hushgrad.base.buffers import F64, Array

# How far off these are expected to be: a level, an interval's hazard, and the calibration slope.
_LEVEL, _INTERVAL, _SLOPE = 0.25, 0.5, 0.22
# A row's place among the effects is cut off here, in units of `Slope.spread`.
_FURTHEST = 1.3


class Correction(FitQuery):
    """Unweighted gradients, which are cut off only beyond the fit's reach, and then curvatures.

    Attributes:
        what: For the report.
        longest: The norm of a row's terms where its gradient is as long as the reach.
    """

    what: ClassVar[str]
    longest: ClassVar[float] = 1.05

    @abstractmethod
    def terms(self, effects: F64, targets: Array) -> list[F64]:
        """Some rows' vectors, in parts."""

    @abstractmethod
    def corrected(self, total: Total, coefficients: F64) -> tuple[F64, F64]:
        """The fit's coefficients, and the forest's bias."""

    @property
    def gain(self) -> float:
        """What curvatures are multiplied by. With two classes they are largest where gradients leave room."""
        return 2.5 if self.objective.binary else 0.5

    def vectors(self, cells: Array, targets: Array) -> F64:
        vectors = np.hstack(self.terms(self.tables.effects(cells), targets)) / self._scale
        return np.asarray(vectors / np.sqrt((vectors**2).sum(axis=1, keepdims=True)).clip(1))

    def read(self, total: Total, parts: int) -> tuple[F64, float]:
        """The sum of each part, and their noise."""
        return self._scale * total.values.reshape(parts, -1), self._scale * total.deviation

    def step(self, gradient: F64, curvature: F64, noise: float, expected: float) -> F64:
        curvature = (curvature / self.gain).clip(2 * noise + 1) * self.objective.overlap
        return np.asarray(-gradient * curvature / (curvature**2 + (noise / expected) ** 2))

    @property
    def _scale(self) -> float:
        return self.tables.fit.reach * self.longest


class Level(Correction):
    """Makes the mean prediction that of the labels."""

    what = "on the whole"

    @property
    def size(self) -> int:
        return 2 * self.objective.width

    def terms(self, effects: F64, targets: Array) -> list[F64]:
        gradients, curvatures = self.objective.derivatives(effects, self.bias, targets)
        return [gradients, self.gain * curvatures]

    def corrected(self, total: Total, coefficients: F64) -> tuple[F64, F64]:
        (gradient, curvature), noise = self.read(total, 2)
        coefficients = coefficients.copy()
        coefficients[0] += self.step(gradient, curvature, noise, _LEVEL)
        return coefficients, self.bias


class Intervals(Correction):
    """The like for the hazard in each interval of time."""

    what = "in each interval"

    @property
    def size(self) -> int:
        return 2 * self.objective.task.outputs

    def terms(self, effects: F64, targets: Array) -> list[F64]:
        gradients, curvatures = self.objective.by_output(effects, self.bias, targets)
        return [gradients, self.gain * curvatures]

    def corrected(self, total: Total, coefficients: F64) -> tuple[F64, F64]:
        (gradient, curvature), noise = self.read(total, 2)
        step = self.step(gradient, curvature, noise, _INTERVAL)
        return coefficients, self.bias + hazard_step(step)


class Slope(Correction):
    """Stretches or shrinks all effects about their mean, and corrects the level too."""

    what, longest = "among high and low predictions", 1.75

    @property
    def size(self) -> int:
        return 5 * self.objective.width

    @cached_property
    def spread(self) -> float:
        """Few rows' effects are further than this from the constant's."""
        return 2.5 * float(np.sqrt((self.tables.fit.coefficients[1:] ** 2).sum(axis=0).mean())) + 1e-3

    def terms(self, effects: F64, targets: Array) -> list[F64]:
        gradients, curvatures = self.objective.derivatives(effects, self.bias, targets)
        places = ((effects - self.tables.values[0]) / self.spread).clip(-_FURTHEST, _FURTHEST)
        return [
            gradients,
            gradients * places,
            *(self.gain * curvatures * places**power for power in range(3)),
        ]

    def corrected(self, total: Total, coefficients: F64) -> tuple[F64, F64]:
        (gradient, tilt, curvature, first, second), noise = self.read(total, 5)
        held = curvature.clip(self.gain * (2 * noise + 1))
        mean = (first / held).clip(-1, 1)
        scatter = (second - mean * first).clip(0.03 * held).sum() / self.gain
        prior = (noise / (_SLOPE * self.spread)) ** 2 * self.objective.width
        stretch = -(tilt - mean * gradient).sum() * scatter / (scatter**2 + prior) / self.spread
        stretch = np.clip(stretch, -0.5, 1)
        coefficients = coefficients.copy()
        coefficients[1:] *= 1 + stretch
        coefficients[0] += self.step(gradient, curvature, noise, _LEVEL) - stretch * self.spread * mean
        return coefficients, self.bias
