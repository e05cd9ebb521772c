import math
import struct
import zlib
from dataclasses import replace

import mpmath
import numpy as np
import pytest
import torch
from scipy import stats

import hushgrad as hg
from hushgrad.base.streams import public_bytes
from hushgrad.codecs.secure import dp
from hushgrad.codecs.secure.base import GroupFrame
from hushgrad.model.gradients.per_person import Outer
from hushgrad.model.weights.layout import Layout
from support.groups import Consortium
from support.statistics import FALSE_ALARM, assert_frequencies, assert_mean

NOBODY = hg.PerPerson([])


def alike(people, left, right):
    """People who all contribute the outer product of two vectors."""

    def draw(drawn):
        return [{"matrix": Outer(*(np.broadcast_to(f, (len(drawn), len(f))) for f in (left, right)))}]

    return hg.PerPerson(people, draw)


def assert_deviation(noise, deviation):
    chance = stats.chi2.cdf(np.sum(np.square(noise / deviation, dtype=float)), noise.size)
    assert FALSE_ALARM / 2 < chance < 1 - FALSE_ALARM / 2, f"{noise.std()} is not {deviation}"


@pytest.mark.parametrize(
    ("members", "quorum", "present"), [(2, None, 2), (10, None, 10), (6, 3, 3), (6, 3, 5)]
)
def test_all_the_shares_of_a_quorum_but_one_make_up_the_noise(members, quorum, present):
    codec = hg.SecureDP(epsilon=1, rounds=100, clip=0.5)
    sites = Consortium(codec, members, keepers=1 if quorum else 0, quorum=quorum)
    round_ = sites.open(np.zeros(100_000))
    least = 42.24679 * 0.5 * math.sqrt(present / ((quorum or members) - 1))
    for _ in range(2):
        receiver = sites.play(round_, [NOBODY] * present)
        assert_deviation(receiver.total(), codec.noise_deviation(present, quorum))
        assert least < receiver.total().std() < 1.05 * least
        round_ = receiver.next_round(None)


def test_the_total_is_the_clipped_sum_and_the_mean_divides_by_a_noisy_count():
    codec = hg.SecureDP(epsilon=3, rounds=200, clip=2.0)
    sites, totals, counts = Consortium(codec, 3), [], []
    updates = [hg.PerPerson(np.tile(row, (2000, 1))) for row in ([2.0, 0], [-30.0, 40.0])]
    round_ = sites.open(np.zeros(2))
    for _ in range(200):
        receiver = sites.play(round_, [*updates, np.array([0, 1e30])])
        assert np.allclose(receiver.mean(), receiver.total() / receiver.weight)
        totals.append(receiver.total() - [4000 - 2400, 3200 + 2])
        counts.append(receiver.weight - 4001)
        round_ = receiver.next_round(None)
    assert_mean(np.column_stack([totals, counts]), 0)
    assert_deviation(np.array(counts), 5 * codec.noise_deviation(3) / 2)


def test_the_sender_draws_a_fresh_sample_and_an_empty_one_still_sends():
    sites, samples = Consortium(hg.SecureDP(epsilon=1, rounds=100, clip=1, sampling=0.1), 2), []
    update = hg.PerPerson(50, lambda drawn: samples.append(drawn) or np.ones((len(drawn), 1)))
    round_ = sites.open(np.zeros(1))
    for _ in range(100):
        receiver = sites.play(round_, [update, hg.PerPerson(0, pytest.fail)])
        assert receiver.weight >= 1
        round_ = receiver.next_round(None)
    taken = sum(map(len, samples))
    assert_frequencies([taken, 5000 - taken], [0.1, 0.9])
    assert len({tuple(sample) for sample in samples}) > 70


def test_a_round_that_spends_more_has_less_noise_and_leaves_fewer_rounds():
    codec = hg.SecureDP(epsilon=1, rounds=10, clip=1)
    sites = Consortium(replace(codec, spend=9, clip=6), 2)
    receiver = sites.play(sites.open(np.zeros(20_000)), [NOBODY] * 2)
    assert_deviation(receiver.total(), codec.noise_deviation(2) * 6 / 3)
    sites.codec = codec
    sites.senders = [sites.sender(index) for index in range(2)]
    receiver = sites.play(sites.open(np.zeros(3), after=receiver.succession()), [NOBODY] * 2)
    with pytest.raises(hg.BudgetExceeded):
        sites.play(receiver.next_round(None), [NOBODY] * 2)
    assert sites.senders[0].spent == 1


