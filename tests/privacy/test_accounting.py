import math

import mpmath
import numpy as np
import pytest
from prv_accountant import PRVAccountant
from scipy import stats

import hushgrad as hg
from hushgrad.privacy import accounting, sampled
from hushgrad.privacy.accounting import gaussian_delta, least_rung

# Epsilon, delta, rounds, sampling, and the least multiplier by the PLD accountant of dp-accounting 0.7.0.
# That package pins an old attrs, so its answers are stored here. benchmarks/person/noise.py makes them anew.
REFERENCE = [
    (1, 1e-6, 100, 1, 42.24679),
    (3, 1e-6, 1, 1, 1.54386),
    (0.1, 1e-8, 30, 1, 251.60937),
    (8, 1e-5, 1000, 1, 18.98091),
    (3, 1e-6, 600, 1 / 60, 0.98186),
    (1, 1e-6, 100, 0.1, 4.4524),
    (8, 1e-5, 30, 0.3, 1.26543),
    (2, 1e-6, 1, 0.01, 0.645),
    (1, 1e-2, 5, 0.5, 2.28342),
]


@pytest.mark.parametrize(("epsilon", "delta", "rounds", "sampling", "least"), REFERENCE)
def test_the_noise_is_just_above_the_least_that_dp_accounting_allows(epsilon, delta, rounds, sampling, least):
    codec = hg.SecureDP(epsilon=epsilon, delta=delta, rounds=rounds, clip=2.0, sampling=sampling)
    assert 1 <= codec.noise_multiplier / least <= 1.015
    for members in (2, 4, 100):
        # All the shares but one must make up the least noise.
        assert (
            1.02 <= codec.noise_deviation(members) / (2 * least * math.sqrt(members / (members - 1))) <= 1.05
        )


@pytest.mark.parametrize(("epsilon", "mu"), [(1e-6, 3e-7), (1, 0.24), (8, 1.5), (1e4, 136)])
def test_the_formula_keeps_its_digits_at_the_limits(epsilon, mu):
    with mpmath.workdps(60):
        shift = mpmath.mpf(epsilon) / mu
        exact = mpmath.ncdf(mu / 2 - shift) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - shift)
    assert gaussian_delta(epsilon, mu) == pytest.approx(float(exact), rel=1e-6, abs=0)


def test_the_loss_of_an_absent_person_is_the_log_ratio_of_the_densities():
    outputs = np.linspace(-3, 3, 13)
    absent, present = stats.norm(0, 0.8), stats.norm(1, 0.8)
    losses = np.log(absent.pdf(outputs) / (0.7 * absent.pdf(outputs) + 0.3 * present.pdf(outputs)))
    assert np.allclose(sampled._AbsentLoss(0.3, 0.8).cdf(losses).astype(float), absent.sf(outputs))


def test_a_long_run_at_a_small_epsilon_gets_a_fine_grid_whose_fft_is_quick(monkeypatch):
    grids = []

    def measuring(tails):
        grids.append(len(tails))
        return np.full(len(tails) // 2 + 1, np.nan)

    monkeypatch.setattr(sampled, "rfft", measuring)
    sampled.SampledAccountant(0.1, 1e-6, 10_000, 0.01).share_spent(37)
    assert grids == [5 * 2**18]


def test_where_the_accountant_gives_no_answer_sampling_earns_nothing(monkeypatch):
    monkeypatch.setattr(sampled, "_epsilon", lambda *_: math.nan)
    assert least_rung(1.5, 1e-6, 7, 0.1) == least_rung(1.5, 1e-6, 7, 1)


@pytest.mark.parametrize(
    "settings", [(1e-6, 1e-10, 10**6, 1e-6), (100, 1e-10, 10**6, 0.5), (3, 0.1, 10**6, 0.999)]
)
def test_no_settings_make_the_accountant_work_without_end(settings, monkeypatch):
    points = []

    def counting(loss, rounds, delta, reach, step):
        points.append(2 * reach / step)
        return math.inf

    monkeypatch.setattr(sampled, "_epsilon", counting)
    least_rung.__wrapped__(*settings)
    assert sum(points) < 15e6


# Epsilon, delta, rounds, sampling, and the rung that release 0.2.0 gave on x86-64 Linux.
RELEASED = [
    (1, 1e-10, 20_000, 0.01, 1575),
    (100, 1e-10, 1000, 0.5, 438),
    (3, 1e-6, 600, 1 / 60, -10),
    (27, 1e-10, 3, 0.0017, -1027),
    (0.32, 1e-8, 140, 0.31, 2975),
]


@pytest.mark.parametrize("longdouble", [np.longdouble, np.float64])
@pytest.mark.parametrize(("epsilon", "delta", "rounds", "sampling", "rung"), RELEASED)
def test_the_noise_is_as_released_however_wide_longdouble_is(
    epsilon, delta, rounds, sampling, rung, longdouble, monkeypatch
):
    monkeypatch.setattr(np, "longdouble", longdouble)
    assert least_rung.__wrapped__(epsilon, 0.999 * delta, rounds, sampling) == rung


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="the library needs a wide longdouble")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("delta", "rounds", "sampling", "multiplier"),
    [(1e-10, 5000, 0.01, 2), (1e-6, 1, 0.3, 0.7), (0.1, 8, 0.9, 5)],
)
def test_the_bound_is_that_of_the_library_s_own_composition(delta, rounds, sampling, multiplier):
    theirs = PRVAccountant(
        [sampled.PoissonSubsampledGaussianMechanism(sampling, multiplier)], 0.08, 0.002 * delta, [rounds]
    ).compute_epsilon(delta, [rounds])[2]
    ours = 10 * sampled.SampledAccountant(10, delta, rounds, sampling).share_spent(multiplier)
    assert ours == pytest.approx(theirs, rel=1e-5)


def test_the_logarithm_of_the_distribution_function_is_exact_in_both_tails():
    with mpmath.workdps(60):
        for x in [*np.linspace(-45, 8, 213), -29.999, -30.001, -1e3, -1e6]:
            assert accounting.log_ndtr(x) == pytest.approx(
                float(mpmath.log(mpmath.ncdf(x))), rel=2e-14, abs=0
            )
