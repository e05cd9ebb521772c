"""Categories that are known only by their hashes, so that no cell's text leaves a site."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from hushgrad.base.buffers import I64
from hushgrad.data.parsing.cells import category_key
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.preprocess.one_hot import OneHot

# Two values have the same hash once in 4 million.
HASH_BITS = 22
_MAX_BITS = 26
_FEW_VALUES = 1000


class HashedColumn(OneHot, frozen=True, tag="hashed"):
    """Like a `CategoryColumn`, but it knows its categories only by their `hashes_of`, and holds no text.

    Attributes:
        buckets: Each feature's hash.
        cased: Whether letter case tells categories apart.
        bits: The length of a hash.
        leading_zeros: Whether they tell categories apart, as in the postcodes `01067` and `1067`.
        sure_share: The share of rows that have a feature, less those of features that noise may have made.
    """

    buckets: Sequence[int]
    cased: bool = False
    bits: int = HASH_BITS
    leading_zeros: bool = True
    sure_share: float | None = None

    def __post_init__(self) -> None:
        if not (
            0 < self.bits <= _MAX_BITS
            and 0 <= (self.sure_share or 0) <= 1
            and len(self.shares) == len(self.buckets) == len(set(self.buckets))
            and all(0 <= bucket < 2**self.bits for bucket in self.buckets)
        ):
            raise ValueError(f"column {self.name!r} needs distinct hashes of its length, each with a share")

    @property
    def listed_share(self) -> float:
        return super().listed_share if self.sure_share is None else self.sure_share

    def indices(self, values: pl.Series) -> I64:
        """Each value's feature, or `width` for a value that has none."""
        return places_in(hashes_of(values, self.cased, self.bits, self.leading_zeros), self.buckets)


def hashes_of(values: pl.Series, cased: bool, bits: int = HASH_BITS, leading_zeros: bool = True) -> I64:
    """So many bits of the SHA-256 of each category's key, after its first six. Model files rest on this."""
    coded = Coded.of(values)
    hashed = _kept_words if len(coded.values) <= _FEW_VALUES else _words
    words = hashed(tuple(coded.values.to_list()), cased, leading_zeros)
    return coded.spread(words % 2**_MAX_BITS >> (_MAX_BITS - bits))


def _words(values: tuple[str, ...], cased: bool, leading_zeros: bool) -> I64:
    keys = values if cased else category_key(pl.Series(values, dtype=pl.String), leading_zeros)
    words = (int.from_bytes(hashlib.sha256(key.encode()).digest()[:4], "big") for key in keys)
    return np.fromiter(words, np.int64)


# Step after step hashes the same few categories, and making their keys takes longer than the rest.
_kept_words = lru_cache(1024)(_words)


def places_in(hashes: I64, known: Sequence[int]) -> I64:
    """Each hash's index in `known`, or the length of that."""
    listed = np.append(np.asarray(known, np.int64), 2**_MAX_BITS)
    order = listed.argsort()
    places = order[listed[order].searchsorted(hashes)]
    return np.where(listed[places] == hashes, places, len(known))
