"""Release 0.2's intervals of time, its one sum over the test people, and the scores that it stored."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import msgspec
import numpy as np

from hushgrad.analyses.analysis import Step, Total
from hushgrad.analyses.counting.histograms import Counts
from hushgrad.analyses.metrics.class_sums import MOST_RANKED_CLASSES, TwoClasses, log_odds, mean_auc
from hushgrad.analyses.metrics.delta_method import Cells, ratio
from hushgrad.analyses.metrics.from_sums import MetricSums, Predict, risks
from hushgrad.analyses.metrics.grid import Grid, RiskCells
from hushgrad.analyses.metrics.risk_scores import Outcomes
from hushgrad.analyses.metrics.scores import Metrics
from hushgrad.analyses.metrics.time_sums import LifeTables
from hushgrad.analyses.prediction.learner import Learner, Steps
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.task import Task, scale_in, shares_in
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.base.buffers import F64
from hushgrad.base.lazy_scipy import logit
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows

_CUTS = tuple(1 / (1 + math.exp(-x)) for x in (0, -1, 1, -2, 2, -3, 3, -4, -0.5, 0.5, -1.5, -5))
_GRID = Grid(predictions=(-2.5, 1.5, 4.0), cuts=_CUTS)
_risk = cache(partial(RiskCells, _GRID))
_NUMBER_EDGES, _REACH = np.array([-1.25, -0.75, -0.25, 0.25, 0.75, 1.25]), 4.0


class _TimeThen(Time):
    def fitted(self, statistics: Statistics) -> Self:
        times = scale_in(statistics, self.label)
        last = max(times.centre, 0) + 2.0 * times.scale
        ends = [last * (index + 1) / 10 for index in range(10)]
        return replace(self, ends=ends, shares=shares_in(statistics, self.follow_up.event))


class _ClassesThen(Classes):
    case = 1


def task_then(task: Task) -> Task:
    if isinstance(task, Classes):
        return _ClassesThen(task.label, task.names)
    return _TimeThen(task.label, task.follow_up) if isinstance(task, Time) else task


@dataclass(frozen=True)
class _SumsThen(BlockQuery):
    """Of a time, of more than two classes, or of a number. Only the task's own scores are read from them."""

    task: Task
    predict: Predict

    @property
    def widths(self) -> Sequence[int]:
        if isinstance(self.task, Time):
            return [2 * 11 * len(_risk())]
        if isinstance(self.task, Classes):
            return [2, *[2 * len(_risk())] * self.task.outputs * (self.task.outputs <= MOST_RANKED_CLASSES)]
        return [1, 1, 1, 1, *[len(_NUMBER_EDGES) + 1] * 3]

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        outputs, labels = self.predict(rows)
        if isinstance(self.task, Time):
            cells = _risk().indices(logit(risks(outputs, 1)[:, -1].clip(0, 1)))
            yield [Entry((labels[:, 2] * 11 + labels[:, 1]) * len(_risk()) + cells)]
        elif isinstance(self.task, Classes):
            yield [Entry((outputs.argmax(1) == labels).astype(np.int64))]
            for label in range(len(self.widths) - 1):
                yield [Entry((labels == label) * len(_risk()) + _risk().indices(log_odds(outputs, label)))]
        else:
            y, p = (
                np.nan_to_num(each / _REACH).clip(-1, 1) for each in (labels.astype(float), outputs[:, 0])
            )
            yield from ([Entry(0, each)] for each in (1.0, (y + 1) / 2, y**2, np.square(y - p).clip(0, 1)))
            bins = np.searchsorted(_NUMBER_EDGES, p * _REACH)
            yield from ([Entry(bins, each)] for each in (1.0, (y + 1) / 2, (p + 1) / 2))

    def metrics(self, total: F64, deviation: float, counted: bool) -> Metrics:
        def cells(values: F64, outcomes: int = 1) -> Cells:
            return Cells(Counts(values.reshape(2, -1), deviation), outcomes)

        first, *others = self.blocks(total)
        second, scores = np.array([0.0, 1.0])[:, None, None], {}
        if isinstance(self.task, Time):
            scores = LifeTables(np.ones(2), np.zeros(11), guessed=True).scores(cells(first, 11))
        elif isinstance(self.task, Classes) and (right := cells(first)).visible():
            scores = mean_auc([Outcomes.of_classes(cells(each), _risk()) for each in others])
            scores["accuracy"] = right.moments(ratio(second, np.ones(()), right.values)).estimate(0, 1)
        elif not isinstance(self.task, Classes):
            people, label, square, error = total[:4]
            # Each is a sum of values from 0 to 1, whose variance is at most that of a count.
            sums = cells(np.array([square - (2 * label - people) ** 2 / max(people, 1), error]))
            if sums.values[0].sum() > 3 * deviation:
                unexplained = ratio(1 - 2 * second, 1 - second, sums.values)
                scores = {"r2": sums.moments(unexplained).estimate(high=1)}
        return Metrics(scores=scores, people=max(first.sum(), 0) if counted else None, noisy=deviation > 0)


def scoring_steps_then(learner: Learner, spend: int) -> Steps:
    counted = not learner.context.local or learner.context.per_row

    def sums(findings: PredictionFindings) -> MetricSums | _SumsThen:
        task, predict = learner.model(findings).task, learner.predict(findings)
        if isinstance(task, Classes) and task.outputs == 2:
            return TwoClasses(predict=predict, grid=_GRID)
        return _SumsThen(task, predict)

    def score(findings: PredictionFindings, total: Total) -> PredictionFindings:
        metrics = sums(findings).metrics(total.values, total.deviation, counted)
        return msgspec.structs.replace(findings, metrics=metrics)

    sent = "Counts of how the final model does on the test people"
    return [Step(leaves=sent, ask=sums, conclude=score, spend=spend, people="test")]


def metrics_then(scorecard: Any) -> Metrics | None:
    """It wrote an estimate with the names of its parts."""

    def upgraded(part: Any) -> Any:
        if isinstance(part, dict) and part.keys() == {"value", "low", "high"}:
            return [part["value"], part["low"], part["high"]]
        if isinstance(part, dict):
            return {name: upgraded(each) for name, each in part.items()}
        return list(map(upgraded, part)) if isinstance(part, list) else part

    found: Metrics | None = msgspec.convert(upgraded(scorecard), Metrics | None)
    return found
