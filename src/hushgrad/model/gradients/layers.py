"""PyTorch layers that are known to treat each row apart, and their per-sample gradients."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules import module as modules

from hushgrad.model.gradients.per_person import Outer
from hushgrad.model.weights.arrays import to_numpy

_ELEMENTWISE = {
    *(nn.Identity, nn.Dropout, nn.Tanh, nn.Sigmoid, nn.ReLU, nn.LeakyReLU),
    *(nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Softplus),
}
_POOLS = {nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d}


def is_unaltered(layer: nn.Module) -> bool:
    """Whether the layer runs its class's code alone. A new hook's handle shows which others there are."""
    for register in (
        *(layer.register_forward_hook, layer.register_forward_pre_hook),
        *(modules.register_module_forward_hook, modules.register_module_forward_pre_hook),
    ):
        with register(lambda *_: None) as handle:
            if len(handle.hooks_dict_ref() or ()) > 1:
                return False
    return "forward" not in vars(layer)


def chain(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The layers that run one after another, each with the prefix of its parameters' names."""
    in_turn = type(module).forward is nn.Sequential.forward and is_unaltered(module)
    if not in_turn or list(module.parameters(recurse=False)):
        yield prefix, module
        return
    # `named_children` would leave out a layer's second turn.
    for name, child in module.named_modules(remove_duplicate=False):
        if name and "." not in name:
            yield from chain(child, f"{prefix}{name}.")


def is_rowwise(layer: Any) -> bool:
    """Whether a row's output is sure to depend on that row alone."""
    kind = type(layer)
    if not is_unaltered(layer):
        return False
    if kind is nn.Conv2d:
        return layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    if kind is nn.Flatten:
        return bool(layer.start_dim > 0)
    if kind is nn.Unflatten:
        return bool(layer.dim > 0)
    return kind in _ELEMENTWISE or kind in _POOLS or kind in RULES


def prepared(layer: nn.Module, inputs: Tensor) -> Tensor:
    """The input for a rowwise layer. One that it would read as a single row of several people is refused."""
    if inputs.ndim < {nn.Linear: 2, nn.Conv2d: 4}.get(type(layer), 0):
        raise ValueError(f"{layer} is given rows of shape {tuple(inputs.shape[1:])}, which lack an axis")
    if type(layer) is nn.Conv2d:
        # Pooling is several times faster with the channels last, and later layers keep that order.
        return inputs.to(memory_format=torch.channels_last)
    # A layer that works in place would overwrite the output of the trained layer before it.
    return inputs.clone() if getattr(layer, "inplace", False) else inputs


def is_factored(layer: nn.Module, inputs: Tensor, people: int) -> bool:
    """Whether each person's gradient is one outer product, which need never be formed."""
    return type(layer) is nn.Linear and inputs.shape[:-1] == (people,)


def _linear(layer: nn.Linear, inputs: Tensor, output_gradients: Tensor, people: int) -> dict[str, Any]:
    if is_factored(layer, inputs, people):
        left = to_numpy(output_gradients)
        return {"weight": Outer(left, to_numpy(inputs)), "bias": left}
    inputs, output_gradients = (
        inputs.reshape(people, -1, layer.in_features),
        output_gradients.reshape(people, -1, layer.out_features),
    )
    return {"weight": output_gradients.mT @ inputs, "bias": output_gradients.sum(1)}


def _convolution(layer: Any, inputs: Tensor, output_gradients: Tensor, people: int) -> dict[str, Any]:
    (pad_down, pad_across), (rows, channels, height, width) = layer.padding, output_gradients.shape
    padded = functional.pad(inputs, (pad_across, pad_across, pad_down, pad_down))
    row, channel, down, across = padded.stride()
    patches = padded.as_strided(
        (rows, height, width, *layer.kernel_size, layer.in_channels),
        (
            row,
            *(down * layer.stride[0], across * layer.stride[1]),
            *(down * layer.dilation[0], across * layer.dilation[1]),
            channel,
        ),
    )
    # One product for each person covers all the positions of all their rows.
    output_gradients = output_gradients.permute(0, 2, 3, 1).reshape(people, -1, channels)
    weight = output_gradients.mT @ patches.reshape(people, output_gradients.shape[1], -1)
    return {
        "weight": weight.view(people, channels, *patches.shape[3:]).movedim(4, 2),
        "bias": output_gradients.sum(1),
    }


def _group_norm(layer: nn.GroupNorm, inputs: Tensor, output_gradients: Tensor, people: int) -> dict[str, Any]:
    def by_person(terms: Tensor) -> Tensor:
        return terms.reshape(people, len(terms) // people, layer.num_channels, -1).sum((1, 3))

    normalised = functional.group_norm(inputs, layer.num_groups, eps=layer.eps)
    return {"weight": by_person(normalised * output_gradients), "bias": by_person(output_gradients)}


# Each takes a layer, its input, its output gradients, and a number of people whose rows are adjacent.
RULES: dict[type, Callable[[Any, Tensor, Tensor, int], dict[str, Any]]] = {
    nn.Linear: _linear,
    nn.Conv2d: _convolution,
    nn.GroupNorm: _group_norm,
}
