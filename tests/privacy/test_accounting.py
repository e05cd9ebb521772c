import math

import mpmath
import numpy as np
import pytest
from prv_accountant.discretisers import CellCentred
from scipy import stats

import hushgrad as hg
from hushgrad.privacy import sampled
from hushgrad.privacy.accounting import gaussian_delta, least_rung

# Epsilon, delta, rounds, sampling, and the least multiplier by the PLD accountant of dp-accounting 0.7.0.
# That package pins an old attrs, so its answers are stored here. benchmarks/person_noise.py makes them anew.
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

    def measuring(_, loss, domain):
        grids.append(len(domain))
        raise RuntimeError

    monkeypatch.setattr(CellCentred, "discretise", measuring)
    sampled.SampledAccountant(0.1, 1e-6, 10_000, 0.01).share_spent(37)
    assert grids == [5 * 2**18]


def test_where_the_accountant_gives_no_answer_sampling_earns_nothing(monkeypatch):
    def failing(*_):
        raise RuntimeError

    monkeypatch.setattr(sampled, "PRVAccountant", failing)
    assert least_rung(1.5, 1e-6, 7, 0.1) == least_rung(1.5, 1e-6, 7, 1)


@pytest.mark.parametrize(
    "settings", [(1e-6, 1e-10, 10**6, 1e-6), (100, 1e-10, 10**6, 0.5), (3, 0.1, 10**6, 0.999)]
)
def test_no_settings_make_the_accountant_work_without_end(settings, monkeypatch):
    points = []

    def counting(losses, error, delta_error, rounds):
        reach = sampled.compute_safe_domain_size(losses, rounds, error, delta_error)
        points.append(2 * reach * math.sqrt(rounds[0] / 2 * math.log(12 / delta_error)) / error)
        raise RuntimeError

    monkeypatch.setattr(sampled, "PRVAccountant", counting)
    least_rung.__wrapped__(*settings)
    assert sum(points) < 15e6
