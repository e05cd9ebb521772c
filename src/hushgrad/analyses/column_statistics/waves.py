"""The second sum for a column of numbers: its characteristic function at ever shorter wavelengths.

A wave that is much longer than the values' spread finds them all in one phase, and a much shorter one
cancels out. So the wavelength at which the sum fades gives the spread, whatever the offset, and the phases
of the longer ones give the centre, as the hands of a clock give the time. An outlier is one phase among many.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from hushgrad.analyses.query import Query, spans_of
from hushgrad.base.buffers import F64, Array
from hushgrad.base.casts import f32
from hushgrad.base.jit import kernel
from hushgrad.data.preprocess.placeholders import is_code
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range

# Each wave is this much shorter than the last. Whole numbers would all be in phase under a power of 2.
_RATIO = 3.7
# The shortest of so many is 10^-12 of the longest, which a float64 still resolves.
_MAX_WAVES = 22
# Most columns need only the first few, so all later ones together weigh no more than so many of those.
_FIRST_WAVES, _LATER_WAVES = 4, 16
# The sum that a wave needs, in deviations of the noise, for its phase to say which turn the next is in.
_NEEDED = 5.0
# How many later waves there are, as a share of those that the noise allows, with and without a likely offset.
_DEEP, _SHALLOW = 0.65, 0.09
# How far a wave's strength may stray from that under a normal distribution: while it is whole, because of
# outliers; and once it has faded, because a column with few distinct values comes back into phase.
_SLACK_WHOLE, _SLACK_FADED, _FADED = 0.07, 0.27, 0.25
# A spread under this share of the span is unusual, so its deviance must be this much lower.
_NARROW, _EVIDENCE = 0.03, 6.0
# A spread that is far too large flattens a column, which is worse than cutting it. So this quantile is taken.
_CAUTION = 0.3
# So many running sums of each wave stay in the processor's cache.
_SLOTS = 256


class Located(NamedTuple):
    """The centre and spread of most values. Unless the waves `faded`, the spread is too small to measure."""

    centre: float
    spread: float
    faded: bool


class Ladder(Struct, frozen=True):
    """So many `waves`, for the values in `span` that are not 0."""

    span: Range
    waves: int

    def __post_init__(self) -> None:
        if not (1e-100 < self.span[1] - self.span[0] < 1e100 and 1 <= self.waves <= _MAX_WAVES):
            raise ValueError(f"waves need a finite span, and there are at most {_MAX_WAVES}")

    @classmethod
    def of(cls, span: Range, signal: float, deep: bool) -> "Ladder | None":
        """For so many people, in deviations of the noise. Unless `deep`, a large offset is unlikely."""
        affordable = (signal / _NEEDED) ** 2
        if affordable < _FIRST_WAVES:
            return None
        more = (affordable - _FIRST_WAVES) * (_DEEP if deep else _SHALLOW)
        return cls(span, int(min(_FIRST_WAVES + more, _MAX_WAVES)))

    @property
    def frequencies(self) -> F64:
        """In turns over the span. The first is 0, and counts the people."""
        return np.append(0, 0.8 * _RATIO ** np.arange(self.waves))

    @property
    def weights(self) -> F64:
        squares = np.ones(self.waves + 1)
        squares[_FIRST_WAVES + 1 :] = min(_LATER_WAVES / max(self.waves - _FIRST_WAVES, 1), 1)
        return np.asarray(np.sqrt(squares / squares.sum()))

    def vectors(self, values: F64) -> F64:
        """For each value, the cosine and sine of each wave."""
        return self._in_slots(values, self._counted(values).astype(np.float64), len(values))

    def total(self, values: F64, weights: F64) -> F64:
        """The weighted sum of the `vectors`."""
        counted = np.flatnonzero(self._counted(values))
        return np.asarray(self._in_slots(values[counted], weights[counted], _SLOTS).sum(axis=0))

    def _counted(self, values: F64) -> Array:
        low, high = self.span
        return np.asarray((values >= low) & (values <= high) & (values != 0) & ~is_code(values))

    def _in_slots(self, values: F64, heights: F64, slots: int) -> F64:
        """The values' vectors times their `heights`, dealt to so many rows and added up in each."""
        (low, high), sums = self.span, np.zeros((self.waves + 1, 2, slots))
        places = (np.fmin(np.fmax(values, low), high) - low) / (high - low)
        _add_waves(places, heights, self.frequencies, self.weights, sums)
        return sums.reshape(-1, slots).T

    def located(self, sums: F64, deviation: float) -> Located:
        """Fit a normal distribution: its spread to the waves' strengths, then its centre to their phases."""
        waves, noise = (sums[::2] + 1j * sums[1::2]) / self.weights, deviation / self.weights
        angular = 2 * np.pi * self.frequencies
        spreads = np.geomspace(0.3 / angular[-1], 0.5, 12 * self.waves)
        whole = np.exp(-np.square(np.outer(spreads, angular)) / 2)
        sure = (whole / noise) ** 2 * (whole > 0.8)
        people = ((sure * abs(waves) / whole.clip(0.8)).sum(axis=1) / sure.sum(axis=1))[:, None].clip(
            deviation
        )
        expected = np.hypot(people * np.hypot(whole, _FADED * (1 - whole)), noise)
        variance = (
            noise**2 + (people * (_SLACK_WHOLE + (_SLACK_FADED - _SLACK_WHOLE) * (1 - whole) ** 2)) ** 2
        )
        misfit = ((abs(waves) - expected) ** 2 / variance + np.log(variance)).sum(axis=1)
        misfit += _EVIDENCE * (spreads < _NARROW)
        chances = np.exp((misfit.min() - misfit) / 2).cumsum()
        best = int(np.searchsorted(chances, _CAUTION * chances[-1]))
        centre, precision = 0.5, 1.0
        for at in np.flatnonzero(whole[best] > 0.3)[1:]:
            more = (people[best, 0] * whole[best, at] * angular[at]) ** 2 / variance[best, at]
            precision += more
            centre += (
                np.angle(waves[at] * np.exp(-1j * angular[at] * centre)) / angular[at] * more / precision
            )
        low, high = self.span
        return Located(
            low + float(centre) * (high - low),
            float(spreads[best]) * (high - low),
            bool(whole[best, -1] < 0.5),
        )


