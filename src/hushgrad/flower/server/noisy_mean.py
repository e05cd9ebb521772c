"""`SecureDP` at the server: whom it protects, and how its noisy sums become steps."""

from logging import WARNING
from statistics import fmean

from flwr.common import log

from hushgrad.base.checks import number_in
from hushgrad.codecs.base import Codec
from hushgrad.codecs.secure.dp import SecureDP
from hushgrad.codecs.secure.noisy_words import COUNT_SHARE
from hushgrad.protocol.receiver import Receiver

# The count of an empty sum passes this many of its deviations in one round of 44, and a mean of such less.
_NOBODY_DEVIATIONS = 2


def checked_rate(learning_rate: float | None, unit: str, codec: Codec) -> float | None:
    """The rate of DP-SGD. It is None where nodes send trained weights."""
    if unit not in ("person", "node"):
        raise ValueError(f"`unit` must be 'person' or 'node', not {unit!r}")
    if not isinstance(codec, SecureDP):
        if learning_rate is not None:
            raise ValueError("`learning_rate` is for people's gradients, which only SecureDP takes")
        return None
    if unit == "node":
        if learning_rate is not None or codec.sampling < 1:
            raise ValueError(
                "a `learning_rate`, and `sampling` under 1, are for people, not for `unit='node'`"
            )
        return None
    if learning_rate is None:
        raise ValueError(
            "SecureDP protects each person by DP-SGD: give the strategy a `learning_rate`, and let the app "
            "return hushgrad.flower.gradient_reply(...) or, from a NumPyClient's fit, "
            "hushgrad.flower.gradient_result(...). To clip each node's trained weights as one person's "
            "instead, which learns only from very many nodes, pass `unit='node'`"
        )
    return number_in("learning_rate", learning_rate, 1e-30, 1e30)


class NoisyMean:
    """One run's noisy counts. `SecureDP`'s mean divides by one round's, and their average is steadier."""

    def __init__(self, codec: SecureDP, learning_rate: float | None) -> None:
        self._codec, self._learning_rate = codec, learning_rate
        self._people_per_node: list[float] = []

    def factor(self, receiver: Receiver, quorum: int) -> float:
        """What turns the receiver's mean into the round's step."""
        counted = receiver.weight / receiver.count
        if self._learning_rate is None:
            self._warn_of_noise(receiver.count, receiver.count, quorum, "Each node counts as one person")
            return counted
        self._people_per_node.append(counted)
        usual = fmean(self._people_per_node)
        cause = "Either the nodes have too few people, or their apps fail: see each node's log"
        self._warn_of_noise(usual * receiver.count, receiver.count, quorum, cause)
        return -self._learning_rate * counted / usual

    def _warn_of_noise(self, people: float, nodes: int, quorum: int, cause: str) -> None:
        """From noisy sums alone, so it costs no privacy."""
        deviation = self._codec.noise_deviation(nodes, quorum) / (self._codec.clip * COUNT_SHARE)
        if people < _NOBODY_DEVIATIONS * deviation:
            log(
                WARNING,
                "hushgrad: this step is mostly noise: a sum of under %.0f people cannot be told from an "
                "empty one. %s",
                _NOBODY_DEVIATIONS * deviation,
                cause,
            )
