"""A private node hides a failure that its data may have caused, and no other."""

import numpy as np
import pytest
import torch
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp

import hushgrad as hg
from support.local_grid import same_bits

CODEC = hg.SecureDP(epsilon=1, rounds=2, clip=1)
START = {"weight": np.zeros((1, 2), np.float32)}
MARKER = "marker-7f3a"


def fitting(result):
    class Client(NumPyClient):
        def fit(self, parameters, config):
            return result(parameters)

    return ClientApp(lambda context: Client().to_client(), mods=[hg.flower.mod])


def training(reply):
    app = ClientApp(mods=[hg.flower.mod])
    app.train()(lambda message, context: reply(message))
    return app


def gradients(loss=torch.nn.functional.mse_loss, width=2, value=1.0):
    model, rows = torch.nn.Linear(width, 1, bias=False), torch.full((5, width), value)
    return hg.person_gradients(model, loss, rows, torch.ones(5, 1))


def handing(update):
    return training(lambda message: hg.flower.gradient_reply(message, update()))


def options(rate):
    return {"learning_rate": rate} if rate else {"unit": "node"}


IN_THE_CODE = {
    "weights alone": (fitting(lambda weights: weights), None),
    "a mapping": (fitting(lambda weights: ({MARKER: weights[0]}, 5, {})), None),
    "NumPy's integer": (fitting(lambda weights: (weights, np.int64(5), {})), None),
    "a tensor as a metric": (fitting(lambda weights: (weights, 5, {MARKER: torch.ones(())})), None),
    "no result": (fitting(lambda weights: None), None),
    "no message": (training(lambda message: {MARKER: 1}), None),
    "no reply": (training(lambda message: None), None),
    "no PerPerson": (handing(lambda: START), 1),
    "another model": (handing(lambda: gradients(width=3)), 1),
    "a loss that compares": (handing(lambda: gradients(lambda z, y: -(z.log_softmax(0) * y).sum())), 1),
}
MAYBE_IN_THE_DATA = {
    "no arrays": (fitting(lambda weights: ([], 0, {})), None),
    "a metric of None": (fitting(lambda weights: (weights, 5, {"auc": None})), None),
    "the app's own TypeError": (fitting(lambda weights: 1 + MARKER), None),
    "NaN in every row": (handing(lambda: gradients(value=np.nan)), 1),
}


@pytest.mark.parametrize("fault", IN_THE_CODE)
def test_what_no_data_can_cause_fails_openly_and_costs_nothing(nodes, fault):
    app, rate = IN_THE_CODE[fault]
    grid, group = nodes.group(CODEC, app)
    model, [metrics] = nodes.run(grid, CODEC, START, group=group, **options(rate))
    assert (metrics["replies-failed"], nodes.spent(1)) == (3, 0) and same_bits(model, START)
    assert MARKER.encode() not in grid.uploaded and not list(nodes.folder.rglob("blank-reports.json"))


def test_a_wrong_type_fails_openly_under_local_privacy_too(nodes):
    codec = hg.Private(epsilon=1, clip=1)
    _, [metrics] = nodes.run(nodes.grid(codec, IN_THE_CODE["weights alone"][0]), codec, START)
    assert (metrics["replies-failed"], nodes.spent(1)) == (3, 0)


@pytest.mark.parametrize("fault", MAYBE_IN_THE_DATA)
def test_what_data_can_cause_shows_in_the_nodes_log_alone(nodes, fault, caplog):
    app, rate = MAYBE_IN_THE_DATA[fault]
    grid, group = nodes.group(CODEC, app)
    _, [metrics] = nodes.run(grid, CODEC, START, group=group, **options(rate))
    assert metrics["replies-accepted"] == 3 and b"NaN" not in grid.uploaded
    assert ("Every person's contribution" if rate else "kept from the server") in caplog.text
