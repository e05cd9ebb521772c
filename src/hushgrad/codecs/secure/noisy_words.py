"""One round of `SecureDP`: from a clipped sum to noisy words, and from their sum to a total.

Every length here is in units of the clip. docs/reference/person-privacy.md proves what the steps give.
"""

import math
import struct
import zlib
from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, F64, Array
from hushgrad.base.lazy_scipy import dct, idct, next_fast_len
from hushgrad.base.streams import public_bytes
from hushgrad.codecs.secure.base import Decoded, GroupFrame
from hushgrad.codecs.secure.clipped_sum import MAX_PEOPLE, ClippedSum
from hushgrad.codecs.secure.lanes import Lane
from hushgrad.errors import MessageError
from hushgrad.privacy.gaussian import rounded_gaussian

# What a person adds to the count's coordinate. It costs 2% more noise: sqrt(1 + 0.2 ** 2).
COUNT_SHARE = 0.2
# Gaussian noise passes this many deviations once in 4e11 values.
_TAIL = 7
# A payload of so few values always has words that hold any sum.
_SMALL = 512
# After the rotation a value has a deviation of at most sqrt(2 / size) of the norm. A sure range holds six of
# those, for twice the people of the last round, all alike and all at one site.
_SURE_DEVIATIONS = 2 * 6 * math.sqrt(2)
# Under sampling the range narrows by this factor a round, while next to nothing is cut off,
_NARROWING = 0.8
# until it holds this many deviations of a site of average size whose people are all alike.
_LEAST_DEVIATIONS = 2.5
# A cut of this share of the noise's norm adds at most 1% to the squared error.
_HARMLESS = 0.1
# Narrowing once can make a cut several times as large, so it stops at this share of a harmless cut.
_NEXT_TO_NOTHING = 0.1
_IN_CACHE = 2**13
# Drawn all at once, the noise would take 13 more bytes for each value of the model.
_NOISE_BLOCK = 2**16
_REACH = struct.Struct("<d")
# The noisy count, the noisy norm of what was cut off, and a word that names the noise.
_TALLIES = Lane(3, 64)


class Noise(NamedTuple):
    """A member's share of the noise."""

    deviation: float
    steps: int  # to a deviation
    rung: int  # of the multiplier

    @property
    def step(self) -> float:
        return self.deviation / self.steps

    def in_sum(self, count: int) -> float:
        """The deviation in a sum of `count` shares, each with the variance of its rounding."""
        return self.step * math.sqrt(count * (self.steps**2 + 1 / 12))


