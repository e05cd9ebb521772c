"""The mean, the residual and the budget, with words added in the clear."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hushgrad as hg
from support.exchange import relative_error
from support.word_sums import Run

SMALL = {"bias": (40,), "kernel": (40, 6, 5), "output": (3, 40)}
LARGE = {"bias": (150,), "hidden": (150, 300), "output": (10, 150)}


def drawn(rng, shapes=SMALL, scale=1.0):
    return {
        name: np.asarray(scale * rng.standard_normal(shape), np.float32) for name, shape in shapes.items()
    }


def error_of(run, updates, weights):
    return relative_error(run.mean(updates, weights), run.plain_mean(updates, weights))


def errors_over(run, scales, shapes=SMALL):
    """Each round's error, or None for a round of zeros."""
    rng, weights, errors = np.random.default_rng(0), np.arange(1, run.members + 1), []
    for scale in scales:
        updates = [drawn(rng, shapes, scale) for _ in weights]
        mean = run.mean(updates, weights)
        errors.append(relative_error(mean, run.plain_mean(updates, weights)) if scale else None)
    return errors


@pytest.mark.parametrize("members", [2, 3, 4, 10, 100])
@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_at_32_bits_the_mean_is_plains_from_the_first_round(members, scale):
    rng, ones = np.random.default_rng(members), np.ones(members)
    for weights in (ones, 20_000 * ones, np.geomspace(1, 20_000, members), [20_000, *ones[1:]]):
        run = Run(hg.Secure(32), drawn(rng), members)
        for _ in range(3):
            assert error_of(run, [drawn(rng, scale=scale) for _ in weights], weights) < 1e-8


def test_many_exact_values_leave_the_others_precise():
    shapes = {"weight": (16, 13), "running_mean": 16, "running_var": 16}
    run = Run(hg.Secure(32), drawn(np.random.default_rng(0), shapes), 10)
    assert max(errors_over(run, [1, 1, 1], shapes)) < 1e-8


def test_a_thousand_members_are_summed_closely():
    assert max(errors_over(Run(hg.Secure(32), {"a": np.ones(500)}, 1000), [1, 1], {"a": 500})) < 1e-8


def test_each_tensor_has_a_scale_of_its_own():
    rng, scales = np.random.default_rng(0), np.array([1e-7, 1, 1e6])
    run = Run(hg.Secure(32), list(np.ones((3, 400))), 4)
    for _ in range(3):
        updates = [list(scales[:, None] * rng.standard_normal((3, 400))) for _ in range(4)]
        means = (each(updates, [1, 2, 3, 4]).reshape(3, 400) for each in (run.mean, run.plain_mean))
        assert max(map(relative_error, *means)) < 1e-8


@pytest.mark.parametrize("value", [-3.0, 9.0, 5000.0, -1e-3])
def test_constant_tensors_are_summed_whatever_their_sign_or_size(value):
    updates = [np.full(900, value)] * 3
    run = Run(hg.Secure(32), updates[0], 3)
    for _ in range(3):
        np.testing.assert_allclose(run.mean(updates, [1, 50, 2000]), value, rtol=1e-4)


@pytest.mark.parametrize("bits", [0.01, 32])
def test_a_tiny_model_is_precise_however_its_scale_jumps(bits):
    run = Run(hg.Secure(bits), {"linear": np.ones(30)}, 10)
    assert max(errors_over(run, [1e-4, 1e3, 1e-12, 1e15, 1], {"linear": 30})) < 1e-12
    assert max(run.payload_bytes) + 12 < 1000


def test_at_32_bits_the_scale_may_rise_or_fall_twentyfold():
    run = Run(hg.Secure(32), drawn(np.random.default_rng(0)), 4)
    assert max(errors_over(run, [1, 20, 1, 1, 1 / 20, 1])) < 1e-8


@pytest.mark.parametrize(("before", "after"), [(1e-4, 1e3), (1e3, 1e-4), (0, 1e-9), (0, 1e9)])
def test_the_mean_recovers_from_a_jump_or_a_collapse(before, after):
    run = Run(hg.Secure(32), drawn(np.random.default_rng(0)), 10)
    assert errors_over(run, [before] * 2 + [after] * 6)[-1] < 1e-8


@pytest.mark.parametrize(("bits", "rounds", "error"), [(32, 1, 1e-8), (8, 6, 0.1)])
def test_the_mean_recovers_after_rounds_of_zeros(bits, rounds, error):
    run = Run(hg.Secure(bits), drawn(np.random.default_rng(0)), 3)
    assert errors_over(run, [1, 1, *[0] * 10, *[1] * rounds])[-1] < error


def test_a_tensor_that_starts_as_zeros_borrows_a_scale():
    rng = np.random.default_rng(0)
    run = Run(hg.Secure(32), drawn(rng), 3)
    run.mean([drawn(rng, scale=1e-6) | {"kernel": np.zeros(SMALL["kernel"])} for _ in range(3)], [1, 1, 1])
    assert errors_over(run, [1e-6])[0] < 1e-8


