import mpmath
import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtri

from hushgrad.privacy import gaussian
from hushgrad.privacy.draws import poisson_sample
from support.statistics import assert_frequencies


def assert_rounded_gaussian(samples, centre, deviation, reach):
    edges = np.arange(-reach, reach) + 0.5
    chances = np.diff([0, *stats.norm.cdf(edges, centre, deviation), 1])
    assert_frequencies(np.bincount(np.clip(samples, -reach, reach) + reach, minlength=len(chances)), chances)


@pytest.mark.parametrize("whole", [0, -(2**50)])
def test_the_samples_are_a_rounded_gaussian_even_about_a_huge_centre(whole):
    samples = gaussian.rounded_gaussian(np.full(2_000_000, whole + 0.25), 3.0)
    assert_rounded_gaussian(samples - whole, 0.25, 3, 16)


def test_the_slow_path_alone_gives_the_same_distribution():
    samples = [gaussian.settled(0.3, 1.0, 0, guess=2, bits=0) for _ in range(600)]
    assert_rounded_gaussian(np.array(samples), 0.3, 1, 2)


def leading_bits(monkeypatch, leading):
    monkeypatch.setattr(
        gaussian, "random_bytes", lambda count: np.full(count // 8, leading << 12, np.uint64).view(np.uint8)
    )


def test_first_bits_that_straddle_an_edge_are_split_in_proportion(monkeypatch):
    with mpmath.workprec(200):
        edge = mpmath.ncdf(2.5, 0.1, 3) * 2**52
        leading, below = int(edge), float(mpmath.frac(edge))
    leading_bits(monkeypatch, leading)
    assert 0.1 < below < 0.9
    assert_frequencies(np.bincount(gaussian.rounded_gaussian(np.full(400, 0.1), 3.0) - 2), [below, 1 - below])


def test_the_tail_goes_on_past_what_the_first_bits_can_reach(monkeypatch):
    leading_bits(monkeypatch, 0)
    samples = gaussian.rounded_gaussian(np.zeros(300), 3.0)
    beyond = stats.norm.cdf(-25.5 / 3) * 2**52
    assert_frequencies([(samples <= -26).sum(), (samples > -26).sum()], [beyond, 1 - beyond])
    assert samples.max() == -24 and samples.min() < -25


def test_scipys_quantile_is_far_more_precise_than_the_fast_path_assumes():
    chances = np.concatenate([np.geomspace(1e-7, 0.5, 150), 1 - np.geomspace(1e-7, 0.5, 150)])
    with mpmath.workdps(40):
        exact = [float(mpmath.sqrt(2) * mpmath.erfinv(2 * mpmath.mpf(chance) - 1)) for chance in chances]
    assert np.abs(ndtri(chances) - exact).max() < 1e-14


def test_a_poisson_sample_takes_each_index_independently():
    subsets = [(1 << poisson_sample(3, 0.3)).sum() for _ in range(8000)]
    chances = [0.3 ** subset.bit_count() * 0.7 ** (3 - subset.bit_count()) for subset in range(8)]
    assert_frequencies(np.bincount(subsets, minlength=8), chances)
    assert poisson_sample(0, 0.3).size == 0 and poisson_sample(3, 1).tolist() == [0, 1, 2]
