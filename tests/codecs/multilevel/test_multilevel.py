import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import entropy

import hushgrad as hg
from hushgrad.base.threads import set_threads
from hushgrad.codecs.multilevel.blocks import cut_into_blocks
from hushgrad.errors import MessageError
from hushgrad.model.weights.layout import Layout
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload
from support.readers.multilevel import read_multilevel

MASKS = pytest.mark.parametrize(
    "orthogonal", [None, OrthogonalMask(bytes(32))], ids=["keystream", "orthogonal"]
)
KINDS = {
    "gaussian": lambda r, m, n: r.standard_normal((m, n)),
    "heavy": lambda r, m, n: r.standard_t(2, (m, n)),
    "uneven": lambda r, m, n: r.standard_normal((m, n)) * r.lognormal(size=(m, 1)) * r.lognormal(size=n),
    "low-rank": lambda r, m, n: (
        r.standard_normal((m, 4)) @ r.standard_normal((4, n)) + r.normal(0, 0.2, (m, n))
    ),
    "vector": lambda r, m, n: r.laplace(size=m * n),
    "sparse": lambda r, m, n: r.standard_normal((m, n)) * (r.random((m, n)) < 0.01),
    "ties": lambda r, m, n: r.choice([-1.0, 1.0], (m, n)),
    "constant": lambda r, m, n: np.full((m, n), 0.3),
    "zeros": lambda r, m, n: np.zeros((m, n)),
}
SMOOTH = ["gaussian", "heavy", "uneven", "low-rank", "vector"]


def tensor(kind, rows=200, columns=300, scale=1.0):
    return (scale * KINDS[kind](np.random.default_rng(rows), rows, columns)).astype(np.float32)


def model():
    return [
        tensor("low-rank", 60, 90),
        tensor("uneven", 40, 33),
        tensor("vector", 7, 99),
        np.float32(2),
        tensor("heavy", 0),
    ]


def flat(update):
    return np.concatenate([np.ravel(each) for each in update]).astype(np.float64)


def expand(payload, update, bits, orthogonal=None):
    total = np.zeros(flat(update).size)
    hg.Multilevel(bits).expand(payload, Layout.of(update), orthogonal, total, 1.0)
    return total


def compress(update, bits, orthogonal=None):
    """The payload, and what was not sent."""
    values = flat(update).astype(np.float32)
    return hg.Multilevel(bits).compress(values, Layout.of(update), orthogonal), values


def measure(update, bits, orthogonal=None):
    """The relative error and the share of the budget used."""
    payload, values = compress(update, bits, orthogonal)[0], flat(update)
    error = np.square(expand(payload, update, bits, orthogonal) - values).sum() / np.square(values).sum()
    return error, 8 * len(bytes(payload)) / (bits * values.size)


def one_step_error(values, bits):
    """The baseline: plain rounding with a projected scale, at the ideal entropy."""

    def rounded(step):
        return np.sign(values) * np.floor(np.abs(values) / step + 0.4)

    def excess(step):
        return entropy(np.unique_counts(rounded(step)).counts, base=2) - bits

    integers = rounded(brentq(excess, 0.01, 1000, xtol=1e-3))
    return 1 - (integers @ values) ** 2 / (integers @ integers) / (values @ values)


@pytest.mark.parametrize("bits", [0, 0.009, 8.1, -1, math.nan, math.inf, "1", None])
def test_bad_budgets_are_refused(bits):
    with pytest.raises(ValueError, match="bits"):
        hg.Multilevel(bits)


@MASKS
@given(
    st.lists(
        st.builds(
            tensor,
            st.sampled_from(list(KINDS)),
            st.integers(0, 90),
            st.integers(1, 90),
            st.sampled_from([1e-42, 1e-30, 1e-3, 1, 1e30]),
        ),
        max_size=4,
    ),
    st.sampled_from([0.01, 0.1, 0.5, 1, 3, 8]),
)
def test_the_budget_holds_and_the_residual_is_the_rest(orthogonal, tensors, bits):
    update = [np.float32(1e-35), *tensors]
    (payload, left), values = compress(update, bits, orthogonal), flat(update)
    assert len(bytes(payload)) <= max(bits * values.size / 8, 40)
    assert (
        np.abs(expand(payload, update, bits, orthogonal) + left - values).max() <= 1e-6 * np.abs(values).max()
    )
    assert np.square(left, dtype=np.float64).sum() <= np.square(values).sum()