class NoisyWords:
    """The `Scheme` of `SecureDP`. Its parameters set only the range of the words, never the noise."""

    def __init__(self, frame: GroupFrame, noise: Noise, clip: float, sampled: bool) -> None:
        self._frame, self._noise, self._clip, self._sampled = frame, noise, clip, sampled
        self._stamp = zlib.crc32(b"%d %d" % (noise.rung, noise.steps))
        if self._bits_for(MAX_PEOPLE) > _TALLIES.bits:
            raise ValueError(
                f"the sum of {frame.members:,} members with so little noise would not fit 64 bits; "
                "lower `epsilon`"
            )
        self._reach = self._stated_reach()
        self._rotated = self._reach < MAX_PEOPLE
        size = next_fast_len(frame.layout.size, real=True) if self._rotated else frame.layout.size
        self.lanes = (Lane(size, self._bits_for(self._reach)), _TALLIES)

    def _stated_reach(self) -> float:
        """The largest value that a member may send, before its noise."""
        parameters = self._frame.parameters
        if not parameters:
            return MAX_PEOPLE
        reach: float = _REACH.unpack(parameters)[0] if len(parameters) == _REACH.size else math.nan
        if not 0 < reach <= MAX_PEOPLE:
            raise ValueError("the round's parameters state no valid range for its words")
        return reach

    def _bits_for(self, reach: float) -> int:
        members, noise = self._frame.members, self._noise
        largest = members * (reach / noise.step + 0.5) + _TAIL * noise.steps * math.sqrt(members)
        return math.ceil(largest).bit_length() + 1

    def _flip(self, values: F64) -> F64:
        """Negate each value or not, as the round's seed says. In place, since new memory is slow."""
        signs = public_bytes(self._frame.seed, b"secure-dp rotation", values.size).view(np.int8)
        values *= signs >> 7 | 1
        return values

    def centres(self, summed: ClippedSum) -> F64:
        """What a member adds its noise to: the values, the count, and the norm of what the clamp cut off."""
        centres = np.zeros(self.lanes[0].length + 2)
        values, cut = centres[:-2], 0.0
        values[: self._frame.layout.size] = summed.total
        if self._rotated:
            values[:] = dct(self._flip(values), norm="ortho", overwrite_x=True)
        for start in range(0, values.size, _IN_CACHE):
            block = values[start : start + _IN_CACHE]
            clamped = block.clip(-self._reach, self._reach)
            cut, block[:] = math.hypot(cut, np.linalg.norm(block - clamped)), clamped
        centres[-2:] = COUNT_SHARE * summed.people, min(cut, MAX_PEOPLE)
        return centres

    def encode(self, update: ClippedSum, weight: float, pending: F32 | None) -> list[Array]:
        centres = self.centres(update)
        values, words = centres[:-2], np.empty(self.lanes[0].length, self.lanes[0].dtype)

        def noisy(block: F64) -> Array:
            return rounded_gaussian(block / self._noise.step, float(self._noise.steps))

        for start in range(0, values.size, _NOISE_BLOCK):
            words[start : start + _NOISE_BLOCK] = noisy(values[start : start + _NOISE_BLOCK])
        return [words, np.array([*noisy(centres[-2:]).tolist(), self._stamp], np.int64)]

    def take_back(self, words: list[Array], residual: F32) -> None:
        """There is no residual: it would carry a person into later rounds."""

    def decode(self, sums: list[Array], count: int) -> Decoded:
        people, cut = self._tallies(sums, count)
        values = sums[0] * self._noise.step
        # A sample's sum is a rough estimate anyway, so only the loss of much of it is worth a round.
        if cut > (np.linalg.norm(values) / 2 if self._sampled else self._harmless(count)):
            raise MessageError(
                "a member's sum was too large for this round's words, as when many people join at once; "
                "go on to the next round, whose words are wider"
            )
        if self._rotated:
            values = self._flip(idct(values, norm="ortho"))[: self._frame.layout.size]
        return Decoded(values * self._clip, max(people, self._count_deviation(count), 1.0))

    def next_parameters(self, sums: list[Array], count: int) -> bytes:
        size = self._frame.layout.size
        if size <= _SMALL:
            return b""
        people, cut = self._tallies(sums, count)
        most = max(people, 1.0) + _TAIL * self._count_deviation(count)
        # A sample's size varies by its square root.
        reach = _SURE_DEVIATIONS * (most + self._sampled * _TAIL * math.sqrt(most)) / math.sqrt(size)
        if self._sampled:
            reach = min(reach, self._adapted(people / count, cut, self._harmless(count)))
        if count < self._frame.members:
            reach = max(reach, self._reach)  # a member that was absent may be the largest
        return _REACH.pack(min(reach, MAX_PEOPLE))

    def _adapted(self, average_site: float, cut: float, harmless: float) -> float:
        """The next range under sampling: narrower, the same or wider, by what this one has cut off."""
        root, wanted = math.sqrt(self._frame.layout.size), self._reach
        if cut > harmless:
            wanted = wanted / _NARROWING + 4 * cut / root
        elif cut < _NEXT_TO_NOTHING * harmless:
            wanted *= _NARROWING
        # Below a few deviations of the noise, a narrower range saves no bit.
        return max(wanted, _LEAST_DEVIATIONS * average_site / root, 4 * self._noise.deviation)

    def _tallies(self, sums: list[Array], count: int) -> tuple[float, float]:
        """The noisy count, and how much of the members' cuts is beyond doubt."""
        people, cut, stamps = sums[1].tolist()
        if stamps != count * self._stamp:
            raise MessageError(
                "the members worked out different noise for this round; "
                "give all parties the same versions of hushgrad, SciPy and prv-accountant"
            )
        step = self._noise.step
        return people * step / COUNT_SHARE, cut * step - _TAIL * self._noise.in_sum(count)

    def _count_deviation(self, count: int) -> float:
        return self._noise.in_sum(count) / COUNT_SHARE

    def _harmless(self, count: int) -> float:
        return _HARMLESS * self._noise.in_sum(count) * math.sqrt(self._frame.layout.size)
