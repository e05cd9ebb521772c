"""Models that are trained in one place, on exact rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Context, Total, Weights
from hushgrad.analyses.column_statistics.steps import ColumnFindings
from hushgrad.analyses.prediction.architectures import architecture_named
from hushgrad.analyses.prediction.learner import Learner
from hushgrad.analyses.prediction.learners import learner_for
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.settings import PredictionFindings, TrainOptions
from hushgrad.analyses.query import Query
from hushgrad.analyses.sgd.descent import Descent
from hushgrad.analyses.sgd.local_training import BATCH, RATE, LocalSgd
from hushgrad.analyses.trees.forest import TREES
from hushgrad.base.buffers import F64, I64
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.preprocess.statistics import Statistics, fitted
from hushgrad.data.rows import Rows

# A network gets 10 passes over the rows, within these numbers of steps.
_PASSES, _FEWEST_STEPS, _MOST_STEPS, _STAGES = 10, 200, 3000, 10
# Cross-validation stops once it has held out enough rows to choose by.
_FOLDS, _ENOUGH_ROWS = 4, 3000


@dataclass(frozen=True)
class Trained:
    model: Model
    weights: Weights

    def outputs(self, rows: Rows) -> F64:
        return self.model.predicted(self.weights, rows).outputs


@dataclass(frozen=True)
class Alone:
    """Trains one model as the study's own `learner` would, with one site and no noise."""

    learner: Learner
    model: Model
    statistics: Statistics

    def trained(self, rows: Rows) -> Trained:
        """On `rows`, which all have a label."""
        joint, name = self.learner, self.model.architecture.name
        context = Context(
            schema=joint.context.schema, sites=("",), epsilon=None, outcomes=joint.context.outcomes
        )
        options = TrainOptions(known=self.statistics)
        kind = learner_for(name, context, options, joint.task)
        if issubclass(kind, Descent):
            return Trained(self.model, self._descended(rows))
        settings = structs.replace(joint.settings, model=name, rounds=None)
        learner = kind(
            settings, context, options, joint.task, lambda _: self.model, kind.usual_rounds, lambda: 1
        )
        findings = PredictionFindings(
            columns=ColumnFindings(statistics=self.statistics), weights=self.model.start()
        )
        for step in learner.steps() if len(rows) else ():
            if query := cast(Query | None, step.ask(findings)):
                findings = step.conclude(findings, Total({"sums": query.total(rows, 0)}, 0.0, sites=(0,)))
        return Trained(self.model, findings.weights)

    def _descended(self, rows: Rows) -> Weights:
        """By plain SGD, at a rate that falls to zero."""
        model, weights, random = self.model, self.model.start(), np.random.default_rng(0)
        steps = min(max(_PASSES * len(rows) // BATCH, _FEWEST_STEPS), _MOST_STEPS)
        for stage in range(_STAGES):
            sgd = LocalSgd(steps // _STAGES, BATCH, RATE * (1 - stage / _STAGES))
            weights = sgd.run(model.network, weights, model.examples_of(rows), np.arange(len(rows)), random)
        return weights


def rivals(learner: Learner, findings: PredictionFindings, rows: Rows) -> list[Alone]:
    """What a site could train instead: of a table, a linear model and trees, on columns as it finds them."""
    joint, schema = learner.model(findings), learner.context.schema
    if not joint.preprocessor.columns:
        return [the_same(learner, findings)]
    statistics = fitted(schema, rows, joint.task.columns)
    preprocessor = Preprocessor.of(
        schema, statistics, learner.settings.inputs(learner.context), learner.options.reading
    )
    architectures = (architecture_named(name, preprocessor, joint.task) for name in ("linear", TREES))
    return [Alone(learner, Model(preprocessor, joint.task, each), statistics) for each in architectures]


def the_same(learner: Learner, findings: PredictionFindings) -> Alone:
    """The joint model's own architecture and columns."""
    assert findings.columns.statistics is not None  # the findings have a model
    return Alone(learner, learner.model(findings), findings.columns.statistics)


def folds(rows: Rows) -> Iterator[tuple[I64, I64]]:
    """The rows to train on and those to hold out. A person's rows stay together."""
    of_row = (np.random.default_rng(0).permutation(len(rows.people)) % _FOLDS)[rows.persons]
    for fold in range(_FOLDS):
        yield np.flatnonzero(of_row != fold), np.flatnonzero(of_row == fold)
        if (of_row <= fold).sum() >= _ENOUGH_ROWS:
            return
