"""Apps as people write them, with the mod and the wrapper, against the same apps without."""

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import strategy as legacy
from flwr.serverapp.strategy import FedAvg
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import hushgrad as hg
from support.local_grid import LocalGrid, run_legacy

MODS = [hg.flower.mod]
EXACT = hg.Secure(bits=32)


def rows_of(node):
    features = np.random.default_rng(node).normal(size=(40 * node, 4)).astype(np.float32)
    return features, (features[:, 0] > features[:, 1]).astype(np.int64)


def bare(app):
    return LocalGrid(app, {1: {}, 2: {}, 3: {}})


def wrapped(nodes, codec, app, strategy, **options):
    if codec.name != "secure":
        return nodes.grid(codec, app), hg.flower.Strategy(strategy, codec, nodes.key, **options)
    grid, group = nodes.group(codec, app, keepers=(1, 2))
    return grid, hg.flower.Strategy(strategy, codec, nodes.key, group=group, **options)


def reply(message, context, arrays=None, **metrics):
    content = {"metrics": MetricRecord(metrics | {"num-examples": 40 * context.node_id})}
    return Message(RecordDict(content | ({"arrays": arrays} if arrays else {})), reply_to=message)


def torch_app(mods, new_model, encode, returns_model):
    app = ClientApp(mods=mods)

    def loaded(message, context):
        model, (features, labels) = new_model(), map(torch.tensor, rows_of(context.node_id))
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        return model, lambda: torch.nn.functional.cross_entropy(model(encode(features)), labels)

    @app.train()
    def train(message, context):
        model, loss = loaded(message, context)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
        for _ in range(5):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        return reply(message, context, ArrayRecord(model.state_dict()), train_loss=loss().item())

    @app.evaluate()
    def evaluate(message, context):
        model, loss = loaded(message, context)
        return reply(message, context, returns_model and ArrayRecord(model.state_dict()), loss=loss().item())

    torch.manual_seed(0)
    return app, ArrayRecord(new_model().state_dict())


def pytorch(mods):
    def new_model():
        return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))

    return torch_app(mods, new_model, lambda features: features, returns_model=False)


class TextClassifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings, self.norm = torch.nn.Embedding(8, 6), torch.nn.LayerNorm(6)
        self.classifier = torch.nn.Linear(6, 2)
        self.register_buffer("position_ids", torch.arange(4))

    def forward(self, tokens):
        return self.classifier(self.norm(self.embeddings(tokens + 2 * self.position_ids)).mean(1))


def hugging_face(mods):
    """That quickstart's evaluation also returns the model, which Flower's FedAvg ignores."""
    return torch_app(mods, TextClassifier, lambda features: (features > 0).long(), returns_model=True)


def scikit_learn(mods):
    app = ClientApp(mods=mods)

    def loaded(message):
        model = LogisticRegression(C=0.1, warm_start=True)
        model.classes_, (model.coef_, model.intercept_) = (
            np.arange(2),
            message.content["arrays"].to_numpy_ndarrays(),
        )
        return model

    @app.train()
    def train(message, context):
        features, labels = rows_of(context.node_id)
        model = loaded(message).fit(features.astype(float), labels)
        return reply(message, context, ArrayRecord([model.coef_, model.intercept_]))

    @app.evaluate()
    def evaluate(message, context):
        features, labels = rows_of(context.node_id)
        return reply(message, context, loss=log_loss(labels, loaded(message).predict_proba(features)))

    return app, ArrayRecord([np.zeros((1, 4)), np.zeros(1)])


@pytest.mark.parametrize("codec", [hg.Plain(), EXACT], ids=lambda codec: codec.name)
@pytest.mark.parametrize("quickstart", [pytorch, hugging_face, scikit_learn])
def test_a_quickstart_trains_and_evaluates_as_it_does_alone(nodes, quickstart, codec):
    app, start = quickstart([])
    expected = FedAvg().start(bare(app), start, 3)
    grid, strategy = wrapped(nodes, codec, quickstart(MODS)[0], FedAvg())
    result = strategy.start(grid, start, 3)

    assert not grid.errors
    loss = result.evaluate_metrics_clientapp[3]["loss"]
    assert loss == pytest.approx(expected.evaluate_metrics_clientapp[3]["loss"], rel=1e-3) and loss < 0.65
    assert all(name.startswith("hushgrad-") for each in grid.replies for name in each.content.array_records)


class LeastSquares(NumPyClient):
    def __init__(self, context):
        self.features, self.labels = rows_of(context.node_id)

    def errors(self, parameters):
        return self.features @ parameters[0] + parameters[1] - self.labels

    def get_parameters(self, config):
        return START

    def fit(self, parameters, config):
        errors, rate = self.errors(parameters), config.get("rate", 0.5)
        trained = [
            parameters[0] - rate * errors @ self.features / len(errors),
            parameters[1] - rate * errors.mean(),
        ]
        return (
            trained,
            len(errors),
            {"accuracy": float(np.mean(abs(errors) < 0.5)), "site": "north", "ok": True},
        )

    def evaluate(self, parameters, config):
        errors = self.errors(parameters)
        return float(np.mean(errors**2)), len(errors), {"accuracy": float(np.mean(abs(errors) < 0.5))}


