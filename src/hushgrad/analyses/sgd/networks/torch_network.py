"""A PyTorch module as a network."""

import copy
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.sgd.networks.network import Examples, Network, Objective, step_size
from hushgrad.analyses.sgd.networks.torch_modules import build_model
from hushgrad.base.buffers import F32, F64, I64, Array
from hushgrad.model.gradients.per_person import PerPerson
from hushgrad.model.gradients.per_sample import person_gradients
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.modules import statistics
from hushgrad.model.weights.values import named_arrays

# Bounds the memory that a model's activations take.
_ROWS_AT_ONCE = 256
# Below this size PyTorch's threads cost more than they save, and far more on a busy machine.
_VALUES_WORTH_THREADS = 1 << 20


class TorchNetwork(Network):
    """Its module is scratch space, which each call loads with the weights that it is given."""

    def __init__(self, name: str, shape: tuple[int, ...], objective: Objective, seed: int) -> None:
        super().__init__(name, math.prod(shape), objective)
        self._module = module = build_model(name, shape, objective.outputs, seed)
        self._live, moving = named_arrays(module.state_dict()), _moving_buffers(module, self.width)
        trained = {
            key for key, value in module.named_parameters(remove_duplicate=False) if value.requires_grad
        }
        frozen = sorted(self._live.keys() - trained - moving)
        self.layout = Layout.of(self._live, frozen=frozen, exact=[key for key in self._live if key in moving])
        self.start = {key: array.copy() for key, array in self._live.items()}
        self._gradients: dict[bytes, PerPerson] = {}

    def outputs(self, weights: Weights, features: F32) -> F64:
        with self._holding(weights), torch.no_grad():
            self._module.eval()
            batches = torch.split(torch.from_numpy(features), _ROWS_AT_ONCE)
            return torch.cat([self._module(rows) for rows in batches]).double().numpy()

    def descended(
        self, weights: Weights, batches: Iterable[tuple[F32, Array]], rate: float, seed: int
    ) -> Weights:
        parameters = [value for value in self._module.parameters() if value.requires_grad]
        with self._holding(weights, seed):
            for features, targets in batches:
                loss = self.objective.loss(
                    self._module(torch.from_numpy(features)), torch.from_numpy(targets)
                )
                gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
                step = step_size(rate, len(features), math.hypot(*(float(each.norm()) for each in gradients)))
                with torch.no_grad():
                    for parameter, gradient in zip(parameters, gradients, strict=True):
                        parameter.sub_(gradient, alpha=step)
        return {name: array.copy() for name, array in self._live.items()}

    def row_gradients(
        self, weights: Weights, features: F32, targets: Array, seed: int
    ) -> tuple[Weights, Array]:
        def loss(parameters: dict[str, Tensor], row: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
            outputs = functional_call(self._module, parameters, (row[None],))
            return self.objective.loss(outputs, target[None]), outputs[0]

        parameters = {name: v.detach() for name, v in self._module.named_parameters() if v.requires_grad}
        batched = vmap(grad(loss, has_aux=True), in_dims=(None, 0, 0), randomness="different")
        with self._holding(weights, seed):
            gradients, outputs = batched(parameters, torch.from_numpy(features), torch.from_numpy(targets))
        return named_arrays(gradients), self.objective.output_gradients(outputs.numpy(), targets)

    def person_gradients(
        self, weights: Weights, examples: Examples, rows: I64, persons: I64 | None
    ) -> PerPerson:
        if (key := rows.tobytes()) not in self._gradients:
            self._gradients[key] = person_gradients(
                self._module, self._mean_loss, *examples[rows], people=persons
            )
        gradients = self._gradients[key]

        def draw(drawn: I64) -> Iterator[object]:
            with self._holding(weights):
                yield from gradients.batches(drawn)

        return PerPerson(gradients.people or 0, draw)

    def running_statistics(self, weights: Weights, batches: Iterable[F32] | None = None) -> Weights:
        with self._holding(weights):
            return named_arrays(statistics(self._module, batches and map(torch.from_numpy, batches)))

    def _mean_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.objective.loss(outputs, targets) / len(targets)  # type: ignore[no-any-return]

    @contextmanager
    def _holding(self, weights: Weights, seed: int = 0) -> Iterator[None]:
        for entry in self.layout.entries:
            if entry.role != "tied":
                np.copyto(self._live[entry.name], weights[entry.name])
        self._module.train()
        threads = torch.get_num_threads()
        torch.set_num_threads(threads if self.layout.size >= _VALUES_WORTH_THREADS else 1)
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                yield
        except RuntimeError as error:
            if "vmap" not in str(error):
                raise
            raise ValueError(
                "`clients=per-row` needs a model that torch.func can "
                f"batch, and {self.name} is not one. PyTorch says: {error}"
            ) from error
        finally:
            torch.set_num_threads(threads)


def _moving_buffers(model: nn.Module, width: int) -> set[str]:
    """The buffers that a training step changes, such as BatchNorm's. Any other is a constant."""
    trial = copy.deepcopy(model).train()
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        trial(torch.randn(4, width))
    before = dict(model.named_buffers(remove_duplicate=False))
    after = trial.named_buffers(remove_duplicate=False)
    return {name for name, value in after if value.is_floating_point() and not value.equal(before[name])}
