"""`Private`: two-set sampling, arranged to reach the least error that local privacy allows.

`WEIGHTS` are the midpoints of eight equal steps of magnitude, in half steps, so a sign counts about as much
as its value is large. `MIN_WIDTH` signs fill 64 bytes, less than sealing adds; `MAX_WIDTH` is the range of a
row's 16-bit shift. One rotation leaves a sparse row far from normal, and `_gain` assumes normal values, so
there are `_ROTATIONS`. The widths, weights and rotations are part of the format (docs/format-private.md).
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, F64, Array, Bytes
from hushgrad.base.dense import add_scaled
from hushgrad.base.streams import public_bytes
from hushgrad.base.threads import run_all, spans
from hushgrad.codecs.base import Frame, PrivateCodec
from hushgrad.codecs.local.fold import fold, unshift
from hushgrad.codecs.local.hadamard import rotate, transform_rows
from hushgrad.codecs.local.reports import (
    checked_norm,
    fresh_nonce,
    read_report,
    report_bytes,
    report_draws,
    write_report,
)
from hushgrad.model.layout import Layout
from hushgrad.model.values import Values
from hushgrad.privacy.calibration import ReportSpace, TwoSets, calibrate
from hushgrad.privacy.sampler import sampler_for
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload

WEIGHTS = (1, 3, 5, 7, 9, 11, 13, 15)
# Of 512 normal magnitudes, this many fall in each step of the best uniform quantiser (0.3352 wide).
COUNTS = (134, 121, 96, 69, 44, 25, 13, 10)
MIN_WIDTH, MAX_WIDTH = 512, 65536
# This many signs for each unit of epsilon keep the error within 5% of the limit.
_SIGNS_PER_EPSILON = 32
_ROTATIONS = 3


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
        """All possible reports: a power of two of signs, chosen from epsilon alone."""
        width = MIN_WIDTH
        while width < min(_SIGNS_PER_EPSILON * self.epsilon, MAX_WIDTH):
            width *= 2
        return ReportSpace(2, WEIGHTS, tuple(count * width // MIN_WIDTH for count in COUNTS))

    @property
    def sets(self) -> TwoSets:
        """The threshold and the probability that give this epsilon."""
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
        self, values: Values, frame: Frame, pending: F32 | None, orthogonal: OrthogonalMask | None
    ) -> Payload:
        nonce, width = fresh_nonce(), self.space.size
        draws = _Draws.of(frame.seed, nonce, width)
        folded, norm = _fold(values, _mixing(frame.seed, frame.layout.size, width), draws.choice)
        bound = max(norm, self.clip)
        folded /= bound
        # The slack brings the norm to exactly 1, so no budget goes on the norm. Its sign averages it out.
        folded[draws.slack_column] += draws.slack_sign * math.sqrt(1 - (norm / bound) ** 2)
        rotate(folded, draws.signs, False)
        by_size = np.abs(folded).argsort()
        report = np.empty(width, np.int64)
        report[by_size] = sampler_for(self.sets).randomise((folded[by_size] >= 0).astype(np.int64))
        return write_report(nonce, report, self.space, orthogonal)

    def new_sum(self, frame: Frame) -> "_FoldedSum":
        return _FoldedSum(self, frame)


class _Draws(NamedTuple):
    """What a report's nonce decides."""

    choice: int  # the row of the Hadamard matrix
    slack_column: int
    slack_sign: int
    signs: Bytes

    @classmethod
    def of(cls, seed: bytes, nonce: bytes, width: int) -> "_Draws":
        words, signs = report_draws(seed, nonce, 2, _ROTATIONS, width)
        choice, slack = words.tolist()
        return cls(choice >> 1, (slack >> 1) % width, -1 if slack & 1 else 1, signs)


class _Mixing(NamedTuple):
    """What a round's seed decides: a sign for each value and a cyclic shift for each row."""

    signs: Bytes
    shifts: Array


@lru_cache(maxsize=1)  # simulated clients share a round
def _mixing(seed: bytes, size: int, width: int) -> _Mixing:
    rows = -(-size // width)
    signs = public_bytes(seed, b"private signs", -(-rows // 8) * width).reshape(-1, width)
    shifts = public_bytes(seed, b"private shifts", 2 * rows).view("<u2").astype(np.int64) % width
    return _Mixing(signs, shifts)


def _fold(values: Values, mixing: _Mixing, choice: int) -> tuple[F64, float]:
    """The one pass over the update: its folded row, and its norm."""
    width, size = mixing.signs.shape[1], values.layout.size

    def fold_span(span: tuple[int, int]) -> tuple[F64, float]:
        part = np.zeros(2 * width)
        squares = sum(fold(block, offset, *mixing, choice, part) for offset, block in values.blocks(*span))
        return part, squares

    parts, squares = zip(*run_all(fold_span, spans(size), size), strict=True)
    norm = checked_norm(values, sum(squares))
    unwrapped = sum(parts[1:], parts[0])
    return unwrapped[:width] + unwrapped[width:], norm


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
        nonce, signs = read_report(payload, self._space, orthogonal)
        draws, report = _Draws.of(self._seed, nonce, self._width), signs.astype(np.float64)
        rotate(report, draws.signs, True)
        if self._unfolded:
            self._refold()
        for first, count in self._blocks:
            # H[r, first + b] = H[r, first] * H[r % count, b]
            sign = -1 if (draws.choice & first).bit_count() % 2 else 1
            row = first + draws.choice % count
            add_scaled(self._flat, row * self._width, report, sign * weight * self._scale)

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
