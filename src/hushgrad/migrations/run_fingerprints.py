"""What a `train` folder of format 1 or 2 records as "the data"."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows
from hushgrad.federation.state_file import digest
from hushgrad.migrations.descriptions import Description
from hushgrad.simulation.inputs import Inputs, classes_of

_NUMBER = ("name", "centre", "scale", "missing_share", "unit", "text_is_missing")
_CATEGORY = ("name", "categories", "shares")
# The label of a row whose class was not listed.
_UNKNOWN = -100


def of_features(version: int, inputs: Inputs, declared: bool = False) -> str:
    """For a run whose features were made beforehand. `declared` columns had no unit."""
    preprocessor = _preprocessor(inputs)

    def arrays(rows: Rows) -> dict[str, Array]:
        classes = classes_of(rows, inputs.schema, inputs.label, None)
        return {"features": preprocessor.features(rows), "classes": np.where(classes < 0, _UNKNOWN, classes)}

    train, test = _sides(inputs, arrays)
    if version == 2:
        return _hashed(None, _recipe(inputs, [], {"unit": None} if declared else {}), train, test)
    named = {"owners": train["order"], "bounds": train["bounds"]}
    for name, side in (("train", train), ("test", test)):
        named |= {name: side["features"], f"{name} labels": side["classes"]}
    return digest(named).hex()


def of_cells(inputs: Inputs) -> str:
    """For a run that kept its people's cells."""
    schema, label, event = inputs.schema, inputs.label, inputs.event

    def arrays(rows: Rows) -> dict[str, Array]:
        found = {f"number {name}": values for name, values in rows.numbers.items() if name != label}
        for name in rows.categories.keys() - {label, event}:
            found[f"text {name}"] = np.frombuffer(
                rows.categories[name].str.join("\x1f").item().encode(), np.uint8
            )
        amounts = rows.numbers.get(label, np.zeros(len(rows)))
        return found | {
            "classes": classes_of(rows, schema, label, event),
            "amounts": amounts,
            "persons": rows.persons,
        }

    recipe = None
    if inputs.free:
        outcome, target = inputs.free.columns[event or label], inputs.free.columns[label]
        recipe = _recipe(inputs, list(outcome.shares) if isinstance(outcome, CategoryColumn) else [], {})
        if isinstance(target, NumberColumn) and event:
            horizon = max(target.centre, 0) + 2.0 * target.scale
            recipe["time"] = {"event": event, "ends": [horizon * (index + 1) / 10 for index in range(10)]}
        elif isinstance(target, NumberColumn):
            recipe["number"] = {"centre": target.centre, "scale": target.scale}
    return _hashed(Description.of(schema, label, event), recipe, *_sides(inputs, arrays))


def _preprocessor(inputs: Inputs) -> Preprocessor:
    assert inputs.free is not None  # only such runs have a recipe to hash
    features = [name for name in inputs.schema.columns if name not in (inputs.label, inputs.event)]
    return Preprocessor.of(inputs.schema, inputs.free, features, inputs.reading)


def _recipe(inputs: Inputs, class_shares: list[float], changes: dict[str, Any]) -> dict[str, Any]:
    plain = _preprocessor(inputs).to_dict()
    plain.pop("declared", None)
    plain["columns"] = [
        {key: (each | changes)[key] for key in (_NUMBER if each["kind"] == "number" else _CATEGORY)}
        for each in plain["columns"]
    ]
    classes = inputs.schema.columns[inputs.event or inputs.label].values
    return {
        "classes": classes,
        "class_shares": class_shares,
        "number": None,
        "time": None,
        "label": inputs.label,
    } | plain


def _sides(inputs: Inputs, arrays: Callable[[Rows], dict[str, Array]]) -> Iterator[dict[str, Array]]:
    for clients in (inputs.data.training, inputs.data.test):
        rows, order = np.unique_inverse(clients.order)
        yield arrays(inputs.data.rows.take(rows)) | {"order": order, "bounds": clients.bounds}


def _hashed(description: Description | None, recipe: dict[str, Any] | None, *sides: dict[str, Array]) -> str:
    start = msgspec.json.encode(description) + msgspec.json.encode([None, recipe, None])
    return hashlib.sha256(start + b"".join(map(digest, sides))).hexdigest()
