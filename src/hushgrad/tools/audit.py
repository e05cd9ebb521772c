"""A statistical lower bound on epsilon, from telling two inputs apart by their real messages."""

import math
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import betaincinv

from hushgrad.base.buffers import F64, Array
from hushgrad.base.checks import number_in
from hushgrad.codecs.base import Codec
from hushgrad.codecs.secure.dp import SecureDP
from hushgrad.model.gradients.per_person import PerPerson
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender
from hushgrad.tools.pair import Pair
from hushgrad.transport.keys import SecretKey

MAX_TRIALS = 10**7
# Gaussian noise shows its epsilon only in its far tail, so each message tests many people at once.
PLANTED = 128
# Their scores take 2 kB a run. Past this many runs, memory would limit an audit before time does.
_MOST_RUNS = 10**5


def exchange(update: Any, round_: Round, key: SecretKey) -> tuple[bytes, Any]:
    """One new client's message, and what the receiver makes of it."""
    message = Sender(round_.codec, to=key.public_key).send(update, round_)
    receiver = Receiver(round_, key)
    receiver.add(message)
    return message, receiver.mean()


def audit_epsilon(codec: Codec, trials: int = 5000, confidence: float = 0.999) -> float:
    """An epsilon that the codec is shown to spend. A sound one passes its claim with chance `1 - confidence`.

    `trials` counts the messages of each of two updates or, under `SecureDP`, whole runs.
    """
    number_in("trials", trials, 10, _MOST_RUNS if isinstance(codec, SecureDP) else MAX_TRIALS)
    number_in("confidence", confidence, 0.5, 1 - 1e-12)
    if isinstance(codec, SecureDP):
        return lower_bound(*planted_scores(codec, trials), confidence, codec.delta)
    return lower_bound(*opposite_scores(codec, trials), confidence)


def opposite_scores(codec: Codec, trials: int) -> tuple[F64, F64]:
    """What the receiver decodes from two opposite updates that are as long as the clip allows.

    They have a single value, so that all of the signal lands in it.
    """
    update = np.array([codec.settings.get("clip", 1.0)])
    round_, key = Round.open(codec, like=update), SecretKey.generate()
    first, second = (
        np.array([exchange(sign * update, round_, key)[1][0] for _ in range(trials)]) for sign in (1, -1)
    )
    return first, second


def planted_scores(codec: SecureDP, trials: int, planted: int = PLANTED) -> tuple[F64, F64]:
    """One member's noisy values, added over each run: those with a planted person, and those with nobody.

    Each person has a value to themselves, and is far larger than the clip. The member is one of two, and the
    other helps the receiver, so no noise but its own protects them.
    """
    people = 1000 * codec.clip * np.eye(planted, 2 * planted)
    update, pair = PerPerson(planted, lambda drawn: people[drawn]), Pair(codec)
    scores = np.zeros((trials, 2 * planted))
    for score in scores:
        for sighting in islice(pair.run(update, like=people[0]), codec.rounds // codec.spend):
            score += sighting.round_.scheme.decode(sighting.unmasked, 1).total
    return scores[:, :planted].ravel(), scores[:, planted:].ravel()


def lower_bound(first: F64, second: F64, confidence: float, delta: float = 0.0) -> float:
    """A lower bound on log((P(first >= t) - delta) / P(second >= t)) for the best t that can be found.

    A third of the scores choose t and the rest test it, so the choice cannot inflate the bound.
    """
    cut = len(first) // 3
    candidates = np.unique(first[:cut])
    best = _bounds(first[:cut], second[:cut], candidates, confidence, delta).argmax()
    [ratio] = _bounds(first[cut:], second[cut:], candidates[[best]], confidence, delta)
    return math.log(max(ratio, 1.0))


def _bounds(first: F64, second: F64, thresholds: F64, confidence: float, delta: float) -> F64:
    """Clopper-Pearson: the least rate of hits, over the greatest rate of false alarms."""
    risk = (1 - confidence) / 2
    hits = len(first) - np.sort(first).searchsorted(thresholds)
    rejections = np.sort(second).searchsorted(thresholds)
    return (_least_rate(hits, len(first), risk) - delta) / (1 - _least_rate(rejections, len(second), risk))


def _least_rate(successes: Array, trials: int, risk: float) -> F64:
    return np.where(successes > 0, betaincinv(np.maximum(successes, 1), trials - successes + 1, risk), 0.0)
