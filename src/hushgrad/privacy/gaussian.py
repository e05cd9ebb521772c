"""Gaussian noise that is rounded to integers, with exactly the probabilities that real numbers would give."""

import secrets

import numpy as np
from scipy.special import ndtri

from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.jit import kernel
from hushgrad.privacy.draws import random_bytes

_FIRST_BITS = 52
# Within this many deviations the density is above 1.4e-6, so the first bits fix a sample to 8e-11.
_BULK = 5.0
# In deviations: more than ten times that 8e-11, and a million times the error of SciPy's quantile.
_DOUBT = 1e-9
_MORE_BITS = 64


def rounded_gaussian(centres: F64, deviation: float) -> I64:
    """`round(centre + deviation * G)` for each centre, where G is a fresh standard Gaussian.

    G is the quantile of a uniform number of unending precision. Its first bits settle nearly every value in
    floating point. The rest, about one in a million, draw as many more bits as they need.
    """
    leading = random_bytes(8 * centres.size).view(np.uint64) >> np.uint64(64 - _FIRST_BITS)
    samples = ndtri((leading.view(np.int64) + 0.5) * 2.0**-_FIRST_BITS)
    rounded, doubtful = np.empty(centres.size, np.int64), np.empty(centres.size, np.bool_)
    if _round(centres, samples, deviation, rounded, doubtful):
        for index in doubtful.nonzero()[0]:
            rounded[index] = settled(centres[index], deviation, int(leading[index]), int(rounded[index]))
    return rounded


@kernel
def _round(centres: F64, samples: F64, deviation: float, rounded: I64, doubtful: Array) -> int:
    """Round each noisy centre, and count those of which floating point cannot be sure."""
    doubts = 0
    for index in range(centres.size):
        # The integer part is set aside, so that a large centre takes no precision from the noise.
        whole = np.rint(centres[index])
        noisy = (centres[index] - whole) + deviation * samples[index]
        nearest = np.rint(noisy)
        rounded[index] = np.int64(whole) + np.int64(nearest)
        doubtful[index] = (abs(noisy - nearest) > 0.5 - _DOUBT * deviation) | (abs(samples[index]) > _BULK)
        doubts += doubtful[index]
    return doubts


def settled(centre: float, deviation: float, leading: int, guess: int, bits: int = _FIRST_BITS) -> int:
    """The integer whose share of the unit interval holds a uniform number that starts with these `bits`."""
    import mpmath  # few processes ever get here

    exact = mpmath.MPContext()
    while True:
        leading, bits = leading << _MORE_BITS | secrets.randbits(_MORE_BITS), bits + _MORE_BITS
        exact.prec = bits + 2 * _MORE_BITS
        while True:
            low, high = (
                exact.ldexp(exact.ncdf(exact.mpf(guess) + side, centre, deviation), bits)
                for side in (-0.5, 0.5)
            )
            # The uniform lies from `leading` to `leading + 1`. One more unit covers the error of the edges.
            if low + 1 < leading and leading + 2 < high:
                return guess
            if leading + 2 < low:
                guess -= 1
            elif high + 1 < leading:
                guess += 1
            else:
                break
