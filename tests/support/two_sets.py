"""Two-set sampling by brute force, in exact arithmetic."""

import math
from fractions import Fraction
from itertools import product

import numpy as np


def outcomes(places):
    """Every vector of level indices, in the order of `numpy.ravel_multi_index`."""
    return np.array(list(product(range(places.levels), repeat=places.size)))


def probabilities(sets, given):
    """The chance of each outcome for one input, from the definition of the two sets."""
    weights = np.repeat(sets.places.weights, sets.places.counts)
    high = (outcomes(sets.places) == given) @ weights > sets.kappa
    each_high, each_low = sets.p / int(high.sum()), (1 - sets.p) / int((~high).sum())
    return np.where(high, each_high, each_low)


def vectors_by_agreement(places):
    """How many vectors have each agreement with a given one, as Python integers."""
    totals = np.array([1], object)
    for weight, count in places.groups:
        grown, ways = np.zeros(totals.size + weight * count, object), (places.levels - 1) ** count
        for agreed in range(count + 1):
            grown[agreed * weight :][: totals.size] += ways * totals
            ways = ways * (count - agreed) // ((agreed + 1) * (places.levels - 1))
        totals = grown
    return totals


def log(ratio: Fraction):
    """Accurate where the numerator, the denominator or the ratio itself overflows a float."""
    shift = ratio.numerator.bit_length() - ratio.denominator.bit_length()
    return math.log(ratio / Fraction(2) ** shift) + shift * math.log(2)
