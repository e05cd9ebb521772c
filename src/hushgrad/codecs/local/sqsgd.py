"""`SqSGD`: sampled coordinates, rotated, quantised and randomised, as in claims 1 to 6 of CN112541592A."""

from dataclasses import dataclass

import numpy as np

from hushgrad.base.buffers import F32, F64, Array, Bytes
from hushgrad.base.checks import number_in, whole_number_in
from hushgrad.base.dense_passes import MAX_RESIDUAL, sum_of_squares
from hushgrad.base.jit import kernel
from hushgrad.base.threads import run_all, spans
from hushgrad.codecs.base import Frame, PrivateCodec
from hushgrad.codecs.local.hadamard import rotate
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
from hushgrad.model.weights.values import Values
from hushgrad.privacy.draws import integers_below
from hushgrad.privacy.sampler import sampler_for
from hushgrad.privacy.two_sets import ReportSpace, TwoSets, calibrate
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload

MAX_LEVELS = MAX_COORDINATES = 65536  # bounds the calibration's time, whatever a round asks for
MAX_FACTOR = 1000  # far above any useful alpha or beta


@dataclass(frozen=True)
class SqSGD(PrivateCodec):
    """Pure `epsilon` local privacy for `coordinates` sampled values, each sent as one of `levels`.

    It needs an epsilon in the hundreds to learn: `Private` has far less error at any epsilon.

    Args:
        epsilon: The most that one report spends, from 1e-6 to 10,000.
        clip: A longer update is scaled to this norm, taken over all its tensors. Noise grows with it.
        levels: How many evenly spaced levels a value is rounded to, from 2 to 65,536.
        coordinates: How many values a report carries, from 1 to 65,536.
        alpha: The factor, from 0 to 1,000, on the values that are not sampled and join the residual.
        beta: The factor, from 0 to 1,000, on the values that are sampled.

    Raises:
        ValueError: A setting is out of range.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> codec, update = hg.SqSGD(epsilon=400, clip=1.0, coordinates=64), np.ones(1000)
        >>> round_ = hg.Round.open(codec, like=update)
        >>> codec.decode(codec.encode(update, round_), round_).shape
        (1000,)
    """

    name = "sqsgd"
    residual_kind = "sqsgd"

    levels: int = 16
    coordinates: int = 256
    alpha: float = 1.0
    beta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting, low, high in [("levels", 2, MAX_LEVELS), ("coordinates", 1, MAX_COORDINATES)]:
            object.__setattr__(self, setting, whole_number_in(setting, getattr(self, setting), low, high))
        for setting in ("alpha", "beta"):
            object.__setattr__(self, setting, number_in(setting, getattr(self, setting), 0, MAX_FACTOR))

    def space(self, size: int) -> ReportSpace:
        """@private All possible reports on a model of `size` values. A small model sends all that it has."""
        return ReportSpace(self.levels, (1,), (min(self.coordinates, size),))

    def sets(self, size: int) -> TwoSets:
        """@private The threshold and the probability that give this epsilon, for `size` values."""
        return calibrate(self.space(size), self.epsilon)

    def expected_error(self, size: int) -> float:
        """About the mean squared error of one report on a steady update of `size` values and norm `clip`.

        A report carries at most a vector of norm `clip` on its coordinates. It is scaled here to stand for
        the whole update, which makes the figure comparable with `Private.expected_error`.

        Args:
            size: The number of values in the model.

        Example:
            >>> import hushgrad as hg
            >>> error = hg.SqSGD(epsilon=8, clip=1.0).expected_error(10_000)
            >>> error > 100 * hg.Private(epsilon=8, clip=1.0).expected_error(10_000)
            True
        """
        sets = self.sets(size)
        count, gain, step = sets.space.size, sets.gains[0], 2 / (self.levels - 1)
        # A report's level is the input's with probability `gain`, and otherwise uniform.
        uniform_variance = (self.levels + 1) / (3 * (self.levels - 1))
        rounded = 1 / count + _rounding_variance(count, step)
        energy = count * (gain * rounded + (1 - gain) * uniform_variance) / gain**2
        return self.clip**2 * max(energy * size / count - 1, 0.0)

    def noise_variance(self, size: int) -> float:
        # The stated error scales the sampled values up to stand for all. The receiver does not.
        return self.expected_error(size) * min(self.coordinates, size) / size**2

    def max_payload(self, layout: Layout) -> int:
        return report_bytes(self.space(layout.size))

    def take_in(self, values: Values, residual: F32, weight: float, out: F32) -> Pending:
        """@private Only a copy of the residual: `pack` adds the update, once it is clipped."""
        np.copyto(out, residual)
        return Pending(out)

    def pack(
        self, values: Values, frame: Frame, pending: Pending | None, orthogonal: OrthogonalMask | None
    ) -> Payload:
        nonce, sets = fresh_nonce(), self.sets(frame.layout.size)
        chosen, signs = sample_coordinates(frame, nonce, sets.space.size)
        clipping = self.clip / max(_norm(values), self.clip)
        vector = self.beta * clipping * _gather(values, chosen)
        if pending is not None:
            vector += pending.values[chosen]
        vector /= max(float(np.linalg.norm(vector)), self.clip)
        rotate(vector, signs, False)
        report = sampler_for(sets).randomise(quantise(vector, self.levels))
        payload = write_report(nonce, report, sets.space, orthogonal)
        if pending is not None:
            update_residual(pending.values, values, self.alpha * clipping, chosen)
        return payload

    def new_sum(self, frame: Frame) -> "_SampledSum":
        return _SampledSum(self, frame)


