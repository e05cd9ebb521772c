"""Each row's gradient of a plain multilayer perceptron, worked out in NumPy.

On a table's small model, PyTorch's own overhead is most of a backward pass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hushgrad.base.buffers import F32, I64, Array
from hushgrad.base.jit import kernel
from hushgrad.model.gradients.layers import chain, is_unaltered
from hushgrad.model.gradients.losses import Loss, Slopes, known_slopes
from hushgrad.model.gradients.per_person import Outer


class _Dense(NamedTuple):
    """A linear layer, as views of its weights, and the activation after it."""

    weight: F32
    bias: F32
    trained_weight: str | None  # its name, unless it is frozen
    trained_bias: str | None
    activation: type = nn.Identity


class Perceptron(NamedTuple):
    """It serves one send only, so it cannot fall behind the model."""

    layers: list[_Dense]
    slopes_of: Slopes
    inputs: Array
    targets: Array

    @np.errstate(all="ignore")  # a warning would tell on the person whose row caused it
    def batch(self, rows: I64 | slice) -> dict[str, Any]:
        """A batch for `PerPerson`, in which each of these rows is a person."""
        flows = [np.ascontiguousarray(_taken(self.inputs, rows), np.float32)]
        for layer in self.layers:
            flow = np.dot(flows[-1], layer.weight.T)
            _add_bias(flow, layer.bias, layer.activation is nn.ReLU)
            flows.append(np.tanh(flow, out=flow) if layer.activation is nn.Tanh else flow)
        slopes = self.slopes_of(flows[-1], _taken(self.targets, rows))
        batch: dict[str, Any] = {}
        for layer in reversed(self.layers):
            flow = flows.pop()
            if layer.activation is not nn.Identity:
                _BACKWARD[layer.activation](slopes.ravel(), flow.ravel())
            if layer.trained_weight:
                batch[layer.trained_weight] = Outer(slopes, flows[-1])
            if layer.trained_bias:
                batch[layer.trained_bias] = slopes
            if len(flows) > 1:
                slopes = np.dot(slopes, layer.weight)
        return batch


def perceptron_for(model: nn.Module, loss: Loss, inputs: Tensor, targets: Tensor) -> Perceptron | None:
    """The model as it is now, or None if anything about it, its loss or its rows is unusual."""
    if inputs.ndim != 2 or not inputs.is_cpu or inputs.dtype not in (torch.float32, torch.float64):
        return None
    layers = _layers(model, inputs.shape[1])
    if not layers or not (slopes_of := known_slopes(loss, len(layers[-1].bias), targets)):
        return None
    return Perceptron(layers, slopes_of, inputs.numpy(), targets.numpy())


def _layers(model: nn.Module, width: int) -> list[_Dense] | None:
    layers: list[_Dense] = []
    weights: list[Tensor] = []
    for prefix, layer in chain(model):
        kind, own = type(layer), layer._parameters
        if not is_unaltered(layer) or layer._modules:
            return None
        if kind is nn.Linear and own.keys() == {"weight", "bias"} and (dense := _dense(prefix, width, **own)):
            layers.append(dense)
            weights += [weight for weight in own.values() if weight is not None]
            width = len(dense.bias)
        elif kind in _BACKWARD and not own and layers and layers[-1].activation is nn.Identity:
            layers[-1] = _Dense(*layers[-1][:-1], kind)
        else:
            return None
    shared = len(set(map(id, weights))) < len(weights)
    return None if shared or not any(weight.requires_grad for weight in weights) else layers


def _dense(prefix: str, width: int, weight: Any, bias: Any) -> _Dense | None:
    if not _is_plain(weight) or not (bias is None or _is_plain(bias)):
        return None
    matrix = weight.numpy(force=True)
    offsets = np.zeros(matrix.shape[:1], np.float32) if bias is None else bias.numpy(force=True)
    if offsets.ndim != 1 or not offsets.size or matrix.shape != (offsets.size, width):
        return None
    return _Dense(
        matrix,
        offsets,
        prefix + "weight" if weight.requires_grad else None,
        prefix + "bias" if bias is not None and bias.requires_grad else None,
    )


def _is_plain(weight: Any) -> bool:
    return (
        type(weight) is nn.Parameter
        and weight.dtype is torch.float32
        and weight.is_cpu
        and weight.layout is torch.strided
    )


def _taken(column: Array, rows: I64 | slice) -> Array:
    return column[rows] if isinstance(rows, slice) else column.take(rows, 0)


@kernel
def _add_bias(flow: F32, bias: F32, rectify: bool) -> None:
    floor = np.float32(0 if rectify else -np.inf)
    for row in range(len(flow)):
        for index in range(bias.size):
            value = flow[row, index] + bias[index]
            flow[row, index] = floor if value < floor else value


@kernel
def _back_through_relu(slopes: F32, outputs: F32) -> None:
    for index in range(slopes.size):
        slopes[index] = np.float32(0) if outputs[index] <= 0 else slopes[index]


@kernel
def _back_through_tanh(slopes: F32, outputs: F32) -> None:
    for index in range(slopes.size):
        slopes[index] *= np.float32(1) - outputs[index] * outputs[index]


# Each turns the gradient at an activation's output into that at its input, in place.
_BACKWARD: dict[type, Callable[[F32, F32], None]] = {nn.ReLU: _back_through_relu, nn.Tanh: _back_through_tanh}
