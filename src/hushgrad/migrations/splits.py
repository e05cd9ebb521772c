"""Whom release 0.2 held out. It knew a row by all of its cells, so a study that it began must go on so."""

from dataclasses import replace
from pathlib import Path

import polars as pl
from msgspec import structs

from hushgrad.base.buffers import Array
from hushgrad.data.io.table import Table, TableSource
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import category_key, name_key
from hushgrad.data.people import copies_numbered, held_out, spelled_alike
from hushgrad.data.reading import open_table, parse
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema


def split_then(
    file: Path | TableSource, schema: Schema, reading: Reading | None, key: bytes
) -> tuple[Rows, Array]:
    """A site's rows, and whether each person was held out under the site's `key`."""
    table = open_table(file, schema, reading or Reading())
    rows = parse_then(table, schema).grouped(identities_then(table, schema.person))
    return rows, held_out(rows.people, key)


def parse_then(table: Table, schema: Schema) -> Rows:
    """Release 0.2 kept a number however far it was outside its range, and read `01` as `1`."""
    columns = {name: structs.replace(each, range=None) for name, each in schema.columns.items()}
    rows = parse(table, structs.replace(schema, columns=columns))
    hashed = [name for name in rows.categories if not (columns[name].values or columns[name].cased)]
    keys = {name: category_key(rows.categories[name]) for name in hashed if table.private}
    return replace(rows, categories={**rows.categories, **keys})


def identities_then(table: Table, person: str | None) -> pl.Series:
    """For each row, its cell in the column `person`, or else all its cells and the number of its copy."""
    if person is not None:
        return spelled_alike(table.columns[person]).cells()
    names = sorted(table.columns, key=name_key)
    cells = pl.DataFrame(
        {str(at): spelled_alike(table.columns[name]).cells() for at, name in enumerate(names)}
    )
    return copies_numbered(cells.select(pl.concat_str(pl.all(), separator="\x1f")).to_series(), "\x1e")
