"""What several reports cost together."""

import math

import numpy as np

from hushgrad.base.buffers import I64

# These keep the total above the truth despite the rounding of its logarithms.
_DELTA_MARGIN = 1 - 1e-6
_TOTAL_MARGIN = 1 + 1e-13
_TAIL = 1e-12  # far inside the margin on delta


def total_epsilon(epsilon: float, reports: int, delta: float = 0.0) -> float:
    """The least total for which `reports` pure-`epsilon` reports are (total, delta)-private.

    The worst case is randomised response, whose privacy loss is `(2J - reports) * epsilon` with `J` binomial
    (Kairouz, Oh and Viswanath 2015). Between two of its values, delta is linear in `exp(total)`.
    """
    if not delta or not reports:
        return reports * epsilon
    flips = _likely_flips(epsilon, reports, delta)
    losses = (reports - 2 * flips) * epsilon
    log_ways = np.concatenate([[0.0], np.cumsum(np.log((reports - flips[:-1]) / flips[1:]))])
    log_chances = log_ways - (flips - flips[0]) * epsilon
    log_chances -= np.logaddexp.reduce(log_chances)
    # Each event "at most this many flips" needs P(event) - exp(total) * Q(event) <= delta.
    log_p, log_q = np.logaddexp.accumulate(log_chances), np.logaddexp.accumulate(log_chances - losses)
    log_delta = math.log(delta * _DELTA_MARGIN)
    binding = log_p > log_delta
    needed = log_p[binding] + np.log(-np.expm1(log_delta - log_p[binding])) - log_q[binding]
    return min(float(needed.max(initial=0.0)) * _TOTAL_MARGIN, reports * epsilon)


def _likely_flips(epsilon: float, reports: int, delta: float) -> I64:
    """The counts of flips, less two tails that Hoeffding's bound puts at `_TAIL` times delta each."""
    mean = reports * math.exp(-epsilon) / (1 + math.exp(-epsilon))
    reach = math.sqrt(reports * -(math.log(_TAIL) + math.log(delta)) / 2)
    return np.arange(max(math.floor(mean - reach), 0), min(math.ceil(mean + reach), reports) + 1)


def epsilon_per_report(total: float, reports: int, delta: float = 0.0) -> float:
    """The largest epsilon at which `reports` reports cost at most `total`."""
    low = total / reports
    if not delta:
        return low
    high = 2 * low
    while total_epsilon(high, reports, delta) <= total:
        low, high = high, 2 * high
    while high - low > 1e-9 * high:  # nine digits; `low` always fits the total
        middle = (low + high) / 2
        low, high = (middle, high) if total_epsilon(middle, reports, delta) <= total else (low, middle)
    return low
