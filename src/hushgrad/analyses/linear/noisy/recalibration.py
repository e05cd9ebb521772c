"""Fits a model's intercepts again, and one stretch of all its outputs, with every row counted in full.

The scores gave long rows less weight and cut off large errors, and the prior shrank the weights. All of that
would show in the risks.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hushgrad.analyses.analysis import Total, Weights
from hushgrad.analyses.linear.design import LEAST_PENALTY, Design
from hushgrad.analyses.linear.noisy.queries import norms
from hushgrad.analyses.prediction.tasks.time_to_event import hazard_step
from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.base.buffers import F64
from hushgrad.data.rows import Rows

# A row is weighed by its outputs' distance from the centre, up to a reach. That leaves the score unbiased.
# The reach is the root of the signal over this, within these limits.
# Chosen with benchmarks/analyses/linear.py.
_SIGNAL_UNIT, _LEAST_REACH, _MOST_REACH = 30.0, 2.0, 8.0
# How far the stretch may be from 0 before the sum is seen, and its limits after.
_STRETCH_DOUBT, _LEAST_STRETCH, _MOST_STRETCH = 0.5, -0.7, 1.5
_NUDGE = 1e-4


class _Block(NamedTuple):
    """Its `width`, the `most` that a row has in it, and the `norm` that this takes in the vector."""

    width: int
    most: float
    norm: float


@dataclass
class Recalibration(BlockQuery):
    """The intercepts' errors and curvatures. With `stretch`: its error, and how it changes both errors."""

    design: Design
    weights: Weights
    stretch: bool
    signal: float

    def __post_init__(self) -> None:
        if not self.signal >= 0:
            raise ValueError("the signal cannot be under 0")
        self._reach = min(max(math.sqrt(self.signal / _SIGNAL_UNIT), _LEAST_REACH), _MOST_REACH)

    @property
    def widths(self) -> Sequence[int]:
        return [block.width for block in self._blocks]

    @property
    def norm(self) -> float:  # type: ignore[override]
        return math.hypot(*(block.norm for block in self._blocks))

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        design, task = self.design, self.design.model.task
        outputs, targets = design.model.predicted(self.weights, rows)
        errors = task.output_gradients(outputs, targets)
        values = [design.free(errors), design.free(task.output_curvatures(outputs, targets))]
        if self.stretch:
            away = outputs - design.pinned(self._centre.reshape(1, -1))
            spread = np.ptp(away, axis=1) if design.intervals == 1 else abs(away).max(axis=1)
            bounded = away / (spread / self._reach).clip(1)[:, None]
            changes = (task.output_gradients(outputs + _NUDGE * away, targets) - errors) / _NUDGE
            values += [(errors * bounded).sum(axis=1), design.free(changes), (changes * bounded).sum(axis=1)]
        for each, block in zip(values, self._blocks, strict=True):
            flat = each.reshape(len(rows), block.width)
            scaled = flat * (block.norm / norms(flat).clip(block.most))[:, None]
            yield [Entry(index, column) for index, column in enumerate(scaled.T)]

    def corrected(self, total: Total, doubt: float) -> Weights:
        """After a Newton step, shortened as far as the noise outweighs the `doubt` about the intercepts."""
        design, point = self.design, self.design.point(self.weights)
        intercepts, slopes, count = *np.split(point, [design.intervals], axis=1), self.widths[0]
        units = [block.most / block.norm for block in self._blocks]
        sums = [each * unit for each, unit in zip(self.blocks(total.values), units, strict=True)]
        noises = total.deviation * np.array(units)
        competition = count / (count - 1) if design.intervals == 1 < count else 1
        errors, curvatures = sums[0], competition * sums[1].clip(noises[1])
        jacobian, noise = np.diag(curvatures), np.full(count, noises[0])
        # The hazards of all intervals can be off together.
        prior = doubt**2 * (np.eye(count) + (design.intervals > 1))
        if self.stretch:
            errors, across = np.append(errors, sums[2] + LEAST_PENALTY * np.vdot(slopes, slopes)), sums[3]
            own = max(sums[4][0], noises[4], across @ (across / curvatures))
            # The reach leaves about this share of the rows' distances.
            within = 1 - 0.4 / self._reach
            jacobian = np.block([[jacobian, across[:, None]], [within * across, own]])
            noise, prior = np.append(noise, noises[2]), np.pad(prior, (0, 1))
            prior[-1, -1] = _STRETCH_DOUBT**2
        gain = prior @ jacobian.T
        change = -gain @ np.linalg.solve(jacobian @ gain + np.diag(noise**2), errors)
        stretch = np.clip(change[-1], _LEAST_STRETCH, _MOST_STRETCH) if self.stretch else 0.0
        if design.intervals > 1:
            shift = hazard_step(change[:count], most=math.inf)
        else:
            # A rare outcome's chance grows exponentially, so Newton's step upwards is too long.
            shift = np.minimum(change[:count], np.log1p(abs(change[:count])))
        intercepts = intercepts + stretch * (intercepts - self._centre) + shift.reshape(intercepts.shape)
        return design.weights(np.hstack([intercepts, (1 + stretch) * slopes]))

    @cached_property
    def _blocks(self) -> list[_Block]:
        """The errors take most of the norm: the other blocks only set the length of the step."""
        count, time = self.design.effects * self.design.intervals, self.design.intervals > 1
        error, curvature = (1.5, 1.0) if time else (1.0, 0.25) if count == 1 else (math.sqrt(2), 0.5)
        stretch = [
            _Block(1, self._reach * (error if time else 1), 1.5),
            _Block(count, self._reach * curvature, 0.3),
            _Block(1, self._reach**2 * curvature, 0.4),
        ]
        return [_Block(count, error, 1.0), _Block(count, curvature, 0.3), *stretch * self.stretch]

    @cached_property
    def _centre(self) -> F64:
        """The outputs that a stretch leaves alone: the baseline hazard, or the classes' shares."""
        design = self.design
        return design.point(self.weights if design.intervals > 1 else design.model.start())[
            :, : design.intervals
        ]
