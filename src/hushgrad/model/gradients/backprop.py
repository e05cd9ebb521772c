"""Which pass each person takes. That follows from the model and their own shapes, never from anyone else."""

import logging
import os
import warnings
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hushgrad.base.buffers import I64
from hushgrad.model.gradients.loss_probe import check_loss
from hushgrad.model.gradients.losses import KeptWeights, Loss
from hushgrad.model.gradients.passes.alone import alone, as_batch
from hushgrad.model.gradients.passes.call import Call
from hushgrad.model.gradients.passes.isolation import check_layers, fresh_pass, refusing_changes
from hushgrad.model.gradients.passes.on_gpu import in_fixed_order, rehearsing
from hushgrad.model.gradients.passes.together import GRADIENT_VALUES, Output, Together, power_of_two
from hushgrad.model.gradients.per_person import SetupError
from hushgrad.model.gradients.rows.case import Case, leaves, mapped
from hushgrad.model.gradients.rows.people import Alike
from hushgrad.model.gradients.secret_seeds import shared_draws

# A block's forward pass makes about so many values. Larger blocks waste more on empty places, and smaller on
# overhead (benchmarks/speed/person.py). For an accelerator the bound is one of memory.
_BLOCK_VALUES, _DEVICE_BLOCK_VALUES = 2**20, 2**27
# A pass reads every weight, and this many of them take as long as making one value.
_WEIGHTS_TO_A_VALUE = 16
_LEAST_PLACES, _MOST_PLACES = 4, 256
# On a processor, one text through so many weights fills a block. No trial of each length is needed.
_LARGE_MODEL = 2**22
# What a model or a loss may raise only because the values were made up.
_OF_VALUES = ValueError, AssertionError, IndexError, ArithmeticError, torch.linalg.LinAlgError  # type: ignore[attr-defined]
_NO_GRADIENT = (
    "On made-up rows, the loss has no gradient for any trained weight. If the same holds for real rows, "
    "every round sends only noise. Look for `detach`, `argmax`, `no_grad` or a new `torch.tensor` between "
    "the weights and the loss."
)


class Plan(NamedTuple):
    """How people of one form are passed: alone, or in blocks of so many `places`."""

    places: int = 1
    outputs: Sequence[Output] = ()


