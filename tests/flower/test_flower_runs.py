"""Runs, weights and a private node's failures."""

import ml_dtypes
import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAdam, FedAvg, FedAvgM
from sklearn.datasets import load_wine

import hushgrad as hg
from hushgrad.flower import records
from hushgrad.flower.client.blanks import BLANKS_FILE
from support.local_grid import drift, record, same_bits, small_model, training_app


def private(epsilon=8):
    return hg.Private(epsilon=epsilon, clip=1)


def moving_by(step):
    return training_app(lambda weights, *_: {"w": weights["w"] + np.float32(step)})


def accepted(metrics):
    return [round_["replies-accepted"] for round_ in metrics]


@pytest.mark.parametrize("rounds", [1, 2])
def test_a_residual_lasts_for_one_run(nodes, rounds):
    start, step = {"w": np.zeros(2, np.float32)}, np.float32([1.0, 0.2])
    wrapped = hg.flower.Strategy(FedAvg(fraction_evaluate=0), hg.Ternary(), nodes.key, download=hg.Plain())
    wrapped.start(nodes.grid(hg.Ternary(), moving_by([5.0, 1.0])), record(start), rounds)

    once = training_app(lambda weights, _, number: {"w": weights["w"] + step * (number == 1)})
    for length, expected in [(1, [1, 0]), (2, step)]:
        result = wrapped.start(nodes.grid(hg.Ternary(), once), record(start), length)
        np.testing.assert_allclose(result.arrays["w"].numpy(), expected, rtol=1e-6)


def test_a_run_after_a_diverged_one_ends_as_with_fresh_folders(nodes):
    codec, random = hg.Multilevel(bits=0.1), np.random.default_rng(0)
    start, step = {"w": np.zeros((100, 100), np.float32)}, np.outer(*random.normal(size=(2, 100)))

    def error():
        model, _ = nodes.run(nodes.grid(codec, moving_by(step)), codec, start, 2)
        return np.std(model["w"] - 2 * step)

    fresh = error()
    nodes.run(nodes.grid(codec, moving_by(50 * random.normal(size=step.shape))), codec, start, 2)
    assert error() == pytest.approx(fresh, abs=0.05) and fresh < 0.3


def test_another_architecture_needs_no_step_and_the_ledger_carries_on(nodes, codec):
    for model in (small_model(), {"w": np.zeros(5, np.float32)}):
        assert accepted(nodes.run(nodes.grid(codec), codec, model, download=hg.Ternary())[1]) == [3]
    assert nodes.spent(1) == 2 * getattr(codec, "epsilon", 0)


@pytest.mark.parametrize("download", [None, hg.Ternary()])
def test_other_weights_than_the_rounds_are_refused_before_training(nodes, download):
    grid = nodes.grid(private())
    nodes.run(grid, private(), rounds=2, download=download)
    strategy = hg.flower.Strategy(FedAvg(), private(), nodes.key, download=download)
    requests = strategy.configure_train(1, record(small_model()), ConfigRecord(), grid)
    [request] = [message for message in requests if message.metadata.dst_node_id == 1]
    request.content[records.MODEL] = record(drift(small_model(), 1, 1))

    assert "not the weights" in grid.ask(request).error.reason
    assert nodes.spent(1) == 16


@pytest.mark.parametrize("left", [{}, {"method": "private"}, {"method": "secure"}, {"share_metrics": True}])
def test_a_dropped_setting_never_lets_anything_out(nodes, left):
    calls = []
    app = training_app(lambda *given: calls.append(given))
    app.evaluate()(lambda *given: calls.append(given))
    grid = nodes.grid(hg.Plain(), app, waive_privacy=None, **left)
    nodes.run(grid, hg.Plain(), strategy=FedAvg())
    assert ["settings cannot be used" in error for error in grid.errors] == [True] * 6
    assert not calls


def test_naming_a_method_waives_privacy_for_that_method_alone(nodes):
    grid = nodes.grid(hg.Plain(), waive_privacy=None, method="ternary")
    assert [accepted(nodes.run(grid, codec)[1]) for codec in (hg.Ternary(), hg.Plain())] == [[3], [0]]


@pytest.mark.parametrize(
    ("server", "node"), [("", "_orig_mod."), ("_orig_mod.", ""), ("", "module._orig_mod.")]
)
def test_a_wrappers_prefix_makes_no_difference(nodes, server, node):
    app = training_app(lambda weights, *_: {f"{node}w": weights[f"{server}w"] + np.float32(0.5)})
    model, _ = nodes.run(
        nodes.grid(private(2000), app), private(2000), {f"{server}w": np.zeros(4, np.float32)}
    )
    # The noise has a deviation of 0.01, so a false alarm is far rarer than 1e-6.
    np.testing.assert_allclose(model[f"{server}w"], 0.5, atol=0.1)


@pytest.mark.parametrize("download", [None, hg.Ternary()])
def test_a_constant_mask_stays_and_the_rest_trains(nodes, codec, download, caplog):
    mask = np.triu(np.full((3, 3), -np.inf, np.float32), 1)
    grid = nodes.grid(codec, training_app(lambda weights, *_: weights | {"w": weights["w"] + 0.5}))
    model = {"mask": mask, "w": np.zeros(4, np.float32)}
    trained, metrics = nodes.run(grid, codec, model, 2, FedAdam(fraction_evaluate=0), download=download)

    assert accepted(metrics) == [3, 3] and "zero update" not in caplog.text
    assert same_bits({"mask": trained["mask"]}, {"mask": mask})
    assert trained["w"].min() > 0