@pytest.mark.parametrize(("shape", "people"), [((2, 3), 1_000_000), ((23, 23), 100_000)])
def test_a_large_site_whose_people_all_count_in_one_bin_is_not_cut_off(shape, people):
    codec = hg.SecureDP(epsilon=8, rounds=3, clip=1)
    sites, (left, right) = Consortium(codec, 10), (np.eye(length, dtype="f")[1] for length in shape)
    round_ = sites.open({"matrix": np.zeros(shape)})
    for _ in range(3):
        receiver = sites.play(round_, [alike(people, left, right)] + [NOBODY] * 9)
        error = receiver.total()["matrix"] - people * np.outer(left, right)
        assert np.abs(error).max() < 7 * codec.noise_deviation(10)
        round_ = receiver.next_round(None)


def test_a_sum_that_was_cut_off_is_refused_and_the_next_round_holds_it():
    sites, unit = Consortium(hg.SecureDP(epsilon=8, rounds=3, clip=1), 2), np.full(25, 0.2)
    receiver = sites.play(sites.open({"matrix": np.zeros((25, 25))}), [NOBODY] * 2)
    crowd = [alike(20_000, unit, unit), NOBODY]
    receiver = sites.play(receiver.next_round(None), crowd)
    with pytest.raises(hg.MessageError, match="too large for this round's words"):
        receiver.mean()
    assert np.allclose(sites.play(receiver.next_round(None), crowd).mean()["matrix"], 0.04, rtol=0.02)


def test_a_large_member_that_was_absent_is_not_cut_off_on_its_return():
    sites = Consortium(hg.SecureDP(epsilon=8, rounds=3, clip=1), 3, keepers=1, quorum=2)
    unit = np.full(25, 0.2)
    receiver = sites.play(sites.open({"matrix": np.zeros((25, 25))}), [NOBODY] * 2)
    receiver = sites.play(receiver.next_round(None), [NOBODY, NOBODY, alike(20_000, unit, unit)])
    assert np.allclose(receiver.mean()["matrix"], 0.04, rtol=0.03)


@pytest.mark.parametrize(("people", "most_bits"), [([6000] * 10, 10), ([51_000] + [1000] * 9, 13)])
def test_words_narrow_under_sampling_as_far_as_the_largest_site_allows(people, most_bits):
    """Everyone's contribution is the same and fills the clip, which is the worst case."""
    codec = hg.SecureDP(epsilon=3, rounds=600, clip=1, sampling=1 / 60)
    sites, left, right = Consortium(codec, 10), np.full(100, 0.1), np.full(256, 1 / 16)
    round_, bits, errors = sites.open({"matrix": np.zeros((100, 256))}), [], []
    for _ in range(30):
        receiver = sites.play(round_, [alike(each, left, right) for each in people])
        errors.append(receiver.total()["matrix"].std() / codec.noise_deviation(10))
        bits.append(round_.lanes[0].bits)
        round_ = receiver.next_round(None)
    # The mean is about 1.005. The worst round of 3,000 simulated runs had 1.10.
    assert np.mean(errors) < 1.04 and max(errors) < 1.12
    assert max(bits[20:]) <= most_bits


@pytest.mark.parametrize(("cut", "change"), [(0, -1), (0.009, -1), (0.011, 0), (0.099, 0), (0.101, 1)])
def test_under_sampling_the_range_stops_narrowing_before_the_cut_does_harm(cut, change):
    """The cut is a share of the noise's norm, beyond the 7 deviations that its own noise may explain."""
    codec, reach = hg.SecureDP(epsilon=3, rounds=600, clip=1, sampling=1 / 60), 4.0
    frame = GroupFrame(Layout.of(np.zeros(10**6)), bytes(32), struct.pack("<d", reach), 10, 10)
    scheme, noise = codec.scheme(frame), codec._noise(10, 10, 10**6)
    tallies = [0.2 * 1000 / noise.step, (7 + 1000 * cut) * noise.in_sum(10) / noise.step, 10 * scheme._stamp]
    [stated] = struct.unpack("<d", scheme.next_parameters([None, np.rint(tallies).astype(int)], 10))
    assert np.sign(stated - reach) == change


@pytest.mark.parametrize("reach", [5e-324, 1e-3, 2.0**28])
def test_no_range_that_a_receiver_states_lessens_the_noise(reach):
    codec = hg.SecureDP(epsilon=1, rounds=5, clip=1)
    sites = Consortium(codec, 2)
    round_ = replace(sites.open(np.zeros(20_000)), parameters=struct.pack("<d", reach))
    assert_deviation(sites.play(round_, [NOBODY] * 2).total(), codec.noise_deviation(2))


@pytest.mark.parametrize("parameters", [b"x", *(struct.pack("<d", bad) for bad in (0, -1, math.nan, 1e9))])
def test_a_range_that_makes_no_sense_is_refused(parameters):
    round_ = Consortium(hg.SecureDP(epsilon=1, rounds=5, clip=1)).open(np.zeros(3))
    with pytest.raises(ValueError, match="no valid range"):
        replace(round_, parameters=parameters)


