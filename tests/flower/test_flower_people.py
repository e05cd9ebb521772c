"""Privacy for each person from a `NumPyClient`, whose tensors have positions and no names."""

import numpy as np
import pytest
import torch
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server.strategy import FedAvg
from torch.nn.functional import mse_loss

import hushgrad as hg
from support.local_grid import run_legacy

CODEC = hg.SecureDP(epsilon=10_000, rounds=1, clip=10)
ROWS = torch.randn(3000, 3, generator=torch.Generator().manual_seed(0))
TARGETS = ROWS.flip(1) + 1


def new_model():
    """Layers of one shape, so that only their order tells them apart: frozen, trained, and tied to that."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(3, 3) for _ in range(4)))
    model[0].requires_grad_(False)
    model[3].weight = model[2].weight
    return model


LISTS = {
    "state_dict": lambda model: list(model.state_dict(keep_vars=True).values()),
    "parameters": lambda model: list(model.parameters()),
    "trained": lambda model: [each for each in model.parameters() if each.requires_grad],
}


def arrays(tensors):
    return [tensor.detach().numpy().copy() for tensor in tensors]


def gradients_of(model):
    return hg.person_gradients(model, mse_loss, ROWS, TARGETS)


def run(nodes, fit, start, codec=CODEC, **options):
    class Client(NumPyClient):
        def fit(self, parameters, config):
            return fit(parameters)

    grid, group = nodes.group(codec, ClientApp(lambda context: Client().to_client(), mods=[hg.flower.mod]))
    inner = FedAvg(initial_parameters=ndarrays_to_parameters(start))
    options = options if "unit" in options else {"learning_rate": 1} | options
    return run_legacy(grid, hg.flower.Strategy(inner, codec, nodes.key, group=group, **options), 1)[0], grid


@pytest.mark.parametrize("listed", LISTS.values(), ids=list(LISTS))
def test_a_round_is_one_step_of_gradient_descent_however_the_weights_are_listed(nodes, listed, caplog):
    model = new_model()
    start, fit = arrays(listed(model)), lambda _: hg.flower.gradient_result(gradients_of(model), model)
    stepped, grid = run(nodes, fit, start, like=model)

    mse_loss(model(ROWS), TARGETS).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert not grid.errors and "mostly noise" not in caplog.text
    # The noise has a deviation of about 2e-5, so a false alarm is far rarer than 1e-6.
    np.testing.assert_allclose(stepped, np.concatenate(arrays(listed(model)), axis=None), atol=1e-3)


def test_a_frozen_backbone_in_eval_mode_needs_no_list_of_its_buffers(nodes):
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(3).requires_grad_(False).eval(), torch.nn.Linear(3, 3))
    start = arrays(LISTS["state_dict"](model))
    stepped, grid = run(
        nodes, lambda _: hg.flower.gradient_result(gradients_of(model), model), start, like=model
    )
    moved = stepped != np.concatenate(start, axis=None)
    assert not grid.errors and moved.tolist() == [False] * 13 + [True] * 12


def test_listed_gradients_take_the_names_of_a_strategy_of_the_message_api(nodes):
    class Client(NumPyClient):
        def fit(self, parameters, config):
            return hg.flower.gradient_result(
                hg.PerPerson([[np.full((3000, 1), each) for each in (1.0, 2.0)]])
            )

    grid, group = nodes.group(CODEC, ClientApp(lambda context: Client().to_client(), mods=[hg.flower.mod]))
    start = {"weight": np.zeros(1, np.float32), "bias": np.zeros(1, np.float32)}
    model, _ = nodes.run(grid, CODEC, start, group=group, learning_rate=1)
    np.testing.assert_allclose([model["weight"], model["bias"]], [[-1], [-2]], atol=1e-2)


def after_a_step(model, parameters):
    model[1].bias.data += 1e-3
    return hg.flower.gradient_result(gradients_of(model), model)


def in_another_order(model, parameters):
    for tensor, place in zip(LISTS["trained"](model), [2, 3, 0, 1, 4], strict=True):
        tensor.data = torch.tensor(parameters[place])
    return hg.flower.gradient_result(gradients_of(model), model)


SLIPS = {
    "trained weights": (lambda model, parameters: (parameters, 5, {}), "gradient_result(...)"),
    "no module": (lambda model, _: hg.flower.gradient_result(gradients_of(model)), "lack the module"),
    "a class": (
        lambda model, _: hg.flower.gradient_result(gradients_of(model), type(model)),
        "PyTorch module",
    ),
    "another module": (lambda model, _: hg.flower.gradient_result(gradients_of(model), model[1]), "not fit"),
    "a local step": (after_a_step, "does not hold the round's weights"),
    "another order": (in_another_order, "does not hold the round's weights"),
}


@pytest.mark.parametrize(("slip", "reason"), SLIPS.values(), ids=list(SLIPS))
def test_a_slip_is_refused_by_name_and_costs_nothing(nodes, slip, reason):
    start = arrays(LISTS["trained"](new_model()))
    model, grid = run(nodes, lambda parameters: slip(new_model(), parameters), start)
    assert [reason in error for error in grid.errors] == [True] * 3
    assert nodes.spent(1) == 0 and np.array_equal(model, np.concatenate(start, axis=None))


def test_a_few_nodes_that_each_count_as_one_person_are_warned_of(nodes, caplog):
    codec = hg.SecureDP(epsilon=3, rounds=1, clip=1)
    run(nodes, lambda parameters: (parameters, 5, {}), [np.zeros(2, np.float32)], codec, unit="node")
    assert "mostly noise" in caplog.text and "counts as one person" in caplog.text


def test_a_sum_of_blank_reports_is_warned_of(nodes, caplog):
    """One round's count passes two deviations once in 44, so all of five do once in 1e8."""
    codec = hg.SecureDP(epsilon=3, rounds=1, clip=1)
    app = ClientApp(mods=[hg.flower.mod])
    app.train()(lambda message, context: 1 / 0)
    grid, group = nodes.group(codec, app, delta=1e-4)
    for _ in range(5):
        nodes.run(grid, codec, group=group, learning_rate=1)
    assert not grid.errors and "their apps fail" in caplog.text