def test_a_model_with_nan_is_refused_openly_at_no_cost(nodes):
    grid = nodes.grid(private())
    nodes.run(grid, private(), {"w": np.float32([1, np.nan])})
    assert ["'w' holds NaN" in error for error in grid.errors] == [True] * 3
    assert nodes.spent(1) == 0


def test_a_failing_private_node_spends_nothing_and_the_server_cannot_tell(nodes):
    def train(weights, node, number):
        return drift(weights, node, number) if node > 1 or number == 2 else {}

    grid = nodes.grid(private(1), training_app(train), budget=4)
    for _ in range(2):
        nodes.run(grid, private(1), rounds=3)
    seen = [
        [
            reply.error.reason if reply.has_error() else reply.content[records.UPLOAD].count_bytes()
            for reply in own
        ]
        for own in (grid.replies[0::3], grid.replies[1::3])
    ]
    assert seen[0] == seen[1] and len(grid.errors) == 6
    assert (nodes.spent(1), nodes.spent(2)) == (1, 4)

    (nodes.state(1) / BLANKS_FILE).unlink()
    assert accepted(nodes.run(nodes.grid(private(1), budget=4), private(1), rounds=4)[1]) == [1, 1, 1, 0]


def test_the_node_logs_what_is_unsent(nodes, caplog):
    nodes.run(nodes.grid(hg.Ternary(), moving_by([1.0, 0.2])), hg.Ternary(), {"w": np.zeros(2, np.float32)})
    assert "4% of this node's update is still unsent" in caplog.text  # 0.04 of 1.04


@pytest.mark.parametrize("kind", [FedAvg, FedAvgM])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_small_steps_add_up_on_a_narrow_server(nodes, kind, dtype):
    app = training_app(lambda weights, *_: {"w": weights["w"].astype(np.float32) + np.float32(1e-5)})
    start = {"w": np.full(3, 0.05, dtype)}
    model, _ = nodes.run(
        nodes.grid(hg.Plain(), app, ids=(1, 2)), hg.Plain(), start, 25, kind(fraction_evaluate=0)
    )
    assert same_bits(model, {"w": (start["w"].astype(np.float32) + 25e-5).astype(dtype)})
    assert not same_bits(model, start)


def test_no_variance_of_a_keras_list_turns_negative(nodes, public_codec):
    model = dict(zip("01234", np.float32([[1] * 3, [1] * 3, [0] * 3, [0] * 3, [1] * 3]), strict=True))
    model["0"] = np.ones((2, 3), np.float32)
    app = training_app(lambda weights, *given: drift(weights, *given) | {"4": weights["4"] * np.float32(0.1)})
    strategy = FedAdam(fraction_evaluate=0, eta=1.0)
    trained, _ = nodes.run(
        nodes.grid(public_codec, app), public_codec, model, 4, strategy, download=public_codec
    )
    np.testing.assert_allclose(trained["4"], 1e-4, rtol=0.01)


def wine_network():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(13, 16), torch.nn.BatchNorm1d(16), torch.nn.ReLU(), torch.nn.Linear(16, 3)]
    return torch.nn.Sequential(*layers)


@pytest.mark.parametrize("kind", [hg.Multilevel, hg.Secure])
def test_batch_norm_fits_the_final_weights_on_raw_columns(nodes, kind):
    rows, labels = map(torch.tensor, load_wine(return_X_y=True))
    rows, app = rows.float(), ClientApp(mods=[hg.flower.mod])

    @app.train()
    def train(message, context):
        network, own = wine_network(), slice(context.node_id - 1, None, 2)
        network.load_state_dict(message.content["arrays"].to_torch_state_dict())
        metrics = MetricRecord({"num-examples": len(rows[own])})
        if message.content["config"].get("hushgrad-statistics"):
            result = hg.statistics(network, [rows[own]])
        else:
            optimizer = torch.optim.Adam(network.parameters(), 0.01)
            for _ in range(20):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(network(rows[own]), labels[own]).backward()
                optimizer.step()
            result = network.state_dict()
        return Message(RecordDict({"arrays": ArrayRecord(result), "metrics": metrics}), reply_to=message)

    codec, network = kind(bits=1), wine_network()
    options = {"statistics_round": 11, "download": hg.Multilevel(bits=1)}
    grid, start = nodes.grid(codec, app, ids=(1, 2)), records.to_weights(ArrayRecord(network.state_dict()))
    if kind is hg.Secure:
        grid, options["group"] = nodes.group(codec, app, members=(1, 2))
    nodes.run(grid, codec, start, 11, **options)
    network.load_state_dict(nodes.result.arrays.to_torch_state_dict())

    assert not grid.errors
    torch.testing.assert_close(network[1].running_mean, network[0](rows).mean(0), rtol=1e-4, atol=1e-4)
    assert (network.eval()(rows).argmax(1) == labels).float().mean() > 0.9


def test_a_module_says_what_is_constant_frozen_and_tied(nodes):
    module = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2, bias=False) for name in "abc"})
    module["b"].weight = module["a"].weight
    module["c"].requires_grad_(False)
    module.register_buffer("floor", torch.tensor([1e-4]))
    start = records.to_weights(ArrayRecord(module.state_dict()))
    grid = nodes.grid(private(), training_app(lambda weights, *_: weights))
    model, _ = nodes.run(grid, private(), start, like=module)

    assert [name for name in start if not np.array_equal(model[name], start[name])] == [
        "a.weight",
        "b.weight",
    ]
    assert np.array_equal(model["a.weight"], model["b.weight"])
