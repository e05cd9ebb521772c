"""The recipe of releases 0.1 and 0.2, which held a model's preprocessor and its task in one."""

from typing import Any

import msgspec

from hushgrad.data.preprocess.columns import CategoryColumn, Column, NumberColumn
from hushgrad.data.preprocess.hashed import HashedColumn
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.schema.schema import Schema

_HASHING = {"bits": 10, "leading_zeros": False}


def upgraded_recipe(recipe: dict[str, Any]) -> dict[str, Any]:
    """As a model file of version 3 holds it."""
    columns = [
        {"text_is_missing": False}
        | each
        | {"kind": "category" if "categories" in each else "hashed" if "buckets" in each else "number"}
        for each in recipe["columns"]
    ]
    columns = [each | _HASHING if "buckets" in each else each for each in columns]
    time = recipe.get("time") and recipe["time"] | {"event_value": recipe["classes"][1], "entry": None}
    return recipe | {"columns": columns, "time": time}


def statistics_then(recipe: dict[str, Any], people: float | None, schema: Schema) -> Statistics:
    """The statistics of a table that give this recipe."""
    label, time, number = recipe["label"], recipe["time"], recipe["number"]
    # A hashed column with no bucket was left out.
    columns: dict[str, Column] = {
        name: HashedColumn(name, [], [], each.cased) for name, each in schema.columns.items()
    }
    columns |= {each.name: each for each in msgspec.convert(upgraded_recipe(recipe)["columns"], list[Column])}
    if recipe["classes"]:
        name = time["event"] if time else label
        columns[name] = CategoryColumn(name, recipe["class_shares"], recipe["classes"])
    if time or number:
        columns[label] = (
            NumberColumn(label, 0.0, time["ends"][-1] / 2) if time else NumberColumn(label, **number)
        )
    return Statistics(columns=columns, people=people)
