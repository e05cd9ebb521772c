"""What gradient descent needs of a model."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Protocol

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.prediction.architecture import Architecture
from hushgrad.base.buffers import F32, F64, I64, Array
from hushgrad.model.gradients.per_person import PerPerson
from hushgrad.model.weights.layout import Layout

CNN_PIXELS = 14


class Objective(Protocol):
    """A loss over a model's `outputs`, of which each run of so many `intervals` shares one effect."""

    largest_error: ClassVar[float]
    curvature: ClassVar[float]

    @property
    def outputs(self) -> int: ...

    @property
    def intervals(self) -> int: ...

    def loss(self, outputs: Any, targets: Any) -> Any: ...

    def output_gradients(self, outputs: Array, targets: Array) -> Array: ...


class Examples(Protocol):
    """The features and targets of any of a site's rows."""

    def __getitem__(self, rows: I64) -> tuple[F32, Array]: ...


class Network(Architecture):
    """A model for rows of `width` features, whose weights have a fixed `layout`."""

    layout: Layout

    def __init__(self, name: str, width: int, objective: Objective) -> None:
        self.name, self.width, self.objective = name, width, objective

    @abstractmethod
    def descended(
        self, weights: Weights, batches: Iterable[tuple[F32, Array]], rate: float, seed: int
    ) -> Weights:
        """The weights after a step of SGD on each batch, whose size `step_size` gives."""

    @abstractmethod
    def row_gradients(
        self, weights: Weights, features: F32, targets: Array, seed: int
    ) -> tuple[Weights, Array]:
        """Each row's gradient, and its gradient by the outputs."""

    @abstractmethod
    def person_gradients(
        self, weights: Weights, examples: Examples, rows: I64, persons: I64 | None
    ) -> PerPerson:
        """Each person's mean gradient over their `rows`. Without `persons`, each row is one."""

    def running_statistics(self, weights: Weights, batches: Iterable[F32] | None = None) -> Weights:
        """BatchNorm's statistics, measured on the batches if there are any. Most models have none."""
        return {}

    def checked(self, weights: Weights) -> Weights:
        """Another party's weights, with this side's own frozen ones. Raises ValueError unless they fit."""
        theirs, own = ({n: (a.shape, a.dtype) for n, a in each.items()} for each in (weights, self.start))
        if theirs != own:
            raise ValueError(f"the weights do not fit the model {self.name}")
        return weights | {entry.name: self.start[entry.name] for entry in self.layout.with_role("frozen")}

    def shifted(self, weights: Weights, shift: F64) -> Weights:
        """Weights whose outputs are larger by `shift`. A model that ends in no bias is left as it is."""
        row = np.zeros((1, self.width), np.float32)
        before = self.outputs(weights, row)
        for entry in reversed(self.layout.coded):
            if entry.shape == shift.shape:
                bias = weights[entry.name]
                moved = weights | {entry.name: (bias + shift).astype(bias.dtype)}
                if np.allclose(self.outputs(moved, row), before + shift, atol=1e-3):
                    return moved
        return weights

    def input_norm(self, inputs: int) -> float:
        """About the largest norm of any layer's input, given a row's square, from shapes alone."""
        matrices = [entry.shape for entry in self.layout.entries if len(entry.shape) > 1 and entry.size]
        return math.sqrt(max([inputs, *(math.prod(shape[1:]) for shape in matrices[1:])]))


def step_size(rate: float, rows: int, norm: float) -> float:
    """For a batch's summed gradient. Clipping its mean to 1 keeps SGD stable on any model and data."""
    return rate / max(rows, norm)
