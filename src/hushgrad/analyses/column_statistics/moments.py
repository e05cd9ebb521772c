"""Moments within each column's range, and the shares of categories."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.columns import MAX_CATEGORIES, CategoryColumn, Column, NumberColumn
from hushgrad.data.preprocess.hashed import BUCKETS, HashedColumn, buckets_of
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import ColumnSchema, Range

# In deviations of the noise. Of a column's empty buckets, about one in 2,000 is kept, which costs little.
_SIGNIFICANT_BUCKET = 3.3
_SIGNIFICANT_GAPS = 2.0


@dataclass
class Moments(BlockQuery):
    """The blocks: the count of people, each column of categories, and each number that has a range here.

    A number, with `t` running from -1 to 1 over its range, is `(t, 1 - t^2, 0)`, whose norm is at most 1.
    A missing one is `(0, 0, 1)`. A category is a 1 at its index, or in its hashed bucket.
    """

    columns: Mapping[str, ColumnSchema]
    ranges: Mapping[str, Range]

    @property
    def _categories(self) -> dict[str, ColumnSchema]:
        return {name: each for name, each in self.columns.items() if each.kind == "category"}

    @property
    def widths(self) -> Sequence[int]:
        categories = [len(each.values) or BUCKETS for each in self._categories.values()]
        return [1, *categories, *[3] * len(self.ranges)]

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        yield [Entry(0)]
        for name, each in self._categories.items():
            if each.values:
                indices = rows.levels(name, each.values)
                yield [Entry(indices.clip(0), (indices >= 0).astype(np.float64))]
            else:
                yield [Entry(buckets_of(rows.categories[name], each.cased))]
        for name, (low, high) in self.ranges.items():
            values = rows.numbers[name]
            t = ((values.clip(low, high) - low) / (high - low) * 2 - 1).clip(-1, 1)
            gaps = np.isnan(values).astype(np.float64)
            yield [Entry(0, np.nan_to_num(t)), Entry(1, np.nan_to_num(1 - t * t)), Entry(2, gaps)]

    def statistics(self, total: F64, deviation: float) -> Statistics:
        count, *blocks = self.blocks(total)
        people, sums = (
            max(float(count[0]), 1.0),
            dict(zip([*self._categories, *self.ranges], blocks, strict=True)),
        )

        def column(name: str, declared: ColumnSchema) -> Column:
            if declared.kind == "number":
                number = NumberColumn(name, declared.mean or 0.0, declared.deviation or 1.0)
                if name in self.ranges:
                    number = _number(name, self.ranges[name], sums[name], people, deviation)
                return structs.replace(number, unit=declared.unit, text_is_missing=True)
            shares = (sums[name] / people).clip(0, 1)
            if declared.values:
                return CategoryColumn(name, shares.tolist(), list(declared.values))
            fullest = np.sort(np.argsort(-shares, kind="stable")[:MAX_CATEGORIES])
            kept = fullest[shares[fullest] > _SIGNIFICANT_BUCKET * deviation / people]
            return HashedColumn(name, shares[kept].tolist(), kept.tolist(), declared.cased)

        return Statistics(
            columns={name: column(name, each) for name, each in self.columns.items()}, people=people
        )


def _number(
    name: str, known: Range, sums: NDArray[np.float64], people: float, deviation: float
) -> NumberColumn:
    gaps = min(sums[2], people) if sums[2] > _SIGNIFICANT_GAPS * deviation else 0.0
    present = max(people - gaps, deviation, 1e-9)
    # The noise in a mean of t. Where it rivals t's own range, the middle of the range is the better guess.
    noise = deviation / present
    mean = float(np.clip(sums[0] / present / (1 + 3 * noise**2), -1, 1))
    variance = max(min(1 - sums[1] / present, 1) - mean**2, 0)
    # A scale that is too small does more harm than one too large: it magnifies the error of the centre.
    # So the variance is kept, smoothly, above the noise in it.
    variance = (variance + math.hypot(variance, 2 * min(noise, 1 / 3))) / 2
    half = (known[1] - known[0]) / 2
    # Below 1e-14, a variance is the rounding error of a constant column.
    scale = half * math.sqrt(variance) if variance > 1e-14 else half
    return NumberColumn(name, known[0] + half * (mean + 1), scale, float(gaps / people))
