"""A linear model's weights, as the effect of each column in the label's own terms."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.data.preprocess.columns import CategoryColumn, Column, NumberColumn
from hushgrad.data.preprocess.preprocessor import Recipe

MAX_EFFECTS, MAX_CLASSES = 100, 10
# That of a column of 0 and 1 in which one value has a share of 4%.
_FLAG_DEVIATION = 0.2


@dataclass(frozen=True)
class Effect:
    """What a `change` in a `column` does, with one value for each of the table's headings."""

    column: str
    change: str
    values: list[float]


@dataclass(frozen=True)
class Effects:
    """The strongest effects first. They are `ratios` of odds, or else differences in the label."""

    headings: list[str]
    rows: list[Effect]
    ratios: bool
    left_out: int
    hashed: bool


def effects_of(model: SavedModel) -> Effects | None:
    """None unless the model is linear, of a table, and of few enough classes to list."""
    recipe = model.recipe
    if model.model != "linear" or not recipe.columns or len(recipe.classes) > MAX_CLASSES:
        return None
    headings, weights = _contrasts(recipe, np.asarray(model.weights["output.weight"], np.float64))
    parts = np.split(weights, np.cumsum([column.width for column in recipe.columns])[:-1], axis=1)
    found = [
        (column.name, change, values)
        for column, part in zip(recipe.columns, parts, strict=True)
        for change, values in _changes(column, part)
    ]
    found.sort(key=lambda effect: -np.abs(effect[2]).max())
    ratios = recipe.number is None
    with np.errstate(over="ignore"):
        rows = [Effect(name, change, (np.exp(v) if ratios else v).tolist()) for name, change, v in found]
    hashed = not all(isinstance(column, NumberColumn | CategoryColumn) for column in recipe.columns)
    return Effects(headings, rows[:MAX_EFFECTS], ratios, max(len(rows) - MAX_EFFECTS, 0), hashed)


def _contrasts(recipe: Recipe, weights: NDArray[Any]) -> tuple[list[str], NDArray[Any]]:
    if recipe.number:
        return [f"Change in {recipe.label!r}"], weights * recipe.number.scale
    if recipe.time:
        return ["Odds of the event in an interval"], weights
    first, *others = recipe.classes
    against_first = weights[1:] - weights[0] if len(weights) > 1 else weights
    return [f"Odds of {name!r} against {first!r}" for name in others], against_first


def _round_step(deviation: float) -> float:
    """1, 2 or 5 times a power of ten, from one deviation up. Most columns of 0 and 1 get 1."""
    power = 10.0 ** math.floor(math.log10(deviation))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= deviation)
    return 1.0 if _FLAG_DEVIATION <= deviation <= 1 else step


def _changes(column: Column, weights: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(column, NumberColumn):
        step = _round_step(column.scale)
        yield f"higher by {step:,g}", weights[:, 0] * step / column.scale
        if column.missing_share:
            yield "missing", weights[:, 1]
        return
    # A category's features are centred, so the average row has none of them.
    against_average = weights - (weights @ np.asarray(column.shares))[:, None]
    for index, share in enumerate(column.shares):
        if isinstance(column, CategoryColumn):
            change = f"is {column.categories[index]!r}" if column.categories[index] else "missing"
        else:
            change = f"a hashed category, about {share:.0%} of rows"
        yield change, against_average[:, index]
