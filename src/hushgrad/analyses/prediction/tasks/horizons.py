"""The times by which a survival model gives risks, and the intervals that it cuts time into."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hushgrad.data.preprocess.columns import NumberColumn

# Enough steps to follow a survival curve, and few enough that each sees some events.
INTERVALS = 10
MAX_HORIZONS = 6
_MOST_ROUND = 4
# The intervals end this many deviations above the mean time, which covers 95% of most cohorts.
_DEVIATIONS = 2.0
# By Cantelli's inequality, under 3% of people are followed this many deviations past the mean.
_UNREACHED = 6.0


def checked_horizons(times: Sequence[float], declared: tuple[float, float] | None) -> tuple[float, ...]:
    """A user's times in order, to six digits, which is how a column's name gives them."""
    horizons = sorted({float(f"{time:.6g}") for time in times})
    if len(horizons) > MAX_HORIZONS or not all(0 < time < math.inf for time in horizons):
        raise ValueError(f"a prediction takes up to {MAX_HORIZONS} `times`, each finite and above 0")
    if declared and horizons and horizons[-1] > declared[1]:
        raise ValueError(f"`times` has {horizons[-1]:g}, but the time's range ends at {declared[1]:g}")
    return tuple(horizons)


def time_axis(
    times: NumberColumn, entries: NumberColumn | None, chosen: Sequence[float]
) -> tuple[float, list[float], tuple[float, ...]]:
    """The origin, the ends of the intervals, and the horizons, which are among those ends."""
    mean, origin = max(times.centre, 0), 0.0
    last = mean + _DEVIATIONS * times.scale
    if times.range and times.range[1] > mean:
        last = min(last, times.range[1])
    # Where people enter late, as when the time is their age, nothing is known of the hazard before.
    if entries and _DEVIATIONS * entries.scale < entries.centre < last:
        origin = entries.centre - entries.scale
        origin = _rounded(origin, min(origin, last - origin))
    # Someone is followed at least until E[T^2] / E[T], whatever the distribution of the times.
    followed = min(mean + times.scale**2 / mean, last) if mean > origin else last
    reached = tuple(time for time in chosen if origin < time <= mean + _UNREACHED * times.scale)
    horizons = reached or _round_times(origin, followed)
    return origin, _ends(origin, last, horizons), horizons


def _round_times(start: float, end: float) -> tuple[float, ...]:
    unit = 10.0 ** math.floor(math.log10((end - start) / (_MOST_ROUND + 1)))
    steps = (unit * each for each in (1, 2, 2.5, 5, 10, 20))
    multiples = (step * np.arange(start // step + 1, end // step + 1) for step in steps)
    times = next(each for each in multiples if len(each) <= _MOST_ROUND)
    return checked_horizons(times[times > start + (end - start) / 20].tolist(), None)


def _ends(origin: float, last: float, horizons: Sequence[float]) -> list[float]:
    """The horizons, and between them as even intervals as can be, up to about `last`."""
    apart = min(abs(last - time) for time in horizons) > (last - origin) / INTERVALS / 2
    marks = sorted([origin, *horizons, *[last] * apart])
    lengths, parts = np.diff(np.minimum(marks, last)), np.ones(len(marks) - 1, int)
    for _ in range(INTERVALS - len(parts)):
        parts[np.argmax(lengths / parts)] += 1
    return [
        end if end in horizons else _rounded(end, (high - low) / count)
        for (low, high), count in zip(pairwise(marks), parts, strict=True)
        for end in np.linspace(low, high, count + 1)[1:].tolist()
    ]


def _rounded(time: float, width: float) -> float:
    """To two digits of `width`."""
    return round(time, 1 - math.floor(math.log10(width)))
