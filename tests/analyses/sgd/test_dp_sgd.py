"""Training under a secure sum with an epsilon, against the same steps written out in NumPy."""

import numpy as np
import polars as pl
import pytest

import hushgrad as hg
from hushgrad.simulation.simulation import Simulation
from support.training_runs import on_digits, predictions, train, training_examples, write_table

pytestmark = pytest.mark.usefixtures("no_charts")


def matrix(weights):
    return np.column_stack([weights["output.weight"], weights["output.bias"]])


def codec_of(simulation):
    return hg.Round.from_bytes(simulation.coordinator.state.round).codec


@pytest.fixture
def sums(monkeypatch):
    """Each training round's noisy sum of gradients, with its noisy count of people."""
    seen, total = [], hg.Receiver.total

    def recording(receiver):
        if "output.weight" in (summed := total(receiver)):
            seen.append((matrix(summed), receiver.weight))
        return summed

    monkeypatch.setattr(hg.Receiver, "total", recording)
    return seen


def test_a_sum_holds_every_person_s_clipped_gradient(sums):
    simulation, _ = on_digits("secure", model="linear", clients=2, rounds=1, epsilon=50)
    codec = codec_of(simulation)
    simulation.coordinator.play(simulation)
    features, classes = training_examples(simulation)
    rows = np.column_stack([features, np.ones(len(features))])
    errors = 0.1 - np.eye(10)[classes]
    norms = np.linalg.norm(errors, axis=1) * np.linalg.norm(rows, axis=1)
    expected = (errors.T * np.minimum(codec.clip / norms, 1)) @ rows
    # Over 650 values, the false-alarm rate is under 1e-6.
    np.testing.assert_allclose(sums[0][0], expected, atol=6.2 * codec.noise_deviation(2))


def test_all_of_a_person_s_rows_count_and_are_clipped_as_one(tmp_path, sums):
    rows = pl.read_csv(write_table(tmp_path / "rows.csv", rows=1000))
    rows.with_columns(who=np.arange(1000) % 200).write_csv(table := tmp_path / "visits.csv")
    train(
        table,
        "--label",
        "y",
        "--person",
        "who",
        "--clients",
        2,
        "--epsilon",
        50,
        "--rounds",
        1,
        "--model",
        "mlp",
    )
    # About 160 of the 200 people are trained on.
    assert 100 < sums[0][1] < 250


@pytest.mark.parametrize("resumed", [False, True])
def test_steps_have_momentum_are_as_long_as_the_noise_allows_and_end_in_their_mean(sums, resumed):
    simulation, _ = on_digits("secure", model="linear", clients=2, rounds=4, epsilon=0.05)
    deviation = codec_of(simulation).noise_deviation(2)
    for _ in range(4):
        simulation = Simulation(simulation.method, simulation.state()) if resumed else simulation
        simulation.coordinator.play(simulation)

    path, velocity = [0], 0
    for done, (total, _) in enumerate(sums, 1):
        people = np.mean([count for _, count in sums[:done]])
        # Over 4 rounds, and drawn out by momentum, the noise may move a weight by 0.28.
        rate = min(0.28 * (1 - 0.9) * people / (deviation * np.sqrt(4)), 3 / (0.5 * 65))
        velocity = 0.9 * velocity + total / people
        path.append(path[-1] - rate * velocity)
    expected = np.mean(path[-2:], axis=0)
    np.testing.assert_allclose(matrix(simulation.findings.weights), expected, atol=1e-4 * abs(expected).max())


def test_a_rare_class_is_predicted_as_often_as_it_occurs(tmp_path, monkeypatch):
    monkeypatch.setattr("hushgrad.analyses.sgd.descent._WIDEST_CLIP", 1.0)
    random = np.random.default_rng(0)
    dose = random.standard_normal(3000)
    ill = random.logistic(size=3000) < dose - 2.5
    pl.DataFrame({"dose": dose, "y": np.where(ill, "yes", "no")}).write_csv(table := tmp_path / "rows.csv")
    train(table, "--label", "y", "--clients", 2, "--epsilon", 8, "--rounds", 20, "--out", tmp_path / "out")
    predicted = predictions(tmp_path / "out", table)
    assert predicted["probability_yes"].mean() == pytest.approx(ill.mean(), abs=0.025)
