"""What the two ways of fitting trees share."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.prediction.architecture import Architecture
from hushgrad.analyses.prediction.learner import Learner
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.sections import Block
from hushgrad.analyses.trees.binning import Binning
from hushgrad.analyses.trees.drivers import drivers
from hushgrad.analyses.trees.objective import Objective


class TreeLearner(Learner):
    """Its first step finds the bins."""

    HOW_PREPARED = (
        "Numbers were cut into bins. A missing number, or a placeholder such as 999 far from the rest, had a "
        "bin of its own, and so had all rare categories together."
    )

    # Findings never change, and a step is asked several times of the same ones.
    _binning: Binning | None = None
    _forest: tuple[Architecture, Weights] | None = None

    @property
    def effects(self) -> int:
        return Objective(self.task).width

    def drivers(self, findings: PredictionFindings) -> Sequence[Block]:
        weights = self.forest(findings)
        binning, shares = self.binning(findings), findings.trees.shares
        return drivers(self.objective(findings), weights, binning, shares, self.context.private)

    def objective(self, findings: PredictionFindings) -> Objective:
        return Objective(self.model(findings).task)

    def binning(self, findings: PredictionFindings) -> Binning:
        preprocessor, edges, last = self.model(findings).preprocessor, findings.trees.edges, self._binning
        if last is None or last.preprocessor is not preprocessor or last.edges is not edges:
            self._binning = last = Binning(preprocessor, edges)
        return last

    def forest(self, findings: PredictionFindings) -> Weights:
        """The weights, checked."""
        architecture, last = self.model(findings).architecture, self._forest
        if last is None or last[0] is not architecture or last[1] is not findings.weights:
            self._forest = last = architecture, architecture.checked(findings.weights)
        return last[1]


def with_trees(findings: PredictionFindings, **changes: Any) -> PredictionFindings:
    return structs.replace(findings, trees=structs.replace(findings.trees, **changes))
