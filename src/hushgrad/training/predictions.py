"""Applies a saved model to new rows, and writes its answers as CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from hushgrad.errors import DataError
from hushgrad.training.data.columns import positions
from hushgrad.training.data.new_rows import NewRows

_BATCH = 2048
# A spreadsheet would run these as formulas. A lone sign and a plain number are harmless.
_FORMULA = re.compile(r"\s*[=@]|[\t\r]|\s*[+-](?![0-9]*[.,]?[0-9]*\Z)")


def probabilities(model: torch.nn.Module, features: NDArray[np.float32]) -> NDArray[np.float32]:
    with torch.no_grad():
        scores = torch.cat([model(batch).float() for batch in torch.from_numpy(features).split(_BATCH)])
    if not scores.isfinite().all():
        raise DataError("the model gives scores that are NaN or infinite; its weights are damaged")
    return scores.softmax(dim=1).numpy()


def describe_accuracy(rows: NewRows, classes: Sequence[str], chances: NDArray[np.float32]) -> list[str]:
    """A line about the rows that came with a label, if any did."""
    if rows.labels is None or not (labelled := (rows.labels != "").to_numpy()).any():
        return []
    right = positions(rows.labels, classes, -1) == chances.argmax(axis=1)
    return [f"Accuracy {right[labelled].mean():.1%} on the {labelled.sum():,} rows that have a label."]


def as_csv(rows: NewRows, classes: Sequence[str], chances: NDArray[np.float32]) -> Iterator[bytes]:
    """UTF-8 CSV, in pieces: the row's place in its file, kept columns, the class, and each probability."""
    header = ["line", *rows.kept, "prediction", *(f"probability_{name}" for name in classes)]
    yield _encode([list(map(_as_text, header))])
    names = list(map(_as_text, classes))
    for start in range(0, len(chances), _BATCH):
        part = slice(start, start + _BATCH)
        kept = [map(_as_text, cells[part]) for cells in rows.kept.values()]
        predicted = [names[index] for index in chances[part].argmax(axis=1)]
        each_class = [[f"{chance:.6g}" for chance in column] for column in chances[part].T.tolist()]
        yield _encode(list(zip(rows.lines[part].tolist(), *kept, predicted, *each_class, strict=True)))


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _encode(rows: Sequence[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
