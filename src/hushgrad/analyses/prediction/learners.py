"""Which learner fits which model."""

from hushgrad.analyses.analysis import Context
from hushgrad.analyses.linear.learner import Linear
from hushgrad.analyses.prediction.learner import Learner
from hushgrad.analyses.prediction.settings import TrainOptions
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.sgd.descent import Descent
from hushgrad.analyses.sgd.probe import Probe
from hushgrad.analyses.trees.exact.boosting import Boosting
from hushgrad.analyses.trees.forest import TREES
from hushgrad.analyses.trees.noisy.fitting import NoisyFit


def learner_for(model: str, context: Context, options: TrainOptions, task: Task) -> type[Learner]:
    if context.schema.pictures:
        return Probe if model == "linear" and context.shares_noise and isinstance(task, Classes) else Descent
    if model == TREES:
        return NoisyFit if context.private else Boosting
    # These settings mean something only to gradient descent.
    descends = context.compressed or options.sgd.local_steps or options.sgd.step_scale != 1
    if model == "linear" and options.method == "secure" and not (options.on_images or descends):
        return Linear
    return Descent
