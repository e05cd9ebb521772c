"""Without an epsilon: the penalised maximum of the pooled rows' likelihood, by Newton's method.

A model too large to send its whole Hessian sends blocks along the diagonal, and L-BFGS learns the rest.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from hushgrad.analyses.analysis import Total, Weights
from hushgrad.analyses.linear.design import Design
from hushgrad.analyses.query import Query
from hushgrad.analyses.regression.model import check_numbers
from hushgrad.base.buffers import F64, Array
from hushgrad.data.rows import Rows

# It keeps an intercept finite where a class or an interval of time has no case.
_INTERCEPT_PENALTY = 1e-4
# The most entries of the Hessian that are computed. Half of them are sent.
_HESSIAN_VALUES = 2**19
# Smaller blocks would be many, slow, and little better than the diagonal.
_LEAST_BLOCK = 24
# Newton's decrement, which is about twice the loss that is left to gain.
_CONVERGED = 1e-6
# L-BFGS remembers so many steps.
_REMEMBERED = 20

# Some effects, and some columns of a point.
Block = tuple[slice, slice]


@dataclass
class Likelihood(Query):
    """The loss at a point, its gradient, its Hessian's diagonal, and the upper triangles of the `blocks`."""

    design: Design
    point: F64
    norm = np.inf

    def __post_init__(self) -> None:
        check_numbers(self.point, self.design.shape, "weights")

    @cached_property
    def blocks(self) -> list[Block]:
        effects, columns = self.design.shape
        if (length := block_length(self.point.size)) == self.point.size:
            return [(slice(0, effects), slice(0, columns))]
        return [
            (slice(effect, effect + 1), slice(first, min(first + length, columns)))
            for effect in range(effects if length > 1 else 0)
            for first in range(0, columns, length)
        ]

    @property
    def size(self) -> int:
        return sum(self._lengths)

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        for first in range(0, len(rows.people), people):
            persons = range(first, min(first + people, len(rows.people)))
            yield np.array(
                [self.total(rows.take(np.flatnonzero(rows.persons == at)), site) for at in persons]
            )

    def total(self, rows: Rows, site: int) -> F64:
        sums = (
            self._sums(features.astype(np.float64), targets)
            for features, targets in self.design.examples(rows)
        )
        return sum(sums, np.zeros(self.size))

    def read(self, total: F64) -> tuple[float, F64, Callable[[F64], F64]]:
        """The loss, its gradient, and what divides a vector by the Hessian's blocks. All have the penalty."""
        penalties = np.full(self.point.shape, self.design.penalty)
        penalties[:, : self.design.intervals] = _INTERCEPT_PENALTY
        loss, gradient, diagonal, *triangles = np.split(total, np.cumsum(self._lengths)[:-1])
        # Rounding in the sum can take a curvature of 0 below it.
        diagonal, inverses = diagonal.reshape(penalties.shape).clip(0) + penalties, []
        for block, side, triangle in zip(self.blocks, self._sides, triangles, strict=True):
            upper, hessian = np.triu_indices(side, 1), np.diag(diagonal[block].ravel())
            hessian[upper] = hessian[upper[::-1]] = triangle
            inverses.append(np.linalg.inv(hessian))

        def solved(vector: F64) -> F64:
            result: F64 = vector / diagonal
            for block, inverse in zip(self.blocks, inverses, strict=True):
                result[block] = (inverse @ vector[block].ravel()).reshape(vector[block].shape)
            return result

        pull = penalties * self.point
        return float(loss[0] + np.vdot(pull, self.point) / 2), gradient.reshape(pull.shape) + pull, solved

    @property
    def _lengths(self) -> list[int]:
        return [1, self.point.size, self.point.size, *(math.comb(side, 2) for side in self._sides)]

    @cached_property
    def _sides(self) -> list[int]:
        return [self.point[block].size for block in self.blocks]

    def _sums(self, features: F64, targets: Array) -> F64:
        design, task = self.design, self.design.model.task
        outputs = design.outputs(self.point, features)
        errors = design.free(task.output_gradients(outputs, targets))
        curvatures = design.free(task.output_curvatures(outputs, targets))
        # An error is a chance, less 1 where the thing happened.
        chances = errors + (errors < 0)
        gradient = np.hstack([errors.sum(axis=0), errors.sum(axis=2).T @ features])
        diagonal = np.hstack([curvatures.sum(axis=0), curvatures.sum(axis=2).T @ features**2])
        sums = [task.row_losses(outputs, targets).sum(keepdims=True), gradient.ravel(), diagonal.ravel()]
        for (effects, columns), side in zip(self.blocks, self._sides, strict=True):
            count, length = self.point[effects, columns].shape
            hessian = np.zeros((count, length, count, length))
            for one, other in combinations_with_replacement(range(count), 2):
                weights = (
                    curvatures[:, effects.start + one]
                    if one == other
                    else -chances[:, one] * chances[:, other]
                )
                hessian[one, :, other] = _weighted_square(features, weights, columns)
            sums.append(hessian.reshape(side, side)[np.triu_indices(side, 1)])
        return np.concatenate(sums)