class Backprop:
    """Per-sample gradients of a model as it is at the moment of each draw."""

    def __init__(self, model: nn.Module, loss: Loss | None, batch_size: int | None, grouped: bool) -> None:
        self.call, self._model = Call(model, loss), model
        self._batch_size, self._grouped, self._checked = batch_size or _MOST_PLACES, grouped, False
        self._structure: Hashable = None
        self._plans: dict[Hashable, Plan] = {}
        self._look()

    def check(self, example: Case | None) -> None:
        """Refuse a model or a loss that cannot serve rows of this form, by trying them on made-up rows."""
        if self._checked or example is None or example.form is None:
            return
        with refusing_changes(self._model), warnings.catch_warnings(action="ignore"):
            case = self._moved(example.made_up(1))
            if self.call.loss is not None and isinstance(case.targets, Tensor):
                outputs = None
                with self._fresh(), rehearsing(self._like.device), torch.no_grad(), suppress(Exception):
                    outputs = self.call.outputs(case.inputs)
                with self._fresh(), rehearsing(self._like.device):
                    check_loss(self.call.loss, outputs, case.targets, self._grouped)
            try:
                with KeptWeights() as inside:
                    self.call.weights_inside = False
                    self._made_up_pass(example)
                self.call.weights_inside = self.call.loss is None and inside.needed
                self._warn_of_no_gradient(example)
            except _OF_VALUES:
                self.call.weights_inside = self.call.loss is None
            except Exception as error:
                shapes = mapped(lambda tensor: list(tensor.shape), example)
                raise SetupError(
                    f"the model or the loss fails on made-up inputs of shape {shapes.inputs}, with targets "
                    f"of shape {shapes.targets}. {type(error).__name__}: {error}"
                ) from error
        self._checked = True

    def batches(self, people: Iterable[Alike | Case]) -> Iterator[dict[str, Any]]:
        """For `PerPerson`. Where nobody was drawn, one batch of nobody."""
        self._look()
        nobody = True
        with refusing_changes(self._model):
            for alike in people:
                nobody = False
                if isinstance(alike, Case):
                    yield self._alone(alike)
                elif (plan := self._plan(alike.take(0))).places == 1:
                    yield from (self._alone(alike.take(person)) for person in range(len(alike.table)))
                else:
                    yield from self._in_blocks(alike, plan)
        if nobody:
            yield {name: weight.new_empty(0, *weight.shape) for name, weight in self._weights.items()}

    def _in_blocks(self, alike: Alike, plan: Plan) -> Iterator[dict[str, Any]]:
        for block, taken in blocks(len(alike.table), plan.places):
            together = self._together(alike.take(block), plan.outputs)
            yield from together.batches(taken & ~together.misled)
            yield from (self._alone(alike.take(person)) for person in block[taken & together.misled])

    def _look(self) -> None:
        check_layers(self._model)
        self._layers = list(self._model.modules())
        self._weights: dict[str, Tensor] = {
            name: each for name, each in self._model.named_parameters() if each.requires_grad
        }
        if not self._weights:
            raise SetupError("the model has no parameter that requires a gradient")
        self._like = next(iter(self._weights.values()))
        modes = [
            (type(layer), layer.training, getattr(layer, "gradient_checkpointing", None))
            for layer in self._layers
        ]
        structure = (*modes, *self._weights, self._like.dtype, self._like.device)
        if structure != self._structure:
            self._structure, self._plans = structure, {}

    def _fresh(self) -> Any:
        return fresh_pass(self._layers, self._like.device)

    def _moved(self, case: Case) -> Case:
        return case.beside(self._like, kept=next(self._model.parameters()).dtype)

    def _gradients(self, case: Case) -> dict[str, Tensor]:
        with self._fresh():
            return alone(self.call, self._weights, self._moved(case), self._layers)

    def _alone(self, case: Case) -> dict[str, Any]:
        found = self._gradients(case)
        return {name: as_batch(found.get(name), weight) for name, weight in self._weights.items()}

    def _together(self, block: Case, expected: Sequence[Output]) -> Together:
        with self._fresh(), in_fixed_order(self._like.device):
            return Together(self.call, self._weights, self._moved(block), expected)

    def _plan(self, person: Case) -> Plan:
        self.check(person)
        if (form := person.form) not in self._plans:
            plan = Plan()
            # Whatever `vmap` cannot do, such as a branch on a value, is found here and not on real rows.
            with warnings.catch_warnings(action="ignore"), suppress(Exception):
                plan = self._tried(person)
            self._plans[form] = plan
        return self._plans[form]

    def _tried(self, person: Case) -> Plan:
        weights = sum(weight.numel() for weight in self._model.parameters())
        most = self._batch_size // len(leaves(person)[0])
        fills_a_block = self._like.is_cpu and person.mask is not None and weights >= _LARGE_MODEL
        if most < _LEAST_PLACES or fills_a_block:
            return Plan()
        case = self._made_up_pass(person)
        with self._fresh(), _Counter() as counter:
            before = shared_draws()
            self.call(self._moved(case))
            if shared_draws() != before:
                return Plan()
        room = _BLOCK_VALUES + weights // _WEIGHTS_TO_A_VALUE if self._like.is_cpu else _DEVICE_BLOCK_VALUES
        if (most := min(most, _MOST_PLACES, room // counter.values)) < _LEAST_PLACES:
            return Plan()
        pair = Case(*mapped(lambda tensor: torch.stack([tensor, tensor]), case))
        if pair.mask is not None and not person.hides_nothing:
            pair.mask[..., -1] = 0
        together = self._together(pair, self._together(pair, ()).outputs)
        next(together.batches(np.ones(2, bool)))
        most = min(most, 4 * GRADIENT_VALUES // max(together.held_values, 1))
        return Plan(power_of_two(most), together.outputs)

    def _made_up_pass(self, like: Case) -> Case:
        """Made-up rows that pass. Lengths cannot be 0, and a single class has no label 1."""
        with rehearsing(self._like.device):
            with suppress(Exception):
                self._gradients(case := like.made_up(1))
                return case
            self._gradients(case := like.made_up(0))
            return case

    def _warn_of_no_gradient(self, like: Case) -> None:
        """It is no refusal, since a sound loss may be constant for made-up values, or for a short row."""
        for integer in 1, 0:
            with rehearsing(self._like.device), suppress(Exception):
                if self._gradients(like.made_up(integer)):
                    return
        with suppress(Exception):  # from a handler or a filter
            logging.getLogger("hushgrad").warning(_NO_GRADIENT)


class _Counter(TorchFunctionMode):
    """How many values a pass computes: a measure of both its work and its memory."""

    values = 1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor | tuple):
            self.values += sum(
                each.numel()
                for each in leaves([*result] if isinstance(result, tuple) else result)
                if isinstance(each, Tensor)
            )
        return result


def blocks(people: int, places: int) -> Iterator[tuple[I64, Any]]:
    """For each block, the person at each of its places, and whether that place is taken.

    Libraries round a row by the shape of its block and by its place there, and large weights that cancel
    magnify the difference. So each person draws a place, whatever the others draw, and goes into the first
    block in which it is free. One more person then changes nobody else's gradient.
    """
    drawn = random_places(people, places)
    queues, lengths = drawn.argsort(), np.bincount(drawn, minlength=places)
    starts = lengths.cumsum() - lengths
    for turn in range(lengths.max()):
        taken = lengths > turn
        yield queues[np.where(taken, starts + turn, 0)], taken  # anyone's rows can fill an empty place


def random_places(people: int, places: int) -> I64:
    """Independent and uniform, for a number of `places` that is a power of two."""
    return np.frombuffer(os.urandom(4 * people), np.uint32).astype(np.int64) % places
