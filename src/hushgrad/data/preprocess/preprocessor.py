"""Everything needed to turn rows into a model's input. It is saved with the model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Struct, structs

from hushgrad.base.buffers import F32, F64, Array
from hushgrad.base.checks import plain_reason
from hushgrad.data.options import Reading
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.preprocess.columns import MAX_DEVIATIONS, MAX_WIDTH, CategoryColumn, Column, NumberColumn
from hushgrad.data.preprocess.pixels import Pixels
from hushgrad.data.preprocess.placeholders import without_placeholders
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.preprocess.whitening import NORM, Whitening
from hushgrad.data.rows import Rows
from hushgrad.data.schema.derived import Derivations
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.errors import DataError

# As float32, 4 GB.
MAX_FEATURE_VALUES = 2**30
# Features are written for this many rows at a time, which then stay in the cache from column to column.
_ROWS_AT_ONCE = 4096
# The parts of a `Reading` that no model keeps.
_OF_THE_SITE: dict[str, Any] = {"map": None, "files": (), "backbone": None}
# What `features` does, for a report.
HOW_PREPARED = (
    f"Numbers were centred, scaled and cut off at {MAX_DEVIATIONS:g} standard deviations. A missing number, "
    "or a placeholder such as 999 far from the rest, was read as the average, with a flag where gaps were "
    "common, and so was a missing or rare category."
)


class Preprocessor(Struct, frozen=True, kw_only=True):
    """Turns a table's `columns`, or images, into features.

    Attributes:
        columns: In the order of the features.
        positions: How many columns the table had, if it had no header.
        pixels: How images are scaled.
        whitening: Or how they become embeddings, and those features.
        reading: How the training table was read.
        usual_decimal: The decimal mark of new rows that show none.
        declared: What the study says of the columns that have a range or are derived, and of their inputs.
    """

    columns: tuple[Column, ...] = ()
    positions: int | None = None
    pixels: Pixels | None = None
    whitening: Whitening | None = None
    reading: Reading = msgspec.field(default_factory=Reading)
    usual_decimal: Literal[".", ","] | None = None
    declared: dict[str, ColumnSchema] = {}

    @classmethod
    def of(
        cls, schema: Schema, statistics: Statistics, features: Sequence[str], reading: Reading | None = None
    ) -> Self:
        """The preprocessor of a model.

        Args:
            schema: The table's columns.
            statistics: Their scales and categories.
            features: The columns that the model takes. Those of width 0 are left out.
            reading: How the table was read, for a model that should read new rows likewise.

        Raises:
            ValueError: The statistics are not what the schema can imply.
        """
        if schema.pictures != (statistics.whitening and statistics.whitening.pictures):
            raise ValueError("the statistics are not those of the study's pictures")
        reading = reading or Reading()
        columns = [_checked(name, schema.columns[name], statistics.columns.get(name)) for name in features]
        missing = tuple(dict.fromkeys((*reading.missing, *schema.missing)))
        plan = Derivations(schema.columns)
        read = plan.behind(name for name in features if name in plan.order or schema.columns[name].range)
        return cls(
            columns=tuple(column for column in columns if column.width),
            positions=schema.column_count,
            pixels=statistics.pixels,
            whitening=statistics.whitening,
            reading=replace(reading, missing=missing, **_OF_THE_SITE),
            usual_decimal=schema.decimal,
            declared={name: each for name, each in schema.columns.items() if name in read},
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in which a model takes one row."""
        if self.whitening:
            return (self.whitening.width,)
        return tuple(self.pixels.shape) if self.pixels else (sum(column.width for column in self.columns),)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def features(self, rows: Rows) -> F32:
        """An array of shape (rows, width). A row's features depend on that row alone."""
        if len(rows) * self.width > MAX_FEATURE_VALUES:
            raise DataError(
                f"{len(rows):,} rows of {self.width:,} features pass the limit of {MAX_FEATURE_VALUES:,} "
                "values; use fewer rows, or `drop` columns with many categories"
            )
        if self.whitening and rows.embeddings is not None:
            return self.whitening.whitened(rows.embeddings, NORM)
        if self.pixels and rows.images is not None:
            return self.pixels.features(rows.images)
        ends = np.cumsum([column.width for column in self.columns])
        parts = [(column, _cells(column, rows), end) for column, end in zip(self.columns, ends, strict=True)]
        features = np.empty((len(rows), self.width), np.float32)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            span = slice(first, first + _ROWS_AT_ONCE)
            for column, cells, end in parts:
                column.write(cells[span], features[span, end - column.width : end])
        return features

    def values(self, rows: Rows) -> F64:
        """An array of shape (rows, columns), for trees.

        A number is as it was, with NaN for a gap or a placeholder. A category is its index, and one that
        the column does not list is the column's width.
        """
        values = np.empty((len(rows), len(self.columns)), order="F")
        for column, out in zip(self.columns, values.T, strict=True):
            out[:] = _cells(column, rows)
            if isinstance(column, NumberColumn):
                out[:] = without_placeholders(out, column.plausible, column.placeholders)
        return values

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for the `recipe` of a model file."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        plain["reading"] = {key: value for key, value in plain["reading"].items() if key not in _OF_THE_SITE}
        return {key: value for key, value in plain.items() if value or key not in ("declared", "whitening")}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        """The inverse of `to_dict`. It ignores other keys, and raises ValueError for anything malformed."""
        try:
            found = msgspec.convert(plain, cls)
        except msgspec.ValidationError as error:
            raise ValueError(plain_reason(error)) from error
        inputs = sum(map(bool, (found.columns, found.pixels, found.whitening)))
        if not all(column.width for column in found.columns) or inputs != 1:
            raise ValueError("a model takes either pictures or columns, each with a feature")
        Derivations(found.declared)
        return structs.replace(found, reading=replace(found.reading, **_OF_THE_SITE))


def _checked(name: str, declared: ColumnSchema, column: Column | None) -> Column:
    if (
        column is None
        or column.name != name
        or isinstance(column, NumberColumn) != (declared.kind == "number")
    ):
        raise ValueError(f"the statistics lack the {declared.kind} {name!r}")
    if isinstance(column, NumberColumn):
        return structs.replace(column, unit=declared.unit)
    listed = tuple(column.categories) if isinstance(column, CategoryColumn) else ()
    fits = listed == declared.values if declared.values else column.width <= MAX_WIDTH
    if not (fits and all(0 <= share <= 1 for share in column.shares)):
        raise ValueError(f"the statistics of {name!r} are not of its categories")
    return column


def _cells(column: Column, rows: Rows) -> Array:
    if isinstance(column, NumberColumn):
        return rows.numbers[column.name]
    cells = Coded.of(rows.categories[column.name])
    return cells.spread(column.indices(cells.values).astype(np.min_scalar_type(column.width)))
