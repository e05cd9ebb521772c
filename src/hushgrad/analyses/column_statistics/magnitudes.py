"""The first sum for a column of numbers: a histogram over powers of two, which finds its unit."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from hushgrad.analyses.column_statistics.column_query import Block
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64, I64
from hushgrad.data.preprocess.placeholders import is_code
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range

# A bin holds the magnitudes above one of these powers of two, up to the next. Far from 1, bins are wider.
_EXPONENTS = np.r_[-76:-16:2, -16:32, 32:77:2]
_BINS = len(_EXPONENTS) - 1
# By a float's first 12 bits, which are its sign and exponent: the bin of the values above that power of two.
_BIN_ABOVE = np.searchsorted(_EXPONENTS[1:-1], np.arange(2048) - 1023, "right")
_BIN_ABOVE = np.append(_BIN_ABOVE, _BIN_ABOVE + _BINS)
# A bin widens the range only if it holds more than one deviation of the noise, and this share of the
# people besides. The share keeps a typing error from flattening a column when there is little noise.
_TAIL_SHARE = 0.002
# A range crosses a bin that is plainly empty only for this share more.
_GAP_SHARE = 0.1
# Noise alone gives a run of bins that much (in deviations) above its cost about once in 300 columns.
_SIGNIFICANT = 3.5
# A single bin that is known beforehand, such as that of zero, needs less.
_SIGNIFICANT_ALONE = 2.0
# Most columns have magnitudes near 1. Each doubling or halving away from it costs this many deviations, so
# that among runs that noise could have made, the ordinary one wins.
_ODDNESS = 0.1
# A column with this share in two neighbouring bins may be far narrower than they are.
_CROWDED = 0.6
# With this share on one side of 0, the other is no part of the bulk.
_ONE_SIGN = 0.75
# Three neighbouring bins are all in use if each has this many deviations of the noise, and this share.
_IN_USE, _IN_USE_SHARE = 1.2, 0.08


class Magnitude(Struct, frozen=True, kw_only=True):
    """What the histogram shows of a column.

    Attributes:
        range: Where its values are.
        bulk: Where to look for most of those that are not 0.
        signal: How many those are, in deviations of the noise.
        crowded: Whether the values may share a large offset.
        alone: Whether one bin holds them all, but for zeros.
        zeros: How many are 0, likewise, if that shows.
        broad: Three neighbouring bins that are all in use, if there are such. The column is then not narrow.
    """

    range: Range
    bulk: Range
    signal: float
    crowded: bool
    alone: bool
    zeros: float
    broad: Range | None = None


class Magnitudes(Block):
    """Bins for positive numbers, for negative ones, and for zero. A code such as 999 adds nothing."""

    @property
    def width(self) -> int:
        return 2 * _BINS + 1

    def entries(self, rows: Rows, name: str) -> Sequence[Entry]:
        values = np.asarray(rows.numbers[name], np.float64)
        # One step towards 0 puts a power of two itself in the bin below.
        bins = _BIN_ABOVE.take((values.view(np.uint64) - np.uint64(1) >> np.uint64(52)).view(np.int64))
        counted = ~(np.isnan(values) | is_code(values))
        return [Entry(np.where(values == 0, 2 * _BINS, bins), counted.astype(np.float64))]


def magnitude_of(counts: F64, deviation: float, exponents: I64 = _EXPONENTS) -> Magnitude:
    """From the sum of a `Magnitudes`, and the deviation of the noise in each count."""
    seen = counts[counts > _SIGNIFICANT * deviation].sum()
    few, in_bins = _TAIL_SHARE * seen, seen - max(counts[-1], 0)
    sides = dict(zip((1, -1), np.split(counts[:-1], 2), strict=True))
    gaps = {sign: side + 2 * deviation < _TAIL_SHARE * in_bins for sign, side in sides.items()}
    best = {
        sign: _best_run(side - deviation - few - _GAP_SHARE * in_bins * gaps[sign], deviation, exponents)
        for sign, side in sides.items()
    }
    runs = {sign: run for sign, (gain, run) in best.items() if gain > _SIGNIFICANT * deviation}
    if not runs:
        # A rare flag, or a column that is mostly missing: take the likeliest bins, positive on a tie.
        likeliest = 1 if best[1][0] + deviation >= best[-1][0] else -1
        runs = {likeliest: best[likeliest][1]}
    edges = [sign * 2.0 ** int(exponents[at]) for sign, run in runs.items() for at in (run.start, run.stop)]
    zeros, bulk = bool(counts[-1] > _SIGNIFICANT_ALONE * deviation + few), (min(edges), max(edges))
    people = sum(float(sides[sign][run].sum()) for sign, run in runs.items())
    sign = max(runs, key=lambda each: sides[each][runs[each]].sum())
    fullest = runs[sign].start + int(sides[sign][runs[sign]].argmax())
    around = slice(max(fullest - 1, 0), min(fullest + 2, len(exponents) - 1))
    near = np.sort(sides[sign][around])
    if crowded := bool(near[-2:].sum() > _CROWDED * people):
        low, high = sorted(sign * 2.0 ** exponents[[around.start, around.stop]])
        bulk = (float(low), float(high)) if sides[sign][runs[sign]].sum() > _ONE_SIGN * people else bulk
    return Magnitude(
        range=(min(edges + [0.0] * zeros), max(edges + [0.0] * zeros)),
        bulk=bulk,
        signal=people / deviation,
        crowded=crowded,
        alone=bool(people - near[-1] < _SIGNIFICANT_ALONE * deviation + few),
        zeros=zeros * float(counts[-1]) / deviation,
        broad=_broad(
            sides[sign], sign * 2.0**exponents, fullest, max(_IN_USE * deviation, _IN_USE_SHARE * people)
        ),
    )


def _broad(counts: F64, edges: F64, fullest: int, least: float) -> Range | None:
    starts = range(max(fullest - 2, 0), min(fullest, len(counts) - 3) + 1)
    first = max(starts, key=lambda start: counts[start : start + 3].min())
    low, high = sorted(edges[[first, first + 3]].tolist())
    return (low, high) if counts[first : first + 3].min() > least else None


def _best_run(gains: F64, deviation: float, exponents: I64) -> tuple[float, slice]:
    """The run of bins with the largest total gain, after that gain."""
    running = np.append(0, gains.cumsum())
    totals = running[None, 1:] - running[:-1, None]
    first, last = np.indices(totals.shape)
    oddness = np.maximum(exponents[first + 1], -exponents[last + 1]).clip(0)
    scores = np.where(first <= last, totals - _ODDNESS * deviation * oddness, -np.inf)
    # A run that stands out needs no such help, which would only stretch it towards 1.
    if scores.max() > _SIGNIFICANT * deviation:
        scores = np.where(first <= last, totals, -np.inf)
    low, high = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores.max()), slice(int(low), int(high) + 1)
