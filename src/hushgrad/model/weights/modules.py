"""What a PyTorch module tells about its tensors, and measuring its running statistics."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from hushgrad.errors import UpdateError
from hushgrad.model.weights.arrays import FLOATS, dtype_of, is_array, is_torch
from hushgrad.model.weights.containers import flatten, is_module
from hushgrad.model.weights.second_moments import Moments


@dataclass(frozen=True)
class Parts:
    """The untrained names in a module's state dict, by kind.

    Floating-point buffers are `statistics` or `constants`. Whatever else has no gradient is `fixed`.
    Statistics are `resting` if their layer is in `eval()`, where it does not change them.
    """

    statistics: frozenset[str]
    constants: frozenset[str]
    fixed: frozenset[str]
    resting: frozenset[str]

    @classmethod
    def of(cls, module: Any) -> Self:
        _, tensors, _ = flatten(module)
        # By identity, since wrappers may give a tensor one name in the state dict and another in the module.
        held = set(map(id, module.buffers()))
        buffers = {name: t for name, t in tensors.items() if id(t) in held and dtype_of(t) in FLOATS}
        # A quantised layer's packed bias may ask for a gradient, but is no parameter and never gets one.
        own = held | set(map(id, module.parameters()))
        trained = {name for name, tensor in tensors.items() if id(tensor) in own and tensor.requires_grad}
        moments = Moments.of(buffers)
        measured = (moments.variances | moments.means) - trained
        moving = {id(t) for layer in module.modules() if layer.training for t in layer.buffers(recurse=False)}
        return cls(
            measured,
            frozenset(buffers.keys() - trained - measured),
            frozenset(tensors.keys() - trained - buffers.keys()),
            frozenset(name for name in measured if id(buffers[name]) not in moving),
        )


def statistics(model: Any, batches: Iterable[Any] | None = None) -> dict[str, Any]:
    """A PyTorch module's running means and variances: as they stand, or measured anew on `batches`.

    Those that training leaves behind were measured at each client's own weights, not at their average.
    Measure them again at the final weights, and send the result in a round of its own.

    Args:
        model: The module. It is left as it was.
        batches: Input tensors, or a single one. Of a list or tuple, as a `DataLoader` gives, the first item
            is used.

    Returns:
        Copies of the statistics, under their names in the state dict. Empty for a model that has none.

    Raises:
        UpdateError: `model` is not a PyTorch module, or `batches` holds no rows or no tensors.

    Example:
        >>> import torch
        >>> import hushgrad as hg
        >>> hg.statistics(torch.nn.BatchNorm1d(1), [torch.tensor([[1.0], [3.0]])])
        {'running_mean': tensor([2.]), 'running_var': tensor([2.])}
    """
    if not is_module(model):
        raise UpdateError(f"statistics are read from a PyTorch module, not from this {type(model).__name__}")
    names = Parts.of(model).statistics
    with _measuring(model) as layers:
        if names and batches is not None:
            _measure(model, layers, batches)
        return {name: tensor.clone() for name, tensor in model.state_dict().items() if name in names}


@contextmanager
def _measuring(model: Any) -> Iterator[list[Any]]:
    """Yield the layers that keep statistics, with all others in `eval()`. Afterwards, undo every change."""
    layers = [layer for layer in model.modules() if getattr(layer, "track_running_stats", False)]
    modes = [(layer, layer.training) for layer in model.modules()]
    momenta = [(layer, layer.momentum) for layer in layers]
    buffers = [(buffer, buffer.clone()) for layer in layers for buffer in layer.buffers()]
    with sys.modules["torch"].no_grad():
        try:
            for layer, _ in modes:
                layer.training = layer in layers
            yield layers
        finally:
            for layer, training in modes:
                layer.training = training
            for layer, momentum in momenta:
                layer.momentum = momentum
            for buffer, before in buffers:
                buffer.copy_(before)


def _measure(model: Any, layers: list[Any], batches: Iterable[Any]) -> None:
    rows, device = 0, next(model.buffers()).device
    for batch in [batches] if is_array(batches) else batches:
        inputs: Any = batch[0] if isinstance(batch, list | tuple) else batch
        if not is_array(inputs):
            raise UpdateError(f"a batch must be a tensor or start with one, not a {type(inputs).__name__}")
        # One row of a table has no variance.
        if inputs.ndim == 2 and len(inputs) == 1:
            continue
        rows += len(inputs)
        # With this momentum, a running statistic is the mean over all rows so far.
        for layer in layers:
            layer.momentum = len(inputs) / rows
        model(inputs.to(device) if is_torch(inputs) else inputs)
    if not rows:
        raise UpdateError("`batches` is empty or holds single rows, so no statistics can be measured")
