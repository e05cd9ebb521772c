import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hushgrad as hg
from hushgrad.codecs.local import private
from hushgrad.privacy.sampler import Sampler
from hushgrad.transport.payload import Payload
from support.private_inputs import gaussian, inputs, limit
from support.statistics import FALSE_ALARM, assert_mean

LIMITS = {1: 6.330, 4: 0.4353, 8: 0.1329, 16: 0.04806, 64: 0.008932, 400: 0.001285, 2000: 0.000252}


def reports(codec, update, count):
    # A fixed seed: one in 512 puts two given values in one column, which shrinks that round's mean.
    round_ = hg.Round(codec, hg.Round.open(codec, like=update).layout, bytes(32))
    return np.array([codec.decode(codec.encode(update, round_), round_) for _ in range(count)], float)


@pytest.mark.parametrize("epsilon", LIMITS)
def test_the_error_is_within_five_percent_of_the_limit(epsilon):
    codec, update = hg.Private(epsilon=epsilon, clip=3), 3 * gaussian(1_000_003)
    assert limit(epsilon) == pytest.approx(LIMITS[epsilon], rel=2e-3)
    # Every report has the same length, so at this size one report's error varies by under 0.1%.
    error = np.square(reports(codec, update, 1) - update).sum()
    assert 1 < error / (9 * update.size * LIMITS[epsilon]) < 1.05
    assert error == pytest.approx(codec.expected_error(update.size), rel=0.005)


@pytest.mark.parametrize("size", [100, 512, 700])
def test_the_stated_error_holds_for_small_models(size):
    codec, update = hg.Private(epsilon=8, clip=1), gaussian(size)
    errors = np.square(reports(codec, update, 1500) - update).sum(axis=1)
    assert_mean(errors / codec.expected_error(size), 1, tolerance=0.005)
    assert errors.mean() < 1.05 * size * LIMITS[8]


@pytest.mark.parametrize("update", [pytest.param(update, id=name) for name, update in inputs(4000)])
def test_the_mean_lies_on_the_input(update):
    decoded = reports(hg.Private(epsilon=64, clip=1), update, 2000)
    deviation = np.sqrt(1.1 * LIMITS[64] / (update @ update))
    assert_mean(decoded @ update / (update @ update), 1, deviation=deviation, tolerance=0.002)
    # Nor does it stray sideways: its distance is what the noise alone explains.
    distance = np.square(decoded.mean(axis=0) - update).sum()
    # The model has two rows, and each lands on the other with a random sign: one more degree of freedom.
    crossed = stats.chi2.isf(FALSE_ALARM, 1) * (update @ update)
    assert distance < (1.2 * update.size * 1.05 * LIMITS[64] + crossed) / len(decoded)


@pytest.mark.parametrize("value", [0.0, 0.3, -1.0, 1e30])
def test_a_single_value_is_clipped_and_unbiased(value):
    assert_mean(reports(hg.Private(epsilon=8, clip=1), np.array(value), 3000), np.clip(value, -1, 1))


def test_one_clip_covers_all_tensors():
    codec, update = hg.Private(epsilon=64, clip=2), [np.full(4, 1, np.float32) for _ in range(100)]
    round_ = hg.Round.open(codec, like=update)
    means = [np.mean(codec.decode(codec.encode(update, round_), round_)) for _ in range(200)]
    assert_mean(means, 0.1, deviation=0.01)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_relative_error_is_the_same_at_any_magnitude(scale):
    codec, update = hg.Private(epsilon=16, clip=scale), gaussian(200_000)
    error = np.square(reports(codec, update * np.float32(scale), 1) / scale - update).sum()
    assert error == pytest.approx(hg.Private(16, 1).expected_error(update.size), rel=0.01)


@pytest.mark.parametrize("value", [0.0, 1e-45, 1.0, 1e30])
def test_the_update_reaches_the_report_only_through_the_sampler(value, monkeypatch):
    """With the sampler's answer fixed, every input and seed gives the same bytes."""
    monkeypatch.setattr(private, "fresh_nonce", lambda: b"12345678")
    monkeypatch.setattr(Sampler, "randomise", lambda self, indices: np.ones_like(indices))
    codec, update = hg.Private(epsilon=8, clip=1), np.full(2000, value, np.float32)
    assert (
        codec.encode(update, hg.Round.open(codec, like=update)) == b"\x08\0\0\0" + b"12345678" + b"\xff" * 64
    )


