"""How the coordinator turns a round's sum into new weights. The rate follows from the noise."""

import math

import numpy as np

from hushgrad.analyses.analysis import Total, Weights
from hushgrad.analyses.sgd.trainer import Trainer
from hushgrad.model.weights.arithmetic import add
from hushgrad.tools.private_rule import LONGEST_STEP, longest_step

# Single rows' directions mostly cancel out, so their mean can take a longer step than that of larger clients.
_LONGEST_ROW_STEP = 100.0
_MOMENTUM = 0.9
# Found by trial: the deviation that all of a run's noise may add to a weight, with no hidden layer and with.
_LINEAR_NOISE, _NETWORK_NOISE = 0.28, 0.13
# Momentum diverges past 3.8 over the largest curvature.
_STABLE = 3.0
# The rate of a network whose gradients are sampled and clipped to norm 1, where the noise would allow more.
_SAMPLED_RATE = 0.3
# The final weights are the mean over this last share of the rounds.
_LINEAR_TAIL, _NETWORK_TAIL = 0.5, 0.15
# For whitened embeddings. Chosen on the training pictures of MNIST, Fashion-MNIST and CIFAR-10.
_STEP_PER_WEIGHT, _NESTEROV, _FULL_STEPS = 0.011, 0.8, 8


def fedavg(trainer: Trainer, weights: Weights, total: Total, turn: int) -> Weights:
    """Add clients' mean change, or step along their mean direction."""
    context, step = trainer.context, 1.0
    if context.private or context.per_row:
        limit = _LONGEST_ROW_STEP if context.per_row else LONGEST_STEP
        longest = longest_step(total.deviation / total.weight, trainer.rounds, limit)
        step = trainer.settings.step_scale * longest * (1 - turn / trainer.rounds)
        step /= trainer.network.input_norm(trainer.inputs)
    return _moved(trainer, weights, total, total.tensors, step / total.weight)


def dp_sgd(
    trainer: Trainer, weights: Weights, memory: Weights, total: Total, turn: int
) -> tuple[Weights, Weights]:
    """A step with momentum down a noisy sum of people's gradients. The `memory` is empty at first."""
    network, rounds = trainer.network, trainer.rounds
    linear, names = network.name == "linear", [entry.name for entry in network.layout.sent]
    memory = memory | {"people": np.asarray(memory.get("people", 0.0) + total.weight)}
    people = float(memory["people"]) / (turn + 1)
    tolerated = (_LINEAR_NOISE if linear else _NETWORK_NOISE) * (1 - _MOMENTUM)
    stable = _STABLE / (network.objective.curvature * (trainer.inputs + 1))
    fastest = _SAMPLED_RATE if trainer.settings.sampled else stable
    rate = min(tolerated * people / (total.deviation * math.sqrt(rounds)), fastest)
    velocity = {
        name: np.asarray(_MOMENTUM * memory.get(f"velocity/{name}", 0) + total.tensors[name] / people)
        for name in names
    }
    memory |= {f"velocity/{name}": array for name, array in velocity.items()}
    moved = _moved(trainer, weights, total, velocity, -rate * trainer.settings.step_scale)
    tail = math.ceil((_LINEAR_TAIL if linear else _NETWORK_TAIL) * rounds)
    for name in names if rounds - turn <= tail else ():
        memory[f"mean/{name}"] = np.asarray(memory.get(f"mean/{name}", 0) + moved[name] / tail)
    if turn + 1 < rounds:
        return moved, memory
    means = {
        each.name: memory.get(f"mean/{each.holder}", moved[each.name]) for each in network.layout.entries
    }
    return means, {"people": memory["people"]}


def fixed_length(
    trainer: Trainer, weights: Weights, memory: Weights, total: Total
) -> tuple[Weights, Weights]:
    """Nesterov's step down a noisy sum that is scaled to one length, as in Adam.

    The sum shrinks as the model learns, and so does the curvature. With much noise the step says less.
    """
    network, names = trainer.network, [entry.name for entry in trainer.network.layout.sent]
    length = _STEP_PER_WEIGHT * math.sqrt(network.width * (network.objective.outputs - 1))
    # Long runs take shorter steps, so that their noise adds up to no more.
    length *= min(math.sqrt(_FULL_STEPS / trainer.rounds), 1)
    scale = length / max(math.hypot(*(float(np.linalg.norm(total.tensors[name])) for name in names)), 1e-30)
    memory, ahead = memory | {"people": np.asarray(memory.get("people", 0.0) + total.weight)}, {}
    for name in names:
        gradient = scale * total.tensors[name]
        memory[f"velocity/{name}"] = velocity = _NESTEROV * memory.get(f"velocity/{name}", 0) + gradient
        ahead[name] = gradient + _NESTEROV * velocity
    return _moved(trainer, weights, total, ahead, -trainer.settings.step_scale), memory


def _moved(trainer: Trainer, weights: Weights, total: Total, direction: Weights, step: float) -> Weights:
    """A sum has zeros for the tensors that are not sent, and a copy for each tied one."""
    entries = (each for each in trainer.network.layout.entries if each.role not in ("frozen", "integer"))
    change = {each.name: np.asarray(step * direction[each.holder]) for each in entries}
    moved: Weights = add(weights, total.tensors | change)
    return moved
