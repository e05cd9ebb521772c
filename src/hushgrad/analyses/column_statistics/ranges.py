"""A histogram over powers of two, which finds each column's range."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.base.buffers import F64
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Range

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


@dataclass
class Ranges(BlockQuery):
    """One block for each of these columns of numbers."""

    names: Sequence[str]

    @property
    def widths(self) -> Sequence[int]:
        return [_BINS] * len(self.names)

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        for name in self.names:
            values = rows.numbers[name]
            magnitudes = np.searchsorted(2.0 ** _EXPONENTS[:-1], abs(values))
            bins = np.where(values == 0, _BINS - 1, magnitudes + len(_EXPONENTS) * (values < 0))
            yield [Entry(bins, np.where(np.isnan(values), 0.0, 1.0))]

    def ranges(self, total: F64, deviation: float) -> dict[str, Range]:
        blocks = zip(self.names, self.blocks(total), strict=True)
        return {name: _range(counts, deviation) for name, counts in blocks}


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
