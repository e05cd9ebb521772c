"""How the coordinator turns a round's sum into new weights. You choose no rate: it follows from the noise."""

import math

import numpy as np

from hushgrad.analyses.sgd.networks.network import Network, Weights
from hushgrad.codecs.base import Codec
from hushgrad.federation.agreement import Agreement
from hushgrad.model.weights.arithmetic import add
from hushgrad.protocol.receiver import Receiver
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


def along_mean(
    agreement: Agreement, network: Network, codec: Codec, weights: Weights, mean: Weights, turn: range
) -> Weights:
    """Add clients' mean change, or step along their mean direction. `turn` is the rounds that are left."""
    settings, step = agreement.settings, 1.0
    if codec.private or settings.per_row:
        limit = _LONGEST_ROW_STEP if settings.per_row else LONGEST_STEP
        cohort = len(agreement.schedule.cohort(0))
        longest = longest_step(codec, network.layout.size, cohort, turn.stop, limit) / network.input_norm
        step = settings.step_scale * longest * len(turn) / turn.stop
    moved: Weights = add(weights, {name: step * array for name, array in mean.items()})
    return moved


def down_gradient(
    agreement: Agreement,
    network: Network,
    receiver: Receiver,
    deviation: float,
    weights: Weights,
    memory: Weights,
    turn: range,
) -> Weights:
    """A step with momentum down a noisy sum of people's gradients. It updates `memory`, empty at first."""
    linear, done = agreement.model == "linear", turn.start + 1
    memory["people"] = np.asarray(memory.get("people", 0.0) + receiver.weight)
    people = float(memory["people"]) / done
    tolerated = (_LINEAR_NOISE if linear else _NETWORK_NOISE) * (1 - _MOMENTUM)
    stable = _STABLE / (network.objective.curvature * (network.inputs + 1))
    rate = min(
        tolerated * people / (deviation * math.sqrt(turn.stop)),
        _SAMPLED_RATE if agreement.sampling < 1 else stable,
    )
    total, names = receiver.total(), [entry.name for entry in network.layout.sent]
    for name in names:
        memory[f"velocity/{name}"] = np.asarray(
            _MOMENTUM * memory.get(f"velocity/{name}", 0) + total[name] / people
        )
    rate *= agreement.settings.step_scale
    moved: Weights = add(weights, total | {name: -rate * memory[f"velocity/{name}"] for name in names})
    tail = math.ceil((_LINEAR_TAIL if linear else _NETWORK_TAIL) * turn.stop)
    if len(turn) <= tail:
        for name in names:
            memory[f"mean/{name}"] = np.asarray(memory.get(f"mean/{name}", 0) + moved[name] / tail)
    if len(turn) > 1:
        return moved
    holders = {entry.name: entry.holder for entry in network.layout.entries}
    return {name: memory.get(f"mean/{holder}", moved[name]) for name, holder in holders.items()}