@MASKS
@pytest.mark.parametrize("bits", [0.02, 0.1, 1, 4, 8])
@pytest.mark.parametrize("kind", SMOOTH)
def test_nine_tenths_of_the_budget_are_used(kind, bits, orthogonal):
    assert 0.9 <= measure([tensor(kind)], bits, orthogonal)[1] <= 1


@pytest.mark.parametrize("bits", [0.01, 0.5])
def test_equal_magnitudes_still_use_the_budget(bits):
    error, used = measure([tensor("ties").ravel()], bits)
    assert used > 0.9
    assert error < 1 - bits / 2


@pytest.mark.parametrize("bits, eden", [(1, 0.571), (2, 0.133), (4, 0.00959)])
def test_gaussian_values_beat_eden(bits, eden):
    """EDEN's error is D / (1 - D) for the distortion D of Lloyd and Max's quantiser."""
    assert measure([tensor("gaussian")], bits)[0] < 0.75 * eden


@pytest.mark.parametrize("kind, share", [("uneven", 0.6), ("low-rank", 0.05), ("gaussian", 1.08)])
def test_structure_takes_the_error_below_the_baselines(kind, share):
    assert measure([tensor(kind)], 1)[0] < share * one_step_error(flat([tensor(kind)]), 1)


def test_the_rank_grows_while_components_are_worth_it():
    random = np.random.default_rng(0)
    update = [np.float32(random.standard_normal((200, 50)) @ random.standard_normal((50, 300)))]
    assert measure(update, 3)[0] < 1e-3


@pytest.mark.parametrize("kind", ["sparse", "constant"])
def test_simple_tensors_are_nearly_exact(kind):
    assert measure([tensor(kind)], 1)[0] < 1e-8


def test_zeros_take_a_few_bytes():
    update = [tensor("zeros")]
    payload, _ = compress(update, 8)
    assert len(bytes(payload)) < 16
    assert not expand(payload, update, 8).any()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("kind", SMOOTH)
def test_magnitude_does_not_matter(kind, scale):
    assert measure([tensor(kind, scale=scale)], 1)[0] == pytest.approx(
        measure([tensor(kind)], 1)[0], rel=0.06
    )


def test_a_thousand_small_tensors_share_the_budget():
    update = [tensor("gaussian", 3 + index % 7, 10, scale=1.005**index) for index in range(1000)]
    error, used = measure(update, 1)
    assert 0.9 < used <= 1
    assert error < 0.7 * one_step_error(flat(update), 1)


@pytest.mark.parametrize("channels, within_budget", [(50, True), (5000, False)])
def test_statistics_are_exact_and_come_out_of_the_budget(channels, within_budget):
    update = {"weight": tensor("gaussian"), "running_var": tensor("vector", 1, channels)}
    codec = hg.Multilevel(1)
    round_ = hg.Round.open(codec, like=update)
    payload, budget = codec.encode(update, round_), round_.layout.size / 8
    np.testing.assert_array_equal(codec.decode(payload, round_)["running_var"], update["running_var"])
    assert len(payload) == pytest.approx(budget if within_budget else budget / 2 + 4 * channels, rel=0.02)
    assert (len(payload) <= budget) == within_budget


@pytest.mark.parametrize("mask", ["keystream", "orthogonal"])
def test_error_feedback_sends_the_rest_later(mask, key):
    codec, update = hg.Multilevel(0.5), tensor("gaussian", 50, 80)
    sender, total = hg.Sender(codec, to=key.public_key, mask=mask), 0
    for index in range(20):
        round_ = hg.Round.open(codec, like=update)
        receiver = hg.Receiver(round_, key)
        receiver.add(sender.send(update * (index == 0), round_))
        total += receiver.mean()
    assert np.square(total - update).sum() < 1e-3 * np.square(update).sum()


