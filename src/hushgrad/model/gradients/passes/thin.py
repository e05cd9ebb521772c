"""Dense layers for the few rows of one text, whose products oneDNN makes faster than PyTorch's BLAS does.

On an AMD processor with AVX-512 it takes half the time. With AVX2 alone it gains nothing.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# Below so many weights, the call through Python costs more than it saves.
_LEAST_WEIGHTS = 2**16


def use_onednn(layers: list[nn.Module]) -> None:
    """Call it in a `fresh_pass`, which undoes it."""
    onednn: Any = torch.backends.mkldnn
    usable = onednn.enabled and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    if not (usable and torch.backends.cpu.get_cpu_capability() == "AVX512"):
        return
    for layer in layers:
        if type(layer) is nn.Linear and layer.in_features * layer.out_features >= _LEAST_WEIGHTS:
            vars(layer).setdefault("forward", partial(_forward, layer))


def _forward(layer: nn.Linear, input: Tensor) -> Tensor:
    weight = layer.weight
    plain = type(weight) is nn.Parameter and weight.is_cpu and weight.is_contiguous()
    floats = weight.dtype == input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (plain and floats and input.numel()):
        return nn.Linear.forward(layer, input)
    rows: Tensor = _Product.apply(input.reshape(-1, input.shape[-1]), weight, layer.bias)  # type: ignore[no-untyped-call]
    return rows.view(*input.shape[:-1], -1)


class _Product(torch.autograd.Function):
    """`linear`. PyTorch has this operator for its compiler, and so with no derivative."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.save_for_backward(rows if context.needs_input_grad[1] else None, weight)
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        (rows, weight), [after], wanted = context.saved_tensors, gradients, context.needs_input_grad
        product: Any = _Product.apply
        return (
            product(after, weight.T, None) if wanted[0] else None,
            product(after.T, rows.contiguous().T, None) if wanted[1] else None,
            after.sum(0) if wanted[2] else None,
        )
