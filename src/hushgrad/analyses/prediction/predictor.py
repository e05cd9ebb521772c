"""A model with all that it takes to apply it to rows."""

from dataclasses import dataclass, field

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.metrics.from_sums import Predicted
from hushgrad.analyses.metrics.scores import Scores
from hushgrad.analyses.prediction.architecture import Architecture
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.sgd.networks.network import Network
from hushgrad.base.buffers import F32, F64, I64, Array
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows

# Features are kept up to 4 GB. More are made again for each batch: the coordinator has a say in their width,
# so a site that stopped at some size would tell it how many rows there are.
MOST_KEPT_VALUES, _BATCH_VALUES = 2**30, 2**24


class RowExamples:
    """The features and targets of a site's rows."""

    def __init__(self, rows: Rows, preprocessor: Preprocessor, task: Task) -> None:
        self.rows, self._preprocessor, self._targets = rows, preprocessor, task.targets(rows)
        fits = len(rows) * preprocessor.width <= MOST_KEPT_VALUES
        self._kept = preprocessor.features(rows) if fits else None

    def __getitem__(self, rows: I64) -> tuple[F32, Array]:
        if self._kept is None:
            return self._preprocessor.features(self.rows.take(rows)), self._targets[rows]
        return self._kept.take(rows, 0), self._targets[rows]


@dataclass
class Model:
    """All but the weights, which change from round to round."""

    preprocessor: Preprocessor
    task: Task
    architecture: Architecture
    _examples: RowExamples | None = field(default=None, repr=False)

    @property
    def network(self) -> Network:
        """The architecture, where gradient descent trains it."""
        assert isinstance(self.architecture, Network)
        return self.architecture

    def start(self) -> Weights:
        """Weights that predict how common each label is."""
        usual, blank = self.task.start(), self.architecture.start
        return blank if usual is None else self.architecture.shifted(blank, usual)

    def examples_of(self, rows: Rows) -> RowExamples:
        if self._examples is None or self._examples.rows is not rows:
            self._examples = RowExamples(rows, self.preprocessor, self.task)
        return self._examples

    def outputs(self, weights: Weights, rows: Rows) -> F64:
        batches = rows.in_batches(self.preprocessor.width, _BATCH_VALUES)
        inputs = (self.architecture.inputs(self.preprocessor, each) for each in batches)
        return np.concatenate([self.architecture.outputs(weights, each) for each in inputs])

    def predicted(self, weights: Weights, rows: Rows) -> Predicted:
        # Weights that overflow on one person's row must not make the site stop, which would tell on them.
        outputs = np.nan_to_num(self.outputs(weights, rows), posinf=1e30, neginf=-1e30)
        return Predicted(outputs, self.task.targets(rows))

    def scores(self, weights: Weights, rows: Rows) -> Scores:
        """Exact, so no epsilon covers them."""
        return self.task.scores(self.outputs(weights, rows), rows)
