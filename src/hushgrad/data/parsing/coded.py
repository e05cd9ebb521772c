"""A column held as its values and each row's index in them, so that work is done once for each value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.base.buffers import I64
from hushgrad.data.parsing.cells import Numbers, as_text, parse_numbers

# A column is left without codes if this share of its first cells differ.
_SAMPLE, _MOSTLY = 1000, 0.5

Scalar = TypeVar("Scalar", bound=np.generic)


@dataclass(eq=False)
class Coded:
    """Row `i` holds `values[codes[i]]`, or `values[i]` if there are no codes.

    Every value is in some row, so rows that were left out leave no trace. A value may be listed twice.
    """

    values: pl.Series
    codes: NDArray[np.unsignedinteger] | None = None
    _counts: I64 | None = field(default=None, repr=False)

    @classmethod
    def of(cls, text: pl.Series) -> "Coded":
        """With each different cell listed once."""
        coded = cls._decoded(text.cast(own_categories()))
        # Threads that race for a number can leave it without a category.
        return coded._without_unused() if coded.values.has_nulls() else coded

    @classmethod
    def of_categorical(cls, categorical: pl.Series) -> "Coded":
        """From a column without nulls, whose type is its `own_categories`."""
        return cls._decoded(categorical)._without_unused()

    @classmethod
    def _decoded(cls, categorical: pl.Series) -> "Coded":
        codes = categorical.to_physical().to_numpy()
        # `Categories.to_series` would list them one by one, in Python.
        numbers = pl.Series(np.arange(int(codes.max()) + 1 if len(codes) else 0, dtype=codes.dtype))
        values = numbers.cat.to(categorical.dtype, strict=False).cast(pl.String)
        return cls(values, codes.astype(np.min_scalar_type(len(values))))

    @classmethod
    def if_repetitive(cls, text: pl.Series) -> "Coded":
        """Codes save nothing on a column of measurements or names, which mostly differ."""
        sample = text.head(_SAMPLE).to_list()
        return cls(text) if len(set(sample)) > _MOSTLY * len(sample) else cls.of(text)

    @classmethod
    def joined(cls, parts: Sequence["Coded"]) -> "Coded":
        """`parts` one below another."""
        if len(parts) == 1:
            return parts[0]
        values = pl.concat([part.values for part in parts])
        if 2 * len(values) > sum(map(len, parts)):
            return cls(pl.concat([part.cells() for part in parts]))
        merged, ends = cls.of(values), np.cumsum([len(part.values) for part in parts])
        assert merged.codes is not None  # `of` always makes them
        codes = np.split(merged.codes, ends[:-1])
        return cls(merged.values, np.concatenate(list(map(cls.spread, parts, codes))))

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def __getitem__(self, rows: slice | I64) -> "Coded":
        if self.codes is None:
            return Coded(self.values[rows])
        return Coded(self.values, self.codes[rows])._without_unused()

    def cell(self, row: int) -> Any:
        return self.values[int(row if self.codes is None else self.codes[row])]

    def cells(self, rows: slice = slice(None)) -> pl.Series:
        return self.values[rows] if self.codes is None else self.values.gather(self.codes[rows])

    def spread(self, per_value: NDArray[Scalar]) -> NDArray[Scalar]:
        """Each row's entry, given an entry for each of `values`."""
        return per_value if self.codes is None else per_value.take(self.codes)

    def where(self, per_value: pl.Series | NDArray[np.bool_]) -> NDArray[np.bool_]:
        """`spread` for a condition, which most often holds for all values or for none."""
        holds = np.asarray(per_value, bool)
        return self.spread(holds) if holds.any() and not holds.all() else np.full(len(self), holds.any())

    def holds(self, text: str) -> NDArray[np.bool_]:
        return self.where(self.values == text)

    def filled(self) -> NDArray[np.bool_]:
        return self.where(self.values.is_not_null() if self.values.dtype.is_numeric() else self.values != "")

    def map(self, convert: Callable[[pl.Series], pl.Series]) -> "Coded":
        """`convert` must treat each value by itself."""
        return replace(self, values=convert(self.values))

    def text(self) -> "Coded":
        """As text, and with codes: for work that is slow for each value."""
        return Coded.of(as_text(self.values)) if self.codes is None else self

    def count(self, per_value: pl.Series | NDArray[np.bool_]) -> int:
        """In how many rows a condition on `values` holds."""
        return int(self.counts[np.asarray(per_value, bool)].sum())

    def tally(self) -> pl.DataFrame:
        """Each different `value`, with its `count` of rows."""
        return pl.DataFrame({"value": self.values, "count": self.counts}).group_by("value").sum()

    @property
    def counts(self) -> I64:
        """How many rows point to each of `values`."""
        if self.codes is None:
            return np.broadcast_to(np.int64(1), len(self))
        if self._counts is None:
            self._counts = np.bincount(self.codes, minlength=len(self.values))
        return self._counts

    @cached_property
    def numbers(self) -> Numbers:
        """`values` as numbers."""
        return parse_numbers(self.values)

    def _without_unused(self) -> "Coded":
        if (used := self.counts > 0).all():
            return self
        renumbered = (used.cumsum() - 1).astype(np.min_scalar_type(len(used)))
        return Coded(self.values.filter(used), self.spread(renumbered), self.counts[used])


def own_categories() -> pl.Categorical:
    """A type for one column: polars' plain `Categorical` shares its list with every other column."""
    return pl.Categorical(pl.Categories.random())
