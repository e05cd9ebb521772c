"""The two ways that a stretch of the update becomes parts: runs of values that share a step."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from hushgrad.base.buffers import F32, Array
from hushgrad.codecs.secure.bands import Bands
from hushgrad.codecs.secure.digits import Digits

# Half of the golden ratio's 0.618, which stays out of step with any short period.
_SLIPS_PER_THOUSAND = 309


class Part(NamedTuple):
    """A view of a lane, and what its words mean."""

    words: Array
    digits: Digits

    def read(self) -> Array:
        return self.digits.read(self.words)


class Comb(NamedTuple):
    """Every `period`-th value of a stretch, one place further on at each turn. Period 1 sends it whole."""

    start: int
    size: int
    period: int
    rows: int = 1  # if the stretch is a whole matrix

    @property
    def part_lengths(self) -> tuple[int, ...]:
        return (-(-self.size // self.period),)

    @property
    def basis_shapes(self) -> tuple[tuple[int, int], ...]:
        return ()

    def take(self, pending: F32, turn: int, bases: Sequence[F32], parts: Sequence[Part]) -> list[float]:
        """Move into the parts what they can carry of `pending`, and return each part's magnitude."""
        return [parts[0].digits.take(self._teeth(pending, turn), parts[0].words)]

    def add(self, target: Array, turn: int, bases: Sequence[F32], parts: Sequence[Part]) -> None:
        """Add to `target` what the parts carry."""
        parts[0].digits.add(parts[0].words, self._teeth(target, turn))

    def _teeth(self, flat: Array, turn: int) -> Array:
        # Some cycles start one place later. Otherwise a member that answers every other round could be asked
        # for the same values each time.
        place = turn + turn // self.period * _SLIPS_PER_THOUSAND // 1000
        return flat[self.start + place % self.period : self.start + self.size : self.period]


class Factors(NamedTuple):
    """A matrix `M` as `Y = Q M'` and `Z = P (M - Y' Q)`, for bases `P` and `Q` with orthonormal rows.

    Only the bands `left` of `Y` are sent, and the bands `right` of `Z`.
    """

    start: int
    left: Bands
    right: Bands
    rank: int

    @property
    def rows(self) -> int:
        return self.left.length

    @property
    def columns(self) -> int:
        return self.right.length

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def part_lengths(self) -> tuple[int, ...]:
        return self.rank * self.left.words, self.rank * self.right.words

    @property
    def basis_shapes(self) -> tuple[tuple[int, int], ...]:
        return (self.rank, self.rows), (self.rank, self.columns)

    def take(self, pending: F32, turn: int, bases: Sequence[F32], parts: Sequence[Part]) -> list[float]:
        from hushgrad.base.thin_products import add_product, dots, product  # loads numba

        matrix, (p, q) = self._matrix(pending), bases
        with np.errstate(all="ignore"):
            y, y_magnitude = _rounded(dots(q, matrix), self.left, parts[0])
            add_product(z := product(p, matrix), dots(p, y), q, -1.0)
            z, z_magnitude = _rounded(z, self.right, parts[1])
        _add_product(matrix, -1.0, [y, p], [q, z])
        return [y_magnitude, z_magnitude]

    def add(self, target: Array, turn: int, bases: Sequence[F32], parts: Sequence[Part]) -> None:
        (p, q), (y, z) = bases, self.read(parts)
        _add_product(self._matrix(target), 1.0, [y, p], [q, z])

    def read(self, parts: Sequence[Part]) -> tuple[Array, Array]:
        """`Y` and `Z`."""
        y, z = (part.read().reshape(self.rank, -1) for part in parts)
        return self.left.widened(y), self.right.widened(z)

    def _matrix(self, flat: Array) -> Array:
        return flat[self.start : self.start + self.size].reshape(self.rows, self.columns)


Piece: TypeAlias = Comb | Factors


def _rounded(factor: F32, bands: Bands, part: Part) -> tuple[F32, float]:
    """Fill the part. Return what it carries, and the factor's magnitude."""
    values = bands.narrowed(factor).ravel()
    # A product of enormous values can overflow. What it fails to send stays in the residual.
    values[np.isnan(values)] = 0
    magnitude = part.digits.take(values, part.words)
    values[:] = 0
    part.digits.add(part.words, values)
    return bands.widened(values.reshape(len(factor), -1)), magnitude


def _add_product(matrix: Array, sign: float, left: list[Array], right: list[Array]) -> None:
    """`matrix += sign * vstack(left).T @ vstack(right)`, in one pass."""
    from hushgrad.base.thin_products import add_product  # loads numba

    add_product(matrix, np.concatenate(left).T, np.concatenate(right, dtype=matrix.dtype), sign)
