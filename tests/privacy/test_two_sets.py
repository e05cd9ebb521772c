import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.privacy.two_sets import ReportSpace, calibrate
from support.two_sets import log, outcomes, probabilities, vectors_by_agreement

SMALL = [
    (ReportSpace(2, (1,), (4,)), 1),
    (ReportSpace(3, (1,), (4,)), 2),
    (ReportSpace(16, (1,), (1,)), 1),
    (ReportSpace(2, (1, 3, 5), (3, 2, 1)), 0.5),
    (ReportSpace(2, (1, 3, 15), (2, 3, 2)), 3),
]


def equal(size, levels):
    return ReportSpace(levels, (1,), (size,))


@pytest.mark.parametrize(
    ("size", "levels", "epsilon", "kappa", "p", "m"),
    [
        (4, 2, 1, 2, 0.552689, 0.209620),
        (6, 3, 2, 2, 0.776340, 0.230480),
        (1024, 2, 8, 555, 0.907038, 0.085665),
        (256, 16, 400, 190, 0.999786, 0.729107),
    ],
)
def test_sqsgd_matches_the_reference_table(size, levels, epsilon, kappa, p, m):
    sets = hg.SqSGD(epsilon=epsilon, clip=1, levels=levels, coordinates=size).sets(10_000)
    assert sets.kappa == kappa
    assert (float(sets.p), sets.gains[0]) == pytest.approx((p, m), abs=1e-6)


@pytest.mark.parametrize(("space", "epsilon"), SMALL)
def test_listing_all_outcomes_gives_the_epsilon_and_no_bias(space, epsilon):
    sets, vectors = calibrate(space, epsilon), outcomes(space)
    table = np.array([probabilities(sets, vector) for vector in vectors])
    loss = log(max(table.max(axis=0) / table.min(axis=0)))
    assert epsilon - 1e-7 < loss <= sets.epsilon <= epsilon * (1 - 1e-9)
    signed = 2 * vectors - (space.levels - 1)
    estimates = table.astype(float) @ signed / np.repeat(sets.gains, space.counts)
    np.testing.assert_allclose(estimates, signed, atol=1e-12)


def assert_spends_at_most(space, epsilon):
    sets, vectors = calibrate(space, epsilon), vectors_by_agreement(space)
    high, low = vectors[sets.kappa + 1 :].sum(), vectors[: sets.kappa + 1].sum()
    loss = log(sets.p / (1 - sets.p) * Fraction(low, high))
    assert 0 < loss <= sets.epsilon <= epsilon * (1 - 1e-9)
    # The allowance for rounding is 1e-9, and the rounding itself a hundredth of that.
    assert (sets.epsilon - loss) / max(1, loss) == pytest.approx(1e-9, abs=1e-11)
    return sets, vectors


@pytest.mark.parametrize(
    ("space", "epsilon"),
    [
        (equal(256, 16), 400),
        (equal(256, 16), 2000),
        (equal(4096, 2), 2000),
        (equal(16384, 2), 1e-6),
        (equal(2048, 65536), 1e4),
        *((hg.Private(8, 1).space, epsilon) for epsilon in (1e-6, 1, 8, 16, 300)),
    ],
)
def test_exact_set_sizes_confirm_the_epsilon_at_real_sizes(space, epsilon):
    assert_spends_at_most(space, epsilon)


@given(st.integers(1, 80), st.sampled_from([2, 3, 16, 255, 65536]), st.floats(-6, 2.8))
def test_kappa_has_the_greatest_m_of_all(size, levels, log_epsilon):
    epsilon = max(10**log_epsilon, 1e-6)
    sets, vectors = assert_spends_at_most(equal(size, levels), epsilon)
    gains = {}
    for kappa in range(size):
        high, low = vectors[kappa + 1 :].sum(), vectors[: kappa + 1].sum()
        odds = Fraction(math.exp(epsilon)) * Fraction(high, low)
        p = odds / (1 + odds)
        ways = math.comb(size - 1, kappa) * (levels - 1) ** (size - 1 - kappa)
        gains[kappa] = (p >= 0.5, float(ways * (p / high - (1 - p) / low)))
    half_is_possible, best = max(gains.values())
    # The calibration aims 3e-9 * max(1, epsilon) low, and log(m) moves by up to that over min(1, epsilon).
    assert sets.gains[0] == pytest.approx(best, rel=1e-8 * max(epsilon, 1 / epsilon))
    assert (sets.p >= 0.5) == half_is_possible


@pytest.mark.parametrize("epsilon", [1e-6, 64, 400, 2000, 1e4])
def test_private_spends_its_epsilon_and_neither_set_is_impossible(epsilon):
    sets = hg.Private(epsilon=epsilon, clip=1).sets
    assert epsilon * 0.99 < sets.epsilon <= epsilon * (1 - 1e-9)
    assert 0.5 <= sets.p < 1
