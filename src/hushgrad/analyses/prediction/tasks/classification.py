"""A label that is one of a few classes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hushgrad.analyses.metrics import exact_scores as exact
from hushgrad.analyses.metrics.class_sums import ManyClasses, TwoClasses
from hushgrad.analyses.metrics.from_sums import MetricSums, Predict
from hushgrad.analyses.metrics.grid import Grid
from hushgrad.analyses.metrics.scores import Scores
from hushgrad.analyses.prediction.tasks.task import Task, shares_in
from hushgrad.base.buffers import F64, Array
from hushgrad.base.rowwise import softmax
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows

_CLASSES_SHOWN = 10
# Past this share, as with 'fraud' and 'legitimate', the second class is not the one that a user looks for.
_USUAL = 0.75


@dataclass(frozen=True)
class Classes(Task):
    """A model puts out a logit for each class."""

    names: tuple[str, ...]
    shares: tuple[float, ...] = ()

    @property
    def score_names(self) -> tuple[str, ...]:
        """Where one of two classes is rare, the accuracy says little but how rare it is."""
        return "auc", "average_precision" if self.outputs == 2 else "accuracy"

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def case(self) -> int:
        """Of two classes, the one that the scores and the report speak of."""
        return int(not self.shares or self.shares[1] <= _USUAL)

    def fitted(self, statistics: Statistics) -> Self:
        return replace(self, shares=shares_in(statistics, self.label))

    def usable(self, rows: Rows) -> Array:
        return rows.levels(self.label, self.names) >= 0

    def targets(self, rows: Rows) -> Array:
        return rows.levels(self.label, self.names).clip(0)

    def loss(self, outputs: Any, targets: Any) -> Any:
        return -outputs.log_softmax(1).gather(1, targets[:, None]).sum()

    def row_losses(self, outputs: F64, targets: Array) -> F64:
        return np.asarray(np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(len(targets)), targets])

    def output_gradients(self, outputs: Array, targets: Array) -> Array:
        errors = softmax(outputs)
        errors[np.arange(len(targets)), targets] -= 1
        return errors

    def output_curvatures(self, outputs: Array, targets: Array) -> Array:
        chances = softmax(outputs)
        return np.asarray(chances * (1 - chances))

    def scores(self, outputs: F64, rows: Rows) -> Scores:
        labels = rows.levels(self.label, self.names)
        scores = {"auc": self.chief_score(outputs, rows)}
        if self.outputs == 2:
            odds = np.nan_to_num(outputs[:, self.case] - outputs[:, 1 - self.case])
            scores["average_precision"] = exact.average_precision(odds, labels == self.case)
        return scores | {"accuracy": exact.accuracy(outputs, labels)}

    def chief_score(self, outputs: F64, rows: Rows) -> float | None:
        return exact.auc(outputs, rows.levels(self.label, self.names))

    def metric_sums(self, predict: Predict, grid: Grid | None = None) -> MetricSums:
        if self.outputs == 2:
            prevalence = self.shares[self.case] if self.shares else 0.5
            return TwoClasses(predict=predict, grid=grid, case=self.case, prevalence=prevalence)
        return ManyClasses(predict=predict, grid=grid, names=self.names)

    def predictions(self, outputs: F64) -> dict[str, Array]:
        chances = softmax(outputs).astype(np.float32)
        columns = {f"probability_{name}": each for name, each in zip(self.names, chances.T, strict=True)}
        return {"prediction": np.array(self.names, object)[chances.argmax(axis=1)], **columns}

    def in_words(self) -> str:
        few = self.outputs <= _CLASSES_SHOWN
        return f"{self.label!r} ({' or '.join(map(repr, self.names)) if few else f'{self.outputs} classes'})"

    def prediction_in_words(self) -> str:
        which = repr(self.names[self.case]) if self.outputs == 2 else "the likeliest class"
        return f"the probability of {which}"

    def stored(self) -> dict[str, Any]:
        return {"classes": self.names, "class_shares": self.shares}

    def informative(self, rows: Rows) -> int:
        return len(rows) - int(np.bincount(self.targets(rows), minlength=1).max())

    def start(self) -> F64 | None:
        return np.log(self.shares) - np.log(self.shares).mean() if self.shares else None
