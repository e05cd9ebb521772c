"""Numbers that stand for a missing value, such as 999 for a BMI that was not measured."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F64
from hushgrad.data.schema.schema import Range

# The usual codes: nines, nines that end in 7 or 8 ("refused", "not known"), sevens and eights. Of those with
# two digits only 99 counts, since a column of percentages may hold little but 97, 98 and 99.
_NINES = [10**digits - 1 for digits in range(2, 11)]
CODES = [
    *(float(f"{nines}.{decimals}") for nines in _NINES for decimals in (0, 9, 99)),
    *(code for nines in _NINES[1:] for code in (nines - 1, nines - 2, nines // 9 * 7, nines // 9 * 8)),
]
_IN_ORDER = np.sort(CODES)
# Whether a code starts with these bits of a float64, which rules out most values faster than a search.
_SHIFT = np.uint64(44)
_STARTS_A_CODE = np.zeros(2**20, bool)
_STARTS_A_CODE[np.append(_IN_ORDER, -_IN_ORDER).view(np.uint64) >> _SHIFT] = True
# A point mass has this share of the values, and at least so many. Fewer are typing errors.
RARE_SHARE, FEWEST = 0.002, 5
# It is far from the rest at this many times their range.
_FAR = 4
# So many point masses next to each other can be placeholders.
_MOST = 3


def is_code(values: F64) -> NDArray[np.bool_]:
    """Whether each value looks like a code for a missing value. It is one only if it is far from the rest."""
    values = np.asarray(values, np.float64)
    found = np.asarray(_STARTS_A_CODE.take((values.view(np.uint64) >> _SHIFT).view(np.int64)))
    near = abs(values[found])
    found[found.copy()] = _IN_ORDER.take(_IN_ORDER.searchsorted(near), mode="clip") == near
    return found


def without_placeholders(values: F64, plausible: Range | None, placeholders: Sequence[Range]) -> F64:
    """With NaN for a usual code outside the `plausible` range, and for whatever is within `placeholders`."""
    missing = np.zeros(len(values), bool)
    if plausible:
        missing = (values < plausible[0]) | (values > plausible[1])
        missing[missing] = is_code(values[missing])
    for low, high in placeholders:
        missing |= (values >= low) & (values <= high)
    return np.where(missing, np.nan, values) if missing.any() else values


def plausible_range(ordered: F64) -> Range | None:
    """How far from these exact values, in order, a usual code must be to count as missing."""
    rest = ordered[~is_code(ordered)]
    if len(rest) < FEWEST or (ends := _ends(rest))[0] == ends[1]:
        return None
    (low, high), median = ends, float(rest[len(rest) // 2])
    below, above = median - low, high - median
    # A heavy tail goes on far beyond the values that were seen.
    return (
        low - max((high - low) * (_FAR if below > _FAR * above else 1), abs(low) / 2),
        high + max((high - low) * (_FAR if above > _FAR * below else 1), abs(high) / 2),
    )


def point_masses(ordered: F64) -> list[Range]:
    """The values that many of these exact ones share, far from the rest, where the rest differ."""
    least = max(FEWEST, math.ceil(RARE_SHARE * len(ordered)))
    found: list[Range] = []
    for sign in (1, -1):
        rest = sign * ordered[::sign]
        outer: list[Range] = []
        while len(outer) < _MOST and len(rest) >= 2 * least:
            value = float(rest[-least])
            first, last = np.searchsorted(rest, value), np.searchsorted(rest, value, "right")
            if last - first < least or first < least:
                break
            rest, outer = rest[:first], [*outer, (sign * value, sign * value)]
            low, high = _ends(rest)
            if 0 < _FAR * (high - low) < value - high:
                found, outer = [*found, *outer], []
                ordered = sign * rest[::sign]
    return found


def _ends(ordered: F64) -> Range:
    """The lowest and highest value, but for typing errors."""
    rare = int(RARE_SHARE * len(ordered)) + (len(ordered) >= 2 * FEWEST)
    return float(ordered[rare]), float(ordered[-1 - rare])