START = [np.zeros(4, np.float32), np.zeros(1, np.float32)]


def numpy_app(mods, client=LeastSquares):
    return ClientApp(client_fn=lambda context: client(context).to_client(), mods=mods)


def weighted_accuracy(metrics):
    return {"accuracy": sum(n * each["accuracy"] for n, each in metrics) / sum(n for n, _ in metrics)}


def legacy_strategy(kind=legacy.FedAvg, **settings):
    return kind(
        initial_parameters=ndarrays_to_parameters(START),
        on_fit_config_fn=lambda number: {"rate": 0.6 / number},
        fit_metrics_aggregation_fn=weighted_accuracy,
        evaluate_metrics_aggregation_fn=weighted_accuracy,
        **settings,
    )


@pytest.mark.parametrize(
    ("codec", "kind", "settings"),
    [
        (EXACT, legacy.FedAvg, {}),
        (hg.Plain(), legacy.FedAvg, {}),
        (hg.Plain(), legacy.FedAvgM, {"server_momentum": 0.5}),
        (hg.Plain(), legacy.FedAdam, {}),
        (hg.Plain(), legacy.FedYogi, {}),
        (hg.Plain(), legacy.FedAdagrad, {}),
        (hg.Plain(), legacy.FedProx, {"proximal_mu": 0.1}),
    ],
)
def test_a_numpy_client_and_a_legacy_strategy_end_as_they_do_alone(nodes, codec, kind, settings):
    expected, told = run_legacy(bare(numpy_app([])), legacy_strategy(kind, **settings))
    grid, strategy = wrapped(
        nodes, codec, numpy_app(MODS), legacy_strategy(kind, **settings), download=hg.Plain()
    )
    model, history = run_legacy(grid, strategy)

    assert not grid.errors and abs(expected).max() > 0.02
    np.testing.assert_allclose(model, expected, atol=1e-5)
    np.testing.assert_allclose(history.losses_distributed, told.losses_distributed, rtol=1e-4)
    for part in ("metrics_distributed", "metrics_distributed_fit"):
        np.testing.assert_allclose(getattr(history, part)["accuracy"], getattr(told, part)["accuracy"])


def test_a_private_numpy_client_learns_under_either_kind_of_strategy(nodes):
    codec, truth = hg.Private(epsilon=2000, clip=1), run_legacy(bare(numpy_app([])), legacy_strategy())[0]
    grid, strategy = wrapped(nodes, codec, numpy_app(MODS), legacy_strategy())
    named, _ = nodes.run(grid, codec, dict(zip(["weight", "bias"], START, strict=True)), 3, FedAvg())
    # The noise has a deviation of about 0.02, so a false alarm is rarer than 1e-6.
    for model in (run_legacy(grid, strategy)[0], np.concatenate(list(named.values()))):
        np.testing.assert_allclose(model, truth, atol=0.2)
    assert not grid.errors and b"north" not in grid.uploaded


def test_a_legacy_strategy_that_accepts_no_failures_keeps_its_model(nodes):
    grid, strategy = wrapped(nodes, hg.Plain(), numpy_app(MODS), legacy_strategy(accept_failures=False))
    grid.offline = {3}
    assert not run_legacy(grid, strategy)[0].any()


def test_a_client_that_cannot_fit_says_so(nodes):
    grid = nodes.grid(hg.Plain(), numpy_app(MODS, lambda context: NumPyClient()))
    nodes.run(grid, hg.Plain())
    assert ["does not implement `fit`" in error for error in grid.errors] == [True] * 3


def test_a_nodes_own_weights_never_start_a_run(nodes):
    grid, strategy = wrapped(nodes, hg.Plain(), numpy_app(MODS), legacy.FedAvg())
    with pytest.raises(ValueError, match="initial_parameters"):
        run_legacy(grid, strategy)
    with pytest.raises(ValueError, match="holds arrays"):
        run_legacy(grid, legacy.FedAvg())


class Saving(legacy.FedAvg):
    def aggregate_fit(self, *arguments):
        return super().aggregate_fit(*arguments)


@pytest.mark.parametrize(
    ("kind", "reason"), [(legacy.FedMedian, "only the mean"), (Saving, "mean_is_enough")]
)
def test_legacy_strategies_that_may_need_each_reply_are_refused(key, kind, reason):
    with pytest.raises(ValueError, match=reason):
        hg.flower.Strategy(kind(), hg.Plain(), key)
