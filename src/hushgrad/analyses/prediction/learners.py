"""Which learner fits which model."""

from hushgrad.analyses.analysis import Context
from hushgrad.analyses.prediction.learner import Learner
from hushgrad.analyses.prediction.settings import TrainOptions
from hushgrad.analyses.sgd.descent import Descent


def learner_for(model: str, context: Context, options: TrainOptions) -> type[Learner]:
    return Descent
