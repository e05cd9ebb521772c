"""Statistical checks. Each call fails a correct sampler with probability at most `FALSE_ALARM`."""

import numpy as np
from scipy import stats

FALSE_ALARM = 1e-6


def assert_frequencies(counts, probabilities):
    """Each outcome's count lies within the exact binomial tails of its probability."""
    counts, probabilities = np.asarray(counts), np.asarray(probabilities, float)
    assert counts.shape == probabilities.shape and abs(probabilities.sum() - 1) < 1e-9
    trials = counts.sum()
    tails = np.minimum(
        stats.binom.cdf(counts, trials, probabilities), stats.binom.sf(counts - 1, trials, probabilities)
    )
    worst = tails.argmin()
    assert tails[worst] > FALSE_ALARM / (2 * counts.size), (
        f"outcome {worst} came {counts[worst]} times, not about {trials * probabilities[worst]:.1f}"
    )


def assert_mean(samples, expected, *, deviation=None, tolerance=0.0):
    """The mean of each column is within `tolerance` of `expected`, by the normal approximation.

    Give a bound on the `deviation` where rare outcomes make the sample's own too small.
    """
    samples = np.asarray(samples, float)
    deviation = samples.std(axis=0, ddof=1) if deviation is None else deviation
    reach = stats.t.isf(FALSE_ALARM / (2 * samples[0].size), len(samples) - 1)
    means, allowed = samples.mean(axis=0), tolerance + reach * deviation / np.sqrt(len(samples))
    assert np.all(np.abs(means - expected) <= allowed), f"{means} is not within {allowed} of {expected}"
