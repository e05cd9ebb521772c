"""The learner that grows trees from exact histograms, a level in each round."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Context, Total
from hushgrad.analyses.prediction.learner import Steps, training_step
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.prediction.tasks.time_to_event import hazard_step
from hushgrad.analyses.trees.binning import Binning
from hushgrad.analyses.trees.building import Branch, branched, planted
from hushgrad.analyses.trees.edges import ENOUGH, FEWEST_PEOPLE, BinCounts, cuts_of, fine_grid
from hushgrad.analyses.trees.exact.histograms import Histograms
from hushgrad.analyses.trees.exact.splits import Candidates, Rules, terms_of
from hushgrad.analyses.trees.findings import Growth
from hushgrad.analyses.trees.learner import TreeLearner, with_trees
from hushgrad.analyses.trees.objective import Objective
from hushgrad.base.buffers import F64, I64

Findings = PredictionFindings
_BINS = 64
# The cells of a column's grid, and of all columns' at most.
_CELLS, _ALL_CELLS = 4096, 2**19
# A round's sum has at most about so many values. A wide table's columns take turns.
_ROUND_VALUES = 2**17


class Boosting(TreeLearner):
    """Only the smaller of two siblings is asked for. Rounds that are left when nothing splits are skipped."""

    usual_rounds = 154

    @classmethod
    def statistics_spend(cls, rounds: int, context: Context) -> int:
        return 1

    def rules(self, findings: Findings) -> Rules:
        statistics = findings.columns.statistics
        return Rules.suiting(self.model(findings).task, (statistics and statistics.people) or 0)

    def steps(self) -> Steps:
        counts = "How many people are in each cell of a fine grid over each column"
        sums = (
            "For each leaf of the growing tree, and each bin of each column: how many people it has, and "
            "the sums of their gradients and curvatures"
        )
        growing = partial(training_step, leaves=sums, ask=self._histograms, conclude=self._grown)
        return [
            training_step(leaves=counts, ask=self._counts, conclude=self._with_bins),
            *(growing() for _ in range(self.rounds)),
        ]

    def methods(self, findings: Findings) -> str:
        rules, trees = self.rules(findings), len(findings.weights["roots"])
        return (
            f"Gradient-boosted trees of {self.task.in_words()} were grown from histograms summed over the "
            f"sites: {trees:,} tree{'s' * (trees != 1)} of depth up to {rules.depth}, at a learning rate of "
            f"{rules.rate:.2g}. A split had to gain more than chance would, and to leave at least "
            f"{FEWEST_PEOPLE} people on each side. {self.HOW_PREPARED}"
        )

    def rounds_played(self, findings: Findings) -> int:
        return findings.trees.played

    def _counts(self, findings: Findings) -> BinCounts:
        preprocessor = self.model(findings).preprocessor
        cells = min(_CELLS, max(_ALL_CELLS // len(preprocessor.columns), _BINS))
        grids = [fine_grid(each, cells, 200, 1e-7) for each in preprocessor.columns]
        return BinCounts(Binning(preprocessor, grids, cells), range(len(grids)))

    def _with_bins(self, findings: Findings, total: Total) -> Findings:
        query, edges, shares = self._counts(findings), [], []
        for grid, counts in zip(query.binning.edges, query.blocks(total.values), strict=True):
            cuts = np.array(cuts_of(counts[:-1], _BINS, ENOUGH) if len(grid) else [], int)
            merged = np.add.reduceat(counts, [0, *(cuts + 1), len(counts) - 1]) if len(grid) else counts
            edges.append(grid[cuts])
            shares.append((merged * (merged >= ENOUGH) / max(merged.sum(), 1)).astype(np.float32))
        return with_trees(findings, edges=edges, shares=shares)

    def _histograms(self, findings: Findings) -> Histograms | None:
        binning, growth = self.binning(findings), findings.trees.growth
        weights = self.forest(findings)
        if findings.trees.idle >= len(self._windows(binning)):
            return None
        nodes = growth.nodes if growth else ()
        return Histograms(self.objective(findings), binning, weights, nodes, self._columns(findings, binning))

    def _windows(self, binning: Binning) -> list[list[int]]:
        """The columns that a new tree's root is offered, in turn. Unless the table is wide, it gets all."""
        count = min(-(-int(binning.sizes.sum()) * self._terms // _ROUND_VALUES), len(binning.sizes))
        return [list(range(first, len(binning.sizes), count)) for first in range(count)]

    def _columns(self, findings: Findings, binning: Binning) -> Sequence[int]:
        if growth := findings.trees.growth:
            return growth.columns
        windows = self._windows(binning)
        return windows[(len(findings.weights["roots"]) + findings.trees.idle) % len(windows)]

    @property
    def _terms(self) -> int:
        return 1 + 2 * self.effects

    def _grown(self, findings: Findings, total: Total) -> Findings:
        query, growth = self._histograms(findings), findings.trees.growth
        assert query is not None  # it was answered
        histograms, squares, baseline = query.read(total.values)
        findings = with_trees(findings, played=findings.trees.played + 1)
        binning, objective, rules = self.binning(findings), self.objective(findings), self.rules(findings)
        columns, weights = np.array(self._columns(findings, binning)), findings.weights
        sizes = binning.sizes[columns]
        if growth is None:
            nodes, whole = [len(weights["column"])], histograms[0, : sizes[0]].sum(axis=0)
            dispersion = squares / max(terms_of(whole)[2].sum(), 1e-9)
        else:
            nodes, histograms = _with_siblings(growth, weights, histograms, total)
            dispersion = growth.dispersion
        candidates = Candidates(histograms, sizes, binning.numeric[columns], rules, dispersion)
        splits = {at: split for at in range(len(nodes)) if (split := candidates.best(at))}
        if growth is None and not splits:
            findings = (
                _levelled(findings, baseline) if baseline.size else _centred(findings, objective, whole)
            )
            return with_trees(findings, idle=findings.trees.idle + 1)
        if growth is None:
            weights = planted(weights, np.zeros(weights["value"].shape[1]))
        first, depth = len(weights["column"]), growth.depth + 1 if growth else 1
        if splits:
            branches = [
                Branch(nodes[at], columns[each.column], each.left, objective.stored(rules.values(each.sums)))
                for at, each in splits.items()
            ]
            findings = structs.replace(findings, weights=branched(weights, binning, branches))
        if not splits or depth == rules.depth:
            return with_trees(_levelled(findings, baseline), growth=None, idle=0)
        kept = _strongest(candidates.gains.max(axis=0), sizes * self._terms * len(splits))
        smaller = [first + 2 * at + int(each.sums[:, 0].argmin()) for at, each in enumerate(splits.values())]
        growth = Growth(
            nodes=tuple(smaller),
            columns=tuple(columns[kept].tolist()),
            depth=depth,
            dispersion=float(dispersion),
            parents=histograms[list(splits)][:, kept.repeat(sizes)],
            sites=total.sites,
        )
        return with_trees(findings, growth=growth)


def _with_siblings(
    growth: Growth, weights: dict[str, np.ndarray], asked: F64, total: Total
) -> tuple[list[int], F64]:
    """A sibling has the rest of its parent's sums, unless other sites answered for the parent."""
    if total.sites != growth.sites:
        return list(growth.nodes), asked
    first = len(weights["column"]) - 2 * len(growth.nodes)
    siblings = [first + ((node - first) ^ 1) for node in growth.nodes]
    return [*growth.nodes, *siblings], np.concatenate([asked, growth.parents - asked])


def _strongest(gains: F64, costs: I64) -> np.ndarray:
    """Which columns go on to the next level: as many of the best as fit in a round."""
    order, kept = np.argsort(-gains, kind="stable"), np.zeros(len(gains), bool)
    kept[order[: max(int((costs[order].cumsum() <= _ROUND_VALUES).sum()), 1)]] = True
    return kept


def _levelled(findings: Findings, baseline: F64) -> Findings:
    """With each interval's hazard moved towards its events, if the label is a time."""
    gradients, curvatures = baseline
    return _shifted(findings, hazard_step(-gradients / (curvatures + 1))) if baseline.size else findings


def _centred(findings: Findings, objective: Objective, whole: F64) -> Findings:
    """With the mean prediction moved to that of the labels, which a few small steps may not have done."""
    _, gradients, curvatures = terms_of(whole)
    return _shifted(findings, objective.stored(-gradients / (objective.overlap * curvatures + 1)))


def _shifted(findings: Findings, step: F64) -> Findings:
    return structs.replace(findings, weights=findings.weights | {"bias": findings.weights["bias"] + step})
