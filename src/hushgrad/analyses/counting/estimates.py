"""A figure with its 95% interval, and how it is written."""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from hushgrad.base.buffers import F64

Z = 1.959963984540054
WITHHELD = "\u2013"


class Estimate(Struct, frozen=True, array_like=True):
    """The value is None if it is withheld. An end of the interval is None if it is withheld or unbounded."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, value: float, low: float = math.nan, high: float = math.nan) -> "Estimate":
        """From numbers that are NaN or infinite where there is none."""
        if not math.isfinite(value):
            return cls()
        return cls(*(float(each) if math.isfinite(each) else None for each in (value, low, high)))

    def point(self, write: Callable[[float], str]) -> str:
        return WITHHELD if self.value is None else write(self.value)

    def with_interval(self, write: Callable[[float], str], open_end: str = "unknown") -> str:
        if self.value is None or (self.low, self.high) == (None, None):
            return self.point(write)
        low, high = (open_end if end is None else write(end) for end in (self.low, self.high))
        return f"{write(self.value)} ({low} to {high})"


def wilson(share: F64, people: F64 | float, noise: F64 | float) -> tuple[F64, F64]:
    """Wilson's interval for a share of so many people, widened by the noise's variance."""
    share, pull = np.clip(share, 0, 1), Z**2 / people
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4 + (1 + pull) * Z**2 * noise) / (1 + pull)
    return np.clip(centre - reach, 0, share), np.maximum(centre + reach, share)


def count_estimate(count: float, cohort: float, noise: float = 0.0) -> Estimate:
    """The interval is for the count to expect in a cohort of this size."""
    count, cohort = max(count, 0), max(cohort, count, 1)
    low, high = wilson(np.array(count / cohort), cohort, noise / cohort**2)
    return Estimate.of(count, min(float(low) * cohort, count), max(float(high) * cohort, count))


def cohort_size(count: float, noise: float = 0.0) -> Estimate:
    """A fact about this cohort, so that its interval covers only the noise."""
    count, reach = max(count, 0), Z * math.sqrt(noise)
    return Estimate.of(count, max(count - reach, 0), count + reach)


def whole(count: float) -> str:
    return f"{count:,.0f}"


def shown_count(count: Estimate, noisy: bool) -> str:
    """An exact count is written without its interval."""
    return count.with_interval(whole) if noisy else count.point(whole)


def writer(spread: float) -> Callable[[float], str]:
    """Writes numbers to about three digits of this spread."""
    places = 2 - math.floor(math.log10(spread)) if 0 < spread < math.inf else 2
    if not -9 < places < 9:
        return lambda value: f"{value:.4g}"
    return lambda value: f"{round(value, max(places, 0)) + 0.0:,.{max(places, 0)}f}"


def widening(noisy: Estimate, error: float) -> str:
    """For a forecast: how an interval compares with that of a standard error from sampling alone."""
    if noisy.low is None or noisy.high is None:
        return "will be withheld"
    return f"will have an interval {(noisy.high - noisy.low) / (2 * Z * error):,.1f} times as wide"
