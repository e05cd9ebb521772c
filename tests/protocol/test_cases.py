"""Models and values that break similar products, under every codec."""

import gc
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import hushgrad as hg
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import Values
from support.exchange import (
    CODECS,
    COMPRESSORS,
    LOSSLESS_OR_CLOSE,
    PRIVATE,
    each,
    gaussian,
    mean_of,
    relative_error,
)


def batch_norm_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 30), torch.nn.BatchNorm1d(30), torch.nn.Linear(30, 2))


def message_for(codec, key, update, **declared):
    return hg.Sender(codec, to=key.public_key).send(update, hg.Round.open(codec, like=update, **declared))


@each(CODECS)
def test_entries_that_are_not_floats_are_not_sent_and_come_back_as_zeros(codec, key):
    floats = {"w": torch.from_numpy(gaussian(300))}
    update = floats | {"position_ids": torch.arange(5000), "mask": torch.ones(3, dtype=torch.bool)}
    mean = mean_of(codec, key, [update])
    assert (mean["position_ids"].dtype, mean["mask"].dtype) == (torch.int64, torch.bool)
    assert not mean["position_ids"].any() and not mean["mask"].any()
    assert len(message_for(codec, key, update)) == len(message_for(codec, key, floats))


@each(LOSSLESS_OR_CLOSE)
@pytest.mark.parametrize("as_list", [False, True])
def test_batch_norm_variances_are_exact_and_the_model_evaluates(codec, key, as_list):
    model, sender = batch_norm_model(), hg.Sender(codec, to=key.public_key)
    names = list(model.state_dict())

    def state():
        tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        return list(tensors.values()) if as_list else tensors

    for _ in range(3):
        base = state()
        for _ in range(60):
            model.train()(torch.randn(16, 6) * torch.logspace(-4, 0, 6))
        variance, round_ = model[1].running_var.clone(), hg.Round.open(codec, like=base)
        receiver = hg.Receiver(round_, key)
        receiver.add(sender.send(hg.subtract(state(), base), round_))
        new = hg.add(base, receiver.mean())
        model.load_state_dict(dict(zip(names, new, strict=True)) if as_list else new)
        torch.testing.assert_close(model[1].running_var, variance, atol=1e-6, rtol=0)
        assert model[1].running_var.min() >= 0
        assert model.eval()(torch.randn(4, 6)).isfinite().all()


@each(PRIVATE)
def test_private_codecs_refuse_batch_norm_by_name_unless_it_is_frozen(codec, key):
    state = batch_norm_model().state_dict()
    with pytest.raises(ValueError, match=r"'1\.running_mean'.*GroupNorm"):
        hg.Round.open(codec, like=state)
    assert not mean_of(codec, key, [state], frozen=["*.running_*"])["1.running_var"].any()


@each(CODECS)
@pytest.mark.parametrize("shapes", [[()], [(1,)], [(0,), (), (3, 0, 2), (7,), (0,)], [(3, 3, 3)]], ids=str)
@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_odd_shapes_come_back(codec, key, shapes, convert):
    update = [convert(np.full(shape, 0.125, np.float32)) for shape in shapes]
    mean = mean_of(codec, key, [update])
    assert [(type(t), t.shape, t.dtype) for t in mean] == [(type(t), t.shape, t.dtype) for t in update]
    if codec.name in LOSSLESS_OR_CLOSE:
        for tensor in mean:
            np.testing.assert_allclose(tensor, 0.125, rtol=0.02)


@each(PRIVATE)
def test_a_lone_scalar_is_randomised(codec, key):
    """No value has a chance above 3 in 4, so the false-alarm rate is under 1e-6."""
    assert len({float(mean_of(codec, key, [np.float32(0.5)])) for _ in range(60)}) > 1


@each(CODECS)
def test_mixed_dtypes_come_back(codec, key):
    dtypes = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
    update = {str(dtype): torch.from_numpy(gaussian(500)).to(dtype) for dtype in dtypes}
    mean = mean_of(codec, key, [update] * 3)
    assert [tensor.dtype for tensor in mean.values()] == dtypes
    for name in update if codec.name in LOSSLESS_OR_CLOSE else ():
        error = relative_error(mean[name].double(), update[name].double())
        assert error <= (1e-30 if codec.name == "plain" else 0.25)


def test_sums_are_wider_than_the_model(key):
    updates = [np.array([60000, value], np.float16) for value in (2048, 1, 1, -2048)]
    np.testing.assert_array_equal(mean_of(hg.Plain(), key, updates), [60000, 0.5])


@each(PRIVATE)
def test_noise_beyond_float16_saturates(codec, key):
    loud = type(codec)(epsilon=1, clip=1e9)
    assert np.abs(mean_of(loud, key, [np.zeros(50, np.float16)])).max() == np.finfo(np.float16).max


def test_weights_saturate_at_the_largest_bfloat16():
    base = np.array([3e38, -3e38, 1], ml_dtypes.bfloat16)
    largest = float(ml_dtypes.finfo(base.dtype).max)
    update = np.array([3.399e38, -3.399e38, 2]) - base.astype(np.float64)
    assert hg.add(base, update).tolist() == [largest, -largest, 2]
    assert hg.add(base[0], update[0]) == largest


