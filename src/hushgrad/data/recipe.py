"""Everything needed to turn new rows into a model's input. It is saved with the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import GenericAlias
from typing import Any, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from hushgrad.data.columns import CategoryColumn, Column, NumberColumn
from hushgrad.data.numbers import NumberReader
from hushgrad.data.options import Reading
from hushgrad.errors import DataError

# As float32, 4 GB.
MAX_FEATURE_VALUES = 2**30


@dataclass(frozen=True)
class Pixels:
    """Images less their mean image, divided by one number so that the average pixel has variance 1."""

    shape: Sequence[int]
    mean: Sequence[float]
    scale: float

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or math.prod(self.shape) != len(self.mean) or not self.scale > 0:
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
        features = images.reshape(len(images), len(self.mean)).astype(np.float32)
        features -= np.array(self.mean, np.float32)
        features /= np.float32(self.scale)
        return features


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A table's `columns`, or `pixels`. `positions` is how many columns a table with no header had.

    `reading` is how the training table was read, and `usual_decimal` the mark of its numbers.
    """

    classes: tuple[str, ...]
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

    def table_features(self, reader: NumberReader, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """Features for `rows`, in that order, of a table that has every column of the recipe."""
        if len(rows) * self.width > MAX_FEATURE_VALUES:
            raise DataError(
                f"{len(rows):,} rows of {self.width:,} features pass the limit of {MAX_FEATURE_VALUES:,} "
                "values; use fewer rows, or `drop` columns with many categories"
            )
        features = np.empty((len(rows), self.width), np.float32)
        start = 0
        for column in self.columns:
            name = reader.table.named(column.name) or column.name
            out = features[:, start : start + column.width]
            if isinstance(column, NumberColumn):
                column.write(reader.values(name, column.unit)[rows], out)
            else:
                column.write(reader.table.categories(name).gather(rows), out)
            start += column.width
        return features

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Recipe":
        """The inverse of `asdict`. Anything malformed raises ValueError, TypeError or KeyError."""
        kinds = [CategoryColumn if "categories" in column else NumberColumn for column in saved["columns"]]
        types = get_type_hints(cls) | {"columns": GenericAlias(tuple, tuple(kinds))}
        try:
            return cls(**{name: msgspec.convert(value, types[name]) for name, value in saved.items()})
        except msgspec.ValidationError as error:
            # Backticks would read as the names of settings.
            raise ValueError(str(error).replace("`", "'")) from error