@pytest.mark.parametrize("bits", [0.3, 2, 8, 32])
def test_words_cannot_wrap_and_what_is_cut_off_is_sent_later(bits):
    calm = {name: np.ones(shape, np.float32) for name, shape in LARGE.items()}
    run = Run(hg.Secure(bits), calm, 4)
    sent = run.mean([calm] * 4, [1] * 4) + run.mean([{n: 1e6 * a for n, a in calm.items()}] * 4, [1] * 4)
    assert 0 < sent.mean() < 1e5
    for _ in range(60):
        sent += run.mean([{name: 0 * array for name, array in calm.items()}] * 4, [1] * 4)
    assert relative_error(sent, np.full(sent.size, 1e6 + 1)) < 1e-3


shapes = st.lists(st.lists(st.sampled_from([0, 1, 1, 2, 7, 30, 200]), max_size=3), min_size=1, max_size=5)


@settings(max_examples=60)
@given(
    shapes.filter(lambda each: 0 < sum(map(np.prod, each)) < 100_000),
    st.sampled_from([0.01, 0.3, 1, 3, 8, 20, 32]),
    st.sampled_from([2, 3, 10, 1000]),
)
def test_any_model_keeps_its_budget_and_loses_nothing(shapes, bits, members):
    # With only numbers for names, three equal shapes in a row could be BatchNorm's, and travel exactly.
    rng, shapes = np.random.default_rng(0), dict(zip("abcde", shapes, strict=False))
    run, owed = Run(hg.Secure(bits), drawn(rng, shapes), members), 0
    weights = [1, 3, *[None] * (members - 2)]
    for _ in range(3):
        updates = [weight and drawn(rng, shapes) for weight in weights]
        owed += run.plain_mean(updates, weights) - run.mean(updates, weights)
    np.testing.assert_allclose(run.residuals[:2].sum(axis=0) / 4, owed, atol=1e-5)
    assert max(run.payload_bytes[1:]) + 12 <= max(bits * run.layout.size / 8, 999)


def test_thousands_of_small_tensors_keep_the_budget():
    update = [np.ones(20, np.float32)] * 2000
    run = Run(hg.Secure(0.3), update, 2, quorum=1)
    assert all(run.mean([update] * 2, [1, 1]).any() for _ in range(2))
    assert run.payload_bytes[1] + 12 <= 0.3 * 40_000 / 8


@pytest.mark.parametrize("bits", [0.01, 0.5, 32])
def test_taking_back_restores_what_was_pending(bits):
    update = drawn(np.random.default_rng(0), LARGE)
    run = Run(hg.Secure(bits), update, 2)
    for _ in range(2):
        scheme, pending = run.scheme(), run.residuals[0] + 7 * run.flat(update)
        words = run.encode(scheme, 0, update, 7)
        assert not np.allclose(run.residuals[0], pending, atol=1e-2)
        scheme.take_back(words, run.residuals[0])
        np.testing.assert_allclose(run.residuals[0], pending, atol=1e-4)
        run.mean([update] * 2, [1, 1])


def test_the_bases_find_a_matrix_of_low_rank():
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((300, 2)), rng.standard_normal((2, 400))
    run, sent = Run(hg.Secure(0.3), left @ right, 3), 0
    for _ in range(10):
        sent += run.mean([left @ right] * 3, [1, 1, 1])
    assert relative_error(sent, 10 * (left @ right).ravel()) < 1e-2


@pytest.mark.parametrize("bits", [0.3, 32])
def test_the_largest_updates_give_finite_means(bits):
    run = Run(hg.Secure(bits), drawn(np.random.default_rng(0), LARGE), 2)
    updates = [{name: np.full(shape, 1e36, np.float32) for name, shape in LARGE.items()}] * 2
    assert all(np.isfinite(run.mean(updates, [10, 10])).all() for _ in range(12))
    assert np.isfinite(run.residuals).all()


@pytest.mark.parametrize("members", [2, 100])
@pytest.mark.parametrize("coded", [LARGE, {}])
def test_exact_tensors_are_exact_at_any_scale_in_every_round(members, coded):
    rng, weights = np.random.default_rng(0), np.geomspace(1, 20_000, members)
    run = Run(hg.Secure(0.3), drawn(rng, coded | {"running_var": 100}), members)
    for scale in (1e-8, 1e10, 1):
        updates = [drawn(rng, coded) | {"running_var": scale * rng.random(100)} for _ in weights]
        np.testing.assert_allclose(
            run.mean(updates, weights)[-100:], run.plain_mean(updates, weights)[-100:], 1e-9
        )


def test_a_few_exact_values_span_all_of_float32():
    update = drawn(np.random.default_rng(0), LARGE) | {"metrics": np.float32([1e-44, -1e-20, 3, 1e35])}
    mean = Run(hg.Secure(1), update, 3, exact=["metrics"]).mean([update] * 3, [1, 2, 1e6])
    np.testing.assert_allclose(mean[-4:], update["metrics"], 1e-12)


@pytest.mark.parametrize(("value", "fault"), [(1e20, "a value beyond"), (np.nan, "NaN")])
def test_an_exact_value_that_would_be_cut_off_is_refused(value, fault):
    update = {"running_var": np.full(500, value)}
    with pytest.raises(hg.UpdateError, match=f"'running_var' holds {fault}"):
        Run(hg.Secure(8), update, 2).mean([update] * 2, [1, 1])


@pytest.mark.parametrize("bits", [0, 0.009, 33, float("nan"), "8", True])
def test_bits_out_of_range_are_refused(bits):
    with pytest.raises(ValueError, match="bits must be a number"):
        hg.Secure(bits)
