import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.codecs.local.sqsgd import quantise, sample_coordinates
from hushgrad.codecs.pending import Pending
from hushgrad.model.weights.values import Values
from hushgrad.transport.payload import Payload
from support.statistics import assert_frequencies, assert_mean

# So many levels and so large an epsilon that a report is its input, to four digits.
EXACT = {"epsilon": 1e4, "levels": 65536}


def step(codec, update, residual):
    """One report's coordinates and what it decodes to."""
    round_ = hg.Round.open(codec, like=update)
    payload = codec.pack(
        Values.of(update, round_.layout), round_.frame, None if residual is None else Pending(residual), None
    )
    chosen, _ = sample_coordinates(round_, payload.hidden, min(codec.coordinates, round_.layout.size))
    return chosen, codec.decode(bytes(payload), round_)


def test_the_update_is_clipped_once_over_all_tensors():
    update = {
        "a": np.array([[30.0, 0.0], [0.0, 0.0]]).T,
        "empty": np.zeros(0),
        "b": np.array(-40.0, np.float16),
    }
    _, decoded = step(hg.SqSGD(clip=2, **EXACT), update, None)
    np.testing.assert_allclose(decoded["a"], [[1.2, 0], [0, 0]], atol=1e-3)
    assert decoded["b"] == pytest.approx(-1.6, abs=2e-3)


def test_a_transposed_tensor_is_read_in_index_order():
    update = np.arange(12, dtype=np.float32).reshape(3, 4).T / 30
    _, decoded = step(hg.SqSGD(clip=1, **EXACT), update, None)
    np.testing.assert_allclose(decoded, update, atol=2e-4)


def test_coordinates_are_distinct_and_every_subset_is_equally_likely():
    round_ = hg.Round.open(hg.SqSGD(8, 1), like=np.zeros(6))
    subsets = [sum(1 << sample_coordinates(round_, b"%8d" % nonce, 3)[0]) for nonce in range(6000)]
    chances = [(subset.bit_count() == 3) / 20 for subset in range(64)]
    assert_frequencies(np.bincount(subsets, minlength=64), chances)


@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, 2), (0, 0.25), (3, 0)])
def test_the_residual_follows_both_correction_factors(alpha, beta):
    codec, generator = (
        hg.SqSGD(clip=1, coordinates=12, alpha=alpha, beta=beta, **EXACT),
        np.random.default_rng(0),
    )
    residual, expected = np.zeros(30, np.float32), np.zeros(30)
    for length in [0.1, 5, 0.5, 1e30, 1e-30, 2]:
        update = (length * generator.standard_normal(30) / np.sqrt(30)).astype(np.float32)
        chosen, decoded = step(codec, update, residual)
        clipped = update / max(np.linalg.norm(update.astype(float)), 1)
        sent = np.zeros(30)
        sent[chosen] = beta * clipped[chosen] + expected[chosen]
        expected += alpha * clipped
        expected[chosen] = 0
        np.testing.assert_allclose(decoded, sent / max(np.linalg.norm(sent), 1), atol=2e-4)
        np.testing.assert_allclose(residual, expected, atol=1e-6)


def test_a_large_residual_is_clipped_again_and_stays_finite():
    codec, residual = hg.SqSGD(clip=1e36, coordinates=4, alpha=1000, **EXACT), np.zeros(16, np.float32)
    for _ in range(3):
        _, decoded = step(codec, np.full(16, 1e36), residual)
    assert np.linalg.norm(decoded) == pytest.approx(1e36, rel=1e-3) and np.isfinite(residual).all()


@pytest.mark.parametrize(
    ("value", "chances"),
    [(-1, [1, 0, 0, 0, 0]), (0.125, [0, 0, 0.75, 0.25, 0]), (0.5, [0, 0, 0, 1, 0]), (1, [0, 0, 0, 0, 1])],
)
def test_rounding_picks_a_neighbouring_level_without_bias(value, chances):
    assert_frequencies(np.bincount(quantise(np.full(20_000, float(value)), 5), minlength=5), chances)


@pytest.mark.parametrize(("size", "levels", "epsilon"), [(4, 2, 1), (6, 3, 2), (1, 16, 2), (40, 16, 60)])
def test_normalised_reports_are_unbiased_with_the_stated_error(size, levels, epsilon):
    codec = hg.SqSGD(epsilon=epsilon, clip=2, levels=levels)
    update = np.random.default_rng(size).standard_normal(size)
    update *= 2 / np.linalg.norm(update)
    round_ = hg.Round.open(codec, like=update)
    decoded = np.array([codec.decode(codec.encode(update, round_), round_) for _ in range(5000)])
    assert_mean(decoded, update)
    assert_mean(np.square(decoded - update).sum(axis=1) / codec.expected_error(size), 1, tolerance=0.05)


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from(["keystream", "orthogonal"]))
def test_any_size_goes_through_either_mask(key, size, coordinates, mask):
    codec, update = hg.SqSGD(clip=1, coordinates=coordinates, **EXACT), np.linspace(0.05, 0.15, size)
    round_ = hg.Round.open(codec, like=update)
    receiver = hg.Receiver(round_, key)
    receiver.add(hg.Sender(codec, to=key.public_key, mask=mask).send(update, round_), weight=3)
    [sent] = receiver.mean().nonzero()
    assert sent.size == min(size, coordinates)
    np.testing.assert_allclose(receiver.mean()[sent], update[sent], atol=2e-4)


def test_a_refused_update_leaves_the_residual_and_the_sender_stops_at_its_budget(key):
    codec, update = hg.SqSGD(epsilon=400, clip=1), {"good": np.ones(500), "bad": np.ones(3)}
    residual = np.ones(503, np.float32)
    with pytest.raises(hg.UpdateError, match="'bad'"):
        step(codec, update | {"bad": np.array([0, np.nan, 0])}, residual)
    assert (residual == 1).all()
    sender = hg.Sender(codec, to=key.public_key, budget=1000, state=hg.Memory())
    for _ in range(2):
        sender.send(update, hg.Round.open(codec, like=update))
    with pytest.raises(hg.BudgetExceeded):
        sender.send(update, hg.Round.open(codec, like=update))
    assert sender.spent == 800


def test_the_default_report_is_136_bytes():
    codec, update = hg.SqSGD(epsilon=400, clip=1), np.zeros(10_000)
    assert sum(map(len, Payload.from_bytes(codec.encode(update, hg.Round.open(codec, like=update))))) == 136


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        *(("levels", value) for value in (1, 2.5, 65537, "16", None)),
        *(("coordinates", value) for value in (0, True, 10**400)),
        *((factor, value) for factor in ("alpha", "beta") for value in (-1, np.nan, np.inf)),
        *((name, value) for name in ("epsilon", "clip") for value in (0, -1, np.nan, np.inf)),
    ],
)
def test_bad_settings_are_named(setting, value):
    with pytest.raises(ValueError, match=setting):
        hg.SqSGD(**{"epsilon": 8, "clip": 1, setting: value})
