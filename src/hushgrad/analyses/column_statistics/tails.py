"""The values outside a column's window: a heavy tail, which counts, or a placeholder, which does not.

A value is split between the two knots around it, in the shares that keep its mean. A far one also adds a
phase that follows from its last digits, so that the phases of a point mass add up and those of a tail cancel.
"""

from typing import NamedTuple

import numpy as np

from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.placeholders import FEWEST, RARE_SHARE
from hushgrad.data.schema.schema import Range

# The knots, in reaches of the window from its middle.
_KNOTS = 44
DISTANCES = 2.0 ** np.arange(1, _KNOTS + 1)
# From this knot on, about 20 standard deviations out, a point mass is a placeholder.
FAR = 2
WIDTH, NORM = _KNOTS + 2, 0.6
_WEIGHTS = NORM / np.sqrt(1 + (np.arange(_KNOTS) >= FAR))
# In deviations of the noise: for a tail that starts at the window, and for a cluster anywhere. Noise alone
# makes such a cluster in about one column of 40,000.
_SIGNIFICANT_TAIL, _SIGNIFICANT_CLUSTER = 2.0, 5.0
# A cluster is a point mass if this share is in phase, and apart if the knot before has under this share.
_IN_PHASE, _APART = 0.7, 0.05


class Tail(NamedTuple):
    """In reaches of the window: where it ends, what it adds to two moments, and its point mass, if any."""

    reach: float
    first: float = 0.0
    second: float = 0.0
    placeholders: float = 0.0
    between: Range = (0.0, 0.0)


def entries(places: F64, first: int) -> list[Entry]:
    """For values so many reaches above the middle. The upper tail begins at `first`. The lower follows."""
    rows = np.flatnonzero(abs(places) > 1)
    distances, start = abs(places[rows]).clip(max=DISTANCES[-1]), first + WIDTH * (places[rows] < 0)
    inner = np.log2(distances).astype(np.int64).clip(max=_KNOTS - 1)
    share, before = (distances / 2.0**inner - 1).clip(0, 1), (inner - 1).clip(0)
    lower, upper = _WEIGHTS[before] * (1 - share) * (inner > 0), _WEIGHTS[inner] * share
    far, phases = lower * (before >= FAR) + upper * (inner >= FAR), 1e6 * np.log(distances)
    return [
        Entry(start + before, lower, rows),
        Entry(start + inner, upper, rows),
        Entry(start + _KNOTS, far * np.cos(phases), rows),
        Entry(start + _KNOTS + 1, far * np.sin(phases), rows),
    ]


def tail_of(sums: F64, people: float, deviation: float, spread: bool) -> Tail:
    """From one side's sums. It has a placeholder only if the values in the window have a `spread`."""
    counts, noise, few = sums[:_KNOTS] / _WEIGHTS, deviation / _WEIGHTS, RARE_SHARE * people
    pairs = counts[:-1] + counts[1:]
    clusters = pairs > _SIGNIFICANT_CLUSTER * np.hypot(noise[:-1], noise[1:]) + max(few, FEWEST - 0.5)
    at, in_phase = FAR + int(pairs[FAR:].argmax()), np.hypot(*sums[_KNOTS:]) / _WEIGHTS[-1]
    placeholders, between = 0.0, (0.0, 0.0)
    apart = counts[at - 1] < _SIGNIFICANT_TAIL * noise[at - 1] + _APART * pairs[at]
    if spread and clusters[at] and apart and in_phase > _IN_PHASE * pairs[at]:
        placeholders = float(pairs[at])
        place = float(DISTANCES[at] * (1 + np.clip(counts[at + 1] / placeholders, 0, 1)))
        doubt = 1.05 + 3 * float(noise[at]) / placeholders
        between, counts[at : at + 2], clusters[at - 1 : at + 2] = (place / doubt, place * doubt), 0, False
    kept = np.cumprod(counts > _SIGNIFICANT_TAIL * noise) > 0
    kept[:-1] |= clusters
    kept[1:] |= clusters
    kept &= counts > noise
    counts = counts * kept
    # Under noise, the next knot may hold people who do not show.
    last = np.flatnonzero(np.append(True, kept))[-1] + (noise[0] > 1)
    # The outermost few do not widen the scale.
    cut = DISTANCES[int((counts[::-1].cumsum()[::-1] > few).sum().clip(1)) - 1]
    second = counts @ (DISTANCES.clip(max=cut) ** 2 - 1)
    return Tail(2.0 ** int(last), float(counts @ (DISTANCES - 1)), float(second), placeholders, between)
