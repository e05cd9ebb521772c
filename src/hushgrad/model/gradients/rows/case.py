"""What a model and its loss are given, as tensors in any nest of dicts, tuples and lists."""

import copy
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

MASK, LABELS = "attention_mask", "labels"


class Case(NamedTuple):
    """One person's rows, or those of several who have the same shapes."""

    inputs: Any
    targets: Any

    @property
    def mask(self) -> Any:
        return self.inputs.get(MASK) if isinstance(self.inputs, dict) else None

    @property
    def form(self) -> Hashable | None:
        """Equal for people who can share a pass. None where this holds more than dense tensors."""
        if not all(isinstance(leaf, Tensor) and leaf.layout is torch.strided for leaf in leaves(self)):
            return None
        return repr(mapped(lambda tensor: (tensor.shape, tensor.dtype), self)), self.hides_nothing

    @property
    def hides_nothing(self) -> bool:
        return self.mask is not None and bool((self.mask == 1).all())

    def beside(self, weight: Tensor, kept: torch.dtype) -> "Case":
        """A copy on the weight's device. All copies are aligned alike.

        Floats take the weight's dtype, unless they have the `kept` one, which a frozen first layer needs.
        """

        def moved(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf.to(weight.device) if hasattr(leaf, "to") else leaf
            dtype = weight.dtype if leaf.is_floating_point() and leaf.dtype != kept else None
            order = torch.preserve_format if leaf.is_sparse else torch.contiguous_format
            return leaf.detach().to(weight.device, dtype, copy=True, memory_format=order)

        return Case(*mapped(moved, self))

    def made_up(self, integer: int) -> "Case":
        """The same form, with nobody's values."""
        random = torch.Generator().manual_seed(0)

        def invented(leaf: Tensor) -> Tensor:
            if leaf is self.mask:
                return torch.ones_like(leaf)
            if leaf.is_floating_point():
                return torch.rand(leaf.shape, generator=random, device="cpu").to(leaf)
            return leaf.new_full(leaf.shape, integer)

        return Case(*mapped(invented, self))


def mapped(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """The nest with `function` of each leaf, and of the same leaf in the `others`. None stays None."""
    if isinstance(nest, Mapping):
        changed: Any = copy.copy(nest) if isinstance(nest, dict) else {}
        for key, branch in nest.items():
            changed[key] = mapped(function, branch, *(other[key] for other in others))
        return changed
    if isinstance(nest, list | tuple) and not isinstance(nest, PackedSequence):
        branches = [mapped(function, *branch) for branch in zip(nest, *others, strict=True)]
        return type(nest)(*branches) if hasattr(nest, "_fields") else type(nest)(branches)
    return None if nest is None else function(nest, *others)


def leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, nest)
    return found


def refilled(nest: Any, values: Any) -> Any:
    """The inverse of `leaves`."""
    rest = iter(values)
    return mapped(lambda _: next(rest), nest)
