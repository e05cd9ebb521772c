"""People's losses and their gradients, where each is worked out from that person's rows alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.func import vmap
from torch.nn import functional

from hushgrad.base.buffers import F32, I64, Array
from hushgrad.base.jit import kernel
from hushgrad.model.gradients.layers import is_unaltered

Loss = Callable[[Any, Any], Any]
# From rows' outputs and targets to the gradient of each row's own loss by its outputs.
Slopes = Callable[[F32, Array], F32]

_IGNORED_LABEL = -100
_FUNCTIONS: dict[type, Loss] = {
    nn.CrossEntropyLoss: functional.cross_entropy,
    nn.BCEWithLogitsLoss: functional.binary_cross_entropy_with_logits,
    nn.MSELoss: functional.mse_loss,
}
_DEFAULTS = {
    "reduction": "mean",
    "weight": None,
    "pos_weight": None,
    "label_smoothing": 0,
    "ignore_index": _IGNORED_LABEL,
}


def summed_loss(loss: Loss, outputs: Any, targets: Tensor) -> Any:
    """The first two axes of `outputs` and `targets` are the people and their rows.

    `vmap` serves any loss, but costs more than a small model does. So the usual losses go around it.
    """
    function: Any = _plain_function(loss)
    if function is functional.cross_entropy:
        if outputs.ndim == 3 and outputs.shape[1] == 1:
            return function(outputs.squeeze(1), targets.squeeze(1), reduction="sum")
    elif function and outputs.shape == targets.shape:
        return function(outputs, targets, reduction="sum") / outputs[0].numel()
    return vmap(loss, in_dims=(0, 0), randomness="different")(outputs, targets).sum()


def known_slopes(loss: Loss, outputs: int, targets: Tensor) -> Slopes | None:
    """The gradient of a usual loss with its usual targets, for rows of so many outputs."""
    function = _plain_function(loss) if targets.is_cpu else None
    if function is functional.cross_entropy:
        return _cross_entropy_slopes if targets.dtype is torch.int64 and targets.ndim == 1 else None
    if function and targets.dtype in (torch.float32, torch.float64) and targets.shape[1:] == (outputs,):
        return _squared_error_slopes if function is functional.mse_loss else _binary_entropy_slopes
    return None


def _plain_function(loss: Any) -> Loss | None:
    """The known function that this loss is, with its default settings."""
    if type(loss) not in _FUNCTIONS:
        return loss if loss in _FUNCTIONS.values() else None
    settings = vars(loss) | loss._buffers
    for name, default in _DEFAULTS.items():
        if settings.get(name) is not None and (default is None or settings[name] != default):
            return None
    return _FUNCTIONS[type(loss)] if is_unaltered(loss) else None


@kernel
def _cross_entropy_slopes(outputs: F32, labels: I64) -> F32:
    slopes, classes = np.zeros(outputs.shape, np.float32), outputs.shape[1]
    for row in range(len(outputs)):
        label = labels[row]
        if label == _IGNORED_LABEL:
            continue
        if not 0 <= label < classes:
            raise IndexError("a label in `targets` is out of bounds for the model's outputs")
        top, total = outputs[row, 0], np.float32(0)
        for index in range(classes):
            top = max(top, outputs[row, index])
        for index in range(classes):
            slopes[row, index] = np.exp(outputs[row, index] - top)
            total += slopes[row, index]
        for index in range(classes):
            slopes[row, index] = slopes[row, index] / total - np.float32(index == label)
    return slopes


def _squared_error_slopes(outputs: F32, targets: Array) -> F32:
    return np.ascontiguousarray((outputs - targets) * (2 / outputs.shape[1]), np.float32)


def _binary_entropy_slopes(outputs: F32, targets: Array) -> F32:
    return np.ascontiguousarray((expit(outputs) - targets) / outputs.shape[1], np.float32)
