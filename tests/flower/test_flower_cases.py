"""Awkward models and values, through the adapter, under every codec."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch
from flwr.serverapp.strategy import FedAdam

import hushgrad as hg
from hushgrad.flower import records
from support.local_grid import drift, same_bits, small_model, training_app


def run(nodes, codec, model, train=drift, rounds=1, **options):
    grid = nodes.grid(codec, training_app(train))
    return grid, *nodes.run(grid, codec, model, rounds, **options)


def forms(weights):
    return [(name, values.shape, values.dtype) for name, values in weights.items()]


def uploads(grid):
    return [records.from_blob(reply.content, records.UPLOAD) for reply in grid.replies]


@pytest.mark.parametrize("download", [None, "Ternary"])
def test_shapes_and_dtypes_come_back_and_only_floats_move(nodes, codec, download):
    floats = {
        "scalar": np.array(0.5, np.float32),
        "one": np.ones(1, np.float16),
        "odd": np.ones((3, 5), ml_dtypes.bfloat16),
        "wide": np.full(7, 0.1, np.float64),
    }
    others = {"none": np.ones(0, np.float32), "position_ids": np.arange(4), "mask": np.array([True, False])}
    model = floats | others

    def train(weights, node, number):
        assert forms(weights) == forms(model)
        moved = {name: (weights[name].astype(float) + 0.1).astype(floats[name].dtype) for name in floats}
        return weights | moved | {"position_ids": np.arange(4) + node, "mask": ~weights["mask"]}

    options = {"strategy": FedAdam(fraction_evaluate=0), "download": download and getattr(hg, download)()}
    grid, trained, _ = run(nodes, codec, model, train, 2, **options)

    assert not grid.errors
    assert forms(trained) == forms(model)
    assert same_bits({name: trained[name] for name in others}, others)
    assert not any(np.array_equal(trained[name], floats[name]) for name in ("odd", "wide"))


def test_a_model_of_one_value(nodes, codec):
    def train(weights, *_):
        return {"x": weights["x"] + np.float32(0.5)}

    _, trained, _ = run(nodes, codec, {"x": np.array(1, np.float32)}, train)
    assert trained["x"].shape == ()
    assert trained["x"] != 1
    assert trained["x"] == pytest.approx(1.5, abs=1 if hasattr(codec, "epsilon") else 0.05)


def batch_norm_network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.BatchNorm1d(5), torch.nn.Linear(5, 2))


def numpy_state(network):
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def loaded(weights):
    network = batch_norm_network()
    network.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
    return network


def test_batch_norm_still_evaluates(nodes, public_codec):
    torch.manual_seed(0)

    def train(weights, node, number):
        network = loaded(weights)
        optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
        for _ in range(30):
            optimizer.zero_grad()
            network(0.01 * node * torch.randn(8, 6)).sub(1).square().mean().backward()
            optimizer.step()
        return numpy_state(network)

    options = {"strategy": FedAdam(fraction_evaluate=0, eta=1.0), "download": public_codec}
    grid, trained, _ = run(nodes, public_codec, numpy_state(batch_norm_network()), train, 3, **options)

    assert not grid.errors
    assert 0 <= trained["1.running_var"].min() < 0.1
    assert trained["1.num_batches_tracked"] == 0
    assert loaded(trained).eval()(torch.randn(4, 6)).isfinite().all()


def test_batch_norm_is_refused_before_a_private_round(nodes, private_codec):
    grid = nodes.grid(private_codec)
    with pytest.raises(ValueError, match=r"1\.running_mean.*GroupNorm"):
        nodes.run(grid, private_codec, numpy_state(batch_norm_network()))
    assert not grid.sent


@pytest.mark.parametrize("download", [None, "Ternary"])
def test_tied_and_frozen_tensors_cost_nothing(nodes, codec, download):
    random = np.random.default_rng(0)
    small = {"embed": random.normal(size=(20, 9)).astype(np.float32)}
    model = small | {"head": small["embed"].copy(), "base.w": random.normal(size=5000).astype(np.float32)}

    def train(weights, node, number):
        moved = drift(weights, node, number)
        return moved | ({"head": moved["embed"]} if "head" in moved else {})

    options = {
        "tied": {"head": "embed"},
        "frozen": "base.*",
        "download": download and getattr(hg, download)(),
    }
    grid, trained, metrics = run(nodes, codec, model, train, 2, **options)
    # The nodes accept the small model with the same residual, since the same values travel.
    small_grid, _, small_metrics = run(nodes, codec, small, train)

    assert not grid.errors + small_grid.errors
    assert metrics[0]["upload-bytes"] < 1.1 * small_metrics[0]["upload-bytes"]
    assert trained["base.w"].tobytes() == model["base.w"].tobytes()
    assert np.array_equal(trained["head"], trained["embed"])
    assert not np.array_equal(trained["embed"], model["embed"])
    assert same_bits(
        {"head": safetensors.numpy.load(safetensors.numpy.save(trained))["head"]}, {"head": trained["head"]}
    )


def test_a_reply_may_leave_out_what_is_frozen(nodes, codec):
    def train(weights, node, number):
        return drift({"bias": weights["bias"]}, node, number)

    grid, trained, _ = run(nodes, codec, small_model(), train, frozen=["weight"])
    assert not grid.errors
    assert trained["bias"].any()
    assert np.array_equal(trained["weight"], small_model()["weight"])


def test_tensors_are_matched_by_name(nodes, codec):
    def train(weights, *_):
        return {"down": np.asfortranarray(weights["down"] - 0.3), "up": weights["up"] + 0.3}

    model = {"up": np.zeros((2, 2), np.float32), "down": np.zeros((2, 2), np.float32)}
    _, trained, _ = run(nodes, codec, model, train, 10)
    assert list(trained) == ["up", "down"]
    # Both sums are about 12 in size, and private noise moves them by less than 1.
    assert trained["up"].sum() > 3 and trained["down"].sum() < -3


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (lambda weights: {"weight": weights["weight"]}, "bias"),
        (lambda weights: weights | {"extra": weights["bias"]}, "extra"),
        (lambda weights: weights | {"weight": weights["weight"].T}, "weight"),
        (lambda weights: weights | {"bias": np.where(np.arange(9) == 4, np.nan, 0)}, "bias"),
        (lambda weights: weights | {"bias": np.where(np.arange(9) == 4, np.inf, 0)}, "bias"),
    ],
)
def test_a_bad_update_is_named_and_changes_no_state(nodes, public_codec, fault, name):
    run(nodes, public_codec, small_model())
    before = {path: path.read_bytes() for path in nodes.state(1).iterdir()}

    def train(weights, node, number):
        return fault(weights) if node == 1 else drift(weights, node, number)

    grid, trained, [metrics] = run(nodes, public_codec, small_model(), train)

    assert [repr(name) in error for error in grid.errors] == [True]
    assert {path: path.read_bytes() for path in nodes.state(1).iterdir()} == before
    assert metrics["replies-accepted"] == 2
    assert all(np.isfinite(values).all() for values in trained.values())


def test_no_change_is_no_change(nodes, public_codec):
    _, trained, _ = run(nodes, public_codec, small_model(), lambda weights, *_: weights)
    assert same_bits(trained, small_model())


def test_no_change_is_an_ordinary_private_report(nodes, private_codec):
    def train(weights, node, number):
        return weights if node == 1 else drift(weights, node, number)

    grid, _, _ = run(nodes, private_codec, small_model(), train)
    assert len({len(upload) for upload in uploads(grid)}) == 1


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_error_does_not_depend_on_the_magnitude(nodes, public_codec, scale):
    step = np.random.default_rng(0).normal(size=2000)

    def error_at(size):
        name = f"at {size}"
        grid = nodes.grid(public_codec, training_app(lambda *_: {"w": (size * step).astype(np.float32)}))
        for node, config in grid.configs.items():
            config["hushgrad-state"] = str(nodes.state(node) / name)
        trained, _ = nodes.run(grid, public_codec, {"w": np.zeros(2000, np.float32)})
        return np.mean((trained["w"].astype(float) / size - step) ** 2)

    assert error_at(scale) == pytest.approx(error_at(1), rel=0.2, abs=1e-12)


@pytest.mark.parametrize("sizes", [[1.0] * 100, [100.0] + [0.0] * 99])
def test_one_clip_covers_all_tensors(nodes, private_codec, sizes):
    model = {f"t{index}": np.zeros(1, np.float32) for index in range(100)}
    moved = {name: np.float32([size]) for name, size in zip(model, sizes, strict=True)}
    _, trained, _ = run(nodes, private_codec, model, lambda *_: moved)
    along = np.concatenate(list(trained.values())) @ sizes / np.linalg.norm(sizes)
    # Unclipped, this is 10 or 100. The noise is below 0.04, so a false alarm is rarer than 1e-6.
    assert along == pytest.approx(1, abs=0.3)


def test_seeding_in_the_training_function_does_not_repeat_reports(nodes, private_codec):
    def train(weights, *_):
        np.random.seed(0)
        torch.manual_seed(0)
        return drift(weights, 1, 1)

    grid, _, _ = run(nodes, private_codec, small_model(), train)
    round_ = hg.Round.from_bytes(grid.sent[0].content[records.INSTRUCTION]["round"])
    reports = set()
    for upload in uploads(grid):
        receiver = hg.Receiver(round_, nodes.key)
        receiver.add(upload)
        reports.add(receiver.mean()["weight"].tobytes())
    assert len(reports) == 3
