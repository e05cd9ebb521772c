"""Gaussian noise that is rounded to integers, with exactly the probabilities that real numbers would give."""

import math
import secrets
from statistics import NormalDist

import numpy as np

from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.jit import kernel
from hushgrad.privacy.draws import random_bytes

_FIRST_BITS, _BIN_BITS, _MORE_BITS = 32, 10, 64
# The Gaussian's quantiles at the ends of equally likely bins. Only first bits of 0 can go below -7.
_QUANTILES = np.array([-7, *map(NormalDist().inv_cdf, np.arange(1, 2**_BIN_BITS) / 2**_BIN_BITS), np.inf])
# In deviations: a hundred thousand times the error of those quantiles.
_QUANTILE_DOUBT = 1e-9
# In units of the first bits: a thousand times the error of an edge's probability.
_EDGE_DOUBT = 0.01


def rounded_gaussian(centres: F64, deviation: float) -> I64:
    """`round(centre + deviation * G)` for each centre, where G is a fresh standard Gaussian.

    G is the quantile of a uniform number of unending precision. Its first bits settle nearly every value in
    floating point. The rest, about one in 100 million, draw as many more bits as they need.
    """
    leading = random_bytes(4 * centres.size).view(np.uint32)
    rounded, doubtful = np.empty(centres.size, np.int64), np.empty(centres.size, np.bool_)
    if _round(centres, leading, deviation, _QUANTILES, rounded, doubtful):
        for index in doubtful.nonzero()[0]:
            rounded[index] = settled(centres[index], deviation, int(leading[index]), int(rounded[index]))
    return rounded


@kernel(cost=lambda centres, *_: 2500 * centres.size)
def _round(
    centres: F64, leading: Array, deviation: float, quantiles: F64, rounded: I64, doubtful: Array
) -> int:
    """Round each noisy centre, and count those of which floating point cannot be sure."""
    doubts = 0
    for index in range(centres.size):
        # The integer part is set aside, so that a large centre takes no precision from the noise.
        whole = np.rint(centres[index])
        part, first = centres[index] - whole, np.int64(leading[index])
        own_bin = first >> (_FIRST_BITS - _BIN_BITS)
        nearest = np.rint(part + deviation * (quantiles[own_bin] - _QUANTILE_DOUBT))
        doubt = first == 0
        # Mostly the whole bin rounds to one integer. If not, step up to the first edge above the uniform.
        if nearest != np.rint(part + deviation * (quantiles[own_bin + 1] + _QUANTILE_DOUBT)):
            edge = _share_below((nearest + 0.5 - part) / deviation)
            while edge < first - _EDGE_DOUBT:
                nearest += 1
                edge = _share_below((nearest + 0.5 - part) / deviation)
            doubt |= edge < first + 1 + _EDGE_DOUBT
        rounded[index], doubtful[index] = np.int64(whole) + np.int64(nearest), doubt
        doubts += doubt
    return doubts


@kernel(cost=lambda _: 2000)
def _share_below(deviations: float) -> float:
    """The Gaussian's distribution function, in units of the first bits."""
    return math.erfc(-deviations / math.sqrt(2)) * 2.0 ** (_FIRST_BITS - 1)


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
