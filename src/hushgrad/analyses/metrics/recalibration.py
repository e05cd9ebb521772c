"""Cox's logistic regression of the outcome on a model's log odds, from counts of cases and others."""

import math
from dataclasses import dataclass

import numpy as np

from hushgrad.analyses.metrics.delta_method import Statistic
from hushgrad.analyses.metrics.grid import RiskCells
from hushgrad.base.buffers import F64
from hushgrad.base.lazy_scipy import expit, log_expit

_NEWTON_STEPS, _CONVERGED = 40, 1e-6
_LABELS = np.array([[0.0], [1.0]])


@dataclass(frozen=True)
class Recalibration:
    """Noise may have made some of the `table`'s counts negative. A value is NaN if there is no best fit."""

    table: F64
    risk: RiskCells

    def intercept(self) -> Statistic:
        """With the slope held at 1."""
        return self._linearised(1, self._line(1, 1.0))

    def slope(self, near: float | None = None) -> Statistic:
        """The best one; or, `near` another, a Newton step from there with the gradient that it has there."""
        return self._linearised(2, self._line(2, 1.0) if near is None else self._line(1, near))

    def information(self) -> F64:
        """The weights whose sum over the table is the information on a slope of 1."""
        fitted, x = self._fitted(self._line(1, 1.0)), self._terms[1]
        weights = fitted * (1 - fitted)
        return np.asarray(
            weights * (x - (self.table @ (weights * x)).sum() / (self.table @ weights).sum()) ** 2
        )

    @property
    def _terms(self) -> F64:
        return np.array([np.ones(len(self.risk)), self.risk.log_odds])

    def _fitted(self, line: F64) -> F64:
        return np.asarray(expit(line @ self._terms))

    def _newton(self, free: int, line: F64) -> tuple[F64, F64, F64]:
        """The inverse of the information on the first `free` coefficients; each cell's weight and error."""
        fitted, people, terms = self._fitted(line), self.table.sum(0), self._terms[:free]
        weights = people * fitted * (1 - fitted)
        information = (terms * weights) @ terms.T
        definite = information[0, 0] > 0 and np.linalg.det(information) > 1e-12
        return (
            np.linalg.inv(information) if definite else information * math.nan,
            weights,
            self.table[1] - people * fitted,
        )

    def _line(self, free: int, slope: float) -> F64:
        """The intercept and slope that fit best, if only the first `free` of them may move."""

        def likelihood(line: F64) -> float:
            return float((self.table * log_expit((2 * _LABELS - 1) * (line @ self._terms))).sum())

        people = self.table.sum(0)
        line = np.array([(1 - slope) * (people @ self.risk.log_odds) / people.sum(), slope])
        for _ in range(_NEWTON_STEPS):
            inverse, _, errors = self._newton(free, line)
            step = np.append(inverse @ self._terms[:free] @ errors, np.zeros(2 - free))
            if not abs(step).max() > _CONVERGED:
                return np.asarray(line + step)
            while abs(step).max() > 0.1 and likelihood(line + step) < likelihood(line):
                step /= 2
            line = line + step
        return np.full(2, math.nan)

    def _linearised(self, free: int, line: F64) -> Statistic:
        """The last of the `free` coefficients."""
        inverse, weights, errors = self._newton(free, line)
        loads = inverse[-1] @ self._terms[:free]
        moves = (free - 1) * inverse[-1, -1] * errors - loads * weights * line[1]
        value = float(line[free - 1] + loads @ errors)
        return Statistic(value, loads * (_LABELS - self._fitted(line)), self.risk.rounding(moves))
