"""Divides rows into training, test and public ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.errors import DataError

# With fewer, a fifth is not even two test rows.
MIN_ROWS = 10
TEST_SHARE = 0.2


@dataclass(frozen=True)
class Split:
    train: I64
    test: I64
    public: I64

    @cached_property
    def order(self) -> I64:
        return np.concatenate([self.train, self.test, self.public])


def at_random(count: int, seed: int) -> Split:
    """A split that depends on the number of rows and the seed alone."""
    order = _shuffled(count, seed)
    held_out = round(count * TEST_SHARE)
    return Split(np.sort(order[held_out:]), np.sort(order[:held_out]), order[:0])


def by_class(labels: I64, seed: int) -> Split:
    """A fifth of each class for testing. Every class keeps a row for training."""
    order = _shuffled(len(labels), seed)
    # NumPy sorts small integers several times faster.
    order = order[np.argsort(labels.astype(np.min_scalar_type(labels.max()))[order], kind="stable")]
    counts, is_test = np.bincount(labels), np.zeros(len(labels), bool)
    for start, count in zip(counts.cumsum() - counts, counts, strict=True):
        is_test[order[start : start + max(round(count * TEST_SHARE), int(count > 1))]] = True
    if not is_test.any():
        raise DataError("no class has more than one row, so there is nothing to test on; check `label`")
    return Split(np.flatnonzero(~is_test), np.flatnonzero(is_test), order[:0])


def with_public_slice(split: Split, seed: int) -> Split:
    """Set aside 2% of the training rows, from 200 to 1,000 but at most a quarter, whatever they hold."""
    count = len(split.train)
    size = min(max(count // 50, 200), 1000, count // 4)
    order = np.random.default_rng([seed, 1]).permutation(split.train)
    return Split(np.sort(order[size:]), split.test, np.sort(order[:size]))


def _shuffled(count: int, seed: int) -> I64:
    if count < MIN_ROWS:
        raise DataError(f"training needs at least {MIN_ROWS} rows with a label, and there are {count}")
    return np.random.default_rng([seed, 0]).permutation(count)
