import os
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import hushgrad as hg
from hushgrad.privacy import draws
from hushgrad.privacy.sampler import Sampler
from hushgrad.privacy.two_sets import ReportSpace, calibrate
from support.statistics import FALSE_ALARM, assert_frequencies, assert_mean
from support.two_sets import probabilities, vectors_by_agreement


@pytest.mark.parametrize(
    ("space", "epsilon", "given"),
    [
        (ReportSpace(2, (1,), (4,)), 1, [0, 1, 1, 0]),
        (ReportSpace(4, (1,), (3,)), 2, [3, 0, 2]),
        (ReportSpace(2, (1, 3, 5), (3, 2, 1)), 1.5, [1, 0, 0, 1, 1, 0]),
    ],
)
def test_real_frequencies_match_the_listed_probabilities(space, epsilon, given):
    sets = calibrate(space, epsilon)
    sampler, shape = Sampler(sets), (space.levels,) * space.size
    reports = np.array([sampler.randomise(np.array(given)) for _ in range(20_000)])
    counts = np.bincount(np.ravel_multi_index(reports.T, shape), minlength=np.prod(shape))
    assert_frequencies(counts, probabilities(sets, given))


@pytest.mark.parametrize(
    "sets", [hg.Private(8, 1).sets, hg.SqSGD(400, 1).sets(256)], ids=["private", "sqsgd"]
)
def test_agreements_have_the_exact_distribution_at_real_sizes(sets):
    vectors, sampler = vectors_by_agreement(sets.space), Sampler(sets)
    low, high = vectors[: sets.kappa + 1], vectors[sets.kappa + 1 :]
    chances = np.concatenate([low * (1 - sets.p) / low.sum(), high * sets.p / high.sum()]).astype(float)
    patterns = np.array([sampler.pattern() for _ in range(6000)])
    agreements = patterns @ np.repeat(sets.space.weights, sets.space.counts)
    # Ten bins of about equal chance see far smaller faults than one bin for each agreement.
    bins = np.minimum(10 * chances.cumsum(), 9).astype(int)
    assert_frequencies(np.bincount(bins[agreements], minlength=10), np.bincount(bins, chances, 10))
    gains = np.repeat(sets.gains, sets.space.counts)
    assert_mean(patterns, gains + (1 - gains) / sets.space.levels)


@pytest.mark.parametrize("epsilon", [400, 2000])
def test_both_sets_are_drawn_from_at_a_large_epsilon(epsilon, monkeypatch):
    sets = hg.Private(epsilon, 1).sets
    weights, exact = np.repeat(sets.space.weights, sets.space.counts), sets.p.as_integer_ratio()
    for high in (True, False):
        monkeypatch.setattr(
            "hushgrad.privacy.sampler.happens",
            lambda *chance, high=high: high if chance == exact else draws.happens(*chance),
        )
        assert (Sampler(sets).pattern() @ weights > sets.kappa) == high


@pytest.mark.parametrize("excess", [0, 1, 37])
def test_a_try_is_kept_with_exactly_its_chance(excess, monkeypatch):
    sets = hg.Private(8, 1).sets
    monkeypatch.setattr("hushgrad.privacy.sampler.happens", Fraction)
    assert Sampler(sets)._keeps(excess) == 1 / sets.tilt**excess


def test_a_coin_finer_than_sixteen_bits_keeps_its_chance(monkeypatch):
    monkeypatch.setattr(draws, "random_bytes", lambda count: np.full(count // 2, 5, np.uint16))
    heads = draws.Coins([Fraction(5, 2**16) + Fraction(1, 3 * 2**16)], [3000]).toss(3).sum()
    assert_frequencies([heads, 9000 - heads], [1 / 3, 2 / 3])


def test_integers_are_uniform_where_the_bound_does_not_divide_the_word():
    bound = 3 * 2**30
    assert_frequencies(np.bincount(draws.integers_below(bound, 30_000) >> 30), [1 / 3] * 3)


def test_the_statistical_checks_can_fail():
    with pytest.raises(AssertionError):
        assert_frequencies([5300, 4700], [0.5, 0.5])
    with pytest.raises(AssertionError):
        assert_mean([0, 2] * 5000, 1 + 1.1 * stats.norm.isf(FALSE_ALARM / 2) / 100)


@pytest.mark.parametrize("codec", [hg.Private(8, 1), hg.SqSGD(8, 1)], ids=lambda codec: codec.name)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_reports_differ_after_seeding_and_forking(codec, monkeypatch):
    monkeypatch.setattr(f"hushgrad.codecs.local.{codec.name}.fresh_nonce", lambda: bytes(8))
    update = np.ones(300, np.float32)
    round_ = hg.Round.open(codec, like=update)

    def report():
        np.random.seed(0)
        return codec.encode(update, round_)

    first, (read, write) = report(), os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(write, report())
        finally:
            os._exit(0)
    os.close(write)
    with open(read, "rb") as pipe:  # noqa: PTH123
        forked = pipe.read()
    os.waitpid(child, 0)
    assert len(forked) == len(first) and len({first, forked, report()}) == 3
