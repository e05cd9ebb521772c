"""What drives a linear model's predictions: how much each column moves them, and which way.

A weight is never shown as an effect. It is shrunk, has no interval, and is not adjusted for site.
"""

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.sections import Table
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.columns import CategoryColumn, Column, NumberColumn

_MOST_ROWS = 30
# Under this importance no direction is given: without noise, and with it.
_WEAK, _WEAK_UNDER_NOISE = 5, 20
# A rarer category has too unsure a weight to be named, and under noise it may have no one in it.
_LEAST_SHARE = 0.02


def what_drives(model: Model, trained: Weights, noisy: bool) -> list[Table]:
    """The strongest column first. There is no table unless the model is linear, and of a table."""
    columns, task = model.preprocessor.columns, model.task
    if model.architecture.name != "linear" or not columns:
        return []
    weights, mix = _relative(task, np.asarray(trained["output.weight"], np.float64))
    parts = np.split(weights, np.cumsum([column.width for column in columns])[:-1], axis=1)
    spreads = np.sqrt([mix @ _variances(column, part) for column, part in zip(columns, parts, strict=True)])
    importances, weak = 100 * spreads / (spreads.max() or 1), _WEAK_UNDER_NOISE if noisy else _WEAK
    classes = task.names if isinstance(task, Classes) and task.outputs > 2 else ()
    rows = [
        [
            columns[at].name,
            _direction(columns[at], parts[at], mix, classes)
            if importances[at] >= weak
            else "Too weak to say",
            f"{importances[at]:.0f}",
        ]
        for at in np.argsort(-importances, kind="stable")[:_MOST_ROWS]
    ]
    notes = {
        "Importance is the standard deviation of the column's part in the model's output, with the strongest "
        "as 100. Columns that are much alike share theirs.": True,
        f"The direction is that of {task.prediction_in_words()}.": not classes,
        "This describes the model, and is no estimate of an effect: it has no intervals and is not adjusted "
        "for site, so a treatment that sicker sites give more often can seem to do harm. For effects, use a "
        "study's regression.": True,
        "The weights carry the training's noise.": noisy,
        "Hashed categories have no names, as their text was never shared. Declare a column's values to see "
        "them by name.": not all(isinstance(column, NumberColumn | CategoryColumn) for column in columns),
        f"The weakest {len(columns) - len(rows):,} columns are left out.": len(columns) > len(rows),
    }
    note = " ".join(sentence for sentence, applies in notes.items() if applies)
    return [Table(["Column", "Direction", "Importance"], rows, "What drives the predictions", note, labels=2)]


def _variances(column: Column, weights: F64) -> F64:
    """Of a column's features times each row of `weights`, as far as the column's statistics tell."""
    if isinstance(column, NumberColumn):
        gaps = column.missing_share
        return np.asarray(weights**2 @ [1 - gaps, gaps * (1 - gaps)][: column.width])
    # A category's features are centred, so the average row has none of them.
    shares = np.asarray(column.shares)
    return np.asarray((weights - (weights @ shares)[:, None]) ** 2 @ shares)


def _relative(task: Task, weights: F64) -> tuple[F64, F64]:
    """The weights that the prediction hangs on, and how much each row of them counts."""
    if not isinstance(task, Classes):
        return weights[:1], np.ones(1)
    if task.outputs == 2:
        return weights[[task.case]] - weights[1 - task.case], np.ones(1)
    shares = np.array(task.shares or [1 / task.outputs] * task.outputs)
    return weights - shares @ weights, shares


def _direction(column: Column, weights: F64, mix: F64, classes: tuple[str, ...]) -> str:
    """Of many `classes`, it speaks of the one that the column moves most."""
    chief = int(np.argmax(mix * _variances(column, weights)))
    subject = f"{classes[chief]!r}: " if classes else ""
    if isinstance(column, NumberColumn):
        own = weights[chief]
        by_value = _variances(column, own * (np.arange(column.width) == 0))
        if 2 * by_value < _variances(column, own):
            return f"{subject}{'Higher' if own[1] > 0 else 'Lower'} where it is missing"
        return f"{subject}{'Higher' if own[0] > 0 else 'Lower'} with higher values"
    common = np.flatnonzero(np.asarray(column.shares) >= _LEAST_SHARE)
    if not isinstance(column, CategoryColumn) or len(common) < 2:
        return f"{subject}Differs between categories"
    lowest, *_, highest = (
        repr(column.categories[at]) if column.categories[at] else "a missing value"
        for at in common[np.argsort(weights[chief, common])]
    )
    return f"{subject}Highest for {highest}, lowest for {lowest}"
