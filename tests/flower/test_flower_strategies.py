"""Wrapped strategies against the same strategies unwrapped."""

import numpy as np
import pytest
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

import hushgrad as hg
from hushgrad.flower.records import to_weights
from support.local_grid import LocalGrid, drift, record, same_bits, small_model, training_app

SERVED = [
    (flower.FedAvg, {}),
    (flower.FedAvgM, {"server_momentum": 0.9, "server_learning_rate": 0.7}),
    (flower.FedAdam, {}),
    (flower.FedYogi, {}),
    (flower.FedAdagrad, {}),
    (flower.FedProx, {"proximal_mu": 0.1}),
]
each_served = pytest.mark.parametrize(("kind", "settings"), SERVED, ids=[k.__name__ for k, _ in SERVED])


def pull(weights, node, number):
    """Training whose result depends on the weights that it starts from."""
    return drift({name: 0.8 * values for name, values in weights.items()}, node, number)


@each_served
def test_plain_gives_the_unwrapped_model(nodes, kind, settings):
    bare = LocalGrid(training_app(pull, mods=[]), {1: {}, 2: {}, 3: {}})
    expected = kind(fraction_evaluate=0, **settings).start(bare, record(small_model()), 4)

    grid = nodes.grid(hg.Plain(), training_app(pull))
    model, metrics = nodes.run(grid, hg.Plain(), rounds=4, strategy=kind(fraction_evaluate=0, **settings))

    for name, values in to_weights(expected.arrays).items():
        assert model[name].dtype == np.float32
        # Adam's division by a small moment magnifies the rounding of a float32 sum.
        np.testing.assert_allclose(model[name], values, rtol=0, atol=2e-6)
        assert np.abs(values - small_model()[name]).max() > 0.01
    assert metrics[-1]["loss"] == pytest.approx(expected.train_metrics_clientapp[4]["loss"])
    assert dict(grid.sent[-1].content["config"]) == dict(bare.sent[-1].content["config"])


@each_served
@pytest.mark.parametrize("as_list", [False, True])
def test_no_optimiser_moves_statistics_counters_or_frozen_tensors(nodes, kind, settings, as_list):
    model = {
        "base": np.array([0.1, -0.0, 3.0], np.float32),
        "head": np.ones(3, np.float32),
        "norm.running_mean": np.zeros(3, np.float32),
        "norm.running_var": np.full(3, 0.01, np.float32),
        "norm.num_batches_tracked": np.array(7),
    }
    if as_list:
        model = {str(index): values for index, values in enumerate(model.values())}
    base, head, _, variance, counter = model

    def train(weights, node, number):
        changes = {variance: weights[variance] * np.float32(0.1), counter: weights[counter] + node}
        return drift(weights, node, number) | changes

    grid = nodes.grid(hg.Ternary(), training_app(train))
    strategy = kind(fraction_evaluate=0, **settings)
    trained, _ = nodes.run(grid, hg.Ternary(), model, 3, strategy, frozen=[base])

    np.testing.assert_allclose(trained[variance], 1e-5, rtol=1e-4)
    assert same_bits(
        {name: trained[name] for name in (base, counter)}, {n: model[n] for n in (base, counter)}
    )
    assert not np.array_equal(trained[head], model[head])


class Unknown(flower.Strategy):
    configure_train = aggregate_train = configure_evaluate = aggregate_evaluate = summary = None


class OwnMedian(flower.FedMedian):
    pass


@pytest.mark.parametrize(
    "make",
    [
        flower.FedMedian,
        flower.FedTrimmedAvg,
        flower.Krum,
        flower.MultiKrum,
        flower.Bulyan,
        flower.FedXgbBagging,
        flower.FedXgbCyclic,
        lambda: flower.QFedAvg(client_learning_rate=0.1),
        lambda: flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 1.0, 1.0, 3),
        lambda: flower.DifferentialPrivacyClientSideFixedClipping(flower.FedAvg(), 1.0, 1.0, 3),
        OwnMedian,
        Unknown,
    ],
)
def test_strategies_that_need_each_reply_are_refused_even_when_vouched_for(key, make):
    with pytest.raises(ValueError, match="only the mean"):
        hg.flower.Strategy(make(), hg.Plain(), key, mean_is_enough=True)


