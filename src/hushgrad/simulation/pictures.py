"""What `train` does differently where its rows are pictures."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl
from msgspec import structs

from hushgrad.analyses.sgd.networks.by_name import IMAGE_MODELS
from hushgrad.base.buffers import Array
from hushgrad.data.images.embedding import Encoder, encoder_of
from hushgrad.data.io.picture_folder import FILE, LABEL, TEST_FOLDERS
from hushgrad.data.io.table import Table
from hushgrad.data.options import Roles
from hushgrad.data.preprocess.pixels import Pixels
from hushgrad.data.preprocess.statistics import Statistics, declared
from hushgrad.data.rows import Rows
from hushgrad.data.schema.column_kinds import Sample
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.data.schema.schema_file import read_schema
from hushgrad.errors import DataError

# Until `own_split`, rows carry their side as a category of this name, which no column of a file can have.
_TESTED = " tested"


def takes_pixels(model: str | None, backbone: Path | None) -> bool:
    """Whether the model learns its own features."""
    if backbone and model in IMAGE_MODELS:
        raise ValueError(f"`model={model}` takes pixels, so `backbone` does not apply")
    return model in IMAGE_MODELS or (":" in (model or "") and not backbone)


def encoder_for(schema: Schema, model: str | None, backbone: Path | None) -> Encoder | None:
    if schema.pictures and takes_pixels(model, backbone):
        return Encoder.of_pixels()
    return encoder_of(schema.pictures, backbone)


def for_pixels(schema: Schema, outcomes: Collection[str | None]) -> Schema:
    """As that of IDX images, once the files have been read."""
    columns = {name: each for name, each in schema.columns.items() if name in outcomes}
    return structs.replace(schema, columns=columns, pictures=None)


def free_statistics(schema: Schema, rows: Rows) -> Statistics | None:
    """What a private run knows at no cost. Embeddings must be measured; an image is scaled by itself."""
    if rows.images is None:
        return None
    if (known := declared(schema)) is None:
        raise DataError("under an epsilon, a model of pixels needs classes, or the label's range in `schema`")
    return structs.replace(known, pixels=Pixels(list(rows.images.shape[1:]), transform="standard"))


def described(schema: Schema, private: bool) -> str:
    if schema.pictures:
        origin = "noisy sums within the epsilon" if private else "the training pictures"
        return f"Each picture becomes {schema.pictures.in_words()}. Their scaling comes from {origin}."
    return (
        "Each image is scaled by itself, by a fixed rule."
        if private
        else "Scaling comes from the training images."
    )


def with_sides(rows: Rows, table: Table) -> Rows:
    """All of a listing's rows, marked by whether they are in a folder such as test/."""
    tested = table.columns[FILE].cells().str.split("/").list.first().str.to_lowercase().is_in(TEST_FOLDERS)
    return replace(rows, categories={**rows.categories, _TESTED: tested.cast(pl.String)})


def own_split(rows: Rows) -> tuple[Rows, Array | None]:
    """The rows without those marks, and who is tested on, if their folders say so."""
    categories = dict(rows.categories)
    if (marks := categories.pop(_TESTED, None)) is None:
        return rows, None
    return replace(rows, categories=categories), (marks == "true").to_numpy()[rows.firsts]


def image_schema(table: Table, roles: Roles) -> Schema:
    """The classes are all that `roles` can say of images."""
    if roles != Roles(schema=roles.schema):
        raise ValueError("`label`, `site` and the like are for tables; this data is images")
    listed = read_schema(replace(roles, label=LABEL)).columns.get(LABEL, ColumnSchema("category")).values
    if roles.schema and len(listed) < 2:
        raise DataError(
            f"the schema {roles.schema.name} has no classes of {LABEL!r}, which is all that images use"
        )
    return Schema(
        columns={LABEL: ColumnSchema("category", values=listed or tuple(Sample(table).classes(LABEL)))}
    )
