"""No part of an update is left behind while there are bytes that would lower the error more."""

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.codecs.multilevel import encoder
from support.mixtures import mixture, outcome

MASKED = pytest.mark.parametrize("masked", [False, True], ids=["keystream", "orthogonal"])


def two_class_model():
    row = 0.01 * np.random.default_rng(0).standard_normal(553, np.float32)
    return {"weight": np.stack([row, -row]), "bias": np.float32([1, -1])}


def lone_spikes():
    update = {"weight": np.zeros((200, 784), np.float32), "bias": np.zeros(200, np.float32)}
    update["weight"][56, 267], update["bias"][3] = 1, 0.25
    return update


def small_integers(seed=0):
    random = np.random.default_rng(seed)
    return {
        "weight": np.float32(random.integers(-2, 3, (384, 54))),
        "bias": np.float32(random.normal(size=8)),
    }


def tiny_beside_large():
    return {"weight": 1e-9 * small_integers()["weight"], "bias": np.float32([1e6, -3e6])}


def through(update, bits):
    codec = hg.Multilevel(bits)
    round_ = hg.Round.open(codec, like=update)
    return codec.decode(codec.encode(update, round_), round_)


def error(decoded, true):
    return np.square(decoded - true).sum() / np.square(true).sum()


def test_a_two_class_models_bias_arrives():
    update = two_class_model()
    decoded = through(update, 1)
    np.testing.assert_allclose(decoded["bias"], [1, -1], atol=0.01)
    assert error(decoded["weight"], update["weight"]) < 0.5


@pytest.mark.parametrize("make", [lone_spikes, tiny_beside_large])
def test_with_bytes_to_spare_every_tensor_arrives(make):
    update = make()
    for name, decoded in through(update, 8).items():
        assert error(decoded, update[name]) < 1e-3


@pytest.mark.parametrize("seed", range(40))
def test_a_matrix_of_small_integers_gets_its_share(seed):
    result = outcome(list(small_integers(seed).values()), 0.3)
    assert result.error < 0.9 < result.used / result.budget


@MASKED
def test_a_budget_between_two_steps_sizes_is_used(masked):
    """One step sends 1 and 2 alike, for an error of 0.1. The next, which tells them apart, takes 2.3 bits."""
    result = outcome([small_integers()["weight"]], 2, masked)
    assert result.used > 0.9 * result.budget
    assert result.error < 0.09


CASES = pytest.mark.parametrize("make, bits", [(two_class_model, 1), (lone_spikes, 8), (small_integers, 0.3)])


@CASES
def test_a_repeated_update_arrives_in_the_end(make, bits, key):
    codec, update, rounds = hg.Multilevel(bits), make(), 100
    sender, total = hg.Sender(codec, to=key.public_key), dict.fromkeys(update, 0.0)
    for _ in range(rounds):
        round_ = hg.Round.open(codec, like=update)
        receiver = hg.Receiver(round_, key)
        receiver.add(sender.send(update, round_))
        total = {name: total[name] + mean for name, mean in receiver.mean().items()}
    for name, tensor in update.items():
        assert error(total[name] / rounds, tensor) < 0.03


@CASES
def test_a_broadcast_reaches_the_servers_weights(make, bits):
    weights = make()
    broadcaster = hg.Broadcaster(hg.Multilevel(bits), {name: 0 * each for name, each in weights.items()})
    for _ in range(40):
        broadcaster.publish(weights)
    for name, tensor in weights.items():
        assert error(broadcaster.weights[name], tensor) < 1e-3


@MASKED
def test_mixed_tensors_never_lose_to_their_largest_values(masked):
    results = {seed: outcome(*mixture(seed), masked) for seed in range(masked, 600, 2)}
    assert not [seed for seed, each in results.items() if each.starved or each.used > each.budget]
    # Bytes may stay unused where there are very few, or where a step happens to suit a few-valued tensor.
    assert not [
        seed for seed, each in results.items() if each.wasteful and each.budget > 200 and each.error > 1e-3
    ]


@MASKED
def test_the_bound_holds_even_when_the_forecasts_are_useless(masked, monkeypatch):
    def spend_nothing(planes, *_):
        return [plane.send(plane.empty()) for plane in planes]

    def spend_only_on_top_k(planes, *arguments, spend=encoder.spend_by_trial):
        sparse = np.count_nonzero(planes[0].values) <= budget // 6
        return (spend if sparse else spend_nothing)(planes, *arguments)

    monkeypatch.setattr(encoder, "spend", spend_nothing)
    monkeypatch.setattr(encoder, "spend_by_trial", spend_only_on_top_k)
    for seed in range(masked, 200, 2):
        update, bits = mixture(seed)
        budget = max(bits * sum(tensor.size for tensor in update) / 8, 40)
        assert not outcome(update, bits, masked).starved, seed


def test_equal_factors_are_not_cut_short_to_save_a_few_bytes():
    """A constant matrix has 30% of the energy here, and its factors just miss their share."""
    assert outcome(*mixture(1659), masked=True).error < 0.05
