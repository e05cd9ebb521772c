"""How one column becomes features: centred, of about unit size, and bounded."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from msgspec import Struct, structs
from numpy.typing import NDArray

from hushgrad.base.buffers import F64, I64
from hushgrad.data.parsing.cells import category_key, folded, uses_case
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.preprocess.hashed import HashedColumn
from hushgrad.data.preprocess.one_hot import OneHot
from hushgrad.data.preprocess.placeholders import (
    FEWEST,
    RARE_SHARE,
    plausible_range,
    point_masses,
    without_placeholders,
)
from hushgrad.data.schema.schema import Range

# An identifier with more values than this is not taken for a category.
MAX_CATEGORIES = 100
# These bound the features of one column, with room for every country, and the size of one feature.
MAX_WIDTH = 250
MAX_DEVIATIONS = 5.0
# Statistics ignore the outer 1% on each side, so that a typing error cannot flatten a column.
_TAIL = 0.01
# A tail ends before a value that is this many times as far from the centre as the last.
_LEAP = 3.0
# Below this, a sum of squares cannot overflow a float64.
_HUGE = 1e150
_MOST_RANGES = 16


class NumberColumn(Struct, frozen=True, tag="number", tag_field="kind"):
    """`(value - centre) / scale`, cut off at 5. With a `missing_share`, a second feature marks gaps.

    `unit` is what followed the numbers in training: "%", a word, "" for nothing, or None if not known.
    With `text_is_missing`, a word among new rows' numbers is no error.

    `range` holds nearly all values, a heavy tail included, and a feature is held within it. Two kinds of
    number read as missing: a usual code such as 999 that is not `plausible`, and any within `placeholders`.

    Unless it is `located`, noise hid where the values are, so its centre says nothing of new rows' units.
    """

    name: str
    centre: float
    scale: float
    missing_share: float = 0.0
    unit: str | None = None
    text_is_missing: bool = True
    range: Range | None = None
    plausible: Range | None = None
    placeholders: tuple[Range, ...] = ()
    located: bool = True

    def __post_init__(self) -> None:
        if not (math.isfinite(self.centre) and 0 < self.scale < math.inf and 0 <= self.missing_share <= 1):
            raise ValueError(f"column {self.name!r} needs a finite centre and a spread above 0")
        ranges = [*filter(None, [self.range, self.plausible]), *self.placeholders]
        if len(ranges) > _MOST_RANGES or not all(-math.inf < low <= high < math.inf for low, high in ranges):
            raise ValueError(f"column {self.name!r} needs a few finite ranges, each from low to high")

    @classmethod
    def spanning(cls, name: str, low: float, high: float) -> "NumberColumn":
        """With the mean and deviation of values spread evenly over a range."""
        return cls(name, (low + high) / 2, (high - low) / math.sqrt(12))

    @classmethod
    def fit(cls, name: str, values: F64, outcome: bool = False) -> "NumberColumn":
        """From exact values. Those of an `outcome` are all real, and none is a placeholder."""
        ordered = np.sort(values[abs(values) < _HUGE])
        plausible = None if outcome else plausible_range(ordered)
        ordered = _present(ordered, plausible, ())
        placeholders = () if outcome else tuple(point_masses(ordered)[: _MOST_RANGES - 2])
        column = cls.trimmed(name, without_placeholders(values, plausible, placeholders))
        places = (_present(ordered, None, placeholders) - column.centre) / column.scale
        low, high = (column.centre + sign * column.scale * _reach(sign * places[::sign]) for sign in (-1, 1))
        return structs.replace(column, range=(low, high), plausible=plausible, placeholders=placeholders)

    @classmethod
    def trimmed(cls, name: str, values: F64) -> "NumberColumn":
        """With the mean and deviation of exact values, after the outermost are moved in."""
        usable = (values < _HUGE) & (values > -_HUGE)
        finite = values if usable.all() else values[usable]
        if not len(finite):
            return cls(name, 0.0, 1.0)
        last = len(finite) - 1
        low, high = np.sort(finite)[[math.ceil(last * _TAIL), math.floor(last * (1 - _TAIL))]]
        clipped = finite.clip(low, high) if low < high else finite
        missing_share = int(np.count_nonzero(np.isnan(values))) / len(values)
        return cls(name, float(clipped.mean()), float(clipped.std()) or 1.0, missing_share)

    @property
    def width(self) -> int:
        return 2 if self.missing_share else 1

    def write(self, values: NDArray[np.float64], out: NDArray[np.float32]) -> None:
        values = without_placeholders(values, self.plausible, self.placeholders)
        values = values.clip(*self.range) if self.range else values
        with np.errstate(all="ignore"):
            scaled = ((values - self.centre) / self.scale).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
            gaps = np.isnan(values)
            scaled[gaps] = 0
            out[:, 0] = scaled
        if self.missing_share:
            out[:, 1] = gaps - self.missing_share


def _present(values: F64, plausible: Range | None, placeholders: Sequence[Range]) -> F64:
    return values[~np.isnan(without_placeholders(values, plausible, placeholders))]


def _reach(ordered: F64) -> float:
    """Where the upper tail of standardised values ends. It is rounded up, so that it is no one's value."""
    tail = np.append(MAX_DEVIATIONS, ordered[ordered > MAX_DEVIATIONS])
    leaps = np.flatnonzero(tail[1:] > _LEAP * tail[:-1])
    leaps = leaps[len(tail) - leaps - 1 < max(FEWEST, RARE_SHARE * len(ordered))]
    return MAX_DEVIATIONS * 2.0 ** math.ceil(math.log2(tail[leaps[0] if len(leaps) else -1] / MAX_DEVIATIONS))


class CategoryColumn(OneHot, frozen=True, tag="category"):
    """Categories that are known by their text."""

    categories: Sequence[str]

    def __post_init__(self) -> None:
        if len(self.categories) != len(self.shares) or len(set(self.categories)) != len(self.categories):
            raise ValueError(f"column {self.name!r} needs distinct categories, each with a share")

    @classmethod
    def fit(cls, name: str, values: Coded, most: int = MAX_WIDTH) -> "CategoryColumn":
        counts = values.tally()
        if not uses_case(counts["value"]):
            counts = counts.with_columns(folded(counts["value"])).group_by("value").sum()
        common = counts.sort("count", "value", descending=[True, False]).head(most).sort("value")
        return cls(name, (common["count"] / len(values)).to_list(), common["value"].to_list())

    def indices(self, values: pl.Series) -> I64:
        """Each value's feature, or `width` for a value that has none."""
        return indices_in(values, self.categories, self.width)


Column = NumberColumn | CategoryColumn | HashedColumn


def indices_in(values: pl.Series, known: Sequence[str], default: int) -> I64:
    """Each value's index in `known`. Letter case, `01` for `1` and so on count only where they must."""
    coded, listed = Coded.of(values), pl.Series(known, dtype=pl.String)
    found = np.full(len(coded.values), -1)
    for key in (pl.Series.clone, folded, category_key):
        if len(left := np.flatnonzero(found < 0)):
            keys = key(listed).to_list()
            uses = Counter(keys)
            index_of = {each: index for index, each in enumerate(keys) if uses[each] == 1}
            found[left] = [index_of.get(each, -1) for each in key(coded.values.gather(left))]
    return coded.spread(np.where(found < 0, default, found))
