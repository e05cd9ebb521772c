"""Everything needed to turn new rows into a model's input. It is saved with the model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from types import GenericAlias
from typing import Any, get_type_hints

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.analyses.prediction.targets import NumberTarget, TimeTarget
from hushgrad.base.buffers import I64, Array
from hushgrad.data.options import Reading
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.numbers import NumberReader
from hushgrad.data.preprocess.columns import CategoryColumn, Column, HashedColumn, NumberColumn
from hushgrad.data.preprocess.transforms import Transform, transformed
from hushgrad.errors import DataError

# As float32, 4 GB.
MAX_FEATURE_VALUES = 2**30
# Features are written for this many rows at a time, which then stay in the cache from column to column.
_ROWS_AT_ONCE = 4096
# Time is cut into intervals up to this many deviations above its mean, which covers 95% of most cohorts.
_HORIZON_DEVIATIONS = 2.0


@dataclass(frozen=True)
class Pixels:
    """Images less their mean image, divided by one number so that the average pixel has variance 1.

    Or, with a `transform`, which is fitted on nothing: each image by itself gets a mean of 0 and a variance
    of 1. "coarse" first keeps only its low spatial frequencies.
    """

    shape: Sequence[int]
    mean: Sequence[float] = ()
    scale: float = 1.0
    transform: Transform | None = None

    def __post_init__(self) -> None:
        means = 0 if self.transform else math.prod(self.shape)
        if len(self.shape) != 3 or means != len(self.mean) or not self.scale > 0:
            raise ValueError("images need a shape of three sizes, a mean for each pixel and a scale above 0")

    @classmethod
    def fit(cls, images: NDArray[np.generic]) -> "Pixels":
        flat = images.reshape(len(images), -1)
        mean = flat.mean(axis=0, dtype=np.float64)
        # A thousand images at a time, to spare a float64 copy of them all.
        parts = np.array_split(flat, len(flat) // 1000 + 1)
        variance = sum(float(np.square(part - mean).sum()) for part in parts) / flat.size
        return cls(list(images.shape[1:]), mean.tolist(), math.sqrt(variance) or 1.0)

    def features(self, images: NDArray[np.generic]) -> NDArray[np.float32]:
        if self.transform:
            return transformed(images, self.transform)
        features = images.reshape(len(images), len(self.mean)).astype(np.float32)
        features -= np.array(self.mean, np.float32)
        features /= np.float32(self.scale)
        return features


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A table's `columns`, or `pixels`. `positions` is how many columns a table with no header had.

    The label holds `classes`, unless it is a `number` or a `time`. For a time, the classes are the values of
    the event's column: censored, then the event. `class_shares` may be empty.

    `reading` is how the training table was read, and `usual_decimal` the mark of its numbers.
    """

    classes: tuple[str, ...]
    class_shares: tuple[float, ...] = ()
    number: NumberTarget | None = None
    time: TimeTarget | None = None
    label: str = "label"
    columns: tuple[Column, ...] = ()
    positions: int | None = None
    pixels: Pixels | None = None
    reading: Reading = field(default_factory=Reading)
    usual_decimal: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in which a model takes one row."""
        return tuple(self.pixels.shape) if self.pixels else (sum(column.width for column in self.columns),)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def outputs(self) -> int:
        """How many numbers a model puts out: one for each class or interval of time, or just one."""
        return len(self.time.ends) if self.time else 1 if self.number else len(self.classes)

    def with_target(self, label: NumberColumn, event: str | None) -> "Recipe":
        """For a label of numbers with this centre and scale. With an `event` column, they are times."""
        if event is None:
            return replace(self, number=NumberTarget(label.centre, label.scale))
        horizon = max(label.centre, 0) + _HORIZON_DEVIATIONS * label.scale
        return replace(self, time=TimeTarget.up_to(event, horizon))

    def features(self, count: int, columns: Iterable[Any]) -> NDArray[np.float32]:
        """Features for `count` rows, from the numbers or categories of each of the recipe's columns."""
        coded = (Coded.of(each) if isinstance(each, pl.Series) else each for each in columns)
        return self._features(np.arange(count), coded)

    def table_features(self, reader: NumberReader, rows: I64) -> NDArray[np.float32]:
        """Features for `rows`, in that order, of a table that has every column of the recipe."""

        def values(column: Column) -> Array | Coded:
            name = reader.table.named(column.name) or column.name
            if isinstance(column, NumberColumn):
                return reader.values(name, column.unit)
            return reader.table.categories(name)

        return self._features(rows, map(values, self.columns))

    def _features(self, rows: I64, columns: Iterable[Any]) -> NDArray[np.float32]:
        if len(rows) * self.width > MAX_FEATURE_VALUES:
            raise DataError(
                f"{len(rows):,} rows of {self.width:,} features pass the limit of {MAX_FEATURE_VALUES:,} "
                "values; use fewer rows, or `drop` columns with many categories"
            )
        parts, start = [], 0
        for column, cells in zip(self.columns, columns, strict=True):
            values = cells if isinstance(column, NumberColumn) else _indices(column, cells)
            if column.width:
                parts.append((column, values, slice(start, start + column.width)))
            start += column.width
        features = np.empty((len(rows), self.width), np.float32)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            block, chosen = features[first : first + _ROWS_AT_ONCE], rows[first : first + _ROWS_AT_ONCE]
            for column, values, span in parts:
                column.write(values.take(chosen), block[:, span])
        return features

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Recipe":
        """The inverse of `asdict`. Anything malformed raises ValueError, TypeError or KeyError."""
        kinds = [_kind(column) for column in saved["columns"]]
        types = get_type_hints(cls) | {"columns": GenericAlias(tuple, tuple(kinds))}
        try:
            return cls(**{name: msgspec.convert(value, types[name]) for name, value in saved.items()})
        except msgspec.ValidationError as error:
            # Backticks would read as the names of settings.
            raise ValueError(str(error).replace("`", "'")) from error


def _indices(column: CategoryColumn | HashedColumn, cells: Coded) -> Array:
    return cells.spread(column.indices(cells.values).astype(np.min_scalar_type(column.width)))


def _kind(saved: dict[str, object]) -> type[Column]:
    return CategoryColumn if "categories" in saved else HashedColumn if "buckets" in saved else NumberColumn