def test_the_words_mean_what_the_page_says():
    codec, seed = hg.SecureDP(epsilon=1, rounds=100, clip=2), bytes(range(32))
    scheme = codec.scheme(GroupFrame(Layout.of(np.zeros(7)), seed, struct.pack("<d", 1000), 4, 3))
    step = 2 ** (2766 / 512) * (math.hypot(1, 0.2) + 1e-4) / (3 * math.sqrt(2))
    assert 2**8 <= 4 * (1000 / step + 0.5) + 7 * 3 * 2 < 2**9 and scheme.lanes == ((8, 10), (3, 64))
    words = np.array([5, -3, 0, 9, 1, -7, 2, 4], np.int16)
    total, count = scheme.decode([words, np.array([50, 0, 3 * zlib.crc32(b"2766 3")])], 3)
    cosines = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
    cosines[0] /= math.sqrt(2)
    signs = np.where(public_bytes(seed, b"secure-dp rotation", 8) >= 128, -1, 1)
    assert np.allclose(total, (2 * step * signs * (words @ cosines))[:7], rtol=1e-12)
    assert count == pytest.approx(50 * step / 0.2)


def test_members_whose_accountants_differ_give_an_error(monkeypatch):
    sites = Consortium(hg.SecureDP(epsilon=1, rounds=5, clip=1), 2)
    round_ = sites.open(np.zeros(3))
    receiver = sites.collect(round_, {0: NOBODY})
    monkeypatch.setattr(dp.SecureDP, "_rung", sites.codec._rung + 1)
    for codec in (sites.codec, hg.Round.from_bytes(bytes(round_)).codec):
        vars(codec).pop("_rung", None)
    receiver.add(sites.senders[1].send(NOBODY, hg.Round.from_bytes(bytes(round_))))
    with pytest.raises(hg.MessageError, match="different noise"):
        receiver.mean()


@pytest.mark.parametrize(("steps", "centres"), [(1, (0.0, 0.0)), (1, (0.3, 0.45)), (2, (0.3, 0.45))])
def test_two_rounded_shares_are_as_close_to_one_gaussian_as_the_proof_says(steps, centres):
    with mpmath.workdps(40):
        span, wide = range(-14 * steps, 14 * steps + 1), steps * mpmath.sqrt(2)
        first, second = (
            {j: mpmath.ncdf(j + 0.5, c, steps) - mpmath.ncdf(j - 0.5, c, steps) for j in span}
            for c in centres
        )

        def integrated_cdf(at):
            at = (at - mpmath.fsum(centres)) / wide
            return wide * (at * mpmath.ncdf(at) + mpmath.npdf(at))

        def gap(total):
            ideal = integrated_cdf(total + 1) - 2 * integrated_cdf(total) + integrated_cdf(total - 1)
            return abs(ideal - sum(first[j] * second.get(total - j, 0) for j in span))

        assert sum(map(gap, span)) / 2 < 2 * math.exp(-((math.pi * steps) ** 2))


@pytest.mark.parametrize("epsilon", [1, 60, 1e4])
def test_the_steps_are_fine_enough_for_rounding_to_cost_a_thousandth_of_delta(epsilon):
    codec = hg.SecureDP(epsilon=epsilon, delta=1e-12, rounds=10**6, clip=1)
    steps = codec._noise(members=1000, quorum=1000, values=10**9).steps
    distance = 2 * mpmath.exp(-((mpmath.pi * steps) ** 2)) * 1000 * 10**9 * 10**6
    assert steps >= 3 and (1 + mpmath.exp(epsilon)) * distance < 1e-15


def test_a_group_whose_sum_could_wrap_is_refused():
    frame = GroupFrame(Layout.of(np.zeros(3)), bytes(32), b"", 10**5, 10**5)
    with pytest.raises(ValueError, match="would not fit 64 bits"):
        hg.SecureDP(epsilon=1e4, rounds=1, clip=1).scheme(frame)


def test_batch_norm_statistics_are_refused_by_name():
    with pytest.raises(ValueError, match="'running_mean' must travel exactly"):
        Consortium(hg.SecureDP(epsilon=1, rounds=5, clip=1)).open(torch.nn.BatchNorm1d(2).state_dict())


@pytest.mark.parametrize(
    "bad",
    [
        {"epsilon": math.nan},
        {"delta": 0},
        {"rounds": 2.5},
        {"rounds": 10**30},
        {"clip": 0},
        {"sampling": 0},
        {"spend": 11},
        {"spend": True},
        {"spend": 2, "sampling": 0.5},
        {"delta": 1e-12, "sampling": 0.5},
    ],
    ids=str,
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        hg.SecureDP(**{"epsilon": 1, "rounds": 10, "clip": 1} | bad)
