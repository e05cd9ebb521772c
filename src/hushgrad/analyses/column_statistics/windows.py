"""Where most of a column's values are, by the first two sums."""

import math

import numpy as np
from msgspec import Struct

from hushgrad.analyses.column_statistics.magnitudes import Magnitude
from hushgrad.analyses.column_statistics.tails import DISTANCES, FAR
from hushgrad.analyses.column_statistics.waves import Located
from hushgrad.data.schema.schema import Range

# A window reaches this many spreads from the centre.
_REACH = 2.4
# Noise alone can seem to be fewer zeros than this many of its deviations.
_SURE_ZEROS = 3.5
# A usual code is missing beyond so many reaches of the window, and so many times the end of a heavy tail.
_PLAUSIBLE_REACHES, _PLAUSIBLE_TAIL = 4, 7
# Tails are measured where a column has this many people, in deviations of the noise. Else they are hidden.
_SIGNAL_FOR_TAILS = 40
# Values that use three bins have a spread of at least this share of those bins' width, and about twice it.
_LEAST_SPREAD = 0.1


class Window(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where most of a column's values are.

    Attributes:
        range: The window itself.
        limits: What no value is thought to pass, such as 0 for an amount.
        plausible: Outside it, a usual code such as 999 is missing.
        zero_is_missing: Whether 0 is far from all other values.
        spread: Whether the values in it differ, so that a point mass can be said to be far from them.
        tails: Whether the values outside it are measured.
    """

    range: Range
    limits: tuple[float | None, float | None] = (None, None)
    plausible: Range | None = None
    zero_is_missing: bool = False
    spread: bool = False
    tails: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.range[1] - self.range[0] < math.inf:
            raise ValueError("a window is [low, high], both finite, with low < high")

    @property
    def middle(self) -> float:
        return self.range[0] + self.reach

    @property
    def reach(self) -> float:
        return (self.range[1] - self.range[0]) / 2

    @property
    def placeholders(self) -> list[Range]:
        return [(0.0, 0.0)] * self.zero_is_missing


def window_of(magnitude: Magnitude, located: Located | None, feature: bool) -> Window:
    """From the first sum, and the second if the noise allowed one. Only a `feature` has placeholders."""
    (low, high), zero_is_missing, spread = (
        magnitude.range,
        False,
        bool(magnitude.zeros) or not magnitude.alone,
    )
    limits = (0.0 if low >= 0 else None, 0.0 if high <= 0 else None)
    if located and magnitude.broad:
        # Noise, or whole numbers that come back into phase, can make the waves see one narrow peak.
        least = _LEAST_SPREAD * float(np.ptp(magnitude.broad))
        if located.spread < least or not located.faded:
            located = Located(0.8 * float(np.mean(magnitude.broad)), 2.2 * least, faded=True)
    # Where the waves saw one value and the histogram several, as in a flag, the histogram knows more.
    if located and (located.faded or (magnitude.alone and magnitude.zeros < _SURE_ZEROS)):
        centre, reach, spread = located.centre, _REACH * located.spread, located.faded
        far = bool(abs(centre) > DISTANCES[FAR] * reach) and (feature or magnitude.zeros < _SURE_ZEROS)
        zero_is_missing = bool(magnitude.zeros) and far and spread and feature
        ends = np.clip(
            [centre - reach, centre + reach, 0.0 if magnitude.zeros and not far else centre], *limits
        )
        low, high = (float(ends.min()), float(ends.max())) if np.ptp(ends) else (low, high)
    middle, reach = (low + high) / 2, (high - low) / 2
    margin = max(_PLAUSIBLE_REACHES * reach, abs(middle) / 2)
    # A column that comes close to 0 may have a heavy tail, whose end the noise hides.
    heavy = [_PLAUSIBLE_TAIL * end for end in magnitude.range if abs(middle) < 1.2 * reach]
    return Window(
        range=(low, high),
        limits=limits,
        plausible=(min([middle - margin, *heavy]), max([middle + margin, *heavy])) if feature else None,
        zero_is_missing=zero_is_missing,
        spread=spread and feature,
        tails=magnitude.signal + magnitude.zeros > _SIGNAL_FOR_TAILS,
    )
