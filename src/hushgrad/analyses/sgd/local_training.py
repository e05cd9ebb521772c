"""What clients compute from their own rows in a round of training."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hushgrad.analyses.analysis import Answers, Context, Question, Weights
from hushgrad.analyses.sgd.networks.network import Examples, Network
from hushgrad.analyses.sgd.trainer import Trainer
from hushgrad.base.buffers import I64
from hushgrad.data.rows import Rows
from hushgrad.model.weights.layout import Layout
from hushgrad.tools.private_rule import PrivateRule

# These were found by trial.
BATCH, _PRIVATE_BATCH = 64, 32
# A client's SGD rate when it sends its change in weights, and when it sends only that change's direction.
RATE, _DIRECTION_RATE = 0.3, 0.1
# Rows' gradients are computed together, 8 MiB of them at a time.
_VALUES_AT_ONCE = 1 << 21
_STATISTICS_BATCH = 1024


@dataclass(frozen=True)
class LocalSgd:
    """A client's SGD in one round."""

    steps: int
    batch: int
    rate: float

    def run(
        self, network: Network, weights: Weights, examples: Examples, rows: I64, random: "np.random.Generator"
    ) -> Weights:
        """The weights after it. The same arguments give the same weights."""
        seed = int(random.integers(2**62))
        if not len(rows):
            return weights
        # A client with one row repeats it, as BatchNorm refuses a batch of one.
        shape = (self.steps, max(min(self.batch, len(rows)), 2))
        batches = np.resize(random.choice(rows, min(math.prod(shape), len(rows)), replace=False), shape)
        return network.descended(weights, map(examples.__getitem__, batches), self.rate, seed)


@dataclass
class ModelUpdate(Question):
    """Each person's gradient for DP-SGD, each row's direction of descent, or a client's change for FedAvg."""

    trainer: Trainer
    weights: Weights
    examples_of: Callable[[Rows], Examples]
    turn: int
    norm: float

    def __post_init__(self) -> None:
        self.layout = self.trainer.network.layout
        self._rule = PrivateRule(self.layout, 1.0, 0.0, 1)

    def answers(self, rows: Rows, clients: Mapping[int, I64], context: Context) -> Answers:
        examples, network = self.examples_of(rows), self.trainer.network
        if context.per_row:
            yield from self._directions(examples, clients)
            return
        for client, own in clients.items():
            if context.shares_noise:
                persons = rows.persons[own] if context.schema.person else None
                yield client, network.person_gradients(self.weights, examples, own, persons), 1.0
            elif context.private:
                yield client, self._rule.direction(self._change(examples, client, own)), 1.0
            else:
                yield client, self._change(examples, client, own), _weight(own)

    def _change(self, examples: Examples, client: int, rows: I64) -> Weights:
        before = self.weights
        after = self._local_sgd().run(self.trainer.network, before, examples, rows, self._random(client))
        names = (entry.name for entry in self.layout.sent)
        return {name: np.asarray(np.subtract(after[name], before[name], dtype=np.float32)) for name in names}

    def _local_sgd(self) -> LocalSgd:
        trainer, settings = self.trainer, self.trainer.settings
        if trainer.context.private:
            # Only a direction is sent. The rounds share 600 steps, and past 50 a direction gains little.
            steps = min(max(600 // trainer.rounds, 1), 50)
            return LocalSgd(settings.local_steps or steps, _PRIVATE_BATCH, _DIRECTION_RATE)
        # One pass over an average client's rows: enough steps to move, too few to drift from the others.
        steps = int(min(max(trainer.people // (BATCH * len(trainer.context.sites)), 5), 20))
        rate = RATE * settings.step_scale * (1 - self.turn / trainer.rounds)
        return LocalSgd(settings.local_steps or steps, BATCH, rate)

    def _random(self, client: int) -> "np.random.Generator":  # in quotes, as the import takes time
        """For the batches and dropout. Each client has its own, so its row count cannot shift another's."""
        # The 2 keeps these draws apart from those that split and deal the rows under the same seed.
        return np.random.default_rng([self.trainer.settings.seed, 2, self.turn, client])

    def _directions(self, examples: Examples, clients: Mapping[int, I64]) -> Answers:
        """For each client's few rows, the mean of their directions."""
        seed = int(self._random(next(iter(clients))).integers(2**62))
        each_row = self._row_directions(examples, np.concatenate(list(clients.values())), seed)
        nothing = {entry.name: np.zeros(entry.shape, np.float32) for entry in self.layout.sent}
        for client, rows in clients.items():
            own = list(islice(each_row, len(rows))) or [nothing]
            if len(own) > 1:
                own = [{name: np.mean([each[name] for each in own], axis=0) for name in own[0]}]
            yield client, own[0], 1.0

    def _row_directions(self, examples: Examples, rows: I64, seed: int) -> Iterator[Weights]:
        """Each row's direction of descent, with a length up to 1 that grows with the row's error.

        A length set by the error needs no clipping threshold, which would depend on the model and features.
        """
        trainer, network = self.trainer, self.trainer.network
        full_length_error = network.objective.largest_error * trainer.full_error
        at_once = max(_VALUES_AT_ONCE // self.layout.size, 1)
        for start in range(0, len(rows), at_once):
            features, targets = examples[rows[start : start + at_once]]
            gradients, errors = network.row_gradients(self.weights, features, targets, seed + start)
            squares = (np.square(each.reshape(len(each), -1)).sum(axis=1) for each in gradients.values())
            norms = np.sqrt(sum(squares))
            lengths = np.minimum(np.linalg.norm(errors, axis=1) / full_length_error, 1)
            factors = (-lengths / np.maximum(norms, 1e-12)).astype(np.float32)
            stacks = [each * factors.reshape(-1, *[1] * (each.ndim - 1)) for each in gradients.values()]
            for row in range(len(factors)):
                yield {name: stack[row, ...] for name, stack in zip(gradients, stacks, strict=True)}


@dataclass
class RunningStatistics(Question):
    """BatchNorm's statistics on each client's rows, at the final weights."""

    network: Network
    weights: Weights
    examples_of: Callable[[Rows], Examples]
    norm: float = math.inf

    def __post_init__(self) -> None:
        self.layout = Layout.of(self.network.running_statistics(self.weights))

    def answers(self, rows: Rows, clients: Mapping[int, I64], context: Context) -> Answers:
        examples = self.examples_of(rows)
        for client, own in clients.items():
            # A client with one row repeats it, as BatchNorm refuses a batch of one.
            parts = np.array_split(np.resize(own, max(len(own), 2)), len(own) // _STATISTICS_BATCH + 1)
            batches = (examples[part][0] for part in parts)
            yield client, self.network.running_statistics(self.weights, batches), _weight(own)


def _weight(rows: I64) -> float:
    return float(max(len(rows), 1e-3))
