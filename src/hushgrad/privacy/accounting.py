"""The least Gaussian noise that keeps a run of sums within (epsilon, delta)."""

import math
from bisect import bisect_left
from functools import lru_cache

# Multipliers come from a ladder with rungs 0.14% apart, so that machines whose last digits differ agree.
_RUNGS_PER_DOUBLING = 512
_RUNGS = range(-12 * _RUNGS_PER_DOUBLING, 48 * _RUNGS_PER_DOUBLING)
# The search under sampling stops once it spends this much of epsilon.
_CLOSE_ENOUGH = 0.994
_MOST_TRIALS = 12


def multiplier_at(rung: int) -> float:
    return float(2 ** (rung / _RUNGS_PER_DOUBLING))


def log_ndtr(x: float) -> float:
    """The logarithm of the Gaussian's distribution function. SciPy's would double the time of a check."""
    if x > 0:
        return math.log1p(-math.erfc(x / math.sqrt(2)) / 2)
    if x > -30:
        return math.log(math.erfc(-x / math.sqrt(2)) / 2)
    # Laplace's continued fraction for Mills's ratio.
    fraction = -x
    for depth in range(10, 0, -1):
        fraction = -x + depth / fraction
    return -x * x / 2 - math.log(fraction * math.sqrt(math.tau))


def gaussian_delta(epsilon: float, mu: float) -> float:
    """The exact delta of Gaussian noise on sums that one person moves by `mu` deviations in all."""
    first, second = log_ndtr(mu / 2 - epsilon / mu), epsilon + log_ndtr(-mu / 2 - epsilon / mu)
    return math.exp(first) * -math.expm1(min(second - first, 0.0))


@lru_cache(maxsize=256)
def least_rung(epsilon: float, delta: float, rounds: int, sampling: float) -> int:
    """The rung of a multiplier that is sure to be enough, and within about 1.5% of the least that is."""

    def enough(rung: int) -> bool:
        return gaussian_delta(epsilon, math.sqrt(rounds) / multiplier_at(rung)) <= delta

    unsampled = _RUNGS[bisect_left(_RUNGS, True, key=enough)]
    return unsampled if sampling == 1 else _sampled_rung(epsilon, delta, rounds, sampling, unsampled)


def _sampled_rung(epsilon: float, delta: float, rounds: int, sampling: float, unsampled: int) -> int:
    """A secant search on logarithms. It returns only `unsampled` or a rung that the accountant has passed."""
    from hushgrad.privacy.sampled import SampledAccountant  # its library takes a second to load

    accountant = SampledAccountant(epsilon, delta, rounds, sampling)
    # The central limit of many sampled rounds has mu = sampling * sqrt(rounds * (exp(1 / z^2) - 1)).
    guess = math.log1p((multiplier_at(unsampled) * sampling) ** -2) ** -0.5
    rung = round(_RUNGS_PER_DOUBLING * math.log2(guess))
    failed, passed = _RUNGS[0], unsampled
    slope, last = -1.5, None  # epsilon falls a little faster than 1 / z
    for _ in range(_MOST_TRIALS):
        rung = min(max(rung, failed + 1), passed - 1)
        spent = accountant.share_spent(multiplier_at(rung))
        failed, passed = (failed, rung) if spent <= 1 else (rung, passed)
        if _CLOSE_ENOUGH <= spent <= 1 or passed - failed <= 1:
            break
        # An infinite epsilon says only that the multiplier is far too small.
        excess = _RUNGS_PER_DOUBLING * math.log2(min(max(spent, 1 / 8), 8) / math.sqrt(_CLOSE_ENOUGH))
        if last and (excess - last[1]) / (rung - last[0]) < -0.5:
            slope = (excess - last[1]) / (rung - last[0])
        last, rung = (rung, excess), rung - round(excess / slope)
        if not failed < rung < passed and failed > _RUNGS[0]:
            rung = (failed + passed) // 2
    return passed
