"""Applies a saved model to new rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.data.io.csv_output import as_csv
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.preprocess.new_rows import read_new_rows
from hushgrad.errors import DataError


def predict_file(
    model: SavedModel, path: Path, reading: Reading, keep: Sequence[str] = (), factory: str | None = None
) -> tuple[str, list[str]]:
    """CSV with each row's line, its kept columns and its predictions; and notes on how the rows fitted."""
    apply, task = model.applied(factory), model.task
    rows = read_new_rows(path, model.preprocessor, reading, keep, task.label, noisy=model.epsilon is not None)
    with np.errstate(all="ignore"):
        outputs = apply(rows.rows)
    if not np.isfinite(outputs).all():
        raise DataError("the model gives scores that are NaN or infinite; its weights are damaged")
    predicted = task.predictions(outputs)
    answers = [
        pl.Series(name, each, pl.String if each.dtype == object else None) for name, each in predicted.items()
    ]
    kept = [cells.alias(name) for name, cells in rows.kept.items()]
    notes = list(rows.notes)
    if isinstance(task, Classes) and rows.labels is not None:
        notes += _accuracy(task, rows.labels, outputs.argmax(axis=1))
    if isinstance(task, Time) and task.origin:
        notes.append(f"Risks are for someone who has had no event by {task.label} = {task.origin:,.4g}.")
    return as_csv([pl.Series("line", rows.lines), *kept, *answers]), notes


def _accuracy(task: Classes, labels: Coded, predicted: np.typing.NDArray[np.int64]) -> list[str]:
    classes, labelled = labels.spread(indices_in(labels.values, task.names, -1)), labels.filled()
    if (classes < 0).all():
        return [f"No accuracy is given: {task.label!r} holds none of the classes {quoted(task.names)}."]
    return [
        f"Accuracy {(classes == predicted)[labelled].mean():.1%} on the {labelled.sum():,} rows that have a "
        "label."
    ]
