"""What the two ways of fitting trees share."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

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

    @property
    def effects(self) -> int:
        return Objective(self.task).width

    def drivers(self, findings: PredictionFindings) -> Sequence[Block]:
        weights = self.model(findings).architecture.checked(findings.weights)
        binning, shares = self.binning(findings), findings.trees.shares
        return drivers(self.objective(findings), weights, binning, shares, self.context.private)

    def objective(self, findings: PredictionFindings) -> Objective:
        return Objective(self.model(findings).task)

    def binning(self, findings: PredictionFindings) -> Binning:
        return Binning(self.model(findings).preprocessor, findings.trees.edges)


def with_trees(findings: PredictionFindings, **changes: Any) -> PredictionFindings:
    return structs.replace(findings, trees=structs.replace(findings.trees, **changes))
