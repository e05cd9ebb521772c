"""The models that users can name."""

from hushgrad.analyses.prediction.architecture import Architecture
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.sgd.networks.by_name import DENSE_MODELS, IMAGE_MODELS, network_named
from hushgrad.analyses.trees.forest import TREES, Forest
from hushgrad.data.preprocess.preprocessor import Preprocessor

BUILT_IN = (*DENSE_MODELS, TREES, *IMAGE_MODELS)


def architecture_named(
    name: str, preprocessor: Preprocessor, task: Task, seed: int = 0, rowwise: bool = False
) -> Architecture:
    """A built-in model or MODULE:FACTORY. A dense one that is `rowwise` treats each row alike to the bit."""
    if name not in BUILT_IN and ":" not in name:
        raise ValueError(f"unknown model {name!r}: use {', '.join(BUILT_IN)} or MODULE:FACTORY")
    if name == TREES:
        return Forest(len(preprocessor.columns), task.outputs, task.intervals)
    return network_named(name, preprocessor.shape, task, seed, rowwise)
