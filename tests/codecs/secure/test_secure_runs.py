"""Whole runs on a least-squares task, which must end as they do with the plain mean."""

import numpy as np
import pytest

import hushgrad as hg
from support.groups import Consortium
from support.word_sums import Run

SHAPE = (80, 200)


def distances(bits, weights, rounds, present=None, first_rounds=False, shape=SHAPE):
    """Each round's squared distance from the weighted optimum, which starts at 1. Bits of None are plain.

    Each member pulls towards a target of its own, at a rate that falls to zero.
    """
    rng, weights = np.random.default_rng(0), np.asarray(weights, float)
    inputs = 1 / np.arange(1, SHAPE[1] + 1) ** 0.75
    common, *own = rng.standard_normal((1 + weights.size, *SHAPE), np.float32) * inputs
    targets = (common + 0.3 * np.array(own)).reshape(-1, *shape)
    best, model, history = np.average(targets, 0, weights), np.zeros(shape), []
    run = Run(hg.Secure(bits or 1), model, weights.size, quorum=2 if present else None)
    for number in range(rounds):
        here = present(number, rng) if present else weights
        rate = 0.1 * (1 - number / rounds)
        updates = [
            rate * (target - model) if each else None for target, each in zip(targets, here, strict=True)
        ]
        model = model + (run.mean if bits else run.plain_mean)(updates, weights).reshape(shape)
        run.parameters *= not first_rounds
        history.append(np.sum((model - best) ** 2) / np.sum(best**2))
    return np.array(history)


def test_five_hundred_rounds_end_at_the_optimum():
    assert distances(0.5, [1, 2, 3, 40], 500)[-1] < 1e-3


@pytest.mark.parametrize("shape", [SHAPE, (16_000,)])
def test_a_run_of_first_rounds_learns(shape):
    assert distances(1, [1, 2, 3], 150, first_rounds=True, shape=shape)[-1] < 0.01


def test_a_hundred_members_of_which_three_in_ten_drop_out():
    ours, plain = (
        distances(bits, np.ones(100), 60, lambda _, rng: rng.random(100) > 0.3) for bits in (3, None)
    )
    assert ours[-1] < plain[-1] + 0.005


@pytest.mark.parametrize("heavy", [20, 20_000])
@pytest.mark.parametrize("bits", [1, 8])
@pytest.mark.parametrize(
    "answers",
    [lambda number: number % 7 != 3, lambda number: number % 2, lambda number: not 60 < number < 70],
    ids=["now and then", "every other round", "a long absence"],
)
def test_a_heavy_member_that_drops_out_causes_no_jump(heavy, bits, answers):
    def present(number, _):
        return answers(number), True, True, True

    ours, plain = (distances(each, [heavy, 1, 1, 1], 120, present) for each in (bits, None))
    assert ours[-1] < plain[-1] + 0.005
    assert ours[60:].max() < plain[60:].max() + 0.03


def test_a_member_that_answers_every_other_round_is_asked_for_all_its_values():
    run = Run(hg.Secure(3), np.ones(16_000), 3)  # every second value
    for number in range(40):
        run.mean([np.ones(16_000), np.ones(16_000), np.ones(16_000) if number % 2 else None], [1, 1, 1])
    assert run.residuals[2].max() < 8


def test_under_masks_the_mean_of_those_present_is_plains():
    rng, parties = np.random.default_rng(0), Consortium(hg.Secure(32), members=4, keepers=1, quorum=2)
    weights, round_ = [5, 300, 40, 1000], parties.open(np.zeros(SHAPE, np.float32))
    for present in ([0, 1, 2, 3], [0, 1], [0, 1, 2, 3], [1, 2, 3]):
        updates = {member: rng.standard_normal(SHAPE, np.float32) for member in present}
        receiver = parties.play(round_, updates, weights)
        plain = np.average(list(updates.values()), 0, [weights[member] for member in present])
        np.testing.assert_allclose(receiver.mean(), plain, atol=2e-4)
        round_ = receiver.next_round(None)