def test_a_round_read_from_bytes_decodes_to_numpy():
    update = {"w": torch.ones(3, dtype=torch.bfloat16)}
    round_ = hg.Round.from_bytes(bytes(hg.Round.open(hg.Plain(), like=update)))
    decoded = hg.Plain().decode(hg.Plain().encode(update, round_), round_)
    np.testing.assert_array_equal(decoded["w"], np.ones(3, ml_dtypes.bfloat16), strict=True)


@each(CODECS)
def test_tied_weights_travel_once_and_save(codec, key):
    shared = torch.from_numpy(gaussian(40, 50))
    tied = {"head": shared.detach(), "embedding": shared.detach()}
    assert len(message_for(codec, key, tied)) == len(message_for(codec, key, {"embedding": shared}))
    mean = safetensors.torch.load(safetensors.torch.save(mean_of(codec, key, [tied, {"head": shared}])))
    assert mean["head"].any() and mean["head"].equal(mean["embedding"])
    with pytest.raises(hg.UpdateError, match="tied"):
        mean_of(codec, key, [{"head": shared, "embedding": -shared}], like=tied)


@each(CODECS)
def test_frozen_tensors_cost_nothing_and_keep_every_bit(codec, key):
    base = {"base.w": np.append(gaussian(9000), np.float32(-0.0)), "lora": gaussian(300)}
    adapter = {"lora": base["lora"]}
    assert len(message_for(codec, key, base, frozen=["base.*"])) == len(message_for(codec, key, adapter))
    new = hg.add(base, mean_of(codec, key, [base, adapter], frozen=["base.*"]))
    assert new["base.w"].tobytes() == base["base.w"].tobytes()
    assert (new["lora"] != base["lora"]).any()
    with pytest.raises(ValueError, match="matches no tensor"):
        hg.Round.open(codec, like=base, frozen=["bsae.*"])


@each(CODECS)
def test_tensors_are_matched_by_name(codec, key, without_noise):
    like = {"b": gaussian(200), "a": gaussian(200, seed=1)}
    mean = mean_of(codec, key, [dict(reversed(like.items()))], like=like)
    assert list(mean) == ["b", "a"]
    np.testing.assert_equal(mean, mean_of(codec, key, [like]))
    if not codec.private:
        assert relative_error(mean["a"], like["a"]) < 0.3
    for update, cause in [
        ({"b": like["b"]}, "lacks the tensor 'a'"),
        (like | {"c": gaussian(1)}, "'c'"),
        (like | {"a": gaussian(2, 100)}, r"'a' has shape \(2, 100\)"),
        (like | {"a": np.arange(200)}, "'a' is int64"),
        (like | {"a": np.ones(200, complex)}, "'a' has dtype complex128"),
        (like | {"a": None}, "'a' is a NoneType"),
        ("weights", "expected an array"),
    ]:
        with pytest.raises(hg.UpdateError, match=cause):
            mean_of(codec, key, [update], like=like)


@each(CODECS)
def test_awkward_tensors_are_accepted_and_left_unchanged(codec, key, without_noise):
    values = gaussian(30, 20)
    read_only = values.copy()
    read_only.flags.writeable = False
    for update in [
        np.asfortranarray(values),
        np.repeat(values, 2, axis=1)[:, ::2],
        values.astype(">f4"),
        read_only,
        torch.tensor(values, requires_grad=True),
        torch.tensor(values.T.copy()).T,
        torch.tensor(values).to_sparse(),
    ]:
        mean = mean_of(codec, key, [update], like=values)
        after = update.detach().to_dense() if isinstance(update, torch.Tensor) else update
        np.testing.assert_array_equal(after, values)
        assert np.array_equal(mean, mean_of(codec, key, [values]))


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@each(CODECS)
def test_cuda_tensors_come_back_on_their_device(codec, key, without_noise):
    update = torch.from_numpy(gaussian(100)).to("cuda", torch.bfloat16)
    mean = mean_of(codec, key, [update])
    assert (mean.device, mean.dtype) == (update.device, update.dtype)
    assert mean.cpu().equal(mean_of(codec, key, [update.cpu()]))


@given(st.lists(array_shapes(min_dims=0, max_dims=4), min_size=1, max_size=4), st.data())
def test_blocks_cover_any_span_of_strided_tensors(shapes, data):
    update = [gaussian(*shape, seed=seed).T for seed, shape in enumerate(shapes)]
    flat = np.concatenate([tensor.ravel() for tensor in update])
    start, stop = sorted(data.draw(st.integers(0, flat.size)) for _ in range(2))
    covered = np.zeros_like(flat)
    for offset, block in Values.of(update, Layout.of(update)).blocks(start, stop):
        covered[offset : offset + block.size] += block
    flat[:start] = flat[stop:] = 0
    np.testing.assert_array_equal(covered, flat)


