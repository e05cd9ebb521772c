"""What every method of a run shares: the data, its clients, and the model with its start."""

import copy
import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from torch import nn

from hushgrad.base.buffers import Array
from hushgrad.data.dataset import Dataset
from hushgrad.model.layout import Layout
from hushgrad.model.values import named_arrays
from hushgrad.training.models import build_model
from hushgrad.training.partition import Partition, partition
from hushgrad.training.settings import Settings

Weights: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Task:
    """`model` is scratch space that clients and scoring share; `live` is NumPy's view of it."""

    settings: Settings
    data: Dataset
    clients: Partition
    model: nn.Module
    live: Weights
    start: Weights
    layout: Layout

    @classmethod
    def of(cls, data: Dataset, settings: Settings) -> Self:
        model = build_model(str(settings.model), data.shape, len(data.classes), settings.seed)
        live = named_arrays(model.state_dict())
        moving = _moving_buffers(model, data.recipe.width)
        trained = {
            name for name, value in model.named_parameters(remove_duplicate=False) if value.requires_grad
        }
        exact = [name for name in live if name in moving]
        layout = Layout.of(live, frozen=sorted(live.keys() - trained - moving), exact=exact)
        if settings.per_row and layout.exact:
            raise ValueError(
                f"{layout.exact[0].name!r} is a statistic over a batch, as in BatchNorm, and a client of "
                "`clients=per-row` has one row; use GroupNorm or LayerNorm for that layer"
            )
        start = {name: array.copy() for name, array in live.items()}
        return cls(settings, data, partition(data.train, settings), model, live, start, layout)

    def load(self, weights: Weights) -> None:
        """Put `weights` into `model`. Frozen tensors are there already."""
        for entry in self.layout.entries:
            if entry.role not in ("frozen", "tied"):
                np.copyto(self.live[entry.name], weights[entry.name])

    @property
    def input_norm(self) -> float:
        """About the largest norm of any layer's input, from shapes alone: private rows have no say in it."""
        matrices = [value for value in self.model.parameters() if value.ndim > 1 and value.numel()]
        # A column adds about 1 to a row's squared norm, however many categories it has.
        features = len(self.data.recipe.columns) or self.data.recipe.width
        return math.sqrt(max([features, *(m[0].numel() for m in matrices[1:])]))


def _moving_buffers(model: nn.Module, width: int) -> set[str]:
    """The buffers that a training step changes, such as BatchNorm's. Any other is a constant."""
    trial = copy.deepcopy(model).train()
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        trial(torch.randn(4, width))
    before = dict(model.named_buffers(remove_duplicate=False))
    after = trial.named_buffers(remove_duplicate=False)
    return {name for name, value in after if value.is_floating_point() and not value.equal(before[name])}
