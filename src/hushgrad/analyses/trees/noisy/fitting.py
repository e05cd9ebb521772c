"""The learner that fits trees under an epsilon: one for each column, and one for each of the chief pairs."""

import math
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Context, Total
from hushgrad.analyses.prediction.learner import Steps, training_step
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.trees.binning import Binning
from hushgrad.analyses.trees.edges import BinCounts, cuts_of, fine_grid
from hushgrad.analyses.trees.findings import Fit
from hushgrad.analyses.trees.learner import TreeLearner, with_trees
from hushgrad.analyses.trees.noisy import priors, search
from hushgrad.analyses.trees.noisy.queries import Gradients, Residuals
from hushgrad.analyses.trees.noisy.tables import Tables
from hushgrad.base.buffers import F64
from hushgrad.base.lazy_scipy import gaussian_filter1d
from hushgrad.data.preprocess.columns import NumberColumn

Findings = PredictionFindings
# These constants were chosen with benchmarks/analyses/trees.py.
# The stages end after these parts of the rounds, and a round of each spends so much.
_STAGES = ((1 / 6, 2), (0.4, 3), (1.0, 4))
# What the other steps spend, for each round.
_STATISTICS, _COUNTS, _SLOPE, _LEVEL, _INTERVALS = 0.55, 0.27, 0.1, 0.25, 0.2
_CELLS, _BINS = 160, 48
# The last part of a stage's points, whose mean is its result.
_AVERAGED = 0.7


class NoisyFit(TreeLearner):
    """Splits that are chosen from noisy histograms are mostly noise. So the trees' shapes come from the bins
    alone, and their leaves are fitted together, under a prior that keeps them smooth.
    """

    usual_rounds = 30

    @classmethod
    def statistics_spend(cls, rounds: int, context: Context) -> int:
        return math.ceil(_STATISTICS * rounds)

    def steps(self) -> Steps:
        def correction(by: str, what: str, share: float, last: bool = False) -> Steps:
            ask, conclude = partial(self._residuals, by), partial(self._corrected, by, last)
            leaves = f"How far the predictions are from the labels, {what}"
            return [training_step(leaves=leaves, ask=ask, conclude=conclude, spend=self._part(share))]

        counts = "How many people are in each cell of a grid over each column"
        intervals = correction("interval", "in each interval", _INTERVALS) * (self.task.intervals > 1)
        return [
            training_step(leaves=counts, ask=self._counts, conclude=self._begun, spend=self._part(_COUNTS)),
            *intervals,
            *(
                training_step(
                    leaves="Each person's gradient by the trees' leaves, added up",
                    ask=self._gradients,
                    conclude=partial(self._stepped, stage, turn),
                    spend=self._spends[turn],
                )
                for stage in self._stages
                for turn in stage
            ),
            *intervals,
            *correction("slope", "among high and low predictions", _SLOPE),
            *correction("level", "on the whole", _LEVEL, last=True),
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
        binning = Binning(preprocessor, [fine_grid(each, _CELLS, 16, 1e-3) for each in preprocessor.columns])
        return BinCounts(binning, np.flatnonzero(binning.numeric).tolist() or [0])

    def _begun(self, findings: Findings, total: Total) -> Findings:
        query, statistics = self._counts(findings), findings.columns.statistics
        counted = dict(zip(query.columns, query.blocks(total.values), strict=True))
        people = max((statistics and statistics.people) or float(counted[query.columns[0]].sum()), 10.0)
        edges, shares = [], []
        for index, column in enumerate(query.binning.preprocessor.columns):
            if isinstance(column, NumberColumn):
                cuts, counts = _noisy_bins(counted[index], total.deviation)
            else:
                cuts, counts = [], people * np.append(column.shares, 1 - sum(column.shares))
            counts = counts.clip(max(0.1 * total.deviation, 1))
            edges.append(query.binning.edges[index][cuts])
            shares.append((counts / counts.sum()).astype(np.float32))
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

    def _gradients(self, findings: Findings) -> Gradients:
        return Gradients(
            self.objective(findings), self.binning(findings), _fit(findings).for_sites(), self._bias(findings)
        )

    def _bias(self, findings: Findings) -> F64:
        return self.model(findings).architecture.checked(findings.weights)["bias"]

    def _stepped(self, stage: range, turn: int, findings: Findings, total: Total) -> Findings:
        sums, deviations, *squares = self._gradients(findings).read(total.values, total.deviation)
        counted = math.ceil(_AVERAGED * len(stage))
        fit = search.stepped(
            _fit(findings), sums, deviations, self._numeric, (turn >= stage.stop - counted) / counted
        )
        fit = search.rescaled(fit, *squares, self._numeric)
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

    def _residuals(self, by: str, findings: Findings) -> Residuals:
        return Residuals(
            self.objective(findings),
            self.binning(findings),
            _fit(findings).for_sites(),
            self._bias(findings),
            by,
        )

    def _corrected(self, by: str, last: bool, findings: Findings, total: Total) -> Findings:
        query, fit, objective = self._residuals(by, findings), _fit(findings), self.objective(findings)
        gradients, curvatures, noise = query.read(total.values, total.deviation)
        curvatures[0] = curvatures[0].clip(2 * noise + 1)
        weights, coefficients = findings.weights, fit.coefficients.copy()
        if by == "interval":
            step = -gradients[0] * curvatures[0] / (curvatures[0] ** 2 + (noise / 0.5) ** 2)
            weights = weights | {"bias": weights["bias"] + np.log1p(step.clip(-0.8, 4))}
        elif by == "level":
            coefficients[0] -= gradients[0] * curvatures[0] / (curvatures[0] ** 2 + (noise / 0.15) ** 2)
        else:
            mean = (curvatures[1] / curvatures[0]).clip(-1, 1)
            spread = (curvatures[2] - mean * curvatures[1]).clip(0.03 * curvatures[0]).sum()
            prior = 0.15 * query.spread
            slope = -(gradients[1] - mean * gradients[0]).sum() * spread / (spread**2 + (noise / prior) ** 2)
            slope = np.clip(slope / query.spread, -0.5, 1)
            coefficients[1:] *= 1 + slope
            coefficients[0] -= slope * query.spread * mean
            coefficients[0] -= gradients[0] * curvatures[0] / (curvatures[0] ** 2 + (noise / 0.15) ** 2)
        fit = structs.replace(fit, coefficients=coefficients)
        if last:
            weights = Tables(fit, self.binning(findings), objective.width).as_trees(weights, objective)
        return with_trees(structs.replace(findings, weights=weights), fit=None if last else fit)


def _fit(findings: Findings) -> Fit:
    if findings.trees.fit is None:
        raise ValueError("the tables are missing")
    return findings.trees.fit


def _noisy_bins(counts: F64, deviation: float) -> tuple[list[int], F64]:
    """The cuts of a number's grid, and the bins' counts. Cells that do not stand out are smoothed."""
    clear = counts > 2.6 * deviation
    faint = ~clear[:-1]
    smooth = gaussian_filter1d(counts[:-1] * faint, 2) / gaussian_filter1d(1.0 * faint, 2).clip(1e-9)
    counts = np.where(clear, counts, np.append(smooth, counts[-1] / 2).clip(0.1 * deviation))
    cuts = cuts_of(counts[:-1], _BINS, 0.5 * deviation)
    return cuts, np.add.reduceat(counts, [0, *np.add(cuts, 1).astype(int), len(counts) - 1])
