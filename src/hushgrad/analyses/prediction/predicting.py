"""Applies a saved model to new rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.base.buffers import F64
from hushgrad.data.io.csv_output import as_csv
from hushgrad.data.io.table import TableSource
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.preprocess.new_pictures import read_new_pictures
from hushgrad.data.preprocess.new_rows import read_new_rows
from hushgrad.data.rows import Rows
from hushgrad.errors import DataError


@dataclass(frozen=True)
class Predictions:
    """What a model makes of new rows.

    Attributes:
        outputs: The model's own, such as logits.
        lines: Each row's line in its file, or its place in a frame from 1.
        kept: The columns that were copied.
        answers: The columns of predictions.
        warnings: How the rows fitted.
        remarks: Any site map, how to read the predictions, and their accuracy where the rows have labels.
    """

    outputs: F64
    lines: pl.Series
    kept: Sequence[pl.Series]
    answers: Sequence[pl.Series]
    warnings: Sequence[str]
    remarks: Sequence[str]

    @property
    def notes(self) -> list[str]:
        return [*self.warnings, *self.remarks]

    @property
    def table(self) -> pl.DataFrame:
        """A kept column gives way to one of ours that has its name."""
        taken = {each.name for each in (self.lines, *self.answers)}
        kept = [each.alias(each.name + " (kept)" * (each.name in taken)) for each in self.kept]
        return pl.DataFrame([self.lines, *kept, *self.answers])

    def to_csv(self) -> str:
        return as_csv([self.lines, *self.kept, *self.answers])

    def __repr__(self) -> str:
        return "\n".join([repr(self.table), *self.notes])


def predicted(
    model: SavedModel, apply: Callable[[Rows], F64], file: TableSource, reading: Reading, keep: Sequence[str]
) -> Predictions:
    """`apply` is what `model.applied` gave."""
    task = model.task
    if model.preprocessor.columns:
        noisy = any(part.epsilon is not None for part in model.parts)
        added = model.plus.preprocessor if model.plus else None
        rows = read_new_rows(file, model.preprocessor, reading, keep, task.label, noisy=noisy, added=added)
    else:
        rows = read_new_pictures(file, model.preprocessor, reading, keep, task.label)
    with np.errstate(all="ignore"):
        outputs = apply(rows.rows)
    if not np.isfinite(outputs).all():
        raise DataError("the model gives scores that are NaN or infinite; its weights are damaged")
    answers = [
        pl.Series(name, each, pl.String if each.dtype == object else None)
        for name, each in task.predictions(outputs).items()
    ]
    kept = [cells.alias(name) for name, cells in rows.kept.items()]
    remarks = [note for note in rows.notes if note.startswith("Site map")]
    warnings = [note for note in rows.notes if note not in remarks]
    if isinstance(task, Classes) and rows.labels is not None:
        remarks += _accuracy(task, rows.labels, outputs.argmax(axis=1))
    if isinstance(task, Time) and task.origin:
        remarks.append(f"Risks are for someone who has had no event by {task.label} = {task.origin:,.4g}.")
    return Predictions(outputs, pl.Series("line", rows.lines), kept, answers, warnings, remarks)


def _accuracy(task: Classes, labels: Coded, predicted: np.typing.NDArray[np.int64]) -> list[str]:
    classes, labelled = labels.spread(indices_in(labels.values, task.names, -1)), labels.filled()
    if (classes < 0).all():
        return [f"No accuracy is given: {task.label!r} holds none of the classes {quoted(task.names)}."]
    return [
        f"Accuracy {(classes == predicted)[labelled].mean():.1%} on the {labelled.sum():,} rows that have a "
        "label."
    ]
