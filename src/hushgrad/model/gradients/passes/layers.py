"""The functions whose weight has a per-sample gradient that follows from their input and output gradient.

Inputs and output gradients have an axis of people first. The layer's own layout, whatever it is, comes after.
"""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from hushgrad.model.gradients.per_person import Lookups, Outer
from hushgrad.model.weights.arrays import to_numpy


class Rule(Protocol):
    """One call of such a function."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None
    axes: int  # of the output, after that of the bias

    def forward(self, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The call itself, for one person."""

    def whole(self, inputs: Tensor, output_gradients: Tensor) -> Tensor:
        """Each person's gradient of the weight."""

    def short(self, inputs: Tensor, output_gradients: Tensor) -> Outer | Lookups | None:
        """The same in far fewer values, where the shapes allow that."""


class Dense:
    """`Linear`, or with a `transposed` weight, transformers' `Conv1D`."""

    axes = 0

    def __init__(
        self, input: Tensor, weight: Tensor, bias: Tensor | None = None, transposed: bool = False
    ) -> None:
        self.input, self.weight, self.bias, self._transposed = input, weight, bias, transposed

    def forward(self, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(self.input, weight.T if self._transposed else weight, bias)

    def whole(self, inputs: Tensor, output_gradients: Tensor) -> Tensor:
        left, right = self._factors(inputs, output_gradients)
        return left.mT @ right

    def short(self, inputs: Tensor, output_gradients: Tensor) -> Outer | None:
        # With several terms a norm from the factors could cancel, and then would not bound their sum.
        left, right = self._factors(inputs, output_gradients)
        return Outer(to_numpy(left[:, 0]), to_numpy(right[:, 0])) if left.shape[1] == 1 else None

    def _factors(self, inputs: Tensor, output_gradients: Tensor) -> tuple[Tensor, Tensor]:
        left, right = (each.reshape(len(each), -1, each.shape[-1]) for each in (output_gradients, inputs))
        return (right, left) if self._transposed else (left, right)


class Table:
    """`Embedding`."""

    bias: Tensor | None = None
    axes = 0

    def __init__(self, input: Tensor, weight: Tensor, padding_idx: int | None) -> None:
        self.input, self.weight, self._height = input, weight, len(weight)
        self._padding = -1 if padding_idx is None else padding_idx % self._height

    def forward(self, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.embedding(self.input, weight)

    def whole(self, inputs: Tensor, output_gradients: Tensor) -> Tensor:
        rows, values = self._lookups(inputs, output_gradients)
        table = values.new_zeros(len(rows), self._height, values.shape[2])
        return table.scatter_add_(1, rows[:, :, None].expand_as(values), values)

    def short(self, inputs: Tensor, output_gradients: Tensor) -> Lookups | None:
        if inputs[0].numel() >= self._height:
            return None
        rows, values = self._lookups(inputs, output_gradients)
        return Lookups(to_numpy(rows), to_numpy(values), self._height)

    def _lookups(self, inputs: Tensor, output_gradients: Tensor) -> tuple[Tensor, Tensor]:
        rows = inputs.reshape(len(inputs), -1).long()
        values = output_gradients.reshape(*rows.shape, output_gradients.shape[-1])
        return rows, values.masked_fill((rows == self._padding)[:, :, None], 0)


class Convolution:
    """`Conv1d`, `Conv2d` and `Conv3d`."""

    def __init__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> None:
        self._kernel, self.axes = weight.shape[2:], weight.ndim - 2
        self.input, self.weight, self.bias = input, weight, bias
        self._settings = stride, padding, dilation, groups

    def forward(self, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.axes == 2:
            # Pooling is several times faster with the channels last, and later layers keep that order.
            weight = weight.to(memory_format=torch.channels_last)
        return _CONVOLUTIONS[self.axes - 1](self.input, weight, bias, *self._settings)

    def whole(self, inputs: Tensor, output_gradients: Tensor) -> Tensor:
        people, groups, patches = len(inputs), self._settings[3], self._patches(self._rows(inputs))
        # One product for each person and group covers all the positions of all their rows.
        patches = torch.unflatten(patches, -1, (groups, -1)).movedim(-2, 1 + self.axes)
        left = self._rows(output_gradients).movedim(1, -1)
        left = left.reshape(people, -1, groups, left.shape[-1] // groups)
        right = patches.reshape(*left.shape[:3], -1)
        product = left.permute(0, 2, 3, 1) @ right.transpose(1, 2)
        return product.view(people, -1, *self._kernel, patches.shape[-1]).movedim(-1, 2)

    def short(self, inputs: Tensor, output_gradients: Tensor) -> None:
        return None

    def _rows(self, tensor: Tensor) -> Tensor:
        return tensor.flatten(0, -2 - self.axes)

    def _patches(self, rows: Tensor) -> Tensor:
        """A view with axes for the rows, the output's positions, the kernel's, and the channels."""
        stride, padding, dilation, _ = self._settings
        reaches = [step * (size - 1) for step, size in zip(self._each(dilation), self._kernel, strict=True)]
        if padding == "same":
            pads = [(reach // 2, reach - reach // 2) for reach in reaches]
        else:
            pads = [(pad, pad) for pad in self._each(0 if padding == "valid" else padding)]
        if any(map(any, pads)):
            rows = functional.pad(rows, [side for pair in reversed(pads) for side in pair])
        for axis, (reach, jump, step) in enumerate(
            zip(reaches, self._each(stride), self._each(dilation), strict=True)
        ):
            rows = rows.unfold(2 + axis, reach + 1, jump)[..., ::step]
        return rows.movedim(1, -1)

    def _each(self, setting: Any) -> list[int]:
        listed = [setting] if isinstance(setting, int) else list(setting)
        return listed * (self.axes // len(listed))


def bias_gradients(rule: Rule, output_gradients: Tensor) -> Tensor:
    terms = output_gradients.movedim(-1 - rule.axes, -1)
    return terms.reshape(len(terms), -1, terms.shape[-1]).sum(1)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Rule | None:
    return Dense(input, weight, bias) if weight.ndim == 2 and _fits(bias, len(weight)) else None


def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, **scales: Any) -> Rule | None:
    return Dense(mat1, mat2, input, transposed=True) if _fits(input, mat2.shape[1]) and not scales else None


def _fits(bias: Tensor | None, outputs: int) -> bool:
    return bias is None or bias.shape == (outputs,)


def _embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    sparse: bool = False,
    norm_type: float = 2,
    **rest: Any,
) -> Rule | None:
    return None if any(rest.values()) else Table(input, weight, padding_idx)


_CONVOLUTIONS: tuple[Callable[..., Tensor], ...] = functional.conv1d, functional.conv2d, functional.conv3d
# Each takes its function's arguments, and gives None for a call that its rule does not cover.
RULES: dict[Any, Callable[..., Rule | None]] = {
    functional.linear: _linear,
    torch.addmm: _addmm,
    functional.embedding: _embedding,
    **dict.fromkeys(_CONVOLUTIONS, Convolution),
}
