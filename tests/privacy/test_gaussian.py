import mpmath
import numpy as np
import pytest
from scipy import stats

from hushgrad.privacy import draws, gaussian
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
    monkeypatch.setattr(gaussian, "random_bytes", lambda count: np.full(count // 4, leading, np.uint32))


@pytest.mark.parametrize("deviation", [0.05, 3.0, 32.0])
def test_floating_point_settles_a_value_only_if_all_later_bits_would_agree(deviation, monkeypatch):
    random = np.random.default_rng(0)
    centres = random.uniform(-2, 2, 6000)
    # At random, beside the edges between integers, and beside the ends of the bins.
    edges = stats.norm.cdf(np.rint(random.uniform(-6, 6, 2000) * deviation) + 0.5, centres[:2000], deviation)
    near = np.concatenate([edges, random.random(2000), random.integers(1025, size=2000) / 1024])
    leading = (np.floor(near * 2**32) + random.integers(-2, 3, 6000)).clip(0, 2**32 - 1)
    leading_bits(monkeypatch, leading.astype(np.uint32))
    monkeypatch.setattr(gaussian, "settled", lambda *_: 999)
    found = gaussian.rounded_gaussian(centres, deviation)
    low, high = (np.rint(stats.norm.ppf((leading + end) / 2**32, centres, deviation)) for end in (0, 1))
    sure = found != 999
    assert (found[sure] == low[sure]).all() and (found[sure] == high[sure]).all()
    assert sure[2000:4000].all() and (low != high).sum() > 100


def test_first_bits_that_straddle_an_edge_are_split_in_proportion(monkeypatch):
    with mpmath.workprec(200):
        edge = mpmath.ncdf(2.5, 0.1, 3) * 2**32
        leading, below = int(edge), float(mpmath.frac(edge))
    leading_bits(monkeypatch, leading)
    assert 0.1 < below < 0.9
    assert_frequencies(np.bincount(gaussian.rounded_gaussian(np.full(400, 0.1), 3.0) - 2), [below, 1 - below])


@pytest.mark.parametrize(("leading", "side"), [(0, -1), (2**32 - 1, 1)])
def test_the_tail_goes_on_past_what_the_first_bits_can_reach(leading, side, monkeypatch):
    leading_bits(monkeypatch, leading)
    samples = side * gaussian.rounded_gaussian(np.zeros(150), 3.0)
    beyond = stats.norm.sf(19.5 / 3) * 2**32
    assert_frequencies([(samples >= 20).sum(), (samples < 20).sum()], [beyond, 1 - beyond])
    assert samples.min() == 19 < samples.max()


def test_quantiles_and_edges_are_far_more_precise_than_the_fast_path_assumes():
    with mpmath.workdps(40):
        for place, quantile in enumerate(gaussian._QUANTILES[1:-1], 1):
            assert abs(mpmath.ncdf(quantile) - place / 1024) < 1e-14 * mpmath.npdf(quantile)
        for edge in np.linspace(-9, 9, 500):
            assert abs(gaussian._share_below(edge) - mpmath.ncdf(edge) * 2**32) < 1e-5


def test_a_draw_that_ties_with_the_chance_is_settled_by_the_rest_of_it(monkeypatch):
    monkeypatch.setattr(draws, "random_bytes", lambda count: np.tile(np.uint16([4, 5, 6]), count // 6))
    below, tied, above = np.bincount(poisson_sample(6000, 5.25 / 2**16) % 3, minlength=3)
    assert (below, above) == (2000, 0)
    assert_frequencies([tied, 2000 - tied], [0.25, 0.75])


def test_a_poisson_sample_takes_each_index_independently():
    subsets = [(1 << poisson_sample(3, 0.3)).sum() for _ in range(8000)]
    chances = [0.3 ** subset.bit_count() * 0.7 ** (3 - subset.bit_count()) for subset in range(8)]
    assert_frequencies(np.bincount(subsets, minlength=8), chances)
    assert poisson_sample(0, 0.3).size == 0 and poisson_sample(3, 1).tolist() == [0, 1, 2]