def sample_coordinates(frame: Frame, nonce: bytes, count: int) -> tuple[Array, Bytes]:
    """`count` distinct coordinates in rising order, by Floyd's method, and the signs of their rotation."""
    words, signs = report_draws(frame.seed, nonce, count, 1, count)
    chosen: set[int] = set()
    for last, word in enumerate(words, frame.layout.size - count):
        drawn = word % (last + 1)
        chosen.add(last if drawn in chosen else drawn)
    return np.array(sorted(chosen)), signs


def quantise(vector: F64, levels: int) -> Array:
    """Round values in [-1, 1] at random, without bias, to the indices of evenly spaced levels."""
    positions = (vector + 1) * ((levels - 1) / 2) + integers_below(2**32, vector.size) / 2**32
    return np.clip(positions.astype(np.int64), 0, levels - 1)


def update_residual(residual: F32, values: Values, factor: float, chosen: Array) -> None:
    """Add `factor` times the update, then clear the coordinates that were sent."""

    def carry_span(span: tuple[int, int]) -> None:
        for offset, block in values.blocks(*span):
            _carry(residual, offset, block, factor)

    run_all(carry_span, spans(residual.size), residual.size)
    residual[chosen] = 0


@kernel
def _carry(residual: F32, offset: int, values: F32, factor: float) -> None:
    """Add `factor * values` at `offset`, saturating. The factor may lie outside float32's range."""
    target = residual[offset : offset + values.size]
    for index in range(values.size):
        total = target[index] + factor * values[index]
        total = total if total < MAX_RESIDUAL else MAX_RESIDUAL
        target[index] = total if total > -MAX_RESIDUAL else -MAX_RESIDUAL


def _rounding_variance(count: int, step: float) -> float:
    """What `quantise` adds to one value of a random unit vector: the mean over about 4,096 seeded values."""
    directions = np.random.default_rng(0).standard_normal((-(-4096 // count), count))
    above = (directions / np.linalg.norm(directions, axis=1, keepdims=True) + 1) % step
    return float(np.mean(above * (step - above)))


def _norm(values: Values) -> float:
    def squares(span: tuple[int, int]) -> float:
        return sum(sum_of_squares(block) for _, block in values.blocks(*span))

    size = values.layout.size
    return checked_norm(values, sum(run_all(squares, spans(size), size)))


def _gather(values: Values, chosen: Array) -> F64:
    bounds = values.layout.bounds
    cuts = np.searchsorted(chosen, bounds)
    gathered = np.empty(chosen.size)
    for tensor in np.flatnonzero(np.diff(cuts)):
        part = slice(cuts[tensor], cuts[tensor + 1])
        gathered[part] = values.arrays[tensor].flat[chosen[part] - bounds[tensor]]
    return gathered


class _SampledSum:
    def __init__(self, codec: SqSGD, frame: Frame) -> None:
        sets = codec.sets(frame.layout.size)
        self._frame, self._space = frame, sets.space
        self._scale = codec.clip / (codec.levels - 1) / sets.gains[0]
        self._total = np.zeros(frame.layout.size)

    def add(self, payload: Payload, weight: float, orthogonal: OrthogonalMask | None) -> None:
        nonce, levels = read_report(payload, self._space, orthogonal)
        chosen, signs = sample_coordinates(self._frame, nonce, levels.size)
        vector = levels * (weight * self._scale)
        rotate(vector, signs, True)
        self._total[chosen] += vector

    def total(self) -> F64:
        return self._total
