"""What clients compute from their own rows, before anything is encoded."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap

from hushgrad.analyses.sgd.networks.network import Network, Weights
from hushgrad.base.buffers import F32, I64, Array
from hushgrad.federation.agreement import Agreement
from hushgrad.model.gradients.per_person import PerPerson
from hushgrad.model.gradients.per_sample import person_gradients
from hushgrad.model.weights.modules import statistics
from hushgrad.model.weights.values import named_arrays

# Keeps plain SGD stable on any model and on rows with outliers.
MAX_GRADIENT_NORM = 1.0
# Under noise, a row whose error is this share of the largest reports at full length. In a table, a rare class
# has the large errors, and the model would predict too few of it if they were cut off.
_FULL_IMAGE_ERROR, _FULL_TABLE_ERROR = 0.2 / math.sqrt(2), 0.8
# These were found by trial.
BATCH, _PRIVATE_BATCH = 64, 32
# A client's SGD rate when it sends its change in weights, and when it sends only that change's direction.
RATE, _DIRECTION_RATE = 0.3, 0.1
# Rows' gradients are computed together, 8 MiB of them at a time.
_VALUES_AT_ONCE = 1 << 21
_STATISTICS_BATCH = 1024
_TINY = 1e-12


@dataclass(frozen=True)
class Learner:
    """A network, and the training rows of every client that a site stands for."""

    network: Network
    features: F32
    labels: Array
    persons: I64

    def change(self, weights: Weights, rows: I64, pace: "Pace", random: np.random.Generator) -> Weights:
        """What SGD on these rows adds to the weights. The same arguments give the same change."""
        network = self.network
        network.load(weights)
        network.module.train()
        torch.default_generator.manual_seed(int(random.integers(2**62)))
        if len(rows):
            self._descend(_batches(rows, pace, random), pace.rate)
        return {
            entry.name: np.asarray(
                np.subtract(network.live[entry.name], weights[entry.name], dtype=np.float32)
            )
            for entry in network.layout.sent
        }

    def gradients(self, rows: I64) -> PerPerson:
        """Each person's gradient, at whatever weights the network holds when it is sent."""
        persons, everyone = self.persons[rows], len(rows) == len(self.labels)
        chosen = slice(None) if everyone else rows
        return person_gradients(
            self.network.module,
            self.network.objective.person_loss,
            self.features[chosen],
            self.labels[chosen],
            people=persons if (np.diff(persons) == 0).any() else None,
        )

    def statistics(self, weights: Weights, rows: I64) -> Weights:
        """BatchNorm's statistics on these rows, at these weights."""
        self.network.load(weights)
        # A client with one row repeats it, as BatchNorm refuses a batch of one.
        parts = np.array_split(np.resize(rows, max(len(rows), 2)), len(rows) // _STATISTICS_BATCH + 1)
        batches = (torch.from_numpy(self.features[part]) for part in parts)
        return named_arrays(statistics(self.network.module, batches))

    def directions(
        self, weights: Weights, clients: Sequence[I64], private: bool, random: np.random.Generator
    ) -> Iterator[Weights]:
        """For each client's few rows, the mean of their directions of descent."""
        self.network.load(weights)
        self.network.module.train()
        torch.default_generator.manual_seed(int(random.integers(2**62)))
        each_row = self._row_directions(np.concatenate(clients), private)
        for rows in clients:
            mean = next(each_row)
            for other in islice(each_row, len(rows) - 1):
                mean = {name: array + other[name] for name, array in mean.items()}
            yield mean if len(rows) == 1 else {name: array / len(rows) for name, array in mean.items()}

    def _examples(self, rows: I64) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.features[rows]), torch.from_numpy(self.labels[rows])

    def _descend(self, batches: I64, rate: float) -> None:
        module = self.network.module
        parameters = [value for value in module.parameters() if value.requires_grad]
        for rows in batches:
            features, labels = self._examples(rows)
            loss = self.network.objective.loss(module(features), labels)
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            norm = math.hypot(*(float(gradient.norm()) for gradient in gradients))
            step = rate / max(len(rows), norm / MAX_GRADIENT_NORM)
            with torch.no_grad():
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.sub_(gradient, alpha=step)

    def _row_directions(self, rows: I64, private: bool) -> Iterator[Weights]:
        """Each row's direction of descent, with a length up to 1 that grows with the row's error.

        A length set by the error needs no clipping threshold, which would depend on the model and features.
        """
        share = _FULL_IMAGE_ERROR if self.network.recipe.pixels else _FULL_TABLE_ERROR
        full_length_error = self.network.objective.largest_error * (share if private else 1)
        at_once = max(_VALUES_AT_ONCE // self.network.layout.size, 1)
        for start in range(0, len(rows), at_once):
            gradients, errors = self._row_gradients(rows[start : start + at_once])
            lengths = (errors / full_length_error).clamp(max=1)
            factors = -lengths / _row_norms(list(gradients.values())).clamp(min=_TINY)
            stacks = named_arrays(
                {n: g * factors.view(-1, *[1] * (g.ndim - 1)) for n, g in gradients.items()}
            )
            for arrays in zip(*stacks.values(), strict=True):
                yield dict(zip(stacks, arrays, strict=True))

    def _row_gradients(self, rows: I64) -> tuple[dict[str, Tensor], Tensor]:
        """Each row's gradient, and its error."""
        module, objective = self.network.module, self.network.objective

        def loss(parameters: dict[str, Tensor], row: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
            outputs = functional_call(module, parameters, (row[None],))
            return objective.loss(outputs, label[None]), outputs[0]

        features, labels = self._examples(rows)
        parameters = {name: v.detach() for name, v in module.named_parameters() if v.requires_grad}
        batched = vmap(grad(loss, has_aux=True), in_dims=(None, 0, 0), randomness="different")
        try:
            gradients, outputs = batched(parameters, features, labels)
        except RuntimeError as error:
            raise unbatchable(self.network.name, "`clients=per-row`", "`clients=N`", error) from error
        return gradients, grad(objective.loss)(outputs, labels).norm(dim=1)


@dataclass(frozen=True)
class Pace:
    """A client's SGD in one round."""

    steps: int
    batch: int
    rate: float


def pace_of(agreement: Agreement, people: float, remaining: float) -> Pace:
    """`remaining` is the share of the training that is still to come."""
    settings, schedule = agreement.settings, agreement.schedule
    if agreement.private:
        # Only a direction is sent. The rounds share 600 steps, and past 50 a direction gains little.
        steps = min(max(600 // schedule.rounds, 1), 50)
        return Pace(settings.local_steps or steps, _PRIVATE_BATCH, _DIRECTION_RATE)
    # One pass over an average client's rows: enough steps to move, too few to drift from the others.
    steps = min(max(int(people) // (BATCH * schedule.clients), 5), 20)
    return Pace(settings.local_steps or steps, BATCH, RATE * settings.step_scale * remaining)


def draws(seed: int, round_index: int, client: int) -> np.random.Generator:
    """For the batches and dropout. Each client has its own, so its row count cannot shift another's."""
    # The 2 keeps these draws apart from those that split and deal the rows under the same seed.
    return np.random.default_rng([seed, 2, round_index, client])


def unbatchable(model: str, use: str, remedy: str, error: RuntimeError) -> ValueError:
    return ValueError(
        f"{use} needs a model that torch.func can batch, and {model} is not one; use {remedy}. "
        f"PyTorch says: {error}"
    )


def _batches(rows: I64, pace: Pace, random: np.random.Generator) -> I64:
    # A client with one row repeats it, as BatchNorm refuses a batch of one.
    shape = (pace.steps, max(min(pace.batch, len(rows)), 2))
    return np.resize(random.choice(rows, min(math.prod(shape), len(rows)), replace=False), shape)


def _row_norms(stacks: Sequence[Tensor]) -> Tensor:
    norms: Tensor = torch.stack([stack.reshape(len(stack), -1).norm(dim=1) for stack in stacks]).norm(dim=0)
    return norms
