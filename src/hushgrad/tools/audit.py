"""A statistical lower bound on epsilon, from telling two updates apart by their real messages."""

import math
from typing import Any

import numpy as np
from scipy.special import betaincinv

from hushgrad.base.buffers import F64, Array
from hushgrad.base.checks import number_in
from hushgrad.codecs.base import Codec
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender
from hushgrad.transport.keys import SecretKey

MAX_TRIALS = 10**7


def exchange(update: Any, round_: Round, key: SecretKey) -> tuple[bytes, Any]:
    """One new client's message, and what the receiver makes of it."""
    message = Sender(round_.codec, to=key.public_key).send(update, round_)
    receiver = Receiver(round_, key)
    receiver.add(message)
    return message, receiver.mean()


def audit_epsilon(codec: Codec, trials: int = 5000, confidence: float = 0.999) -> float:
    """An epsilon that the codec is shown to spend, from `trials` messages of each of two updates.

    The updates are opposite and as long as the clip allows. They have a single value, so that all of the
    signal lands in it. A sound codec passes its claim with probability at most `1 - confidence`.
    """
    number_in("trials", trials, 10, MAX_TRIALS)
    number_in("confidence", confidence, 0.5, 1 - 1e-12)
    update = np.array([codec.settings.get("clip", 1.0)])
    round_, key = Round.open(codec, like=update), SecretKey.generate()
    first, second = (
        np.array([exchange(sign * update, round_, key)[1][0] for _ in range(trials)]) for sign in (1, -1)
    )
    return lower_bound(first, second, confidence)


def lower_bound(first: F64, second: F64, confidence: float) -> float:
    """A lower bound on log(P(first >= t) / P(second >= t)) for the best t that can be found.

    A third of the scores choose t and the rest test it, so the choice cannot inflate the bound.
    """
    cut = len(first) // 3
    candidates = np.unique(first[:cut])
    best = _bounds(first[:cut], second[:cut], candidates, confidence).argmax()
    [ratio] = _bounds(first[cut:], second[cut:], candidates[[best]], confidence)
    return math.log(max(ratio, 1.0))


def _bounds(first: F64, second: F64, thresholds: F64, confidence: float) -> F64:
    """Clopper-Pearson: the least rate of hits, over the greatest rate of false alarms."""
    risk = (1 - confidence) / 2
    hits = len(first) - np.sort(first).searchsorted(thresholds)
    rejections = np.sort(second).searchsorted(thresholds)
    return _least_rate(hits, len(first), risk) / (1 - _least_rate(rejections, len(second), risk))


def _least_rate(successes: Array, trials: int, risk: float) -> F64:
    return np.where(successes > 0, betaincinv(np.maximum(successes, 1), trials - successes + 1, risk), 0.0)
