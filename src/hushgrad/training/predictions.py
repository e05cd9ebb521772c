"""Applies a saved model to new rows, and writes its answers as CSV."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from hushgrad.data.columns import indices_in
from hushgrad.data.new_rows import NewRows
from hushgrad.errors import DataError
from hushgrad.training.models import logits


def probabilities(model: torch.nn.Module, features: NDArray[np.float32]) -> NDArray[np.float32]:
    scores = logits(model, features).float()
    if not scores.isfinite().all():
        raise DataError("the model gives scores that are NaN or infinite; its weights are damaged")
    return scores.softmax(dim=1).numpy()


def describe_accuracy(rows: NewRows, classes: Sequence[str], chances: NDArray[np.float32]) -> list[str]:
    """A line about the rows that came with a label, if any did."""
    if rows.labels is None or not (labelled := (rows.labels != "").to_numpy()).any():
        return []
    right = indices_in(rows.labels, classes, -1) == chances.argmax(axis=1)
    return [f"Accuracy {right[labelled].mean():.1%} on the {labelled.sum():,} rows that have a label."]


def as_csv(rows: NewRows, classes: Sequence[str], chances: NDArray[np.float32]) -> str:
    """Each row's place in its file, its kept columns, its likeliest class and each class's probability."""
    header = ["line", *rows.kept, "prediction", *(f"probability_{name}" for name in classes)]
    predicted = pl.Series(classes).gather(chances.argmax(axis=1))
    texts = map(_as_text, (*rows.kept.values(), predicted))
    # By position, since a kept column may itself be named "line" or "prediction".
    body = pl.DataFrame({str(at): cells for at, cells in enumerate((rows.lines, *texts, *chances.T))})
    first_line = _as_text(pl.Series(header)).to_frame().transpose().write_csv(include_header=False)
    return first_line + body.write_csv(include_header=False)


def _as_text(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before what a spreadsheet would run. A lone sign or a plain number is harmless."""
    is_formula = cells.str.contains(r"^\s*[=@+-]|^[\t\r]") & ~cells.str.contains(r"^[+-][0-9]*[.,]?[0-9]*$")
    return ("'" + cells).zip_with(is_formula, cells)
