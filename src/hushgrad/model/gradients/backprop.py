"""Two ways to per-sample gradients. In both, no person's rows can reach another's result."""

import math
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from hushgrad.base.buffers import I64
from hushgrad.model.gradients.layers import RULES, chain, is_factored, is_rowwise, prepared
from hushgrad.model.gradients.losses import Loss
from hushgrad.model.gradients.per_person import SetupError

_INSTANCE_NORMS = nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d
# A batch holds about this many values of gradients (16 MB).
_GRADIENT_VALUES = 2**22
# A block holds about so many values of inputs. Larger blocks waste more on padding, and smaller on overhead.
_FLAT_VALUES, _IMAGE_VALUES = 2**18, 2**17


class _Link(NamedTuple):
    """One of the layers that run one after another."""

    prefix: str  # of its parameters' names
    layer: nn.Module
    rowwise: bool
    trained: dict[str, nn.Parameter]


class _Tap(NamedTuple):
    """What passed through a trained layer."""

    link: _Link
    input: Tensor
    output: Tensor


def backprop_for(model: nn.Module, loss: Loss) -> "Mapped | Layered":
    """The quicker way that is sure for this model, as it is now."""
    for name, layer in model.named_modules():
        if _mixes_people(layer):
            raise SetupError(
                f"the layer {name!r} ({type(layer).__name__}) mixes people, through a batch's statistics; "
                "use GroupNorm or LayerNorm, or put it in eval mode and declare its statistics `frozen`"
            )
    links = [_Link(prefix, layer, is_rowwise(layer), _trained(layer)) for prefix, layer in chain(model)]
    weights = [weight for link in links for weight in link.trained.values()]
    if not weights:
        raise SetupError("the model has no parameter that requires a gradient")
    shared = len(set(map(id, weights))) < len(weights)
    if shared or not all(link.rowwise and type(link.layer) in RULES for link in links if link.trained):
        return Mapped(model, loss)
    return Layered(links, loss, weights[0])


