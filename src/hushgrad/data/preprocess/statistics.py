"""What a model must know of the data before it can be trained."""

from collections.abc import Collection

import numpy as np
from msgspec import Struct, structs

from hushgrad.data.parsing.coded import Coded
from hushgrad.data.preprocess.columns import CategoryColumn, Column, NumberColumn
from hushgrad.data.preprocess.pixels import Pixels
from hushgrad.data.preprocess.whitening import Whitening
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import ColumnSchema, Schema


class Statistics(Struct, frozen=True, kw_only=True):
    """Each column's centre and scale, or its categories and their shares. Outcomes are among the columns.

    Attributes:
        columns: By their names in the schema. A hashed category with no bucket has a width of 0.
        people: How many people they rest on, if that is known.
        share_noise: The deviation of the noise in a category's share.
        pixels: How images are scaled.
        whitening: Or what is done to their embeddings.
    """

    columns: dict[str, Column]
    people: float | None = None
    share_noise: float = 0.0
    pixels: Pixels | None = None
    whitening: Whitening | None = None


def fitted(schema: Schema, rows: Rows, outcomes: Collection[str] = ()) -> Statistics:
    """The exact statistics of `rows`, which no epsilon covers. What `schema` declares is kept.

    The numbers of `outcomes` are all real: none is taken for a placeholder.
    """
    columns = {name: _fitted(name, column, rows, name in outcomes) for name, column in schema.columns.items()}
    pixels = None if rows.images is None else Pixels.fit(rows.images)
    whitening = None
    if schema.pictures and rows.embeddings is not None:
        whitening = Whitening.fit(schema.pictures, rows.embeddings)
    return Statistics(columns=columns, people=len(rows.people), pixels=pixels, whitening=whitening)


def declared(schema: Schema) -> Statistics | None:
    """Statistics at no cost, if `schema` declares every column: values are taken to spread evenly."""
    columns = {name: known for name, each in schema.columns.items() if (known := declared_column(name, each))}
    whitening = Whitening(schema.pictures) if schema.pictures else None
    return Statistics(columns=columns, whitening=whitening) if len(columns) == len(schema.columns) else None


def declared_column(name: str, column: ColumnSchema) -> Column | None:
    """One column of `declared`."""
    if column.values:
        return CategoryColumn(name, [1 / len(column.values)] * len(column.values), list(column.values))
    if column.deviation:
        return NumberColumn(name, column.mean or 0.0, column.deviation)
    return NumberColumn.spanning(name, *column.range) if column.range else None


def _fitted(name: str, column: ColumnSchema, rows: Rows, outcome: bool) -> Column:
    if column.kind == "number":
        values = rows.numbers[name]
        # Nothing within a declared range is a placeholder.
        found = (
            NumberColumn.trimmed(name, values) if column.range else NumberColumn.fit(name, values, outcome)
        )
        if column.deviation:
            return structs.replace(found, centre=column.mean, scale=column.deviation, range=column.range)
        return structs.replace(found, range=column.range or found.range)
    if not column.values:
        return CategoryColumn.fit(name, Coded.of(rows.categories[name]))
    counts = np.bincount(rows.levels(name, column.values) + 1, minlength=len(column.values) + 1)[1:]
    # No share is 0, since a model starts from the logarithms of its classes' shares.
    return CategoryColumn(name, (counts.clip(0.5) / max(len(rows), 1)).tolist(), list(column.values))
