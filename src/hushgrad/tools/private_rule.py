"""How long an update should be under local privacy, and how far the server should step along their mean."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushgrad.base.buffers import F64
from hushgrad.base.checks import number_in, whole_number_in
from hushgrad.codecs.base import PrivateCodec
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import Values, restore

# Both were found by trial. How far a run's noise, at its first step size, may move a unit's output.
TOLERATED_NOISE = 2.0
# And how far a step may move it where there is little noise.
LONGEST_STEP = 12.0


@dataclass(frozen=True)
class PrivateRule:
    """What `private_rule` returns.

    Args:
        layout: The model's tensors.
        clip: The codec's clipping norm.
        first_step: The size of the first round's step.
        rounds: How many rounds the run has.
    """

    layout: Layout
    clip: float
    first_step: float
    rounds: int

    def direction(self, update: Any) -> Any:
        """A client's update at the clipping norm. The noise is the same at any length, so this says most.

        Args:
            update: The client's change to the weights.
        """
        flat = self._flat(update)
        return restore(flat, self.layout, self.clip / (float(np.linalg.norm(flat)) or 1.0))

    def step(self, mean: Any, round_number: int) -> Any:
        """What the server adds to its weights for a round's mean. It falls to zero over the run.

        Args:
            mean: The round's `Receiver.mean()`.
            round_number: How many rounds came before, as `Round.number` gives it.
        """
        size = self.first_step * max(1 - round_number / self.rounds, 0)
        return restore(self._flat(mean), self.layout, size)

    def _flat(self, update: Any) -> F64:
        return np.concatenate([np.ravel(each) for each in Values.of(update, self.layout).arrays], dtype=float)


def private_rule(
    codec: PrivateCodec, like: Any, *, clients: int, rounds: int, input_norm: float | None = None
) -> PrivateRule:
    """The rule by which `hushgrad train` learns under `Private` or `SqSGD`, for a loop of your own.

    Each client sends `rule.direction(update)`, and the server adds `rule.step(mean, round_.number)`. The
    step is the longest that the run's noise allows, and comes from shapes alone, so it costs no privacy.

    Args:
        codec: The private codec.
        like: The model, its weights, or a round's `layout`.
        clients: How many clients answer a round.
        rounds: How many rounds the run has.
        input_norm: About the largest norm of any layer's input. The default assumes values of about 1.

    Returns:
        The rule, with the methods `direction(update)` and `step(mean, round_number)`.

    Raises:
        ValueError: The codec is not locally private, or a number is out of range.

    Example:
        >>> import numpy as np, hushgrad as hg
        >>> weights = {"dense": np.zeros((1, 2), np.float32)}
        >>> rule = hg.private_rule(hg.Private(epsilon=8, clip=1), weights, clients=500, rounds=100)
        >>> rule.direction({"dense": np.array([[0.03, 0.04]])})
        {'dense': array([[0.6, 0.8]], dtype=float32)}
    """
    if not isinstance(codec, PrivateCodec):
        raise ValueError(f"the rule is for Private and SqSGD, not for {codec!r}")
    layout = like if isinstance(like, Layout) else Layout.of(like)
    clients, rounds = (
        whole_number_in("clients", clients, 1, 10**12),
        whole_number_in("rounds", rounds, 1, 10**9),
    )
    widest = max((math.prod(entry.shape[1:]) for entry in layout.sent), default=1)
    norm = math.sqrt(widest) if input_norm is None else number_in("input_norm", input_norm, 1e-9, 1e9)
    deviation = math.sqrt(codec.noise_variance(layout.size) / clients)
    first_step = longest_step(deviation, rounds, LONGEST_STEP / codec.clip) / norm
    return PrivateRule(layout, codec.clip, first_step, rounds)


def longest_step(deviation: float, rounds: int, limit: float) -> float:
    """The longest step, up to `limit`, that a mean's noise allows on a layer whose input has norm 1."""
    return min(TOLERATED_NOISE / (deviation * math.sqrt(rounds)), limit) if deviation else limit
