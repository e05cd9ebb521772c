from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

import hushgrad as hg
from hushgrad.data.dataset import UNKNOWN
from hushgrad.analyses.sgd import local_training as learners
from hushgrad.analyses.metrics import exact as scores
from hushgrad.analyses.sgd.local_training import Learner
from hushgrad.analyses.sgd.networks.torch_modules import build_model
from support.training_runs import first_updates, on_digits, train


def flat(update):
    return np.concatenate([update[name].ravel() for name in sorted(update)])


def gradient_of(network, train, rows):
    features, labels = (torch.from_numpy(a[rows]) for a in (train.encoded, train.classes))
    network.load(network.start)
    network.module.zero_grad()
    logits = network.module(features)
    cross_entropy(logits, labels).backward()
    errors = logits.detach().softmax(1) - torch.eye(10)[labels]
    return flat({name: value.grad.numpy() for name, value in network.module.named_parameters()}), errors


def test_one_full_batch_step_at_uneven_clients_is_one_central_step(monkeypatch):
    monkeypatch.setattr(learners, "MAX_GRADIENT_NORM", 1e9)
    monkeypatch.setattr(learners, "BATCH", 10_000)
    simulation, holding = on_digits("plain", dirichlet=0.3, local_steps=1, rounds=1)
    simulation.run(lambda _: None)
    network, weights = simulation.coordinator.network, simulation.coordinator.weights
    central, _ = gradient_of(network, holding.train, slice(None))
    np.testing.assert_allclose(flat(weights) - flat(network.start), -0.3 * central, atol=1e-6)


@pytest.mark.parametrize(("private", "full_error"), [(True, 0.2), (False, 2**0.5)])
def test_a_person_s_direction_is_the_mean_of_their_rows_own(private, full_error):
    simulation, holding = on_digits("plain", clients="per-row", model="mlp")
    network, train = simulation.coordinator.network, holding.train

    def expected(row):
        gradient, error = gradient_of(network, train, [row])
        return -gradient / np.linalg.norm(gradient) * min(float(error.norm()) / full_error, 1)

    # More than one batch of this model, with people of one row and of several.
    people = np.split(np.arange(160), [1, 2, 5, *range(6, 130, 2), 150])
    learner = Learner(network, train.encoded, train.classes, train.persons)
    directions = list(learner.directions(network.start, people, private, np.random.default_rng(0)))
    for rows, direction in zip(people, directions, strict=True):
        np.testing.assert_allclose(flat(direction), np.mean([*map(expected, rows)], axis=0), atol=1e-6)


@pytest.mark.parametrize("clients", [10, "per-row"])
def test_rows_of_an_unknown_class_give_a_zero_update(clients):
    simulation, holding = on_digits("private", clients=clients)
    holding.train.classes[:] = UNKNOWN
    updates = first_updates(simulation, holding)
    assert len(updates) == len(simulation.agreement.schedule.cohort(0))
    assert not any(flat(update).any() for update in updates)


def test_one_client_s_rows_change_no_other_client_s_update():
    simulation, holding = on_digits("private", clients=3)
    shorter = replace(holding.clients, bounds=holding.clients.bounds + np.array([400, 0, 0, 0]))
    before, after = (
        map(flat, first_updates(simulation, each)) for each in (holding, replace(holding, clients=shorter))
    )
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [False, True, True]


@pytest.fixture
def received(monkeypatch):
    """The length and the weight of everything that reaches a receiver."""
    seen, add = [], hg.Receiver.add

    def recording(receiver, message, weight=1.0):
        seen.append((len(message), weight))
        add(receiver, message, weight)

    monkeypatch.setattr(hg.Receiver, "add", recording)
    return seen


def test_reported_bytes_are_those_that_reached_the_receiver(received):
    line = train("--method", "ternary", "--model", "linear", "--clients", 4, "--rounds", 3)["ternary"]
    assert line["updates"] == len(received) == 12
    assert line["upload_bytes"] == sum(length for length, _ in received)
    assert line["float32_bytes"] == 12 * 650 * 4


@pytest.mark.parametrize("method", ["private", "sqsgd"])
def test_the_server_of_a_private_run_sees_no_row_count(received, method):
    train("--method", method, "--dirichlet", 0.1, "--model", "linear", "--rounds", 2, "--epsilon", 8)
    assert len(received) == 30  # the last 10 score the model
    assert len(set(received[:20])) == len(set(received[20:])) == 1


def test_the_first_download_is_whole_and_later_ones_are_compressed():
    def download(*options):
        line = train("--method", "multilevel", "--bits", 0.5, "--clients", 2, *options)["multilevel"]
        return line["download_bytes"] / (2 * 4 * line["values"])

    assert 1 < download("--rounds", 1, "--compress-download") < 1.02
    assert 1.1 < download("--rounds", 11, "--compress-download") < 1.3
    assert 11 < download("--rounds", 11) < 11.2


def test_a_cohort_that_sat_out_pays_for_the_changes_that_it_missed():
    options = ("--method", "multilevel", "--bits", 1, "--clients", 4, "--cohort", 1, "--compress-download")
    new, returning = (train(*options, "--rounds", rounds)["multilevel"] for rounds in (4, 5))
    assert new["download_bytes"] > 4 * 4 * new["values"]
    changes = (returning["download_bytes"] - new["download_bytes"]) / (new["values"] / 8)
    assert 3.5 < changes < 4.5


@given(st.lists(st.tuples(st.integers(0, 2), *[st.integers(0, 3)] * 4), min_size=1, max_size=30))
def test_auc_is_the_share_of_pairs_in_order_over_the_classes_present(rows):
    labels, predicted = np.array(rows)[:, 0], np.array(rows, float)[:, 1:]
    present = set(labels)
    if len(present) == 1:
        assert scores.auc(predicted, labels) is None
    else:
        gaps = [np.subtract.outer(predicted[labels == c, c], predicted[labels != c, c]) for c in present]
        expected = np.mean([(np.sign(gap).mean() + 1) / 2 for gap in gaps])
        assert scores.auc(predicted, labels) == pytest.approx(expected)


def test_lenet_has_its_published_size():
    model = build_model("lenet", (1, 28, 28), 10)
    assert sum(value.numel() for value in model.parameters()) == 61_706
    assert build_model("lenet", (3, 32, 20), 4)(torch.zeros(2, 3 * 32 * 20)).shape == (2, 4)
