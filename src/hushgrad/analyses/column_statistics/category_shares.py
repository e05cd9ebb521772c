"""The shares of categories. Those that are not declared are found by their hashes, a few bits in each sum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushgrad.analyses.column_statistics.column_query import Block
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64
from hushgrad.base.lazy_scipy import expit
from hushgrad.data.preprocess.columns import MAX_WIDTH, CategoryColumn
from hushgrad.data.preprocess.hashed import HASH_BITS, HashedColumn, hashes_of, places_in
from hushgrad.data.rows import Rows

# How many bits are known before each sum, and after the last.
_BITS = (0, 10, 16, HASH_BITS)
# In deviations of the noise. A prefix that noise made costs only length, and the next sum drops it.
_SIGNIFICANT = (1.8, 2.2, 2.7)
# From once to twice this many people, in the same unit, up to so much more is needed, as a miss matters less.
_AMPLE, _STRICTER = 50, 0.7
# A count of this many deviations is as likely to be real as not.
_SURE = 4.0
# Noise alone makes one such count in about one column of ten, which would be much of fewer people than this.
_FEWEST_FOR_SURE = 3 * _SURE


@dataclass(frozen=True)
class Declared(Block):
    """A 1 at the cell's place among the declared values."""

    values: Sequence[str]

    @property
    def width(self) -> int:
        return len(self.values)

    def entries(self, rows: Rows, name: str) -> Sequence[Entry]:
        indices = rows.levels(name, self.values)
        return [Entry(indices.clip(0), (indices >= 0).astype(np.float64))]

    def column(self, name: str, sums: F64, people: float, deviation: float) -> CategoryColumn:
        return CategoryColumn(name, (sums / people).clip(0, 1).tolist(), list(self.values))


@dataclass(frozen=True)
class Prefixes(Block):
    """For each prefix that the sums before `stage` kept, a histogram of the next bits of the hash."""

    stage: int
    kept: Sequence[int]
    cased: bool

    def __post_init__(self) -> None:
        possible = all(0 <= prefix < 2 ** _BITS[self.stage] for prefix in self.kept)
        if not (possible and len(set(self.kept)) == len(self.kept) <= MAX_WIDTH):
            raise ValueError("the hashes of categories are not ones that the sums could have found")

    @property
    def _branches(self) -> int:
        return 1 << (_BITS[self.stage + 1] - _BITS[self.stage])

    @property
    def width(self) -> int:
        return max(len(self.kept), 1) * self._branches

    def entries(self, rows: Rows, name: str) -> Sequence[Entry]:
        prefixes, branches = divmod(
            hashes_of(rows.categories[name], self.cased, _BITS[self.stage + 1]), self._branches
        )
        places = places_in(prefixes, self.kept)
        known = places < len(self.kept)
        return [Entry(known * (places * self._branches + branches), known.astype(np.float64))]

    def found(self, counts: F64, deviation: float) -> dict[int, float]:
        """The longer prefixes that show through the noise, with their counts."""
        counts = counts[: len(self.kept) * self._branches]
        signal = counts[counts > _SIGNIFICANT[-1] * deviation].sum() / deviation
        least = _SIGNIFICANT[self.stage] + _STRICTER * np.clip(signal / _AMPLE - 1, 0, 1)
        fullest = np.sort(np.argsort(-counts, kind="stable")[:MAX_WIDTH])
        shown = fullest[counts[fullest] > least * deviation].tolist()
        return {
            self.kept[at // self._branches] * self._branches + at % self._branches: float(counts[at])
            for at in shown
        }

    def column(self, name: str, sums: F64, people: float, deviation: float) -> HashedColumn:
        found = self.found(sums, deviation)
        counts = np.array(list(found.values()))
        sure = float(counts @ expit(_SURE * (counts / deviation - _SURE)))
        sure *= float(expit(people / deviation - _FEWEST_FOR_SURE))
        shares = (counts / people).clip(max=1).tolist()
        return HashedColumn(name, shares, list(found), self.cased, sure_share=min(sure / people, 1.0))