class Checkpointing(flower.FedAvg):
    def aggregate_train(self, server_round, replies):
        self.saved, metrics = super().aggregate_train(server_round, replies)
        return self.saved, metrics


def test_own_aggregation_is_refused_until_vouched_for(nodes):
    strategy = Checkpointing(fraction_evaluate=0)
    with pytest.raises(ValueError, match="Checkpointing overrides aggregate_train"):
        nodes.run(nodes.grid(hg.Plain()), hg.Plain(), strategy=strategy)

    model, _ = nodes.run(nodes.grid(hg.Plain()), hg.Plain(), strategy=strategy, mean_is_enough=True)
    np.testing.assert_allclose(strategy.saved["weight"].numpy(), model["weight"], rtol=1e-7)


def test_a_patched_instance_and_an_own_loop_are_refused(key):
    class OwnLoop(flower.FedAvg):
        def start(self): ...

    patched = flower.FedAvg()
    patched.aggregate_train = flower.FedMedian().aggregate_train
    for strategy, method in [(patched, "aggregate_train"), (OwnLoop(), "start")]:
        with pytest.raises(ValueError, match=f"overrides {method}"):
            hg.flower.Strategy(strategy, hg.Plain(), key)


def test_a_model_for_each_node_is_refused_before_it_is_sent(nodes):
    class Personal(flower.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            return super().configure_train(server_round, record(drift(small_model(), 1, 1)), config, grid)

    grid = nodes.grid(hg.Plain())
    with pytest.raises(ValueError, match="other than the global model"):
        nodes.run(grid, hg.Plain(), strategy=Personal())
    assert not grid.sent


def test_own_keys_and_metric_functions_work(nodes):
    app = training_app(drift)

    @app.train("tune")
    def tune(message, context):
        weights = {
            name: values + context.node_id for name, values in to_weights(message.content["net"]).items()
        }
        metrics = MetricRecord({"rows": context.node_id**2, "worst": context.node_id})
        return Message(RecordDict({"out": record(weights), "notes": metrics}), reply_to=message)

    class Tuning(flower.FedAvg):
        def _construct_messages(self, record, node_ids, message_type):
            return super()._construct_messages(record, node_ids, "train.tune")

    def worst(contents, _):
        return MetricRecord({"worst": max(content["notes"]["worst"] for content in contents)})

    strategy = Tuning(fraction_evaluate=0, arrayrecord_key="net", weighted_by_key="rows")
    strategy.train_metrics_aggr_fn = worst
    model, metrics = nodes.run(nodes.grid(hg.Plain(), app), hg.Plain(), rounds=2, strategy=strategy)

    np.testing.assert_allclose(model["bias"], 2 * (1 + 8 + 27) / (1 + 4 + 9), rtol=1e-6)
    assert [round_["worst"] for round_ in metrics] == [3, 3]


def test_evaluation_sees_the_new_model_and_survives_an_odd_reply(nodes):
    app = training_app(lambda weights, *_: {name: values + 1 for name, values in weights.items()})

    @app.evaluate()
    def evaluate(message, context):
        bias = float(message.content["arrays"]["bias"].numpy()[0])
        metrics = {"num-examples": context.node_id, "other" if context.node_id == 1 else "bias": bias}
        return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)

    nodes.run(nodes.grid(hg.Plain(), app), hg.Plain(), rounds=2, strategy=flower.FedAvg())

    metrics = nodes.result.evaluate_metrics_clientapp[2]
    assert (metrics["bias"], metrics["replies-accepted"], metrics["replies-dropped"]) == (2, 2, 1)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_an_optimiser_that_gives_nan_is_stopped(nodes):
    grid = nodes.grid(hg.Plain(), training_app(lambda weights, *_: weights))
    with pytest.raises(hg.UpdateError, match="NaN"):
        nodes.run(grid, hg.Plain(), strategy=flower.FedAdagrad(tau=0))


def test_training_can_be_switched_off(nodes):
    strategy = flower.FedAvg(fraction_train=0, fraction_evaluate=0)
    model, _ = nodes.run(nodes.grid(hg.Plain()), hg.Plain(), strategy=strategy)
    assert same_bits(model, small_model())