def most_rows(model: nn.Module, inputs: Tensor) -> int:
    """How many rows to pass through a model at once. It follows from shapes, never from the data."""
    values = max(math.prod(inputs.shape[1:]), 1)
    if all(tensor.ndim <= 2 for tensor in (inputs, *model.parameters())):
        return min(max(_FLAT_VALUES // values, 64), 256)
    return min(max(_IMAGE_VALUES // values, 1), 64)


def in_blocks(
    backprop: "Mapped | Layered", inputs: Tensor, targets: Tensor, table: I64, rows: int
) -> Iterator[dict[str, Any]]:
    """Batches for `PerPerson`, from blocks of one shape. Each line of `table` numbers one person's rows.

    Libraries round a row by the shape of its block and by its place there, and large weights that cancel
    magnify the difference. So each person draws a place, whatever the others draw, and goes into the first
    block in which it is free. One more person then changes nobody else's gradient.
    """
    size = _power_of_two(rows // table.shape[1])
    places = random_places(len(table), size)
    queues, lengths = places.argsort(), np.bincount(places, minlength=size)
    starts = lengths.cumsum() - lengths
    for turn in range(lengths.max()):
        taken = lengths > turn
        block = table[queues[np.where(taken, starts + turn, 0)]]  # anyone's rows can fill an empty place
        for batch in backprop.batches(inputs, targets, torch.from_numpy(block)):
            here, taken = np.split(taken, [len(next(iter(batch.values())))])
            if here.any():
                yield {name: part[here] for name, part in batch.items()}


def random_places(people: int, size: int) -> I64:
    """Independent and uniform, for a `size` that is a power of two."""
    return np.frombuffer(os.urandom(4 * people), np.uint32).astype(np.int64) % size


def made_up_case(model: nn.Module, inputs: Tensor, targets: Tensor) -> tuple[Any, Tensor]:
    """The model's output for a row of zeros, or None if it rejects one; and the targets of nobody."""
    like, first = next(iter(_trained(model).values())), torch.zeros(1, dtype=torch.int64)
    row, target = (_rows(each.new_zeros(1, *each.shape[1:]), first, like) for each in (inputs, targets))
    with torch.no_grad(), _secret_seed(like.device), suppress(Exception):
        return model(row), target[:0]
    return None, target[:0]


def empty_batch(model: nn.Module) -> dict[str, Tensor]:
    """The gradients of nobody."""
    return {name: weight.new_empty(0, *weight.shape) for name, weight in _trained(model).items()}


class Mapped:
    """Any model: `vmap` runs it as if on one person at a time."""

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        self._model, self._loss, self._weights = model, loss, _trained(model)

    def batches(self, inputs: Tensor, targets: Tensor, table: Tensor) -> Iterator[dict[str, Any]]:
        """The gradients of one block's people, in batches of one size."""
        places, weights = self._places(), {name: weight.detach() for name, weight in self._weights.items()}

        def person_loss(weights: dict[str, Tensor], rows: Tensor, wanted: Tensor) -> Any:
            placed = {place: weights[name] for place, name in places.items()}
            return self._loss(functional_call(self._model, placed, (rows,), tie_weights=False), wanted)

        each = vmap(grad(person_loss), in_dims=(None, 0, 0), randomness="different")
        like = next(iter(weights.values()))
        for lines in torch.split(table, _most_people(weights.values())):
            with _secret_seed(like.device):
                batch = each(weights, _rows(inputs, lines, like), _rows(targets, lines, like))
            yield batch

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


class Layered:
    """A chain whose trained layers are known: one pass for the whole batch, then each layer's rule."""

    def __init__(self, links: list[_Link], loss: Loss, like: Tensor) -> None:
        self._links, self._loss, self._like = links, loss, like

    def batches(self, inputs: Tensor, targets: Tensor, table: Tensor) -> Iterator[dict[str, Any]]:
        """As `Mapped.batches`."""
        with torch.enable_grad(), _secret_seed(self._like.device):
            outputs, taps = self._forward(_rows(inputs, table, self._like))
            losses = vmap(self._loss, randomness="different")(outputs, _rows(targets, table, self._like))
            output_gradients = torch.autograd.grad(losses.sum(), [tap.output for tap in taps])
        people, rows_each = table.shape
        formed = (tap.link for tap in taps if not is_factored(tap.link.layer, tap.input, people))
        most = _most_people(weight for link in formed for weight in link.trained.values())
        for start in range(0, people, most):
            rows, size = slice(start * rows_each, (start + most) * rows_each), min(most, people - start)
            batch = {}
            for (link, before, _), after in zip(taps, output_gradients, strict=True):
                found = RULES[type(link.layer)](link.layer, before[rows], after[rows], size)
                batch.update({link.prefix + name: found[name] for name in link.trained})
            yield batch

    def _forward(self, rows: Tensor) -> tuple[Tensor, list[_Tap]]:
        people, flow, taps = rows.shape[:2], rows.flatten(0, 1), []
        for link in self._links:
            if not link.rowwise:
                # An unknown layer may overwrite its input, or assume the usual order in memory.
                apart = torch.unflatten(flow.clone(memory_format=torch.contiguous_format), 0, people)
                apart = vmap(link.layer, randomness="different")(apart)
                flow = apart.reshape(len(flow), *apart.shape[2:])
                continue
            before = prepared(link.layer, flow)
            flow = link.layer.forward(before)  # past any backward hook, which would see the whole batch
            if link.trained:
                taps.append(_Tap(link, before.detach(), flow))
        return torch.unflatten(flow.contiguous(), 0, people), taps


def _mixes_people(layer: Any) -> bool:
    if not hasattr(layer, "track_running_stats"):
        return False
    if isinstance(layer, _INSTANCE_NORMS):
        return bool(layer.training and layer.track_running_stats)
    return bool(layer.training or layer.running_mean is None)


def _trained(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


@contextmanager
def _secret_seed(device: torch.device) -> Iterator[None]:
    """Under a seed that others know, one more person would change the dropout of all who come after."""
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]
    state = generator.get_state()
    generator.manual_seed(secrets.randbits(64))
    try:
        yield
    finally:
        generator.set_state(state)


def _most_people(weights: Iterable[Tensor]) -> int:
    """How many people's gradients of these weights a batch can hold."""
    return _power_of_two(_GRADIENT_VALUES // max(sum(weight.numel() for weight in weights), 1))


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


def _rows(column: Tensor, table: Tensor, like: Tensor) -> Tensor:
    """A copy of the people's rows, on the device of `like` and, where they are floats, in its dtype."""
    rows = column.index_select(0, table.reshape(-1).to(column.device)).view(*table.shape, *column.shape[1:])
    return rows.to(like.device, like.dtype if rows.is_floating_point() else None)
