"""What turns weights and rows into a model's outputs."""

from abc import ABC, abstractmethod

from hushgrad.analyses.analysis import Weights
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows


class Architecture(ABC):
    """It holds no weights but its `start`, which has learnt nothing."""

    name: str
    start: Weights

    def inputs(self, preprocessor: Preprocessor, rows: Rows) -> Array:
        """What `outputs` takes. A row's inputs depend on that row alone."""
        return preprocessor.features(rows)

    @abstractmethod
    def outputs(self, weights: Weights, inputs: Array) -> F64:
        """For each row, the task's outputs."""

    @abstractmethod
    def checked(self, weights: Weights) -> Weights:
        """Weights from another party or a file, made safe to apply. Raises ValueError unless they fit."""

    @abstractmethod
    def shifted(self, weights: Weights, shift: F64) -> Weights:
        """Weights whose outputs are larger by `shift`."""
