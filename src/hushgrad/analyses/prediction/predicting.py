"""Applies a saved model to new rows, and writes its answers as CSV."""

import numpy as np
import polars as pl
import torch

from hushgrad.analyses.prediction.tasks import objective_of
from hushgrad.analyses.sgd.networks.torch_modules import logits
from hushgrad.base.buffers import F32, Array
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.preprocess.new_rows import NewRows
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.errors import DataError


def predictions(model: torch.nn.Module, recipe: Recipe, features: F32) -> dict[str, Array]:
    """A class and its probabilities, a number, or the risk of the event by each of several times."""
    outputs = logits(model, features).double().numpy()
    if not np.isfinite(outputs).all():
        raise DataError("the model gives scores that are NaN or infinite; its weights are damaged")
    return objective_of(recipe).predictions(outputs)


def describe_accuracy(rows: NewRows, recipe: Recipe, predicted: dict[str, Array]) -> list[str]:
    """A line about the rows that came with a class, if any did."""
    labels = rows.labels
    if recipe.number or recipe.time or labels is None or not (labelled := labels.filled()).any():
        return []
    classes = np.array([*recipe.classes, ""], object)[indices_in(labels.values, recipe.classes, -1)]
    right = labels.spread(classes) == predicted["prediction"]
    return [f"Accuracy {right[labelled].mean():.1%} on the {labelled.sum():,} rows that have a label."]


def as_csv(rows: NewRows, predicted: dict[str, Array]) -> str:
    """Each row's place in its file, its kept columns, and its predictions."""
    header = ["line", *rows.kept, *predicted]
    answers = (
        _as_text(pl.Series(each, dtype=pl.String)) if each.dtype == object else each
        for each in predicted.values()
    )
    columns = (rows.lines, *map(_as_text, rows.kept.values()), *answers)
    # By position, since a kept column may itself be named "line" or "prediction".
    body = pl.DataFrame({str(at): cells for at, cells in enumerate(columns)})
    first_line = _as_text(pl.Series(header)).to_frame().transpose().write_csv(include_header=False)
    return first_line + body.write_csv(include_header=False)


def _as_text(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before what a spreadsheet would run. A lone sign or a plain number is harmless."""
    is_formula = cells.str.contains(r"^\s*[=@+-]|^[\t\r]") & ~cells.str.contains(r"^[+-][0-9]*[.,]?[0-9]*$")
    return ("'" + cells).zip_with(is_formula, cells)