def test_the_turned_integers_are_orthogonal_to_the_true_ones():
    update, orthogonal = [tensor("uneven", 2, 5000).ravel()], OrthogonalMask(bytes(32))
    payload, _ = compress(update, 2, orthogonal)

    class NotUndone(OrthogonalMask):
        def undo(self, vector, index, size):
            return vector

    true, shown = expand(payload, update, 2, orthogonal), expand(payload, update, 2, NotUndone(b""))
    assert shown @ shown > 0.9 * true @ true > 0
    assert abs(shown @ true) < 1e-12 * true @ true


@pytest.mark.parametrize("bits", [0.05, 0.3, 2, 8])
def test_the_format_page_is_enough_to_decode_the_same_bits(bits):
    update = model()
    payload, _ = compress(update, bits)
    values, ranks = read_multilevel(bytes(payload), [np.shape(each) for each in update], bits)
    np.testing.assert_array_equal(expand(payload, update, bits), values)
    assert any(ranks) == (bits > 0.1)


@pytest.mark.parametrize("bits", [0.3, 2])
def test_a_blend_of_two_steps_follows_the_format_page(bits):
    update = [np.random.default_rng(0).integers(-2, 3, (96, 54)).astype(np.float32)]
    payload, left = compress(update, bits)
    values, _ = read_multilevel(bytes(payload), [update[0].shape], bits)
    np.testing.assert_array_equal(expand(payload, update, bits), values)
    np.testing.assert_allclose(values + left, flat(update), atol=1e-5)


def test_threads_change_no_byte():
    update = [tensor("low-rank", 3300, 1000), tensor("vector", 1100, 1000), tensor("uneven")]
    results = []
    try:
        for count in (1, 3):
            set_threads(count)
            payload, left = compress(update, 0.2)
            results.append((bytes(payload), left.tobytes(), expand(payload, update, 0.2).tobytes()))
    finally:
        set_threads(None)
    assert results[0] == results[1]
    np.testing.assert_allclose(np.frombuffer(results[0][2]) + left, flat(update), atol=1e-3)


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.sampled_from([0, 1, 3, 16, 70, 2000]), max_size=2), max_size=40),
    st.integers(36, 9999),
)
def test_blocks_cover_each_value_once(shapes, budget):
    layout = Layout.of([np.zeros(shape, np.float32) for shape in [(), *shapes]])
    blocks = cut_into_blocks(layout, budget)
    starts, lengths = np.hstack([(block.starts, block.lengths) for block in blocks])
    order = starts.argsort()
    np.testing.assert_array_equal(
        np.append(starts[order], layout.size), np.append(0, lengths[order].cumsum())
    )


def test_a_payload_of_the_wrong_length_adds_nothing():
    update = model()
    layout, (hidden, integers) = Layout.of(update), compress(update, 0.3)[0]
    damaged = [Payload(hidden[:end], integers) for end in range(len(hidden))]
    damaged += [Payload(hidden, integers[:end]) for end in range(len(integers))]
    total = np.zeros(layout.size)
    for payload in [*damaged, Payload(hidden + bytes(2), integers), Payload(hidden, integers + b"\0")]:
        with pytest.raises(MessageError):
            hg.Multilevel(0.3).expand(payload, layout, None, total, 1.0)
    assert not total.any()


@MASKS
def test_altered_payloads_are_refused_whole_or_stay_finite(orthogonal):
    update, random, decoded = model(), np.random.default_rng(0), 0
    layout, payload = Layout.of(update), compress(update, 1, orthogonal)[0]
    for _ in range(500):
        parts, total = [bytearray(part) for part in payload], np.zeros(layout.size)
        for part in parts:
            part[random.integers(len(part))] = random.integers(256)
        with suppress(MessageError):
            hg.Multilevel(1).expand(Payload(*parts), layout, orthogonal, total, 1e100)
            decoded += 1
            assert np.isfinite(total).all()
            continue
        assert not total.any()
    assert decoded


@pytest.mark.parametrize("bits", [0.01, 1, 8])
@pytest.mark.parametrize("kind", ["ties", "constant", "low-rank"])
def test_a_saturated_residual_stays_finite(kind, bits):
    update = [np.sign(tensor(kind)) * np.float32(1e37)]
    payload, left = compress(update, bits)
    np.testing.assert_allclose(expand(payload, update, bits) + left, flat(update), rtol=1e-5)
