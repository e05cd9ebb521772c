"""The NumPy models' gradients, against PyTorch's of the same loss."""

import numpy as np
import pytest
import torch
from torch.nn.functional import linear

from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.sgd.networks.by_name import network_named
from support.training_runs import each_person

ROWS, WIDTH = 12, 5
TASKS = {
    "classes": Classes("y", ("a", "b", "c")),
    "number": Number("y"),
    "time": Time("t", FollowUp("t", "e", ("0", "1"), "1")),
    "competing, delayed": Time("t", FollowUp("t", "e", ("0", "1", "2"), "1", "s")),
}


class Examples(tuple):
    def __getitem__(self, rows):
        return tuple(part[rows] for part in self)


def targets_of(task, random):
    if isinstance(task, Time):
        survived = random.integers(0, 11, ROWS)
        first = random.integers(0, survived + 1) * bool(task.follow_up.entry)
        return np.stack([first, survived, np.arange(ROWS) % (task.causes + 1) * (survived < 10)], axis=1)
    return (
        random.integers(0, 3, ROWS) if isinstance(task, Classes) else random.standard_normal(ROWS, np.float32)
    )


def autograd(network, weights, features, targets):
    own = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    flow = torch.from_numpy(features)
    if "hidden.weight" in own:
        flow = linear(flow, own["hidden.weight"], own["hidden.bias"]).relu()
    flow = linear(flow, own["output.weight"], own.get("output.bias"))
    if "baseline.bias" in own:
        flow = flow.repeat_interleave(10, dim=1) + own["baseline.bias"]
    network.objective.loss(flow, torch.from_numpy(targets)).backward()
    return {name: value.grad.numpy() for name, value in own.items() if value.grad is not None}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_output_gradients_are_those_of_the_loss(task):
    random = np.random.default_rng(0)
    outputs, targets = 3 * random.standard_normal((ROWS, task.outputs)), targets_of(task, random)
    tensor = torch.tensor(outputs, requires_grad=True)
    task.loss(tensor, torch.from_numpy(targets)).backward()
    np.testing.assert_allclose(task.output_gradients(outputs, targets), tensor.grad, atol=1e-12)
    each_row = [task.loss(tensor[[row]], torch.from_numpy(targets[[row]])).item() for row in range(ROWS)]
    np.testing.assert_allclose(task.row_losses(outputs, targets), each_row, atol=1e-12)


@pytest.mark.parametrize("rowwise", [False, True])
@pytest.mark.parametrize("name", ["linear", "mlp"])
@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_every_gradient_is_pytorch_s(task, name, rowwise):
    random, network = np.random.default_rng(0), network_named(name, (WIDTH,), task, 0, rowwise)
    moved = {key: a + random.normal(0, 0.1, a.shape).astype(np.float32) for key, a in network.start.items()}
    weights = network.checked(moved)
    examples = Examples((random.standard_normal((ROWS, WIDTH), np.float32), targets_of(task, random)))
    rows, persons = np.arange(ROWS), np.array([0, 1, 1, 1, 4, 4, 5, 7, 7, 7, 7, 8])

    def assert_means(found, groups):
        for index, own in enumerate(groups):
            expected = autograd(network, weights, *examples[own])
            assert found.keys() == expected.keys()
            for key, gradient in expected.items():
                np.testing.assert_allclose(found[key][index], gradient / len(own), atol=2e-5)

    assert_means(network.row_gradients(weights, *examples, 0)[0], rows[:, None])
    assert_means(each_person(network.person_gradients(weights, examples, rows, None)), rows[:, None])
    by_person = each_person(network.person_gradients(weights, examples, rows, persons))
    assert_means(by_person, [rows[persons == person] for person in np.unique(persons)])

    summed, after = autograd(network, weights, *examples), network.descended(weights, [examples], 0.5, 0)
    norm = np.sqrt(sum(np.square(each).sum() for each in summed.values()))
    for key, before in weights.items():
        np.testing.assert_allclose(before - after[key], 0.5 * summed.get(key, 0) / max(ROWS, norm), atol=1e-6)
