"""How one column becomes features: centred, of about unit size, and bounded."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data.cells import category_key, folded, per_distinct, uses_case

# These bound the features of one column, and the size of one feature.
MAX_CATEGORIES = 100
MAX_DEVIATIONS = 5.0
# Among 40 hashed categories, about one pair shares a bucket.
BUCKETS = 1024
# Statistics ignore the outer 1% on each side, so that a typing error cannot flatten a column.
_TAIL = 0.01
# Below this, a sum of squares cannot overflow a float64.
_HUGE = 1e150


@dataclass(frozen=True)
class NumberColumn:
    """`(value - centre) / scale`, cut off at 5. With a `missing_share`, a second feature marks gaps.

    `unit` is what followed the numbers in training: "%", a word, "" for nothing, or None if not known.
    With `text_is_missing`, a word among new rows' numbers is no error.
    """

    name: str
    centre: float
    scale: float
    missing_share: float = 0.0
    unit: str | None = None
    text_is_missing: bool = False

    def __post_init__(self) -> None:
        if not (math.isfinite(self.centre) and 0 < self.scale < math.inf and 0 <= self.missing_share <= 1):
            raise ValueError(f"column {self.name!r} needs a finite centre and a spread above 0")

    @classmethod
    def spanning(cls, name: str, low: float, high: float) -> "NumberColumn":
        """With the mean and deviation of values spread evenly over a range."""
        return cls(name, (low + high) / 2, (high - low) / math.sqrt(12))

    @classmethod
    def fit(cls, name: str, values: NDArray[np.float64]) -> "NumberColumn":
        finite = values[np.abs(values) < _HUGE]
        if not len(finite):
            return cls(name, 0.0, 1.0)
        low = np.quantile(finite, _TAIL, method="higher")
        high = np.quantile(finite, 1 - _TAIL, method="lower")
        clipped = finite.clip(low, high) if low < high else finite
        return cls(name, float(clipped.mean()), float(clipped.std()) or 1.0, float(np.isnan(values).mean()))

    @property
    def width(self) -> int:
        return 2 if self.missing_share else 1

    def write(self, values: NDArray[np.float64], out: NDArray[np.float32]) -> None:
        limit = MAX_DEVIATIONS * self.scale
        out[:, 0] = np.nan_to_num((values - self.centre).clip(-limit, limit) / self.scale)
        if self.missing_share:
            out[:, 1] = np.isnan(values) - self.missing_share


@dataclass(frozen=True)
class CategoryColumn:
    """One feature a category, less its share of the rows. An unlisted category reads as the average row."""

    name: str
    categories: Sequence[str]
    shares: Sequence[float]

    def __post_init__(self) -> None:
        if len(self.categories) != len(self.shares) or len(set(self.categories)) != len(self.categories):
            raise ValueError(f"column {self.name!r} needs distinct categories, each with a share")

    @classmethod
    def fit(cls, name: str, values: pl.Series) -> "CategoryColumn":
        counts = values.rename("value").value_counts()
        if not uses_case(counts["value"]):
            counts = counts.with_columns(folded(counts["value"])).group_by("value").sum()
        common = counts.sort("count", "value", descending=[True, False]).head(MAX_CATEGORIES).sort("value")
        return cls(name, common["value"].to_list(), (common["count"] / len(values)).to_list())

    @property
    def width(self) -> int:
        return len(self.categories)

    def indices(self, values: pl.Series) -> NDArray[np.int64]:
        """Each value's feature, or `width` for a value that has none."""
        return indices_in(values, self.categories, self.width)

    def write(self, values: pl.Series, out: NDArray[np.float32]) -> None:
        _write_centred(self.indices(values), self.shares, out)


@dataclass(frozen=True)
class HashedColumn:
    """Like a `CategoryColumn`, but it knows its categories only by their `buckets_of`, and holds no text."""

    name: str
    buckets: Sequence[int]
    shares: Sequence[float]
    cased: bool = False

    def __post_init__(self) -> None:
        if not len(self.shares) == len(self.buckets) == len(set(self.buckets) & set(range(BUCKETS))):
            raise ValueError(
                f"column {self.name!r} needs distinct buckets below {BUCKETS}, each with a share"
            )

    @property
    def width(self) -> int:
        return len(self.buckets)

    def indices(self, values: pl.Series) -> NDArray[np.int64]:
        """Each value's feature, or `width` for a value that has none."""
        features = np.full(BUCKETS, self.width)
        features[list(self.buckets)] = np.arange(self.width)
        return features[buckets_of(values, self.cased)]

    def write(self, values: pl.Series, out: NDArray[np.float32]) -> None:
        _write_centred(self.indices(values), self.shares, out)


Column = NumberColumn | CategoryColumn | HashedColumn


def _write_centred(indices: NDArray[np.int64], shares: Sequence[float], out: NDArray[np.float32]) -> None:
    features = np.vstack([np.eye(len(shares)) - shares, np.zeros(len(shares))]).astype(np.float32)
    out[:] = features.take(indices, axis=0)


def buckets_of(values: pl.Series, cased: bool) -> NDArray[np.int64]:
    """The first two bytes of the SHA-256 of each category's key, big-endian, modulo `BUCKETS`."""

    def hashed(distinct: pl.Series) -> pl.Series:
        digests = (
            hashlib.sha256(key.encode()).digest() for key in (distinct if cased else category_key(distinct))
        )
        return pl.Series([int.from_bytes(digest[:2], "big") % BUCKETS for digest in digests], dtype=pl.Int64)

    return per_distinct(values, hashed).to_numpy()


def indices_in(values: pl.Series, known: Sequence[str], default: int) -> NDArray[np.int64]:
    """Each value's index in `known`. Letter case, `01` for `1` and so on count only where they must."""
    listed = pl.Series(known, dtype=pl.String)

    def find(distinct: pl.Series) -> pl.Series:
        found = distinct.replace_strict(listed, range(len(listed)), default=None, return_dtype=pl.Int64)
        for key in (folded, category_key):
            (unambiguous,) = np.nonzero(key(listed).is_unique().to_numpy())
            keys = key(listed).gather(unambiguous)
            found = found.fill_null(
                key(distinct).replace_strict(keys, unambiguous, default=None, return_dtype=pl.Int64)
            )
        return found.fill_null(default)

    return per_distinct(values, find).to_numpy(writable=True)
