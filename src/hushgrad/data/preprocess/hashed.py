"""Categories that are known only by their hashes, so that no cell's text leaves a site."""

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.base.buffers import I64
from hushgrad.data.parsing.cells import category_key
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.preprocess.one_hot import OneHot

# Among 40 hashed categories, about one pair shares a bucket.
BUCKETS = 1024


class HashedColumn(OneHot, frozen=True, tag="hashed"):
    """Like a `CategoryColumn`, but it knows its categories only by their `buckets_of`, and holds no text."""

    buckets: Sequence[int]
    cased: bool = False

    def __post_init__(self) -> None:
        if not len(self.shares) == len(self.buckets) == len(set(self.buckets) & set(range(BUCKETS))):
            raise ValueError(
                f"column {self.name!r} needs distinct buckets below {BUCKETS}, each with a share"
            )

    def indices(self, values: pl.Series) -> NDArray[np.int64]:
        """Each value's feature, or `width` for a value that has none."""
        features = np.full(BUCKETS, self.width)
        features[list(self.buckets)] = np.arange(self.width)
        return features[buckets_of(values, self.cased)]


def buckets_of(values: pl.Series, cased: bool) -> I64:
    """The first two bytes of the SHA-256 of each category's key, big-endian, modulo `BUCKETS`."""
    coded = Coded.of(values)
    keys = coded.values if cased else category_key(coded.values)
    digests = (hashlib.sha256(key.encode()).digest() for key in keys)
    return coded.spread(np.array([int.from_bytes(each[:2], "big") % BUCKETS for each in digests], np.int64))
