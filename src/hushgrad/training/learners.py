"""What clients compute from their own rows, before anything is encoded."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy

from hushgrad.base.buffers import I64, Array
from hushgrad.model.values import named_arrays
from hushgrad.training.method_setup import MethodSetup
from hushgrad.training.task import Task, Weights

# Keeps plain SGD stable on any model and on rows with outliers.
MAX_GRADIENT_NORM = 1.0
# Under noise, a row whose predicted probabilities are this far off reports at full length.
FULL_LENGTH_ERROR = 0.2
# Rows' gradients are computed together, 8 MiB of them at a time.
_VALUES_AT_ONCE = 1 << 21
_TINY = 1e-12


def client_updates(task: Task, setup: MethodSetup, weights: Weights, round_index: int) -> Iterator[Weights]:
    """The update of each client in the round's cohort, in order. The same arguments give the same updates."""
    task.model.train()
    cohort = setup.schedule.cohort(round_index)
    if task.settings.per_row:
        task.load(weights)
        _seeded(task, round_index, cohort.start)
        yield from row_directions(task, task.clients.order[cohort], setup.codec.private)
        return
    rate, _ = setup.rates(round_index)
    for client in cohort:
        task.load(weights)
        _descend(
            task, _batches(task.clients.rows_of(client), setup, _seeded(task, round_index, client)), rate
        )
        change = {e.name: _change(task.live[e.name], weights[e.name]) for e in task.layout.sent}
        yield change if setup.server_step is None else _unit(change)


def _seeded(task: Task, round_index: int, client: int) -> np.random.Generator:
    """Fix the batches and dropout. Each client has its own draws, so its row count cannot shift another's."""
    # The 2 keeps these draws apart from those that split and deal the rows under the same seed.
    random = np.random.default_rng([task.settings.seed, 2, round_index, client])
    torch.default_generator.manual_seed(int(random.integers(2**62)))
    return random


def _batches(rows: I64, setup: MethodSetup, random: np.random.Generator) -> I64:
    # A client with one row repeats it, as BatchNorm refuses a batch of one.
    shape = (setup.local_steps, max(min(setup.batch_size, len(rows)), 2))
    return np.resize(random.choice(rows, min(math.prod(shape), len(rows)), replace=False), shape)


def _examples(task: Task, rows: I64) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(task.data.train.features[rows]), torch.from_numpy(task.data.train.labels[rows])


def _descend(task: Task, batches: I64, rate: float) -> None:
    parameters = [value for value in task.model.parameters() if value.requires_grad]
    for rows in batches:
        features, labels = _examples(task, rows)
        # The mean would be NaN for a batch of unknown labels.
        loss = cross_entropy(task.model(features), labels, reduction="sum")
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        norm = math.hypot(*(float(gradient.norm()) for gradient in gradients))
        step = rate / max(len(rows), norm / MAX_GRADIENT_NORM)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient, alpha=step)


def _change(trained: Array, base: Array) -> Array:
    return np.asarray(np.subtract(trained, base, dtype=np.float32))


def _unit(update: Weights) -> Weights:
    """The noise is the same at any length, so the longest update allowed carries the most."""
    norm = math.hypot(*(float(np.linalg.norm(array.ravel())) for array in update.values()))
    return {name: array / max(norm, _TINY) for name, array in update.items()}


def row_directions(task: Task, rows: I64, private: bool) -> Iterator[Weights]:
    """Each row's direction of descent, with a length up to 1 that grows with the row's error.

    A length set by the error needs no clipping threshold, which would depend on the model and the features.
    """
    # Two probability vectors are at most sqrt(2) apart.
    full_length_error = FULL_LENGTH_ERROR if private else math.sqrt(2)
    at_once = max(_VALUES_AT_ONCE // task.layout.size, 1)
    for start in range(0, len(rows), at_once):
        gradients, errors = _row_gradients(task, rows[start : start + at_once])
        lengths = (errors / full_length_error).clamp(max=1)
        factors = -lengths / _row_norms(list(gradients.values())).clamp(min=_TINY)
        stacks = named_arrays({n: g * factors.view(-1, *[1] * (g.ndim - 1)) for n, g in gradients.items()})
        for arrays in zip(*stacks.values(), strict=True):
            yield dict(zip(stacks, arrays, strict=True))


def _row_norms(stacks: Sequence[Tensor]) -> Tensor:
    norms: Tensor = torch.stack([stack.reshape(len(stack), -1).norm(dim=1) for stack in stacks]).norm(dim=0)
    return norms


def _row_gradients(task: Task, rows: I64) -> tuple[dict[str, Tensor], Tensor]:
    """Each row's gradient, and how far its predicted probabilities are from its label."""

    def loss(parameters: dict[str, Tensor], row: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        logs = functional_call(task.model, parameters, (row[None],))[0].log_softmax(0)
        return -(logs * target).sum(), (logs.exp() - target).norm()

    features, labels = _examples(task, rows)
    # An unknown label matches no class, which makes its gradient zero.
    targets = (labels[:, None] == torch.arange(len(task.data.classes))).float()
    parameters = {name: v.detach() for name, v in task.model.named_parameters() if v.requires_grad}
    batched = vmap(grad(loss, has_aux=True), in_dims=(None, 0, 0), randomness="different")
    try:
        gradients, errors = batched(parameters, features, targets)
    except RuntimeError as error:
        raise ValueError(
            f"`clients=per-row` needs a model that torch.func can batch, and {task.settings.model} is not "
            f"one; use `clients=N`. PyTorch says: {error}"
        ) from error
    return gradients, errors
