"""Rounding values to words whose sum cannot wrap."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hushgrad.base.buffers import F64, Array
from hushgrad.base.dense_passes import add_scaled
from hushgrad.base.jit import kernel
from hushgrad.codecs.secure.lanes import Lane

# Up to this width float32 holds every word with room to spare, and is twice as fast as float64.
_FLOAT32_BITS = 16
# Magnitudes count as at most this many steps, so that a sum of their fourth powers stays finite.
_MOST_STEPS = {np.float32: 2.0**24, np.float64: 2.0**200}
_LEAST_STEPS = 2.0**-30


class Digits(NamedTuple):
    """A value as one word for each of `steps`, coarsest first. No word's magnitude passes `share`."""

    bits: int
    share: int
    steps: tuple[float, ...]

    @classmethod
    def fixed(cls, limbs: int, bits: int, members: int) -> Self:
        """For values of unknown scale: powers of two, with as much range above 1 as below it."""
        digit = Lane(0, bits).share(members).bit_length()
        finest = -(limbs * digit // 2)
        return cls(bits, 1 << digit - 1, tuple(2.0 ** (finest + digit * k) for k in reversed(range(limbs))))

    @classmethod
    def stepped(cls, step: float, bits: int, members: int) -> Self:
        """One word for each value."""
        share = Lane(0, bits).share(members)
        # A share that rounds up as a float would let the sum wrap.
        excess = max(share.bit_length() - 53, 0)
        return cls(bits, share >> excess << excess, (step,))

    @property
    def limit(self) -> float:
        """Nothing is cut off a value up to this magnitude."""
        return self.share * self.steps[0]

    def take(self, values: Array, words: Array) -> float:
        """Move into `words` what they can carry of `values`, and return the magnitude that `values` had.

        The magnitude is `sqrt(sum(x**4) / sum(x**2))`: that of the values which hold the energy, however few.
        """
        real = np.float32 if self.bits <= _FLOAT32_BITS else np.float64
        moments = [
            _take(values, limb, real(step), real(1 / step), real(self.share), real(_MOST_STEPS[real]))
            for step, limb in zip(self.steps, self._limbs(words), strict=True)
        ]
        squares, fourths, any_value = moments[0]
        steps = math.sqrt(fourths / squares) if squares else 0.0
        return max(steps, _LEAST_STEPS / self.share) * self.steps[0] if any_value else 0.0

    def add(self, words: Array, target: Array) -> None:
        """Add to `target` the values that `words` stand for."""
        if len(self.steps) == 1:
            add_scaled(target, 0, words[: target.size], self.steps[0])
        else:
            target += self.read(words)[: target.size]

    def read(self, words: Array) -> F64:
        """The values that `words`, or a sum of such words, stand for."""
        values = np.zeros(words.size // len(self.steps))
        for step, limb in zip(self.steps, self._limbs(words), strict=True):
            add_scaled(values, 0, limb, step)
        return values

    def written(self, values: Sequence[float] | Array) -> Array:
        """The words for `values`, each cut to `limit`."""
        cut = np.clip(np.asarray(values, np.float64), -self.limit, self.limit)
        words = np.zeros(cut.size * len(self.steps), Lane(0, self.bits).dtype)
        self.take(cut, words)
        return words

    def _limbs(self, words: Array) -> Array:
        return words.reshape(len(self.steps), words.size // len(self.steps))


@kernel(fastmath={"reassoc", "nsz"})
def _take(
    values: Array, words: Array, step: Any, inverse: Any, share: Any, most: Any
) -> tuple[Any, Any, bool]:
    squares = fourths = share - share
    any_value = False
    for index in range(values.size):
        value = values[index]
        steps = min(max(value * inverse, -most), most)
        word = np.rint(min(max(steps, -share), share))
        words[index] = word
        values[index] = value - word * step
        square = steps * steps
        squares += square
        fourths += square * square
        any_value |= value != 0
    return squares, fourths, any_value
