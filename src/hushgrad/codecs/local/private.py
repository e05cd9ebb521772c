"""`Private`: two-set sampling, arranged to reach the least error that local privacy allows.

`WEIGHTS` are the midpoints of eight equal steps of magnitude, in half steps, so a sign counts about as much
as its value is large. `MIN_WIDTH` signs fill 64 bytes, less than sealing adds; `MAX_WIDTH` is the range of a
row's 16-bit shift. One rotation leaves a sparse row far from normal, and `_gain` assumes normal values, so
there are `ROTATIONS`. Widths, weights and rotations are part of docs/reference/formats/private.md.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, F64, Array, Bytes
from hushgrad.base.dense_passes import add_scaled, sum_of_squares
from hushgrad.base.streams import public_bytes
from hushgrad.base.threads import run_all, spans
from hushgrad.codecs.base import Frame, PrivateCodec
from hushgrad.codecs.local.fold import fold, unshift
from hushgrad.codecs.local.hadamard import is_minus, rotate, transform_rows
from hushgrad.codecs.local.reports import (
    checked_norm,
    fresh_nonce,
    read_report,
    report_bytes,
    report_draws,
    write_report,
)
from hushgrad.codecs.pending import Pending
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import MAX_MAGNITUDE, Values
from hushgrad.privacy.sampler import sampler_for
from hushgrad.privacy.two_sets import ReportSpace, TwoSets, calibrate
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload

WEIGHTS = (1, 3, 5, 7, 9, 11, 13, 15)
# Of 512 normal magnitudes, this many fall in each step of the best uniform quantiser (0.3352 wide).
COUNTS = (134, 121, 96, 69, 44, 25, 13, 10)
MIN_WIDTH, MAX_WIDTH = 512, 65536
ROTATIONS = 3
# This many signs for each unit of epsilon keep the error within 5% of the limit.
_SIGNS_PER_EPSILON = 32


@dataclass(frozen=True)
class Private(PrivateCodec):
    """Pure `epsilon` local privacy, after clipping the update to norm `clip`. Unbiased, and tiny.

    Args:
        epsilon: The most that one report spends, from 1e-6 to 10,000.
        clip: A longer update is scaled to this norm, taken over all its tensors. Noise grows with it.

    Raises:
        ValueError: A setting is out of range.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> codec, update = hg.Private(epsilon=8, clip=1.0), np.zeros(100_000)
        >>> sender = hg.Sender(codec, to=hg.SecretKey.generate().public_key)
        >>> len(sender.send(update, hg.Round.open(codec, like=update))), sender.spent
        (185, 8.0)
    """

    name = "private"

    @cached_property
    def space(self) -> ReportSpace:
        """@private All possible reports: a power of two of signs, chosen from epsilon alone."""
        width = MIN_WIDTH
        while width < min(_SIGNS_PER_EPSILON * self.epsilon, MAX_WIDTH):
            width *= 2
        return ReportSpace(2, WEIGHTS, tuple(count * width // MIN_WIDTH for count in COUNTS))

    @cached_property
    def sets(self) -> TwoSets:
        """@private The threshold and the probability that give this epsilon."""
        return calibrate(self.space, self.epsilon)

    def expected_error(self, size: int) -> float:
        """The mean squared distance of one decoded report from an update of `size` values and norm `clip`.

        The mean of n reports has 1/n of it. A shorter update has at most `clip ** 2` more.

        Args:
            size: The number of values in the model.

        Example:
            >>> import hushgrad as hg
            >>> round(hg.Private(epsilon=8, clip=1.0).expected_error(1_000_000))
            135409
        """
        return self.clip**2 * (size / _gain(self.sets) ** 2 - min(1.0, size / self.space.size))

    def max_payload(self, layout: Layout) -> int:
        return report_bytes(self.space)

    def pack(
        self, values: Values, frame: Frame, pending: Pending | None, orthogonal: OrthogonalMask | None
    ) -> Payload:
        nonce, width = fresh_nonce(), self.space.size
        choice, slack, signs = _draws(frame.seed, nonce, width)
        folded, norm = _fold(values, _mixing(frame.seed, frame.layout.size, width), choice, self.clip)
        row = (folded[:width].astype(np.float64) + folded[width:]) / max(norm, 1.0)
        # The slack brings the norm to exactly 1, so no budget goes on the norm. Its sign averages it out.
        row[slack >> 1] += (-1 if slack & 1 else 1) * math.sqrt(1 - min(norm, 1.0) ** 2)
        rotate(row, signs, False)
        by_size, report = np.abs(row).argsort(), np.empty(width, np.int64)
        report[by_size] = sampler_for(self.sets).randomise((row[by_size] >= 0).astype(np.int64))
        return write_report(nonce, report, self.space, orthogonal)

    def new_sum(self, frame: Frame) -> "_FoldedSum":
        return _FoldedSum(self, frame)


def _draws(seed: bytes, nonce: bytes, width: int) -> tuple[int, int, Bytes]:
    """A report's row of the Hadamard matrix, the place and sign of its slack, and its rotations' signs."""
    (choice, slack), signs = report_draws(seed, nonce, 2, ROTATIONS, width)
    return choice >> 1, slack % (2 * width), signs


class _Mixing(NamedTuple):
    """What a round's seed decides: a sign for each value and a cyclic shift for each row."""

    signs: Bytes
    shifts: Array


