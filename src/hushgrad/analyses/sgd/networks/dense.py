"""The linear model and the multilayer perceptron, in NumPy."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.sgd.networks.network import Examples, Network, Objective, step_size
from hushgrad.base import rowwise
from hushgrad.base.buffers import F32, F64, I64, Array
from hushgrad.model.gradients.per_person import Outer, PerPerson
from hushgrad.model.weights.layout import Layout

HIDDEN_UNITS = 200
# A batch holds about this many values of features or gradients.
_BATCH_VALUES = 2**20


class Dense(Network):
    """Its tensors have PyTorch's names and shapes.

    With `apart`, a row's results have the same bits wherever it stands in a batch. That takes longer.

    For a time, the layer `output` gives one log odds that all intervals share, and `baseline` adds each
    interval's own. That leaves far fewer values for noise to spoil.
    """

    def __init__(self, name: str, width: int, objective: Objective, seed: int, apart: bool) -> None:
        super().__init__(name, width, objective)
        self._product: Callable[[Array, Array], Array] = rowwise.product if apart else np.dot
        effects, random = objective.outputs // objective.intervals, np.random.default_rng(seed)
        shapes = {"output": (effects, width)}
        if name == "mlp":
            shapes = {"hidden": (HIDDEN_UNITS, width), "output": (effects, HIDDEN_UNITS)}
        start: Weights = {}
        for layer, shape in shapes.items():
            # A linear model's loss is convex, so a random start would be only noise.
            reach = 1 / math.sqrt(shape[1]) if name == "mlp" else 0.0
            start[f"{layer}.weight"] = random.uniform(-reach, reach, shape)
            start[f"{layer}.bias"] = random.uniform(-reach, reach, shape[0])
        self._layers = list(shapes)
        if objective.intervals > 1:
            del start["output.bias"]
            start["baseline.weight"] = np.eye(effects).repeat(objective.intervals, axis=0)
            start["baseline.bias"] = np.zeros(objective.outputs)
            self._layers.append("baseline")
        self.start = {name: array.astype(np.float32) for name, array in start.items()}
        self.layout = Layout.of(self.start, frozen=sorted(start.keys() & {"baseline.weight"}))
        widest = max(width, objective.outputs, *(units for units, _ in shapes.values()))
        self._rows_at_once = max(_BATCH_VALUES // widest, 1)

    def outputs(self, weights: Weights, features: F32) -> F64:
        batches = np.array_split(features, len(features) // self._rows_at_once + 1)
        return np.concatenate([self._forward(weights, batch)[-1] for batch in batches], dtype=np.float64)

    def descended(
        self, weights: Weights, batches: Iterable[tuple[F32, Array]], rate: float, seed: int
    ) -> Weights:
        weights = {name: array.copy() for name, array in weights.items()}
        for features, targets in batches:
            summed = {
                name: each.left.T @ each.right if isinstance(each, Outer) else each.sum(axis=0)
                for name, each in self._backward(weights, features, targets)[0].items()
            }
            norm = math.sqrt(sum(float(np.vdot(each, each)) for each in summed.values()))
            for name, gradient in summed.items():
                gradient *= np.float32(step_size(rate, len(features), norm))
                weights[name] -= gradient
        return weights

    def row_gradients(
        self, weights: Weights, features: F32, targets: Array, seed: int
    ) -> tuple[Weights, Array]:
        gradients, errors = self._backward(weights, features, targets)
        for name, each in gradients.items():
            gradients[name] = each.left[:, :, None] * each.right[:, None] if isinstance(each, Outer) else each
        return gradients, errors

    def person_gradients(
        self, weights: Weights, examples: Examples, rows: I64, persons: I64 | None
    ) -> PerPerson:
        def each_row(drawn: I64) -> Iterator[dict[str, Any]]:
            for start in range(0, len(drawn), self._rows_at_once):
                yield self._backward(weights, *examples[rows[drawn[start : start + self._rows_at_once]]])[0]

        if persons is None:
            return PerPerson(len(rows), each_row)
        _, owners, counts = np.unique(persons, return_inverse=True, return_counts=True)

        def each_person() -> Iterator[Weights]:
            step = max(_BATCH_VALUES // self.layout.size, 1)
            for first in range(0, len(counts), step):
                places = np.arange(*np.searchsorted(owners, [first, first + step]))
                yield self._means(each_row(places), owners[places] - first, counts[first : first + step])

        return PerPerson(each_person())

    def _means(self, batches: Iterable[dict[str, Any]], owners: I64, counts: I64) -> Weights:
        """Each person's mean over batches of rows. Where a batch ends has no effect on it."""
        sums = {entry.name: np.zeros((len(counts), *entry.shape)) for entry in self.layout.sent}
        for batch in batches:
            for name, each in batch.items():
                factors = each if isinstance(each, Outer) else Outer(np.ones_like(each[:, :1]), each)
                left, right = factors.left, factors.right
                matrices = sums[name].reshape(len(counts), left.shape[1], right.shape[1])
                rowwise.add_outer_products(left, right, owners[: len(left)], matrices)
            owners = owners[len(left) :]
        return {name: (each.T / counts).T for name, each in sums.items()}

    def _forward(self, weights: Weights, features: F32) -> list[F32]:
        """The input of each layer, and then the outputs."""
        flows = [features]
        for layer in self._layers:
            flow = self._product(flows[-1], weights[f"{layer}.weight"].T)
            flow += weights.get(f"{layer}.bias", np.float32(0))
            flows.append(np.maximum(flow, 0, out=flow) if layer == "hidden" else flow)
        return flows

    def _backward(self, weights: Weights, features: F32, targets: Array) -> tuple[dict[str, Any], Array]:
        """Each row's gradient, with matrices in factors, and its gradient by the outputs."""
        flows = self._forward(weights, features)
        errors = backward = self.objective.output_gradients(flows.pop(), targets).astype(np.float32)
        gradients: dict[str, Any] = {}
        for layer in reversed(self._layers):
            inputs = flows.pop()
            gradients |= {f"{layer}.weight": Outer(backward, inputs), f"{layer}.bias": backward}
            if flows:
                backward = self._product(backward, weights[f"{layer}.weight"])
                backward *= inputs > 0 if layer == "output" else 1
        return {entry.name: gradients[entry.name] for entry in self.layout.sent}, errors
