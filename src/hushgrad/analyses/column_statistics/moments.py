"""The last sum for a column of numbers: its moments within a window, and how far the rest lie outside it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushgrad.analyses.column_statistics import tails
from hushgrad.analyses.column_statistics.column_query import Block
from hushgrad.analyses.column_statistics.windows import Window
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.preprocess.placeholders import without_placeholders
from hushgrad.data.rows import Rows

# The part of the norm that a value's place in the window has, where its place in a tail has the rest.
_INSIDE = math.sqrt(1 - tails.NORM**2)
# In deviations of the noise.
_SIGNIFICANT_GAPS, _FEWEST_TO_LOCATE = 2.0, 6.0
# The window has missed the values if their mean place in it is this near an edge.
_MISSED = 0.6


@dataclass(frozen=True)
class Moments(Block):
    """With `t` running from -1 to 1 over the window, a value is `(t, 1 - t^2, 0)`, and a gap is `(0, 0, 1)`.

    The upper and the lower tail follow, if the window has them measured.
    """

    window: Window

    @property
    def width(self) -> int:
        return 3 + 2 * tails.WIDTH * self.window.tails

    def entries(self, rows: Rows, name: str) -> Sequence[Entry]:
        window = self.window
        values = without_placeholders(rows.numbers[name], window.plausible, window.placeholders)
        with np.errstate(over="ignore"):
            gaps, places = np.isnan(values), (values - window.middle) / window.reach
        places[np.isnan(places)] = 0
        t = places.clip(-1, 1)
        entries = [
            Entry(0, self._inside * t),
            Entry(1, (1 - t * t) * ~gaps),
            Entry(2, gaps.astype(np.float64)),
        ]
        return entries + (tails.entries(places, 3) if window.tails else [])

    def column(self, name: str, sums: F64, people: float, deviation: float) -> NumberColumn:
        window, noise = self.window, deviation / self._inside
        gaps = min(sums[2], people) if sums[2] > _SIGNIFICANT_GAPS * deviation else 0.0
        present = max(people - gaps, deviation, 1e-9)
        first, second = sums[0] / self._inside, present - sums[1]
        ends, placeholders = [], window.placeholders
        for sign, limit, part in zip((1, -1), window.limits[::-1], np.split(sums[3:], 2), strict=True):
            tail = (
                tails.tail_of(part, present, deviation, window.spread)
                if window.tails
                else tails.Tail(reach=2.0)
            )
            first += sign * (tail.first - tail.placeholders)
            second += tail.second - tail.placeholders
            gaps, present = gaps + tail.placeholders, max(present - tail.placeholders, deviation, 1e-9)
            if tail.placeholders:
                low, high = sorted(window.middle + sign * window.reach * each for each in tail.between)
                placeholders.append((low, high))
            end = window.middle + sign * window.reach * tail.reach
            ends.append(end if limit is None or tail.first else sign * min(sign * end, sign * limit))
        # Where the noise in a mean of t rivals t's own range, the middle of the window is the better guess.
        mean = first / present / (1 + 3 * (noise / present) ** 2)
        # Zeros may well be at an edge.
        missed = abs(mean) > _MISSED and window.range[int(mean > 0)] != 0
        centre = float(np.clip(window.middle + window.reach * mean, ends[1], ends[0]))
        variance = max(second / present - ((centre - window.middle) / window.reach) ** 2, 0)
        if not window.tails:
            variance = min(variance, 1)
        # A scale that is too small does more harm than one too large: it magnifies the error of the centre.
        # So the variance is kept, smoothly, above the noise in it.
        variance = (variance + math.hypot(variance, 2 * min(deviation / present, 1 / 3))) / 2
        return NumberColumn(
            name,
            centre,
            window.reach * math.sqrt(variance),
            float(min(gaps / people, 1)),
            range=(ends[1], ends[0]),
            plausible=window.plausible
            and (min(window.plausible[0], ends[1]), max(window.plausible[1], ends[0])),
            placeholders=tuple(placeholders),
            located=window.tails or bool(present > _FEWEST_TO_LOCATE * deviation and not missed),
        )

    @property
    def _inside(self) -> float:
        return _INSIDE if self.window.tails else 1.0