@lru_cache(maxsize=1)  # simulated clients share a round
def _mixing(seed: bytes, size: int, width: int) -> _Mixing:
    rows = -(-size // width)
    signs = public_bytes(seed, b"private signs", -(-rows // 8) * width).reshape(-1, width)
    shifts = public_bytes(seed, b"private shifts", 2 * rows).view("<u2") & (width - 1)
    return _Mixing(signs, shifts)


def _fold(values: Values, mixing: _Mixing, choice: int, unit: float) -> tuple[F32, float]:
    """The one pass over the update: its folded row, still twice as wide, and its norm.

    Both are in units of `unit`, or of the update's own norm where its squares would overflow float32.
    """
    width, size = mixing.signs.shape[1], values.layout.size

    def fold_span(span: tuple[int, int]) -> tuple[F32, float]:
        part, squares = np.zeros(2 * width, np.float32), 0.0
        for offset, block in values.blocks(*span):
            squares += fold(block, offset, 1 / unit, *mixing, choice, part)
        return part, squares

    parts, squares = zip(*run_all(fold_span, spans(size), size), strict=True)
    if math.isfinite(sum(squares)):
        checked_norm(values, sum(squares) * unit**2)
        return sum(parts[1:], parts[0]), math.sqrt(sum(squares))
    norm = checked_norm(values, sum(sum_of_squares(block) for _, block in values.blocks()))
    return _fold(values, mixing, choice, min(norm, MAX_MAGNITUDE))


@lru_cache(maxsize=32)
def _gain(sets: TwoSets) -> float:
    """E<report, u> for a unit vector u in a random direction, to second order in 1 / width.

    `largest` is the normal tail's integral, less the first-order correction for order statistics.
    A normal vector's expected norm is close to sqrt(width - 1/2).
    """
    width, normal = sets.space.size, NormalDist()

    def largest(count: int) -> float:
        """The expected sum of the largest `count` of `width` normal magnitudes."""
        share = count / width
        density = 2 * normal.pdf(normal.inv_cdf(share / 2))
        return width * density - share * (1 - share) / (2 * density)

    tails = [0.0, *map(largest, accumulate(reversed(sets.space.counts)))]
    radius = math.sqrt(width - 0.5)
    return float(np.dot(sets.gains[::-1], np.diff(tails))) / radius


class _FoldedSum:
    """Adds each report to a few rows, and transforms the rows once, when the total is asked for.

    One transform would need a power of two of rows, up to twice the model. So the rows are split into at
    most four blocks, each a power of two, which waste under an eighth. The transform is done in place.
    """

    def __init__(self, codec: Private, frame: Frame) -> None:
        self._space, self._seed, self._size = codec.space, frame.seed, frame.layout.size
        self._scale = codec.clip / _gain(codec.sets)
        self._width = codec.space.size
        self._blocks = _blocks(-(-self._size // self._width))
        self._flat = np.zeros(sum(count for _, count in self._blocks) * self._width)
        self._unfolded = False

    def add(self, payload: Payload, weight: float, orthogonal: OrthogonalMask | None) -> None:
        nonce, report = read_report(payload, self._space, orthogonal)
        (choice, _, signs), row = _draws(self._seed, nonce, self._width), report.astype(np.float64)
        rotate(row, signs, True)
        if self._unfolded:
            self._refold()
        for first, count in self._blocks:
            # H[r, first + b] = H[r, first] * H[r % count, b]
            factor = (-weight if is_minus(choice, first) else weight) * self._scale
            add_scaled(self._flat, (first + choice % count) * self._width, row, factor)

    def total(self) -> F64:
        if not self._unfolded:
            for block in self._block_values():
                transform_rows(block, self._width)
            self._unshift(undo=False)
        return self._flat[: self._size]

    def _refold(self) -> None:
        self._unshift(undo=True)
        for block in self._block_values():
            transform_rows(block, self._width)
            block *= self._width / block.size

    def _unshift(self, undo: bool) -> None:
        mixing = _mixing(self._seed, self._size, self._width)
        unshift(self._flat.reshape(-1, self._width)[: len(mixing.shifts)], *mixing, undo)
        self._unfolded = not undo

    def _block_values(self) -> list[F64]:
        return [self._flat[first * self._width :][: count * self._width] for first, count in self._blocks]


def _blocks(rows: int) -> list[tuple[int, int]]:
    """(first, count) for each power of two in `rows`, once that is rounded up to four binary digits."""
    unit = 1 << max(rows.bit_length() - 4, 0)
    covered = -(-rows // unit) * unit
    counts = [1 << digit for digit in reversed(range(covered.bit_length())) if covered >> digit & 1]
    return list(zip(accumulate(counts, initial=0), counts, strict=False))
