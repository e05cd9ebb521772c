"""A change of coordinates that shrinks the directions in which the loss curves most."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushgrad.base.buffers import F32, F64
from hushgrad.base.rowwise import product

MOST_WHITENERS = 2
# The whole matrix of curvature is released up to this many values. Past that, its product with a sketch is.
_CURVATURE_VALUES, _LEAST_RANK = 2**16, 16


@dataclass(frozen=True)
class Whitening:
    """It acts on rows of a 1 and the features, `width` in all. Each whitener `U` applies `I - U U'`."""

    width: int
    whiteners: Sequence[F64] = ()

    def __post_init__(self) -> None:
        if len(self.whiteners) > MOST_WHITENERS or not all(
            each.dtype == np.float64 and each.shape[:-1] == (self.width,) and each.shape[1] <= self.rank
            for each in self.whiteners
        ):
            raise ValueError("the whiteners do not fit the model")

    @property
    def rank(self) -> int:
        """The most directions that one whitener shrinks."""
        return min(max(_CURVATURE_VALUES // self.width, _LEAST_RANK), self.width)

    @cached_property
    def sketch(self) -> F32 | None:
        """Random signs, the same for everyone, if the whole matrix is too large."""
        if self.rank == self.width:
            return None
        signs = np.random.PCG64(len(self.whiteners)).random_raw((self.width, self.rank)) % 2
        return np.asarray((2.0 * signs - 1) / math.sqrt(self.rank), np.float32)

    def rows(self, features: F32) -> F32:
        """A row's result has the same bits wherever it stands."""
        rows = np.pad(features, [(0, 0), (1, 0)], constant_values=1)
        for whitener in self.whiteners:
            rows -= product(product(rows, whitener), whitener.T)
        return rows

    def gradient(self, natural: F64) -> F64:
        """A gradient by the intercept and the weights, in these coordinates."""
        return _applied(natural, self.whiteners)

    def move(self, whitened: F64) -> F64:
        """A move in these coordinates, as a change of the intercept and the weights."""
        return _applied(whitened, self.whiteners[::-1])

    def next_whitener(self, matrix: F64, noise: float, least: float) -> tuple[F64, float, float]:
        """It shrinks the directions that stand out of the noise to the level of those that do not.

        Args:
            matrix: The curvature in these coordinates, times the sketch if there is one.
            noise: The deviation of each of its values.
            least: The lowest level that is worth shrinking to.

        Returns:
            The whitener, that level, and the factor by which it shrinks a row's mean squared norm.
        """
        if self.sketch is None:
            matrix, noise = (matrix + matrix.T) / 2, noise / math.sqrt(2)
        directions, seen, _ = np.linalg.svd(matrix, full_matrices=False)
        # Noise alone gives singular values up to this edge. It lifts a true one of half that to the edge, and
        # larger ones by less (Baik, Ben Arous and Peche, 2005).
        edge = noise * (math.sqrt(self.width) + math.sqrt(self.rank))
        values = (seen + np.sqrt((seen**2 - edge**2).clip(0))) / 2
        level = max(edge / 2, float(values[-1]), least)
        kept = (values > level) & (seen > 1.05 * edge)
        excess = float((values[kept] - level).sum())
        trace = np.trace(matrix) if self.sketch is None else np.vdot(matrix, self.sketch)
        rest = max(float(trace) - excess, level * max(int(kept.sum()), 1))
        return directions[:, kept] * np.sqrt(1 - np.sqrt(level / values[kept])), level, rest / (rest + excess)


def _applied(vectors: F64, whiteners: Sequence[F64]) -> F64:
    for whitener in whiteners:
        vectors = vectors - vectors @ whitener @ whitener.T
    return vectors
