"""The learner that fits trees under an epsilon: one for each column, and one for each of the chief pairs."""

import math
from functools import cached_property, partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Context, Total
from hushgrad.analyses.prediction.learner import Steps, training_step
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.trees.binning import Binning
from hushgrad.analyses.trees.edges import BinCounts, fine_grid
from hushgrad.analyses.trees.findings import Fit
from hushgrad.analyses.trees.learner import TreeLearner, with_trees
from hushgrad.analyses.trees.noisy import priors, search
from hushgrad.analyses.trees.noisy.bins import category_bins, number_bins
from hushgrad.analyses.trees.noisy.corrections import Correction, Intervals, Level, Slope
from hushgrad.analyses.trees.noisy.queries import FitQuery, Gradients
from hushgrad.analyses.trees.noisy.tables import Tables
from hushgrad.data.preprocess.columns import NumberColumn

Findings = PredictionFindings
Q = TypeVar("Q", bound=FitQuery)
# These constants were chosen with benchmarks/analyses/trees.py.
# The stages end after these parts of the rounds, and a round of each spends so much.
_STAGES = ((1 / 6, 2), (0.4, 3), (1.0, 4))
# What the other steps spend, for each round.
_STATISTICS, _COUNTS, _SLOPE, _LEVEL, _INTERVALS = 0.62, 0.2, 0.1, 0.4, 0.2
# The cells of a column's grid, and of all columns' at most.
_CELLS, _ALL_CELLS = 160, 2**20
# The last part of a stage's points, whose mean is its result.
_AVERAGED = 0.7


