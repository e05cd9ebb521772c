"""Two-set sampling by brute force, in exact arithmetic."""

import math
from fractions import Fraction
from itertools import product

import numpy as np


def outcomes(space):
    """Every vector of level indices, in the order of `numpy.ravel_multi_index`."""
    return np.array(list(product(range(space.levels), repeat=space.size)))


def probabilities(sets, given):
    """The chance of each outcome for one input, from the definition of the two sets."""
    weights = np.repeat(sets.space.weights, sets.space.counts)
    high = (outcomes(sets.space) == given) @ weights > sets.kappa
    each_high, each_low = sets.p / int(high.sum()), (1 - sets.p) / int((~high).sum())
    return np.where(high, each_high, each_low)


def vectors_by_agreement(space):
    """How many vectors have each agreement with a given one, as Python integers."""
    totals = np.array([1], object)
    for weight, count in space.groups:
        grown, ways = np.zeros(totals.size + weight * count, object), (space.levels - 1) ** count
        for agreed in range(count + 1):
            grown[agreed * weight :][: totals.size] += ways * totals
            ways = ways * (count - agreed) // ((agreed + 1) * (space.levels - 1))
        totals = grown
    return totals


def log(ratio: Fraction):
    """Accurate where the numerator, the denominator or the ratio itself overflows a float."""
    shift = ratio.numerator.bit_length() - ratio.denominator.bit_length()
    return math.log(ratio / Fraction(2) ** shift) + shift * math.log(2)