@pytest.mark.parametrize("mask", ["keystream", "orthogonal"])
@pytest.mark.parametrize("epsilon", [0.01, 8, 16])
def test_a_sealed_message_is_185_bytes_whatever_the_data(epsilon, mask, key):
    codec = hg.Private(epsilon=epsilon, clip=1)
    for update in [np.zeros(1), np.zeros(9000), np.full(9000, 1e30), gaussian(300_000)]:
        sender = hg.Sender(codec, to=key.public_key, mask=mask)
        assert len(sender.send(update, hg.Round.open(codec, like=update))) == 185


@given(st.lists(st.integers(0, 1500), min_size=1, max_size=6).filter(sum), st.integers(0, 2**63 - 1))
def test_folding_does_not_depend_on_how_values_are_split_into_tensors(sizes, choice):
    flat = gaussian(sum(sizes))
    mixing = private._mixing(bytes(32), flat.size, 512)

    def folded(update):
        layout = hg.Round.open(hg.Private(8, 1), like=update).layout
        return private._fold(private.Values.of(update, layout), mixing, choice, 1.0)

    (whole, norm), (pieces, _) = folded(flat), folded(np.split(flat, np.cumsum(sizes)[:-1]))
    np.testing.assert_allclose(pieces, whole, atol=1e-7)
    assert norm == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize(("scale", "clip"), [(1, 1), (1e-30, 1e-30), (1e35, 1e-30), (1e20, 1), (1e-3, 7)])
def test_the_fold_is_the_format_s_at_any_length_and_clip(scale, clip):
    update, choice = gaussian(512 * 40 + 7) * np.float32(scale), 0b101101
    mixing = private._mixing(bytes(32), update.size, 512)
    row, column = np.divmod(np.arange(update.size), 512)
    flips = (mixing.signs[row // 8, column] >> row % 8 & 1) + np.bitwise_count(row & choice)
    expected = np.bincount(column + mixing.shifts[row], update.astype(float) * (-1.0) ** flips, 1024)
    values = private.Values.of(update, hg.Round.open(hg.Private(8, 1), like=update).layout)
    folded, norm = private._fold(values, mixing, choice, clip)
    length = np.linalg.norm(update.astype(float))
    np.testing.assert_allclose(folded / norm, expected / length, atol=1e-6)
    assert min(norm, 1) == pytest.approx(min(length / clip, 1), rel=1e-5)


def test_threads_fold_the_same_row(monkeypatch):
    update = gaussian(3_000_001)
    values = private.Values.of(update, hg.Round.open(hg.Private(8, 1), like=update).layout)
    rows = []
    for threads in ("1", "2"):
        monkeypatch.setenv("HUSHGRAD_THREADS", threads)
        rows.append(private._fold(values, private._mixing(bytes(32), update.size, 512), 12345, 1.0)[0])
    np.testing.assert_allclose(*rows, atol=1e-6)


@pytest.mark.parametrize("size", [5, 512 * 23 + 1])
def test_the_sum_is_weighted_and_goes_on_after_a_total(size):
    codec, update = hg.Private(epsilon=8, clip=1), gaussian(size).astype(float)
    round_ = hg.Round.open(codec, like=update)
    running, expected = codec.new_sum(round_.frame), np.zeros(size)
    for weight in (1.0, 0.25, 7.0):
        payload = codec.encode(update, round_)
        running.add(Payload.from_bytes(payload), weight, None)
        expected += weight * codec.decode(payload, round_)
        for _ in range(2):
            np.testing.assert_allclose(running.total(), expected, atol=1e-12)


@given(st.integers(1, 2**22))
def test_the_receiver_keeps_few_blocks_and_few_spare_rows(rows):
    blocks = private._blocks(rows)
    assert len(blocks) <= 4 and rows <= sum(count for _, count in blocks) < 1.125 * rows
    assert all(first % count == 0 for first, count in blocks)
