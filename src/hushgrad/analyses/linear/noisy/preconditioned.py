"""Accelerated descent on noisy scores, preconditioned by what stands out of the noisy curvature.

The steps add up to a length that falls as the noise grows. So a direction is learnt only as far as it stands
out of the noise, as under a normal prior. The constants were chosen with benchmarks/analyses/linear.py.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Total, Weights
from hushgrad.analyses.linear.design import LEAST_PENALTY, Design
from hushgrad.analyses.linear.noisy.queries import Curvature, Scores
from hushgrad.analyses.linear.noisy.whitening import Whitening
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.base.buffers import F64

# The bounds on a row, as multiples of a usual row's curvature and of its norm.
_CURVATURE_BOUND, _SCORE_BOUND = 1.2, 0.7
# A number's error is in deviations of the label.
LARGEST_ERROR = {Classes: 0.8, Number: 1.5, Time: 1.0}
# The deviation of a weight before any data, in a model of one column. It falls slowly with more columns.
_PRIOR, _PRIOR_POWER = 0.72, -0.25
# Whitening goes no lower than this many times the curvature that the noise drowns.
_LEAST_WHITENED = 7.0
_MOST_MOMENTUM = 0.8


@dataclass(frozen=True)
class Preconditioned:
    """The fit as some findings have it.

    Their `memory` holds the largest `curvature` in any direction of the whitened coordinates, the last
    `score`, the `velocity`, and the `mean` of the points so far.
    """

    design: Design
    findings: PredictionFindings
    people: float

    def curvature_query(self) -> Curvature:
        bound = _CURVATURE_BOUND * self._square * float(self._row_curvatures.sum())
        return Curvature(self.design, self._weights, self._whitening, bound)

    def scores_query(self) -> Scores:
        error = LARGEST_ERROR[type(self.design.model.task)]
        bound = _SCORE_BOUND * error * math.sqrt(self._square)
        return Scores(self.design, self._weights, self._whitening, bound, error)

    def after_curvature(self, total: Total, share: float) -> PredictionFindings:
        """`share` is this round's budget, over that of all the scores."""
        query, fit = self.curvature_query(), self.findings.linear
        least = max(_LEAST_WHITENED * self._drowned(total.deviation * math.sqrt(share)), 2 * LEAST_PENALTY)
        whitener, level, shrinkage = self._whitening.next_whitener(*query.read(total), least)
        fit = structs.replace(fit, whiteners=(*fit.whiteners, whitener), shrinkage=fit.shrinkage * shrinkage)
        memory = {name: each for name, each in self.findings.memory.items() if name != "score"}
        return structs.replace(self.findings, linear=fit, memory=memory | {"curvature": np.asarray(level)})

    def after_scores(self, total: Total, turn: int, turns: int) -> PredictionFindings:
        """After the last of the `turns`, the weights are the mean of all points, the later counting more."""
        design, whitening, memory = self.design, self._whitening, self.findings.memory
        point, (score, noise) = design.point(self.findings.weights), self.scores_query().read(total)
        score += whitening.gradient(LEAST_PENALTY * np.pad(point[:, design.intervals :], [(0, 0), (1, 0)]))
        information = self.people * float(self._row_curvatures.sum())
        curvature = float(memory.get("curvature", information * self._square))
        velocity = memory.get("velocity", np.zeros_like(score))
        if _rebounded(memory.get("score", 0 * score), score, noise):
            curvature, velocity = 2 * curvature, 0 * velocity

        whole_noise = total.deviation / math.sqrt(turns)
        wanted = 1 / (turns * self._drowned(whole_noise))
        curvatures = curvature * self._effect_shares[:, None] + LEAST_PENALTY
        step = -score / curvatures.clip(1 / wanted)
        if not isinstance(design.model.task, Number):
            # The curvature holds only while a usual row's outputs move by less than about 1.
            step /= max(math.sqrt(np.vdot(step, curvatures * step) / information), 1)
        # Momentum makes up for what the curvature keeps a step short of.
        step, momentum = whitening.move(step), (1 - 1 / (curvatures * wanted)).clip(0, _MOST_MOMENTUM)
        velocity = momentum * velocity + step

        mean = memory.get("mean", point)
        mean = mean + (design.moved(point, step) - mean) * 2 / (turn + 2)
        if turn + 1 == turns:
            fit = structs.replace(self.findings.linear, signal=information / max(whole_noise, 1e-9))
            return structs.replace(self.findings, weights=design.weights(mean), linear=fit, memory={})
        memory = {"curvature": np.asarray(curvature), "velocity": velocity, "score": score, "mean": mean}
        weights = design.weights(design.moved(point, step + momentum * velocity))
        return structs.replace(self.findings, weights=weights, memory=memory)

    def _drowned(self, noise: float) -> float:
        """The curvature at which the scores say as much as the prior, given their noise for a norm of 1."""
        prior = _PRIOR * self.design.mean_square**_PRIOR_POWER
        return float(max(noise * self.scores_query().bound / prior, 1e-9))

    @cached_property
    def _weights(self) -> Weights:
        return self.design.model.architecture.checked(self.findings.weights)

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening(1 + self.design.width, self.findings.linear.whiteners)

    @property
    def _square(self) -> float:
        """A whitened row's mean squared norm."""
        if not 0 < (shrinkage := self.findings.linear.shrinkage) <= 1:
            raise ValueError("whitening shrinks the rows by a factor between 0 and 1")
        return self.design.mean_square * shrinkage

    @cached_property
    def _row_curvatures(self) -> F64:
        """For each effect, about a row's curvature before anything is learnt."""
        design, task = self.design, self.design.model.task
        if isinstance(task, Time):
            return task.cause_shares
        start = design.outputs(design.point(design.model.start()), np.zeros((1, design.width)))
        return design.free(task.output_curvatures(start, np.zeros(1, np.int64))).ravel()

    @property
    def _effect_shares(self) -> F64:
        """Each effect's part of the curvature. Classes compete, which adds to it."""
        count = self.design.effects
        competition = count / (count - 1) if count > 2 else 1
        return np.asarray(competition * self._row_curvatures / self._row_curvatures.sum())


def _rebounded(before: F64, score: F64, noise: float) -> bool:
    """Whether the score has turned about and grown, which shows steps too long for the curvature here."""
    square = float(np.vdot(before, before))
    return bool(-np.vdot(before, score) > square + 3 * noise * math.sqrt(square))
