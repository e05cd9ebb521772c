"""`SecureDP`: privacy for each person, from noise that the members of a secure sum share."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hushgrad.base.checks import number_in, whole_number_in
from hushgrad.codecs.base import MAX_EPSILON, MIN_EPSILON, refuse_exact
from hushgrad.codecs.secure.base import GroupCodec, GroupFrame
from hushgrad.codecs.secure.clipped_sum import ROUNDING_MARGIN, ClippedSum, clipped_sum
from hushgrad.codecs.secure.noisy_words import COUNT_SHARE, Noise, NoisyWords
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import MAX_MAGNITUDE
from hushgrad.privacy.accounting import least_rung, multiplier_at

MAX_ROUNDS, MAX_SAMPLED_EPSILON = 10**6, 100
# In clips, the most that one person moves a member's values and count together.
SENSITIVITY = math.hypot(1, COUNT_SHARE) + ROUNDING_MARGIN
# This share of delta pays for adding rounded shares, where the accountant assumes one Gaussian.
_ROUNDING_DELTA = 1e-3
# The most epsilon and the least delta. Past the second pair, rounding would mislead the numerical accountant.
_LIMITS, _SAMPLED_LIMITS = (MAX_EPSILON, 1e-15), (MAX_SAMPLED_EPSILON, 1e-10)


@dataclass(frozen=True, kw_only=True)
class SecureDP(GroupCodec):
    """Secure aggregation that is (`epsilon`, `delta`)-private for each person, over a whole run.

    Each member clips its people's contributions, adds them up, and adds its share of Gaussian noise. The
    guarantee holds against the receiver together with any one member. Send a `PerPerson`; an ordinary update
    is clipped as one person's. The receiver's `total()` is the noisy sum, and `mean()` divides it by a noisy
    count of people. With `person_gradients`, this is DP-SGD across sites.

    Args:
        epsilon: The total for all the rounds.
        delta: Likewise.
        rounds: How many rounds the run may have. Each member counts them in its own ledger.
        clip: The largest norm of one person's contribution. It may change between a run's rounds.
        sampling: The probability that a person takes part in a round. The sender draws the sample.
        spend: This round counts as so many of `rounds`, and has `sqrt(spend)` times less noise. It needs
            `sampling` of 1.

    Raises:
        ValueError: A setting is out of range.

    Example:
        >>> codec = SecureDP(epsilon=1, rounds=100, clip=1.0)
        >>> round(codec.noise_multiplier, 1)
        42.3
        >>> round(codec.noise_deviation(members=10), 1)
        45.7
    """

    name = "secure-dp"

    epsilon: float
    delta: float = 1e-6
    rounds: int
    clip: float
    sampling: float = 1.0
    spend: int = 1

    def __post_init__(self) -> None:
        sampling = number_in("sampling", self.sampling, 1e-6, 1)
        rounds = whole_number_in("rounds", self.rounds, 1, MAX_ROUNDS)
        most_epsilon, least_delta = _SAMPLED_LIMITS if sampling < 1 else _LIMITS
        checked = {
            "epsilon": number_in("epsilon", self.epsilon, MIN_EPSILON, most_epsilon),
            "delta": number_in("delta", self.delta, least_delta, 0.1),
            "rounds": rounds,
            "clip": number_in("clip", self.clip, 1 / MAX_MAGNITUDE, MAX_MAGNITUDE),
            "sampling": sampling,
            "spend": whole_number_in("spend", self.spend, 1, rounds),
        }
        for setting, value in checked.items():
            object.__setattr__(self, setting, value)
        if sampling < 1 and self.spend > 1:
            raise ValueError("`spend` above 1 needs a `sampling` of 1")

    @property
    def noise_multiplier(self) -> float:
        """This round's noise, over the most that one person can move the sum and the count together."""
        return multiplier_at(self._rung) / math.sqrt(self.spend)

    def noise_deviation(self, members: int, quorum: int | None = None) -> float:
        """The standard deviation of the noise in each value of the receiver's `total()`.

        Args:
            members: How many members' messages the sum holds.
            quorum: The group's quorum, where it has keepers.

        Raises:
            ValueError: The quorum is under 2, or above `members`.
        """
        members = whole_number_in("members", members, 2, 2**31)
        quorum = members if quorum is None else whole_number_in("quorum", quorum, 2, members)
        return self.clip * self._noise(members, quorum, values=1).in_sum(members)

    def check(self, layout: Layout) -> None:
        refuse_exact(layout, self.name)

    def read(self, update: Any, layout: Layout) -> ClippedSum:
        return clipped_sum(update, layout, self.clip, self.sampling)

    def scheme(self, frame: GroupFrame) -> NoisyWords:
        self.check(frame.layout)
        noise = self._noise(frame.members, frame.quorum, frame.layout.size)
        return NoisyWords(frame, noise, self.clip, self.sampling < 1)

    @cached_property
    def _rung(self) -> int:
        return least_rung(self.epsilon, self.delta * (1 - _ROUNDING_DELTA), self.rounds, self.sampling)

    def _noise(self, members: int, quorum: int, values: int) -> Noise:
        # With s steps to a deviation, each share takes a value's sum under 2 exp(-pi^2 s^2) further from a
        # Gaussian's. That costs 1 + exp(epsilon) times as much delta. Padding at most doubles the values.
        shares = members * (2 * values + 2) * self.rounds
        exponent = self.epsilon + math.log(4 * shares / (_ROUNDING_DELTA * self.delta))
        steps = max(3, math.ceil(math.sqrt(exponent) / math.pi))
        return Noise(self.noise_multiplier * SENSITIVITY / math.sqrt(quorum - 1), steps, self._rung)
