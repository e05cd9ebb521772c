"""The schema file of releases 0.1 and 0.2, with its `classes`, `[numbers]` and `[categories]`."""

from typing import Any

import polars as pl

from hushgrad.data.parsing.cells import normalized, quoted, stripped

_KEYS = {"classes", "numbers", "categories"}


def upgraded(document: dict[str, Any], outcome: str | None) -> dict[str, Any]:
    """In today's dialect, with the classes as the values of the column `outcome`. Raises ValueError."""
    if not document.keys() & _KEYS:
        return document
    if unknown := quoted(sorted(document.keys() - _KEYS)):
        raise ValueError(f"it has {unknown} beside classes, [numbers] or [categories]")
    numbers, categories = document.get("numbers", {}), document.get("categories", {})
    if not (isinstance(numbers, dict) and isinstance(categories, dict)):
        raise ValueError("columns go under the headings [numbers] and [categories]")
    columns = [(name, _number(name, each)) for name, each in numbers.items()]
    columns += [(name, _category(f"column {name!r}", each)) for name, each in categories.items()]
    if outcome and ("classes" in document or not columns):
        columns.append((outcome, _category("'classes'", document.get("classes"))))
    if len(dict(columns)) < len(columns):
        raise ValueError("a column is named twice")
    return {"columns": dict(columns)}


def _number(name: str, declared: object) -> dict[str, Any]:
    match declared:
        case [low, high]:
            return {"kind": "number", "range": [low, high]}
        case {"mean": mean, "deviation": deviation}:
            return {"kind": "number", "mean": mean, "deviation": deviation}
    raise ValueError(f"column {name!r} needs [low, high] with low < high, or {{ mean = M, deviation = D }}")


def _category(what: str, declared: object) -> dict[str, Any]:
    if isinstance(declared, list) and all(isinstance(value, str | int | float) for value in declared):
        values = normalized(stripped(pl.Series([str(value) for value in declared], dtype=pl.String)))
        if 2 <= len(values) == values.n_unique():
            return {"kind": "category", "values": values.to_list()}
    raise ValueError(f"{what} needs a list of two or more different values")
