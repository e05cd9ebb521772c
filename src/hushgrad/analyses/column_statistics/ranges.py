"""The first stage of a recipe from noisy sums: a histogram over powers of two finds each column's range."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hushgrad.analyses.column_statistics.moments import Moments, declared_ranges, numbers_of
from hushgrad.analyses.query import Entry, Stage
from hushgrad.data.reading import SiteRows
from hushgrad.data.schema.schema import Description, Range

# Bin `e` holds the magnitudes in (2^(e-1), 2^e]: from a millionth of a millionth to 10^15.
_EXPONENTS = np.arange(-40, 51)
# A column's block: the bins of positive numbers, those of negative numbers, and one for zero.
_BINS = 2 * len(_EXPONENTS) + 1
# A bin widens the range only if it holds more than one deviation of the noise, and this share of the
# people besides. The share keeps a typing error from flattening a column when there is little noise.
_TAIL_SHARE = 0.002
# Noise alone gives a run of bins that much (in deviations) above its cost about once in 300 columns.
_SIGNIFICANT = 3.5
# A single bin that is known beforehand, that of zero, needs less.
_SIGNIFICANT_ZERO = 2.0
# Most columns have magnitudes near 1. Each doubling or halving away from it costs this many deviations, so
# that among runs that noise could have made, the ordinary one wins.
_ODDNESS = 0.1


def first_stage(description: Description) -> "Ranges | Moments":
    """The stage to start with. Where every range is declared, the histogram is skipped."""
    ranges = Ranges(description)
    return ranges if ranges.names else Moments(description, declared_ranges(description))


@dataclass(frozen=True)
class Ranges(Stage[SiteRows]):
    """One block for each column of numbers with nothing declared, and for a label that is a number."""

    description: Description

    @cached_property
    def names(self) -> list[str]:
        return [name for name, known in declared_ranges(self.description).items() if known is None]

    @property
    def widths(self) -> Sequence[int]:
        return [_BINS] * len(self.names)

    def entries(self, rows: SiteRows) -> Iterator[Sequence[Entry]]:
        for name in self.names:
            values = numbers_of(rows, name)
            magnitudes = np.searchsorted(2.0 ** _EXPONENTS[:-1], abs(values))
            bins = np.where(values == 0, _BINS - 1, magnitudes + len(_EXPONENTS) * (values < 0))
            yield [Entry(bins, np.where(np.isnan(values), 0.0, 1.0))]

    def next(self, total: NDArray[np.float64], deviation: float) -> Moments:
        """The second stage, from the sum over all sites and the deviation of the noise in each value."""
        found = {
            name: _range(counts, deviation)
            for name, counts in zip(self.names, self.blocks(total), strict=True)
        }
        return Moments(self.description, declared_ranges(self.description) | found)


def _range(counts: NDArray[np.float64], deviation: float) -> Range:
    people = counts[counts > _SIGNIFICANT * deviation].sum()
    cost = deviation + _TAIL_SHARE * people
    positive, negative = (_best_run(side - cost, deviation) for side in np.split(counts[:-1], 2))
    edges = [0.0] if counts[-1] > _SIGNIFICANT_ZERO * deviation + _TAIL_SHARE * people else []
    for sign, (gain, low, high) in ((1, positive), (-1, negative)):
        if gain > _SIGNIFICANT * deviation:
            edges += [sign * low, sign * high]
    if not any(edges):
        # A rare flag, or a column that is mostly missing: take the likeliest bins, positive on a tie.
        sign, (_, low, high) = (1, positive) if positive[0] + deviation >= negative[0] else (-1, negative)
        edges += [sign * low, sign * high]
    return min(edges), max(edges)


def _best_run(gains: NDArray[np.float64], deviation: float) -> tuple[float, float, float]:
    """The run of bins with the largest total gain: that gain, and their lowest and highest magnitude."""
    running = np.append(0, gains.cumsum())
    totals = running[None, 1:] - running[:-1, None]
    first, last = np.indices(totals.shape)
    oddness = np.maximum(_EXPONENTS[first], -_EXPONENTS[last]).clip(0)
    scores = np.where(first <= last, totals - _ODDNESS * max(deviation, 1e-6) * oddness, -np.inf)
    low, high = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores.max()), 2.0 ** int(_EXPONENTS[low] - 1), 2.0 ** int(_EXPONENTS[high])
