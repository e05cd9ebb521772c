"""A model for one recipe: its module, its start, and which of its tensors travel."""

import copy
import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from torch import nn

from hushgrad.analyses.prediction.tasks import Objective, objective_of
from hushgrad.analyses.sgd.networks.torch_modules import logits, model_for
from hushgrad.base.buffers import F32, F64, Array
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import named_arrays

Weights: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Network:
    """`module` is scratch space for whoever needs it next; `live` is NumPy's view of it."""

    name: str
    recipe: Recipe
    objective: Objective
    module: nn.Module
    live: Weights
    start: Weights
    layout: Layout

    @classmethod
    def of(cls, name: str, recipe: Recipe, seed: int) -> Self:
        module = model_for(name, recipe, seed)
        live = named_arrays(module.state_dict())
        moving = _moving_buffers(module, recipe.width)
        trained = {
            key for key, value in module.named_parameters(remove_duplicate=False) if value.requires_grad
        }
        exact = [key for key in live if key in moving]
        layout = Layout.of(live, frozen=sorted(live.keys() - trained - moving), exact=exact)
        start = {key: array.copy() for key, array in live.items()}
        network = cls(name, recipe, objective_of(recipe), module, live, start, layout)
        if (usual := network.objective.start()) is not None:
            start |= network.shifted(start, usual)
        return network

    def load(self, weights: Weights) -> None:
        """Put `weights` into `module`. Frozen tensors are there already."""
        for entry in self.layout.entries:
            if entry.role not in ("frozen", "tied"):
                np.copyto(self.live[entry.name], weights[entry.name])

    def whole(self, change: Weights) -> Weights:
        """A change to the tensors that are sent, as one to all of them."""
        entries = self.layout.entries
        return {e.name: change.get(e.holder, np.zeros_like(self.start[e.name])) for e in entries}

    def outputs(self, weights: Weights, features: F32) -> F64:
        self.load(weights)
        return logits(self.module, features).double().numpy()

    def shifted(self, weights: Weights, shift: F64) -> Weights:
        """Weights whose outputs are larger by `shift`. A model that ends in no bias is left as it is."""
        row = np.zeros((1, self.recipe.width), np.float32)
        before = self.outputs(weights, row)
        for entry in reversed(self.layout.coded):
            if entry.shape == shift.shape:
                bias = weights[entry.name]
                moved = weights | {entry.name: (bias + shift).astype(bias.dtype)}
                if np.allclose(self.outputs(moved, row) - before, shift, atol=1e-3):
                    return moved
        return weights

    @property
    def inputs(self) -> int:
        """About a row's squared norm. A column adds about 1, however many categories it has."""
        return len(self.recipe.columns) or self.recipe.width

    @property
    def input_norm(self) -> float:
        """About the largest norm of any layer's input, from shapes alone: private rows have no say in it."""
        matrices = [value for value in self.module.parameters() if value.ndim > 1 and value.numel()]
        return math.sqrt(max([self.inputs, *(m[0].numel() for m in matrices[1:])]))


def _moving_buffers(model: nn.Module, width: int) -> set[str]:
    """The buffers that a training step changes, such as BatchNorm's. Any other is a constant."""
    trial = copy.deepcopy(model).train()
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        trial(torch.randn(4, width))
    before = dict(model.named_buffers(remove_duplicate=False))
    after = trial.named_buffers(remove_duplicate=False)
    return {name for name, value in after if value.is_floating_point() and not value.equal(before[name])}
