"""Two ways to each person's gradient. In both, no person's rows can reach another's result."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from hushgrad.model.layers import RULES, check_axes, is_factored, is_rowwise, is_unaltered

Loss = Callable[[Any, Any], Any]

# A batch holds about this many values of gradients (16 MB), and of inputs, whose activations are far larger.
_GRADIENT_VALUES, _INPUT_VALUES = 2**22, 2**17


def backprop_for(model: nn.Module, loss: Loss) -> "Mapped":
    """The quicker way that is sure for this model, as it is now."""
    for name, layer in model.named_modules():
        if isinstance(layer, _NormBase) and _mixes_people(layer):
            raise ValueError(
                f"the layer {name!r} ({type(layer).__name__}) mixes people, through a batch's statistics; "
                "use GroupNorm or LayerNorm, or put it in eval mode and declare its statistics `frozen`"
            )
    layers = list(_chain(model, ""))
    trained = [
        (layer, weight) for _, layer in layers for weight in layer.parameters() if weight.requires_grad
    ]
    if not trained:
        raise ValueError("the model has no parameter that requires a gradient")
    shared = len({id(weight) for _, weight in trained}) < len(trained)
    if shared or not all(type(layer) in RULES and is_rowwise(layer) for layer, _ in trained):
        return Mapped(model, loss)
    return Layered(model, loss, layers)


def _mixes_people(layer: _NormBase) -> bool:
    if isinstance(layer, _BatchNorm):
        return layer.training or layer.running_mean is None
    return layer.training and layer.track_running_stats


def _chain(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    """The layers that run one after another, each with the prefix of its parameters' names."""
    if type(module).forward is not nn.Sequential.forward or not is_unaltered(module) or module._parameters:
        yield prefix, module
        return
    for name, child in module._modules.items():
        if child is not None:
            yield from _chain(child, f"{prefix}{name}.")


def _most_people(weights: Iterable[Tensor]) -> int:
    """How many people's gradients of these weights a batch can hold."""
    return max(_GRADIENT_VALUES // max(sum(weight.numel() for weight in weights), 1), 1)


class Mapped:
    """Any model: `vmap` runs it as if on one person at a time."""

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        self._model, self._loss = model, loss
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}

    def most_rows(self, inputs: Tensor) -> int:
        return max(_INPUT_VALUES // max(math.prod(inputs.shape[1:]), 32), 1)

    def batches(self, inputs: Tensor, targets: Tensor, table: Tensor) -> Iterator[dict[str, Any]]:
        """Batches for `PerPerson`. Each line of `table` numbers one person's rows."""

        def person_loss(weights: dict[str, Tensor], rows: Tensor, wanted: Tensor) -> Any:
            placed = {place: weights[name] for place, name in places.items()}
            return self._loss(functional_call(self._model, placed, (rows,), tie_weights=False), wanted).sum()

        places = self._places()
        weights = {name: weight.detach() for name, weight in self._weights.items()}
        each = vmap(grad(person_loss), in_dims=(None, 0, 0), randomness="different")
        for lines in table.split(_most_people(weights.values())):
            yield each(weights, self._rows(inputs, lines), self._rows(targets, lines))

    def _places(self) -> dict[str, str]:
        """Each place that holds a weight, once, with that weight's name.

        Left to find tied weights itself, PyTorch fails to restore those of a layer that is listed twice.
        """
        names = {id(weight): name for name, weight in self._weights.items()}
        return {
            place: names[id(weight)]
            for prefix, layer in self._model.named_modules()
            for place, weight in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if id(weight) in names
        }

    def _rows(self, column: Tensor, table: Tensor) -> Tensor:
        """The people's rows, on the model's device and, where they are floats, in its dtype."""
        weight = next(iter(self._weights.values()))
        rows = column.index_select(0, table.reshape(-1).to(column.device)).unflatten(0, table.shape)
        return rows.to(weight.device, weight.dtype if rows.is_floating_point() else None)


class Layered(Mapped):
    """A chain of known layers: one pass for the whole batch, then each layer's rule."""

    def __init__(self, model: nn.Module, loss: Loss, layers: list[tuple[str, nn.Module]]) -> None:
        super().__init__(model, loss)
        self._layers = layers

    def batches(self, inputs: Tensor, targets: Tensor, table: Tensor) -> Iterator[dict[str, Any]]:
        with torch.enable_grad():
            outputs, taps = self._forward(self._rows(inputs, table))
            losses = vmap(self._loss, randomness="different")(outputs, self._rows(targets, table))
            slopes = torch.autograd.grad(losses.sum(), [tap.output for tap in taps])
        people, rows_each = table.shape
        whole = (tap.layer for tap in taps if not is_factored(tap.layer, tap.input, people))
        most = _most_people(weight for layer in whole for weight in layer.parameters())
        for start in range(0, people, most):
            rows, batch = slice(start * rows_each, (start + most) * rows_each), {}
            for tap, slope in zip(taps, slopes, strict=True):
                found = RULES[type(tap.layer)](
                    tap.layer, tap.input[rows], slope[rows], min(most, people - start)
                )
                batch |= {tap.prefix + name: gradient for name, gradient in found.items()}
            yield {name: batch[name] for name in self._weights}

    def _forward(self, rows: Tensor) -> tuple[Tensor, list["_Tap"]]:
        """The outputs by person, and what passed through each trained layer."""
        people, flow, taps = rows.shape[:2], rows.flatten(0, 1), []
        for prefix, layer in self._layers:
            before, known = flow, is_rowwise(layer)
            if not known or getattr(layer, "inplace", False):
                flow = flow.clone()  # the output of a trained layer must not be overwritten
            if not known:
                flow = vmap(layer, randomness="different")(flow.unflatten(0, people)).flatten(0, 1)
                continue
            check_axes(layer, flow)
            flow = layer(flow)
            if any(weight.requires_grad for weight in layer.parameters()):
                taps.append(_Tap(prefix, layer, before.detach(), flow))
        return flow.unflatten(0, people), taps


class _Tap(NamedTuple):
    prefix: str
    layer: nn.Module
    input: Tensor
    output: Tensor