class NoisyFit(TreeLearner):
    """The trees' splits follow from the bins, and all leaves are fitted together under a smooth prior.

    Splits that were chosen from noisy histograms would be mostly noise.
    """

    usual_rounds = 24

    @classmethod
    def statistics_spend(cls, rounds: int, context: Context) -> int:
        return math.ceil(_STATISTICS * rounds)

    def steps(self) -> Steps:
        def correction(kind: type[Correction], share: float) -> Steps:
            ask, conclude = partial(self._query, kind), partial(self._corrected, kind)
            leaves = f"How far the predictions are from the labels, {kind.what}"
            return [training_step(leaves=leaves, ask=ask, conclude=conclude, spend=self._part(share))]

        counts = "How many people are in each cell of a grid over each column"
        intervals = correction(Intervals, _INTERVALS) * (self.task.intervals > 1)
        return [
            training_step(leaves=counts, ask=self._counts, conclude=self._begun, spend=self._part(_COUNTS)),
            *intervals,
            *(
                training_step(
                    leaves="Each person's gradient by the trees' leaves, added up",
                    ask=partial(self._query, Gradients),
                    conclude=partial(self._stepped, stage, turn),
                    spend=self._spends[turn],
                )
                for stage in self._stages
                for turn in stage
            ),
            *intervals,
            *correction(Slope, _SLOPE),
            *correction(Level, _LEVEL),
        ]

    def methods(self, findings: Findings) -> str:
        trees = len(findings.weights["roots"])
        return (
            f"The model of {self.task.in_words()} is a sum of {trees:,} trees, each of one column or of a "
            f"pair of the strongest. Their leaves were fitted together, in {self.rounds:,} "
            "rounds of gradient descent on noisy sums, and shrunk towards smooth functions by as much as the "
            f"noise called for. The calibration was then corrected. {self.HOW_PREPARED}"
        )

    def _part(self, share: float) -> int:
        return math.ceil(share * self.rounds)

    @cached_property
    def _stages(self) -> list[range]:
        ends = sorted({0, *(round(part * self.rounds) for part, _ in _STAGES)})
        return [range(*each) for each in pairwise(ends)]

    @cached_property
    def _spends(self) -> list[int]:
        spends = (spend for _, spend in _STAGES[-len(self._stages) :])
        return [spend for stage, spend in zip(self._stages, spends, strict=True) for _ in stage]

    @property
    def _numeric(self) -> bool:
        return isinstance(self.task, Number)

    def _counts(self, findings: Findings) -> BinCounts:
        """The statistics have the categories' shares, so one is counted only for want of numbers."""
        preprocessor = self.model(findings).preprocessor
        cells = min(_CELLS, _ALL_CELLS // len(preprocessor.columns))
        binning = Binning(preprocessor, [fine_grid(each, cells, 16, 1e-3) for each in preprocessor.columns])
        return BinCounts(binning, np.flatnonzero(binning.numeric).tolist() or [0])

    def _begun(self, findings: Findings, total: Total) -> Findings:
        query, statistics = self._counts(findings), findings.columns.statistics
        counted = dict(zip(query.columns, query.blocks(total.values), strict=True))
        people = max((statistics and statistics.people) or float(counted[query.columns[0]].sum()), 10.0)
        bins = [
            number_bins(column, query.binning.edges[at], counted[at][:-1], people, total.deviation)
            if isinstance(column, NumberColumn)
            else category_bins(column, people, total.deviation)
            for at, column in enumerate(query.binning.preprocessor.columns)
        ]
        edges, shares = map(list, zip(*bins, strict=True))
        findings = with_trees(findings, edges=edges, shares=shares)
        fit = search.begun(
            people, people * self.objective(findings).usual_squares(), 2.0 if self._numeric else 1.0
        )
        singles = [priors.single(axis, len(edges)) for axis in self._axes(findings)]
        fit = search.extended(fit, [priors.constant(), *singles])
        unit = total.deviation / query.norm * math.sqrt(self._part(_COUNTS))
        return with_trees(
            findings, fit=search.planned(fit, unit / math.sqrt(sum(self._spends)), self._numeric)
        )

    def _axes(self, findings: Findings) -> list[priors.Axis]:
        columns, trees = self.model(findings).preprocessor.columns, findings.trees
        return [
            priors.Axis.of(at, *each)
            for at, each in enumerate(zip(columns, trees.edges, trees.shares, strict=True))
        ]

    def _query(self, kind: type[Q], findings: Findings) -> Q:
        bias = self.forest(findings)["bias"]
        return kind(self.objective(findings), self.binning(findings), _fit(findings).for_sites(), bias)

    def _stepped(self, stage: range, turn: int, findings: Findings, total: Total) -> Findings:
        query = self._query(Gradients, findings)
        sums, deviations, squares, squares_deviation = query.read(total.values, total.deviation)
        counted = math.ceil(_AVERAGED * len(stage))
        fit = search.stepped(
            _fit(findings), sums, deviations, self._numeric, (turn >= stage.stop - counted) / counted
        )
        fit = search.rescaled(fit, squares, squares_deviation, self._numeric)
        if turn < stage[-1]:
            return with_trees(findings, fit=fit)
        fit = search.settled(fit, total.deviation / math.sqrt(len(stage)), self._numeric)
        if stage.stop == self.rounds:
            return with_trees(
                findings, fit=structs.replace(fit, reach=self._widest(findings, total)).for_sites()
            )
        if not stage.start:
            parts = zip(fit.tables, fit.by_table(fit.coefficients), strict=True)
            effects = [table.shapes @ own for table, own in parts][1:]
            fit = search.extended(fit, priors.pairs(self._axes(findings), effects))
        left = total.deviation * math.sqrt(self._spends[turn] / sum(self._spends[stage.stop :]))
        return with_trees(findings, fit=search.planned(fit, left, self._numeric))

    def _widest(self, findings: Findings, total: Total) -> float:
        """The reach of the corrections, which should cut off hardly any error."""
        task, fit = self.model(findings).task, _fit(findings)
        if not isinstance(task, Number):
            return self.objective(findings).largest_gradient()
        assert fit.search is not None  # the coordinator has it
        affordable = 0.02 * fit.search.people / total.deviation
        return float(np.clip(affordable, 1.5 * fit.reach, max(*map(abs, task.limits), 1.5 * fit.reach)))

    def _corrected(self, kind: type[Correction], findings: Findings, total: Total) -> Findings:
        query = self._query(kind, findings)
        coefficients, bias = query.corrected(total, _fit(findings).coefficients)
        fit, weights = (
            structs.replace(_fit(findings), coefficients=coefficients),
            findings.weights | {"bias": bias},
        )
        if kind is not Level:
            return with_trees(structs.replace(findings, weights=weights), fit=fit)
        weights = Tables(fit, self.binning(findings), self.effects).as_trees(weights, query.objective)
        return with_trees(structs.replace(findings, weights=weights), fit=None)


def _fit(findings: Findings) -> Fit:
    if findings.trees.fit is None:
        raise ValueError("the tables are missing")
    return findings.trees.fit
