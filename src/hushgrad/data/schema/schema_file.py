"""Reads a declared schema, so that nothing about the columns has to be learned from rows."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from hushgrad.data.parsing.cells import normalized, quoted, stripped
from hushgrad.data.preprocess.columns import MAX_CATEGORIES, CategoryColumn, Column, NumberColumn
from hushgrad.data.schema.inference import MAX_CLASSES
from hushgrad.errors import DataError


@dataclass(frozen=True)
class Schema:
    """Either `classes` or `columns` may be empty. `ranges` holds the columns given as one."""

    classes: list[str]
    columns: list[Column]
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)


def read_schema(path: Path) -> Schema:
    try:
        return _schema(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, OverflowError) as error:
        raise DataError(f"the schema {path.name} cannot be used: {error}") from error


def _schema(document: dict[str, object]) -> Schema:
    if unknown := quoted(sorted(document.keys() - {"classes", "numbers", "categories"})):
        raise ValueError(f"it has {unknown}; a schema has classes, [numbers] and [categories]")
    numbers, categories = document.get("numbers", {}), document.get("categories", {})
    if not (isinstance(numbers, dict) and isinstance(categories, dict)):
        raise ValueError("columns go under the headings [numbers] and [categories]")
    columns: list[Column] = [_number(name, value) for name, value in numbers.items()]
    for name, value in categories.items():
        listed = _values(f"column {name!r}", value, MAX_CATEGORIES)
        columns.append(CategoryColumn(name, listed, [1 / len(listed)] * len(listed)))
    # A label that is a number has no classes to declare.
    declares_classes = "classes" in document or not columns
    classes = _values("'classes'", document.get("classes"), MAX_CLASSES) if declares_classes else []
    if "" in classes:
        raise ValueError("a class needs a name")
    ranges = {
        name: (float(ends[0]), float(ends[1])) for name, ends in numbers.items() if isinstance(ends, list)
    }
    return Schema(classes, columns, ranges)


def _number(name: str, declared: object) -> NumberColumn:
    match declared:
        case [int() | float() as low, int() | float() as high] if low < high:
            return NumberColumn.spanning(name, low, high)
        case {"mean": int() | float() as mean, "deviation": int() | float() as deviation}:
            return NumberColumn(name, float(mean), float(deviation))
    raise ValueError(f"column {name!r} needs [low, high] with low < high, or {{ mean = M, deviation = D }}")


def _values(what: str, declared: object, limit: int) -> list[str]:
    if isinstance(declared, list) and all(isinstance(value, str | int | float) for value in declared):
        values = normalized(stripped(pl.Series([str(value) for value in declared], dtype=pl.String)))
        if 2 <= len(values) <= limit and values.n_unique() == len(values):
            return values.to_list()
    raise ValueError(f"{what} needs a list of 2 to {limit:,} different values")