@each(CODECS)
def test_all_zeros(codec, key):
    zeros = np.zeros(20_000, np.float32)
    size = len(message_for(codec, key, zeros))
    if codec.name in PRIVATE:
        assert size == len(message_for(codec, key, gaussian(20_000)))
    else:
        assert not mean_of(codec, key, [zeros]).any()
        assert codec.name == "plain" or size < 200


@each(CODECS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e300])
def test_a_bad_value_is_refused_by_name_and_changes_no_state(codec, key, bad):
    good, store = {"a": gaussian(600), "b": gaussian(9).astype(np.float64)}, hg.Memory()
    budget = 100 if codec.name in PRIVATE else None
    sender = hg.Sender(codec, to=key.public_key, budget=budget, state=store)
    sender.send(good, hg.Round.open(codec, like=good))
    before, round_ = store.export(), hg.Round.open(codec, like=good)
    with pytest.raises(hg.UpdateError, match="'b' holds"):
        sender.send(good | {"b": np.append(good["b"][:8], bad)}, round_)
    np.testing.assert_equal(store.export(), before)
    hg.Receiver(round_, key).add(sender.send(good, round_))


@each(LOSSLESS_OR_CLOSE)
@pytest.mark.parametrize("magnitude", [1e-30, 1e30])
def test_extreme_magnitudes_have_the_usual_error(codec, key, magnitude):
    values = gaussian(60, 70)
    scaled = values * np.float32(magnitude)
    usual = relative_error(mean_of(codec, key, [values]), values)
    assert relative_error(mean_of(codec, key, [scaled]), scaled) == pytest.approx(usual, rel=0.05)


@pytest.mark.parametrize("tensors", [100, 1])
def test_one_clip_covers_the_whole_model(key, tensors):
    """Noise along the update has deviation under 0.005, so the false-alarm rate is under 1e-6."""
    update = [np.full(4, 0.5 if tensors > 1 else 50, np.float32) for _ in range(tensors)]
    mean = np.concatenate(mean_of(hg.Private(epsilon=64, clip=1), key, [update] * 400))
    assert mean.sum() / np.sqrt(mean.size) == pytest.approx(1, abs=0.03)


def test_the_mean_is_weighted_and_bad_weights_are_refused(key):
    round_ = hg.Round.open(hg.Plain(), like=np.zeros(2))
    first, second = (hg.Sender(hg.Plain(), key.public_key).send(np.full(2, v), round_) for v in (1.0, 5.0))
    receiver = hg.Receiver(round_, key)
    for weight in (0, -1, np.nan, np.inf, "1", 10**400):
        with pytest.raises(ValueError, match="weight"):
            receiver.add(first, weight)
    with pytest.raises(hg.HushgradError, match="no message"):
        receiver.mean()
    receiver.add(first, np.int64(3))
    np.testing.assert_array_equal(receiver.mean(), [1, 1])
    receiver.add(second)
    np.testing.assert_array_equal(receiver.mean(), [2, 2])


@each(PRIVATE)
@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
def test_bad_privacy_settings_are_refused(codec, key, bad):
    for name, make in {
        "epsilon": lambda: type(codec)(epsilon=bad, clip=1),
        "clip": lambda: type(codec)(epsilon=1, clip=bad),
        "budget": lambda: hg.Sender(codec, key.public_key, budget=bad),
        "delta": lambda: hg.Sender(codec, key.public_key, delta=bad or 1),
    }.items():
        with pytest.raises(ValueError, match=name):
            make()


@each(COMPRESSORS)
def test_error_feedback_loses_nothing(codec, key):
    store, sent, received = hg.Memory(), 0, 0
    sender = hg.Sender(codec, to=key.public_key, state=store)
    for seed in range(5):
        update = gaussian(40, 50, seed=seed)
        round_ = hg.Round.open(codec, like=update)
        receiver = hg.Receiver(round_, key)
        receiver.add(sender.send(update, round_))
        sent, received = sent + update, received + receiver.mean()
    [residual] = (part.view(np.float32) for name, part in store.export().items() if "residual" in name)
    assert residual.any()
    np.testing.assert_allclose(received.ravel() + residual, sent.ravel(), atol=1e-4)


def test_models_past_the_limits_are_refused_at_once():
    def model(values):
        return np.broadcast_to(np.float32(0), (values,))

    with pytest.raises(ValueError, match="limit"):
        hg.Round.open(hg.Private(epsilon=1, clip=1), like=model(2**31))
    with pytest.raises(ValueError, match="limit"):
        hg.Round.open(hg.Ternary(), like=model(2**37 + 1))
    with pytest.raises(ValueError, match="no floating-point"):
        hg.Round.open(hg.Ternary(), like={"steps": np.arange(3)})


@each(CODECS)
def test_the_receiver_keeps_no_copy_per_sender(codec, key):
    # Half of this is more than Python's attribute cache can hold of the names that kernel calls look up.
    update = gaussian(250_000)
    round_ = hg.Round.open(codec, like=update)
    messages = [hg.Sender(codec, to=key.public_key).send(update, round_) for _ in range(110)]
    receiver = hg.Receiver(round_, key)
    for message in messages[:10]:
        receiver.add(message)
    tracemalloc.start()
    for message in messages[10:]:
        receiver.add(message)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < update.nbytes / 2