@dataclass
class Waves(Query):
    """The ladders of several columns, by their names. Each adds at most 1 to the square of the norm."""

    ladders: Mapping[str, Ladder]

    @property
    def size(self) -> int:
        return sum(self._widths)

    @property
    def norm(self) -> float:  # type: ignore[override]
        return math.sqrt(len(self.ladders))

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        weights = rows.weights
        for first, last, span in spans_of(rows, people):
            starts = np.searchsorted(rows.persons[span], np.arange(first, last))
            vectors = (ladder.vectors(rows.numbers[name][span]) for name, ladder in self.ladders.items())
            if len(starts) < len(weights[span]):
                vectors = (np.add.reduceat(each * weights[span, None], starts) for each in vectors)
            yield np.hstack(list(vectors))

    def total(self, rows: Rows, site: int) -> F64:
        return np.hstack(
            [each.total(rows.numbers[name], rows.weights) for name, each in self.ladders.items()]
        )

    def by_name(self, total: F64) -> dict[str, F64]:
        return dict(zip(self.ladders, np.split(total, np.cumsum(self._widths, dtype=int)), strict=False))

    @property
    def _widths(self) -> list[int]:
        return [2 * (ladder.waves + 1) for ladder in self.ladders.values()]


# Polynomials in the square of an angle of up to half a turn. The sine is times the angle. They err by 1e-6,
# and so are shrunk by a little more, which keeps every vector within its norm.
_SHRUNK = 1 - 2e-6
_COSINE = f32(_SHRUNK * np.array([6.585542, -26.012029, 60.180781, -85.451961, 64.939234, -19.739207, 1]))
_SINE = f32(_SHRUNK * np.array([-12.280881, 41.212508, -76.582057, 81.596428, -41.341435, 6.283183]))


@kernel(cost=lambda places, heights, frequencies, weights, sums: 4000 * len(places) * len(frequencies))
def _add_waves(places: F64, heights: F64, frequencies: F64, weights: F64, sums: F64) -> None:
    """The library's sine would take one angle at a time. `sums` is by wave, cosine or sine, and slot."""
    slots = sums.shape[2]
    pairs = np.empty((2, slots), np.float32)
    cosines, sines = pairs[0], pairs[1]
    for first in range(0, len(places), slots):
        some, own = places[first : first + slots], heights[first : first + slots]
        for wave in range(len(frequencies)):
            frequency, weight = frequencies[wave], weights[wave]
            # In a single loop, the two precisions would take five times as long.
            for slot in range(len(some)):
                turns = some[slot] * frequency
                sines[slot] = turns - np.rint(turns)
            for slot in range(len(some)):
                angle = sines[slot]
                square, cosine, sine = angle * angle, _COSINE[0], _SINE[0]
                for power in range(1, 7):
                    cosine = cosine * square + _COSINE[power]
                for power in range(1, 6):
                    sine = sine * square + _SINE[power]
                cosines[slot], sines[slot] = cosine, angle * sine
            for side in range(2):
                found, running = pairs[side], sums[wave, side]
                for slot in range(len(some)):
                    running[slot] += weight * own[slot] * found[slot]
