import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hushgrad as hg
from hushgrad.codecs.ternary import entropy
from hushgrad.codecs.ternary.trits import are_trits, pack_trits, unpack_trits
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import Values


def through(update):
    codec = hg.Ternary()
    round_ = hg.Round.open(codec, like=update)
    return codec.decode(codec.encode(update, round_), round_)


def cosine(values, decoded):
    values, signs = values.astype(np.float64), np.sign(decoded).astype(np.float64)
    return values @ signs / np.linalg.norm(values) / np.linalg.norm(signs)


def sorted_optimum(values):
    magnitudes = np.sort(np.abs(values.astype(np.float64)))[::-1]
    return (magnitudes.cumsum() / np.sqrt(np.arange(1, values.size + 1))).max() / np.linalg.norm(magnitudes)


def test_reference_vector():
    values = np.array([0.9, -0.1, 0.5, -0.7, 0.05, 0.3], np.float32)
    decoded = through(values)
    np.testing.assert_allclose(decoded, 0.7 * np.array([1, 0, 1, -1, 0, 0]), rtol=1e-6)
    assert cosine(values, decoded) == pytest.approx(0.943166, abs=1e-6)


ELEMENTS = st.floats(-(2.0**100), 2.0**100, width=32) | st.floats(-4, 4, width=32) | st.integers(-3, 3)


@given(arrays(np.float32, st.integers(1, 7), elements=ELEMENTS).filter(np.any))
def test_equals_brute_force_over_every_ternary_vector(values):
    vectors = np.array([t for t in itertools.product((-1.0, 0.0, 1.0), repeat=values.size) if any(t)])
    wide = values.astype(np.float64)
    best = (vectors @ wide / np.linalg.norm(vectors, axis=1)).max() / np.linalg.norm(wide)
    assert cosine(values, through(values)) == pytest.approx(best, rel=1e-12)


SHAPES = {
    "gaussian": lambda rng, n: rng.standard_normal(n),
    "heavy": lambda rng, n: rng.standard_t(2.2, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "tied": lambda rng, n: rng.integers(-4, 5, n) + (np.arange(n) == 0) * 9,
    "constant": lambda rng, n: np.full(n, 0.3),
    "sparse": lambda rng, n: rng.standard_normal(n) * ((rng.random(n) < 0.01) | (np.arange(n) == 0)),
    # Each mode alone is about as good a choice as the next, so there are several local maxima.
    "modes": lambda rng, n: rng.choice([1, 0.1, 0.01], n, p=[1e-4, 0.01, 0.9899]) * rng.normal(1, 0.01, n),
    # Every k has the same cosine, up to rounding.
    "flat": lambda rng, n: rng.permutation(np.diff(np.sqrt(np.arange(n + 1)))),
    "subnormal": lambda rng, n: rng.standard_normal(n) * 1e-41,
}


@pytest.mark.parametrize("size", [30, 1000, 70_001, 2_200_003])
@pytest.mark.parametrize("shape", SHAPES)
def test_reaches_the_sorted_optimum(shape, size):
    values = SHAPES[shape](np.random.default_rng(size), size).astype(np.float32)
    assert cosine(values, through(values)) == pytest.approx(sorted_optimum(values), rel=1e-10)


def test_each_tensor_has_its_own_cut_and_projected_scale():
    rng = np.random.default_rng(0)
    sizes = [*rng.integers(1, 400, 300), 1_100_000, 0, 5, 0]
    update = [(rng.standard_t(3, n) * 10.0 ** rng.integers(-9, 9)).astype(np.float32) for n in sizes]
    for values, decoded in zip(update, through(update), strict=True):
        if values.size:
            assert cosine(values, decoded) == pytest.approx(sorted_optimum(values), rel=1e-10)
            projection = np.abs(values[decoded != 0]).mean(dtype=np.float64)
            assert np.abs(decoded).max() == pytest.approx(projection, rel=1e-6)


def test_gaussian_values_give_the_known_share_and_error():
    values = np.random.default_rng(1).standard_normal(400_000, np.float32)
    decoded = through(values)
    assert np.mean(decoded != 0) == pytest.approx(0.54, abs=0.01)
    assert np.sum((values - decoded) ** 2) / np.sum(values**2) == pytest.approx(0.190, abs=0.002)


def test_sparse_trits_cost_near_their_entropy():
    trits = np.random.default_rng(2).choice([-1, 0, 1], 1_500_000, p=[0.1, 0.8, 0.1]).astype(np.int8)
    coded = entropy.write_trits(trits)
    assert 8 * len(coded) / trits.size < 1.04 * -(0.2 * np.log2(0.1) + 0.8 * np.log2(0.8))
    np.testing.assert_array_equal(entropy.read_trits(coded, trits.size), trits)


def test_every_byte_is_five_base_three_digits_or_refused():
    digits = np.array(list(itertools.product((-1, 0, 1), repeat=5)), np.int8)[:, ::-1].ravel()
    np.testing.assert_array_equal(pack_trits(digits), np.arange(243))
    np.testing.assert_array_equal(unpack_trits(np.arange(243, dtype=np.uint8), digits.size), digits)
    for count in range(1, 6):
        made = {pack_trits(np.int8(trits))[0] for trits in itertools.product((-1, 0, 1), repeat=count)}
        assert {byte for byte in range(256) if are_trits(np.uint8([byte]), count)} == made


@given(arrays(np.int8, st.integers(1, 300), elements=st.integers(-1, 1)))
def test_trits_round_trip_within_their_bound(trits):
    coded = entropy.write_trits(trits)
    assert len(coded) <= entropy.max_trit_bytes(trits.size)
    np.testing.assert_array_equal(entropy.read_trits(coded, trits.size), trits)


def test_stretches_of_zeros_and_the_ends_of_blocks_add_nothing_and_lose_nothing():
    rng = np.random.default_rng(4)
    sizes = [3, 41, entropy.BLOCK_TRITS - 44, 0, 79, entropy.BLOCK_TRITS + 1, 1000]
    kept = [np.repeat(rng.random(n // 67 + 1) < 0.5, 67)[:n] & (rng.random(n) < 0.1) for n in sizes]
    update = [np.float32(rng.choice([-k, k], each.size) * each) for k, each in enumerate(kept, 1)]
    for values, decoded in zip(update, through(update), strict=True):
        np.testing.assert_array_equal(decoded, values)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_large_tensor_is_cut_after_its_residual_is_added(dtype):
    rng = np.random.default_rng(5)
    update, residual = rng.laplace(size=1_200_007).astype(dtype), rng.standard_normal(1_200_007, np.float32)
    waiting = residual + 2 * update.astype(np.float32)
    values = Values.of(update, Layout.of(update))
    pending = hg.Ternary().take_in(values, residual, 2.0, np.empty_like(residual))
    assert cosine(waiting, pending.trits) == pytest.approx(sorted_optimum(waiting), rel=1e-10)
    np.testing.assert_array_equal(pending.values, waiting - pending.scales * pending.trits)
    norms = [np.linalg.norm(each.astype(float)) for each in (waiting, 2 * update)]
    assert [pending.norm, pending.update_norm] == pytest.approx(norms, rel=1e-6)


def test_threads_change_no_value_whatever_the_tensors_offsets():
    rng = np.random.default_rng(3)
    update = [rng.laplace(size=n).astype(np.float32) for n in (1, 2, 200_001, 0, 3, 3_000_001, 140_002, 4)]
    try:
        hg.set_threads(3)
        decoded = through(update)
    finally:
        hg.set_threads(None)
    for values, together in zip(update, decoded, strict=True):
        if values.size:
            np.testing.assert_array_equal(together, through(values))
