"""The texts that stand for a model's categories. A model that knows only hashes takes them from tables."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec import structs

from hushgrad.data.io.table import TableSource, uniform
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import quoted, stripped
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.preprocess.hashed import HashedColumn
from hushgrad.data.preprocess.new_rows import read_like_training
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.errors import DataError

Categories = CategoryColumn | HashedColumn


@dataclass(frozen=True)
class Names:
    """Of a column's categories alone: a cell that the model does not know must not get into the graph.

    Attributes:
        known: A name for each category that has one, by its index.
        spellings: The index of each text that was seen for one.
    """

    known: dict[int, str]
    spellings: dict[str, int]


def shown_cells(
    preprocessor: Preprocessor, tables: Sequence[TableSource], reading: Reading
) -> dict[str, list[str]]:
    """For each column of categories, its cells in whichever of `tables` have it."""
    columns = [each for each in preprocessor.columns if not isinstance(each, NumberColumn)]
    shown: dict[str, list[str]] = {each.name: [] for each in columns}
    for file in tables:
        errors = []
        for column in columns:
            try:
                table, _ = read_like_training(file, structs.replace(preprocessor, columns=(column,)), reading)
                shown[column.name] += table.columns[column.name].text().values.to_list()
            except DataError as error:
                errors.append(error)
        if errors and len(errors) == len(columns):
            raise errors[0]
    return shown


def names_of(column: Categories, shown: Sequence[str], marks: Sequence[str]) -> Names:
    """`marks` are the user's own for a missing value."""
    listed = list(column.categories) if isinstance(column, CategoryColumn) else [""]
    texts = {unicodedata.normalize(form, x) for x in (*listed, *shown) for form in ("NFC", "NFD")}
    cells = pl.Series(sorted({*texts, *listed, *shown}), dtype=pl.String)
    names = uniform(stripped(cells), marks)
    found = [each for each in zip(cells, names, column.indices(names), strict=True) if each[2] < column.width]
    known = {int(index): name for _, name, index in found}
    return Names(
        dict(enumerate(listed)) if isinstance(column, CategoryColumn) else known,
        {cell: int(index) for cell, _, index in found},
    )


def check_named(columns: Sequence[tuple[Categories, Names]], has_tables: bool, allowed: bool) -> list[str]:
    """Notes on the categories that have no name. Unless `allowed`, refuses those that are probably real."""
    hashed = [(column, names) for column, names in columns if isinstance(column, HashedColumn)]
    if hashed and not has_tables:
        listed = quoted(dict.fromkeys(column.name for column, _ in hashed))
        raise DataError(
            f"the model knows the categories of {listed} only by their hashes, which ONNX cannot compute. "
            "Give a table that holds them, such as this site's own, with `data=FILE`"
        )
    notes, real = [], []
    for column, names in hashed:
        if unnamed := np.delete(column.shares, list(names.known)).tolist():
            note = f"{len(unnamed)} of the {column.width} in {column.name!r}"
            # Noise makes a few hashes that no category has, and the model knows about what share they hold.
            if sum(unnamed) > 2 * (sum(column.shares) - column.listed_share):
                real.append(note := f"{note}, about {sum(unnamed):.1%} of the rows")
            else:
                note += ", which the noise probably made"
            notes.append(f"Categories with no name, which read as new ones if they come: {note}.")
    if real and not allowed:
        raise DataError(
            f"no table has some categories that the model knows by their hashes: {'; '.join(real)}. Give one "
            "more `data`, which needs only that column and each name once. Or, if they never come here, pass "
            "`allow_unnamed`: they then read as new categories"
        )
    return list(dict.fromkeys(notes))
