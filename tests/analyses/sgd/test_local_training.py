"""What clients send, against PyTorch's gradients of the same model."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from torch.nn.functional import cross_entropy, linear

from hushgrad.analyses.sgd import local_training
from hushgrad.simulation.inputs import Source
from support.idx_files import write_idx
from support.training_runs import on_digits, simulation_of, training_examples, updates


def flat(update):
    return np.concatenate([update[name].ravel() for name in sorted(update)])


def gradient_of(weights, features, labels):
    """The perceptron's mean gradient, and each row's error."""
    own = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    hidden = linear(torch.from_numpy(features), own["hidden.weight"], own["hidden.bias"]).relu()
    logits = linear(hidden, own["output.weight"], own["output.bias"])
    cross_entropy(logits, torch.from_numpy(labels)).backward()
    errors = logits.detach().softmax(1) - torch.eye(10)[labels]
    return flat({name: value.grad.numpy() for name, value in own.items()}), errors


def test_one_full_batch_step_at_uneven_clients_is_one_central_step(monkeypatch):
    monkeypatch.setattr("hushgrad.analyses.sgd.networks.dense.step_size", lambda rate, rows, _: rate / rows)
    monkeypatch.setattr(local_training, "BATCH", 10_000)
    simulation, _ = on_digits("plain", dirichlet=0.3, local_steps=1, rounds=1)
    start = simulation.findings.weights
    central, _ = gradient_of(start, *training_examples(simulation))
    simulation.run()
    np.testing.assert_allclose(flat(simulation.findings.weights) - flat(start), -0.3 * central, atol=1e-6)


@pytest.mark.parametrize(("method", "full_error"), [("private", 0.2), ("plain", 2**0.5)])
def test_a_person_s_direction_is_the_mean_of_their_rows_own(method, full_error):
    simulation, data = on_digits(method, clients="per-row", model="mlp")
    examples = simulation.prediction.model(simulation.findings).examples_of(data.rows)

    def expected(row):
        gradient, error = gradient_of(simulation.findings.weights, *examples[np.array([row])])
        return -gradient / np.linalg.norm(gradient) * min(float(error.norm()) / full_error, 1)

    # More than one batch of this model, with people of one row and of several.
    people = np.split(np.arange(160), [1, 2, 5, *range(6, 130, 2), 150])
    for rows, direction in zip(people, updates(simulation, data.rows, people), strict=True):
        np.testing.assert_allclose(flat(direction), np.mean([*map(expected, rows)], axis=0), atol=1e-6)


def test_devices_with_pictures_of_a_rare_class_balance_the_others(tmp_path):
    """A model starts at the shares, so the errors are as 4 to 1. Cut off, they would count alike."""
    write_idx(tmp_path / "train-images-idx3-ubyte", np.random.default_rng(0).integers(0, 256, (300, 14, 14)))
    write_idx(tmp_path / "train-labels-idx1-ubyte", np.arange(300) % 5 == 0)
    simulation = simulation_of(Source([tmp_path]), "private", clients="per-row", epsilon=500, rounds=2)
    simulation.coordinator.play(simulation)
    rows = simulation.method.inputs.data.rows
    rare, common = ((rows.categories["label"] == label).arg_true().to_numpy()[:1] for label in "10")
    lengths = [np.linalg.norm(flat(each)) for each in updates(simulation, rows, [rare, common])]
    assert lengths[0] / lengths[1] > 2


@pytest.mark.parametrize("clients", [10, "per-row"])
def test_rows_of_an_unknown_class_give_a_zero_update(clients):
    simulation, data = on_digits("private", clients=clients)
    rows = replace(data.rows, categories={simulation.method.inputs.label: pl.Series(["x"] * len(data.rows))})
    sent = updates(simulation, rows, map(data.training.rows_of, range(10)))
    assert len(sent) == 10 and not any(flat(update).any() for update in sent)


def test_one_client_s_rows_change_no_other_client_s_update():
    simulation, data = on_digits("private", clients=3)
    first, *others = map(data.training.rows_of, range(3))
    before, after = (
        map(flat, updates(simulation, data.rows, [own, *others])) for own in (first, first[400:])
    )
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [False, True, True]