def block_length(parameters: int) -> int:
    """The longest side of a block of the Hessian, for a model of so many."""
    length = min(_HESSIAN_VALUES // parameters, parameters)
    return length if length >= min(_LEAST_BLOCK, parameters) else 1


def _weighted_square(features: F64, weights: F64, columns: slice) -> F64:
    """Some columns of the design, times themselves. A row has a weight in each interval of time."""
    intervals = weights.shape[1]
    chosen = features[:, max(columns.start - intervals, 0) : max(columns.stop - intervals, 0)]
    across = weights[:, columns].T @ chosen
    within = chosen.T * weights.sum(axis=1) @ chosen
    return np.block([[np.diag(weights[:, columns].sum(axis=0)), across], [across.T, within]])


def advanced(query: Likelihood, memory: Weights, total: Total) -> tuple[F64, F64 | None, Weights]:
    """The best point so far, the one to try next unless that has converged, and the new `memory`."""
    point, (loss, gradient, solved) = query.point, query.read(total.values)
    moves = changes = np.zeros((0, *point.shape))
    if memory:
        best, move = memory["point"], point - memory["point"]
        slope, same = float(np.vdot(memory["gradient"], move)), tuple(memory["sites"]) == total.sites
        # Losses over other sites cannot be compared. A convex loss has risen by at most its last slope.
        rise = loss - float(memory["loss"]) if same else float(np.vdot(gradient, move))
        if not rise <= 1e-12 * abs(loss):
            # The step overshot. The parabola through both ends has its minimum here.
            return best, best + np.clip(slope / (slope - rise) / 2, 0.1, 0.5) * move, memory if same else {}
        change = gradient - memory["gradient"]
        moves, changes = memory["moves"], memory["changes"]
        if same and block_length(point.size) < point.size and np.vdot(move, change) > 0:
            moves, changes = (
                np.append(moves, [move], 0)[-_REMEMBERED:],
                np.append(changes, [change], 0)[-_REMEMBERED:],
            )
    step = _step(solved, gradient, moves, changes)
    if np.vdot(gradient, step) < _CONVERGED:
        return point - step, None, {}
    kept = {
        "point": point,
        "loss": np.asarray(loss),
        "gradient": gradient,
        "moves": moves,
        "changes": changes,
        "sites": np.array(total.sites, np.int64),
    }
    return point, point - step, kept


def _step(solved: Callable[[F64], F64], gradient: F64, moves: F64, changes: F64) -> F64:
    """The inverse Hessian times the gradient, by Nocedal's two loops. With no `moves`, it is Newton's."""
    step, lengths = gradient.copy(), list[float]()
    for move, change in zip(moves[::-1], changes[::-1], strict=True):
        lengths.append(float(np.vdot(move, step) / np.vdot(move, change)))
        step -= lengths[-1] * change
    step = solved(step)
    if len(moves):
        step *= np.vdot(moves[-1], changes[-1]) / np.vdot(changes[-1], solved(changes[-1]))
    for move, change, length in zip(moves, changes, lengths[::-1], strict=True):
        step += (length - np.vdot(change, step) / np.vdot(move, change)) * move
    return step
