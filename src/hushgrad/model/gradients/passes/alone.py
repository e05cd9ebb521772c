"""A pass for one person: ordinary autograd, which serves any model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hushgrad.model.gradients.per_person import Lookups
from hushgrad.model.gradients.rows.case import Case
from hushgrad.model.weights.arrays import to_numpy

# oneDNN pays for its copies from so many weights and tokens.
_LEAST_WEIGHTS, _LEAST_TOKENS = 2**16, 16


def alone(
    loss_of: Callable[[Case], Tensor], weights: dict[str, Tensor], case: Case, layers: list[nn.Module]
) -> dict[str, Any]:
    """A batch of that one person. Call it in a `fresh_pass`, which undoes what is set on the layers."""
    onednn: Any = torch.backends.mkldnn
    thin = case.mask is not None and onednn.is_available() and onednn.enabled
    for layer in layers:
        # A whole table for each person could take longer than all the rest.
        if type(layer) is nn.Embedding and isinstance(layer.weight, nn.Parameter):
            layer.sparse = not layer.scale_grad_by_freq
        elif type(layer) is nn.Linear and thin:
            vars(layer).setdefault("forward", partial(_linear, layer))
    before = [weight.grad for weight in weights.values()]
    try:
        for weight in weights.values():
            weight.grad = None
        # `autograd.grad` would fail under reentrant checkpointing.
        if (loss := loss_of(case)).requires_grad:
            torch.autograd.backward(loss)
        return {name: _entry(weight) for name, weight in weights.items()}
    finally:
        for weight, gradient in zip(weights.values(), before, strict=True):
            weight.grad = gradient


def _linear(layer: nn.Linear, input: Tensor) -> Tensor:
    """One text makes thin matrices, which oneDNN multiplies faster than PyTorch's BLAS does."""
    weight = layer.weight
    plain = type(weight) is nn.Parameter and weight.is_cpu and weight.dtype == input.dtype == torch.float32
    large = weight.numel() >= _LEAST_WEIGHTS and input.numel() >= _LEAST_TOKENS * layer.in_features
    if plain and large and weight.is_contiguous() and not torch.is_autocast_enabled("cpu"):
        return functional.linear(input.contiguous().to_mkldnn(), weight, layer.bias).to_dense()
    return functional.linear(input, weight, layer.bias)


def _entry(weight: Tensor) -> Any:
    gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
    if not gradient.is_sparse:
        return gradient[None]
    if (gradient.sparse_dim(), gradient.dense_dim()) != (1, 1):
        return gradient.to_dense()[None]
    gradient = gradient.coalesce()
    return Lookups(to_numpy(gradient.indices()), to_numpy(gradient.values()[None]), len(weight))
