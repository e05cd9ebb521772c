"""A pass for one person: ordinary autograd, which serves any model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from hushgrad.model.gradients.passes.thin import use_onednn
from hushgrad.model.gradients.per_person import Lookups
from hushgrad.model.gradients.rows.case import Case
from hushgrad.model.weights.arrays import to_numpy


def alone(
    loss_of: Callable[[Case], Tensor], weights: dict[str, Tensor], case: Case, layers: list[nn.Module]
) -> dict[str, Tensor]:
    """The gradients of the weights that the loss reaches. Call it in a `fresh_pass`: it alters layers."""
    if case.mask is not None:
        use_onednn(layers)
    for layer in layers:
        # A whole table for each person could take longer than all the rest.
        if type(layer) is nn.Embedding and isinstance(layer.weight, nn.Parameter):
            layer.sparse = not layer.scale_grad_by_freq
    before = [weight.grad for weight in weights.values()]
    try:
        for weight in weights.values():
            weight.grad = None
        # `autograd.grad` would fail under reentrant checkpointing.
        if (loss := loss_of(case)).requires_grad:
            torch.autograd.backward(loss)
        return {name: weight.grad for name, weight in weights.items() if weight.grad is not None}
    finally:
        for weight, gradient in zip(weights.values(), before, strict=True):
            weight.grad = gradient


def as_batch(gradient: Tensor | None, weight: Tensor) -> Any:
    """A weight's entry in a batch of that one person."""
    if gradient is None:
        return torch.zeros_like(weight)[None]
    if not gradient.is_sparse:
        return gradient[None]
    if (gradient.sparse_dim(), gradient.dense_dim()) != (1, 1):
        return gradient.to_dense()[None]
    gradient = gradient.coalesce()
    return Lookups(to_numpy(gradient.indices()), to_numpy(gradient.values()[None]), len(weight))
