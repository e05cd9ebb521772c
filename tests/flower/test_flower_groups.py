"""A secure sum among nodes, with and without noise for each person."""

import struct

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

import hushgrad as hg
from hushgrad.flower import records
from support.local_grid import drift, record, same_bits, small_model, training_app

EXACT = hg.Secure(bits=32)
MARKER = "marker-7f3a"


def accepted(metrics):
    return [round_["replies-accepted"] for round_ in metrics]


def plain_model(nodes, ids, rounds):
    grid = nodes.grid(hg.Plain(), ids=ids)
    for node, config in grid.configs.items():
        config["hushgrad-state"] = str(nodes.folder / f"plain-{node}")
    return nodes.run(grid, hg.Plain(), rounds=rounds)[0]


def assert_close(model, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(model[name], values, atol=1e-5)


def evaluating(metrics, train=drift):
    app = training_app(train)

    @app.evaluate()
    def evaluate(message, context):
        content = {"metrics": MetricRecord(metrics(context.node_id)), "notes": ConfigRecord({"a": MARKER})}
        return Message(RecordDict(content | {"arrays": record(small_model())}), reply_to=message)

    app.query()(evaluate)
    return app


@pytest.mark.parametrize("keepers", [(), (1, 2), (4,), (0, 3, 4)])
def test_the_model_and_metrics_are_plains_and_only_sums_leave(nodes, keepers):
    app = evaluating(lambda node: {"num-examples": 1000 * node, "accuracy": node / 7, MARKER: 1})
    grid, group = nodes.group(EXACT, app, keepers=keepers)
    model, metrics = nodes.run(grid, EXACT, rounds=2, strategy=FedAvg(), group=group)
    evaluation = nodes.result.evaluate_metrics_clientapp[2]

    assert not grid.errors and accepted(metrics) == [3, 3]
    assert metrics[1]["loss"] == pytest.approx(14 / 6) and "accuracy" not in metrics[1]
    assert evaluation["accuracy"] == pytest.approx(14 / 6 / 7)
    assert {name for reply in grid.replies for name in reply.content} <= {records.UPLOAD, records.ROLL_CALL}
    assert not [trace for trace in (MARKER.encode(), struct.pack("<d", 1 / 7)) if trace in grid.uploaded]
    assert_close(model, plain_model(nodes, (1, 2, 3), 2))


def test_compressed_sums_and_downloads_converge_through_evaluations(nodes):
    target, codec = np.random.default_rng(0).normal(size=(100, 2)) @ np.ones((2, 200)), hg.Secure(bits=0.5)
    app = evaluating(lambda _: {"num-examples": 1}, lambda weights, *_: {"w": (weights["w"] + target) / 2})
    grid, group = nodes.group(codec, app)
    start = {"w": np.zeros(target.shape, np.float32)}
    model, metrics = nodes.run(grid, codec, start, 10, FedAvg(), group=group, download=hg.Multilevel(bits=2))
    assert np.std(model["w"] - target) < 0.1 * np.std(target)
    assert metrics[-1]["upload-bytes"] < 3 * target.size * 4 / 30


def test_without_keepers_every_member_is_asked(nodes):
    grid, group = nodes.group(EXACT)
    strategy = FedAvg(fraction_train=0.1, min_train_nodes=1, fraction_evaluate=0)
    assert accepted(nodes.run(grid, EXACT, strategy=strategy, group=group)[1]) == [3]


def test_with_keepers_a_sample_is_filled_up_to_the_quorum(nodes):
    grid, group = nodes.group(EXACT, members=(1, 2, 3, 4), keepers=(5,), quorum=3)
    strategy = FedAvg(fraction_train=0.1, min_train_nodes=1, fraction_evaluate=0)
    assert accepted(nodes.run(grid, EXACT, rounds=3, strategy=strategy, group=group)[1]) == [3, 3, 3]


def test_keepers_let_a_member_drop_out(nodes):
    grid, group = nodes.group(EXACT, keepers=(4,))
    grid.offline = {3}
    model, _ = nodes.run(grid, EXACT, rounds=2, group=group)
    assert_close(model, plain_model(nodes, (1, 2), 2))


@pytest.mark.parametrize(("keepers", "lost"), [((), 3), ((4,), 4)])
def test_a_failed_round_leaves_the_model_and_its_updates_arrive_later(nodes, keepers, lost, caplog):
    starts = []

    def train(weights, node, number):
        starts.append(weights["w"].item())
        return {"w": weights["w"] + np.float32(number == 1)}

    def tamper(replies):
        return [r for r in replies if len(starts) != 3 or r.metadata.src_node_id != lost]

    grid, group = nodes.group(EXACT, training_app(train), keepers=keepers)
    grid.tamper = tamper
    model, metrics = nodes.run(grid, EXACT, {"w": np.zeros(1, np.float32)}, 2, group=group)

    assert accepted(metrics) == [0, 3] and starts == [0] * 6
    assert f"missing: 'site-{lost}'" in caplog.text
    assert model["w"] == pytest.approx(1)


def test_too_few_replies_never_reach_the_keepers(nodes):
    grid, group = nodes.group(EXACT, keepers=(4,))
    grid.offline = {3}
    model, _ = nodes.run(grid, EXACT, group=group, min_replies=3)
    assert same_bits(model, small_model())
    assert not any(records.KEEPER_REQUEST in message.content for message in grid.sent)


@pytest.mark.parametrize("weaker", [hg.Plain(), hg.Private(epsilon=8, clip=1), "a smaller group"])
def test_a_member_accepts_nothing_weaker(nodes, weaker):
    grid, group = nodes.group(EXACT, evaluating(lambda node: {"num-examples": 5}), waive_privacy=True)
    codec, options = (
        (EXACT, {"group": hg.Group(group.members[:2])}) if isinstance(weaker, str) else (weaker, {})
    )
    nodes.run(grid, codec, strategy=FedAvg(), **options)
    for kind in ("train", "evaluate", "query"):
        assert grid.ask(Message(RecordDict(), 1, kind)).has_error()
    assert not any(reply.has_content() and reply.content for reply in grid.replies)


def test_a_group_does_not_undo_a_private_history(nodes):
    nodes.run(nodes.grid(hg.Private(epsilon=1, clip=1)), hg.Private(epsilon=1, clip=1))
    grid, group = nodes.group(EXACT, evaluating(lambda node: {"num-examples": 5}))
    nodes.run(grid, EXACT, strategy=FedAvg(), group=group)
    assert ["hushgrad-waive-privacy" in error for error in grid.errors] == [True] * 6


def fail(*_):
    raise RuntimeError(MARKER)


@pytest.mark.parametrize(
    "train", [fail, lambda w, *_: w | {MARKER: w["bias"]}, lambda w, *_: w | {"bias": w["bias"] + np.nan}]
)
def test_a_members_errors_carry_nothing(nodes, train):
    grid, group = nodes.group(EXACT, evaluating(fail, train))
    nodes.run(grid, EXACT, strategy=FedAvg(), group=group)
    assert len(grid.errors) == 6 and len(set(grid.errors)) == 1
    assert MARKER.encode() not in grid.uploaded


def test_odd_metrics_cost_only_themselves(nodes):
    def metrics(node):
        odd = {"nan": np.nan, "huge": 1e300, "list": [1.0]} if node == 1 else {"nan": 1, "huge": 1, "list": 1}
        return odd | {"num-examples": [5, 10**6, 0][node - 1], "small": 1e-6, "large": -9e5}

    grid, group = nodes.group(EXACT, evaluating(metrics))
    nodes.run(grid, EXACT, strategy=FedAvg(), group=group, metrics=["nan", "huge", "list", "small", "large"])
    evaluation = nodes.result.evaluate_metrics_clientapp[1]
    assert (evaluation["small"], evaluation["large"]) == pytest.approx((1e-6, -9e5))
    assert not evaluation.keys() & {"nan", "huge", "list"}


def test_a_repeated_request_gets_the_same_message(nodes):
    grid, group = nodes.group(EXACT)
    nodes.run(grid, EXACT, group=group)
    assert grid.ask(grid.sent[0]).content == grid.replies[0].content


def test_simulated_members_each_have_their_own_identity(nodes):
    grid, group = nodes.group(EXACT)
    (nodes.folder / "hushgrad-simulation.toml").write_text(
        'hushgrad-to = "receiver.pub"\nhushgrad-state = "state"\n'
        'hushgrad-group = "group.json"\nhushgrad-identity = "site-{partition-id}.key"\n'
    )
    grid.configs = {node: {"partition-id": node} for node in grid.configs}
    assert accepted(nodes.run(grid, EXACT, group=group)[1]) == [3]


def noisy(**settings):
    return hg.SecureDP(**{"epsilon": 1000, "rounds": 1, "clip": 1} | settings)


def test_an_ordinary_update_is_clipped_as_one_persons(nodes):
    codec = noisy()
    app = training_app(lambda weights, node, _: {"w": np.float32([[0.3, 0], [0.3, 0], [0, 500]][node - 1])})
    grid, group = nodes.group(codec, app)
    model, [metrics] = nodes.run(grid, codec, {"w": np.zeros(2, np.float32)}, group=group, unit="node")
    # Six deviations: a false alarm is rarer than 1e-6.
    np.testing.assert_allclose(model["w"], [0.2, 1 / 3], atol=6 * codec.noise_deviation(3) / 3)
    assert "loss" not in metrics


def regression_app():
    app = ClientApp(mods=[hg.flower.mod])

    @app.train()
    def train(message, context):
        model = torch.nn.Linear(2, 1, bias=False)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        rows = torch.randn(3000, 2, generator=torch.Generator().manual_seed(context.node_id))
        targets = rows @ torch.tensor([[0.5], [-0.25]])
        gradients = hg.person_gradients(model, torch.nn.functional.mse_loss, rows, targets)
        return hg.flower.gradient_reply(message, gradients)

    return app


START = {"weight": np.zeros((1, 2), np.float32)}


@pytest.mark.parametrize("sampling", [1.0, 0.5])
def test_peoples_gradients_train_the_model_within_the_nodes_own_budget(nodes, sampling):
    codec = noisy(epsilon=3, rounds=8, sampling=sampling)
    grid, group = nodes.group(codec, regression_app(), budget=5)
    model, metrics = nodes.run(grid, codec, START, 9, group=group, learning_rate=0.4)

    # The noise in a step is about 0.001, so a false alarm is far rarer than 1e-6.
    np.testing.assert_allclose(model["weight"], [[0.5, -0.25]], atol=0.02)
    assert accepted(metrics) == [3] * 8 + [0]
    assert accepted(nodes.run(grid, codec, START, group=group, learning_rate=0.4)[1]) == [0]
    assert "past the budget of 5" in grid.errors[-1]
    assert nodes.spent(1) == 3


@pytest.mark.parametrize("gives_gradients", [False, True])
def test_gradients_are_never_taken_for_an_update_or_the_reverse(nodes, gives_gradients):
    grid, group = nodes.group(noisy(), regression_app() if gives_gradients else None)
    options = {"unit": "node"} if gives_gradients else {"learning_rate": 1}
    nodes.run(grid, noisy(), START, group=group, **options)
    assert ["learning_rate" in error for error in grid.errors] == [True] * 3
    assert nodes.spent(1) == 0


def test_a_failure_among_peoples_gradients_still_sends_its_noise_and_spends_nothing(nodes):
    app = ClientApp(mods=[hg.flower.mod])
    app.train()(lambda message, _: hg.flower.gradient_reply(message, hg.PerPerson(5, fail)))
    grid, group = nodes.group(noisy(), app)
    assert accepted(nodes.run(grid, noisy(), START, 2, group=group, learning_rate=1)[1]) == [3, 0]
    assert MARKER.encode() not in grid.uploaded
    assert nodes.spent(1) == 0


@pytest.mark.parametrize(
    ("codec", "options", "reason"),
    [
        (EXACT, {"group": None}, "needs a `group`"),
        (hg.Plain(), {}, "takes no `group`"),
        (EXACT, {"learning_rate": 1}, "only SecureDP"),
        (EXACT, {"min_replies": 4}, "min_replies"),
        (noisy(), {}, "learning_rate.*gradient_result.*unit='node'"),
        (noisy(), {"unit": "site"}, "'person' or 'node'"),
        (noisy(), {"unit": "node", "learning_rate": 1}, "are for people"),
        (noisy(epsilon=1, sampling=0.5), {"unit": "node"}, "are for people"),
    ],
)
def test_settings_at_odds_are_refused_at_once(nodes, codec, options, reason):
    with pytest.raises(ValueError, match=reason):
        hg.flower.Strategy(FedAvg(), codec, nodes.key, **{"group": nodes.group(EXACT)[1]} | options)
