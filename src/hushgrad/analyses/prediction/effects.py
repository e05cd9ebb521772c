"""A linear model's weights, as the effect of each column in the label's own terms."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.sections import Table
from hushgrad.data.preprocess.columns import CategoryColumn, Column, NumberColumn

_MOST_ROWS, _MOST_OUTPUTS = 100, 10
# That of a column of 0 and 1 in which one value has a share of 4%.
_FLAG_DEVIATION = 0.2


def effects(model: Model, trained: Weights, noisy: bool) -> list[Table]:
    """The strongest first. There is no table unless the model is linear, of a table, and of few classes."""
    columns = model.preprocessor.columns
    if model.architecture.name != "linear" or not columns or len(trained["output.weight"]) > _MOST_OUTPUTS:
        return []
    headings, weights, ratios = model.task.contrasts(np.asarray(trained["output.weight"], np.float64))
    parts = np.split(weights, np.cumsum([column.width for column in columns])[:-1], axis=1)
    found = [
        (column.name, *each)
        for column, part in zip(columns, parts, strict=True)
        for each in _changes(column, part)
    ]
    found.sort(key=lambda effect: -np.abs(effect[2]).max())
    with np.errstate(over="ignore"):
        rows = [
            [
                name,
                change,
                *(f"\u00d7 {np.exp(value):,.2f}" if ratios else f"{value:+,.3g}" for value in values),
            ]
            for name, change, values in found[:_MOST_ROWS]
        ]
    notes = {
        "What each change does to the prediction while the other columns stay the same.": True,
        "The odds are multiplied by the figure, so 1 is no effect.": ratios,
        "A number moves by a round step near its spread; a category is compared with the average.": True,
        "These are the model's weights, which have no intervals and are not adjusted for site.": True,
        "They carry the training's noise.": noisy,
        "Hashed categories have no names, as their text was never shared. Declare a column's values to see "
        "them by name.": not all(isinstance(column, NumberColumn | CategoryColumn) for column in columns),
        f"The weakest {len(found) - len(rows):,} are left out.": len(found) > len(rows),
    }
    note = " ".join(sentence for sentence, applies in notes.items() if applies)
    return [Table(["Column", "Change", *headings], rows, "What drives the predictions", note, labels=2)]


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
