"""Which learner fits which model."""

from hushgrad.analyses.analysis import Context
from hushgrad.analyses.prediction.learner import Learner
from hushgrad.analyses.prediction.settings import TrainOptions
from hushgrad.analyses.sgd.descent import Descent
from hushgrad.analyses.trees.exact.boosting import Boosting
from hushgrad.analyses.trees.forest import TREES
from hushgrad.analyses.trees.noisy.fitting import NoisyFit


def learner_for(model: str, context: Context, options: TrainOptions) -> type[Learner]:
    if model == TREES:
        return NoisyFit if context.private else Boosting
    return Descent
