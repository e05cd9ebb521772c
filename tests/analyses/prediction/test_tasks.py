"""Classes, a number and a time: their scores against brute force, and their runs from file to prediction."""

import io

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from hushgrad.analyses.prediction.targets import NumberTarget, TimeTarget
from hushgrad.model.checkpoints.tensor_files import read_tensors
from hushgrad.analyses.metrics import exact as scores
from hushgrad.analyses.prediction.intercepts import Miscalibration
from hushgrad.data.site_data import Predicted
from hushgrad.analyses.prediction.tasks import Time, risks
from hushgrad.analyses.metrics.from_sums import ManyClasses, Numbers, Times, TwoClasses
from support import training_runs as runs
from support.cli import run
from support.training_runs import model, refusal, train, write_table

pytestmark = pytest.mark.usefixtures("no_charts")


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6), st.booleans()), min_size=1, max_size=25))
def test_concordance_is_the_share_of_comparable_pairs_in_order(rows):
    pairs = [
        (np.sign(risk - other_risk) + 1) / 2
        for risk, time, event in rows
        for other_risk, other_time, other_event in rows
        if event and (time < other_time or (time == other_time and not other_event))
    ]
    found = scores.concordance(*(np.array(column) for column in zip(*rows, strict=True)))
    assert found == (pytest.approx(np.mean(pairs)) if pairs else None)


def test_the_loss_of_a_time_is_its_likelihood():
    outputs = np.array([[0.3, -1.0, 2.0]] * 3)
    first, second, third = expit(outputs[0])
    loss = Time(TimeTarget("dead", [1, 2, 3]), None).loss(
        torch.tensor(outputs), torch.tensor([[1, 1], [2, 0], [0, 0]])
    )
    assert np.exp(-float(loss)) == pytest.approx((1 - first) * second * (1 - first) * (1 - second))
    assert risks(outputs)[0, -1] == pytest.approx(1 - (1 - first) * (1 - second) * (1 - third))


def cases(count=20_000):
    """Each kind of sum, with predictions that are right, the score's name and its exact value."""
    random = np.random.default_rng(1)
    signal, persons = 1.5 * random.standard_normal(count), np.arange(count)
    two = Predicted(
        np.stack([0 * signal, signal - 1], 1), (random.logistic(size=count) < signal - 1) * 1, persons
    )
    yield TwoClasses(), two, "auc", scores.auc(two.outputs - two.outputs.mean(1, keepdims=True), two.labels)
    outputs = random.standard_normal((count, 3))
    many = Predicted(outputs, (outputs + random.gumbel(size=(count, 3))).argmax(1), persons)
    yield ManyClasses(3), many, "accuracy", scores.accuracy(outputs, many.labels)
    number = Predicted(signal[:, None] / 2, signal / 2 + 0.6 * random.standard_normal(count), persons)
    yield Numbers(NumberTarget(0, 1)), number, "r2", scores.r2(signal / 2, number.labels)
    times, ends = random.geometric(expit(signal / 2 - 3)), random.integers(1, 11, count)
    labels = np.stack([np.where(times <= ends, times - 1, ends), times <= ends], 1)
    exact = scores.concordance(signal, np.minimum(times, ends), times <= ends)
    yield (
        Times(10),
        Predicted(np.repeat(signal[:, None] / 2 - 3, 10, 1), labels, persons),
        "concordance",
        exact,
    )


@pytest.mark.parametrize(("tallies", "rows", "name", "exact"), list(cases()))
def test_sums_give_the_exact_score_and_show_good_calibration(tallies, rows, name, exact):
    total = tallies.total(rows)
    card, noisy = tallies.scorecard(total, 0.0), tallies.scorecard(total, 10.0)
    assert card.scores[name].value == pytest.approx(exact, abs=0.012) and card.people == pytest.approx(
        len(rows)
    )
    assert noisy.scores[name].high - noisy.scores[name].low > card.scores[name].high - card.scores[name].low
    for each in card.calibration:
        assert each.people < 1000 or each.observed.value == pytest.approx(each.predicted, abs=0.05)
    assert not tallies.scorecard(total, 1e6).scores


@pytest.mark.parametrize("stage", [Miscalibration(3), *(case[0] for case in cases(10))])
def test_no_person_s_vector_passes_the_norm(stage):
    random, persons = np.random.default_rng(0), np.sort(np.arange(300) % 200)
    width = {Numbers: 1, TwoClasses: 2, Times: 10}.get(type(stage), 3)
    labels = {Numbers: random.normal(0, 9, 300), Times: random.integers(0, 2, (300, 2))}
    outputs = random.standard_cauchy((300, width)) * 3
    rows = Predicted(outputs, labels.get(type(stage), random.integers(0, width, 300)), persons)
    assert max(np.linalg.norm(batch, axis=1).max() for batch in stage.batches(rows)) <= stage.norm * (
        1 + 1e-12
    )


def test_sensitivity_and_specificity_are_those_of_the_threshold():
    _, rows, _, _ = next(cases())
    for at in TwoClasses().scorecard(TwoClasses().total(rows), 0.0).thresholds:
        called = expit(rows.outputs[:, 1]) > at.probability
        assert at.sensitivity.value == pytest.approx(called[rows.labels == 1].mean())
        assert at.specificity.value == pytest.approx(1 - called[rows.labels == 0].mean())


def test_a_shift_mends_a_rare_class_and_leaves_what_noise_explains():
    _, rows, _, _ = next(cases())
    stage, outputs = Miscalibration(2), rows.outputs - [0, 1]
    total = stage.total(Predicted(outputs, rows.labels, rows.persons))
    assert np.diff(stage.shift(total, 0.0, len(rows))) == pytest.approx(1, abs=0.1)
    assert not stage.shift(total, 3000.0, len(rows)).any()


def write_outcomes(path, count=1500):
    random = np.random.default_rng(0)
    dose = random.standard_normal(count)
    days, ends = 300 * random.exponential(np.exp(-dose)), random.uniform(100, 600, count)
    columns = {
        "dose": dose,
        "weight": 70 + 10 * dose + random.normal(0, 5, count),
        "days": np.minimum(days, ends),
    }
    pl.DataFrame(columns | {"status": np.where(days < ends, "dead", "alive")}).write_csv(
        path, float_precision=2
    )
    return path


@pytest.mark.parametrize("privacy", [("--method", "plain", "--model", "linear"), ("--epsilon", 8)])
def test_a_number_and_a_time_go_from_training_to_predictions(tmp_path, privacy):
    table, common = write_outcomes(tmp_path / "rows.csv"), (*privacy, "--clients", 2, "--rounds", 20, "--out")
    rows = pl.read_csv(table)
    # The truth gives an R2 of 0.8 and a concordance of 0.74.
    [line] = train(table, "--label", "weight", "--drop", "days", *common, tmp_path / "number").values()
    predicted = pl.read_csv(io.StringIO(run("predict", tmp_path / "number", table).out))
    assert line["r2"] > 0.65 and (predicted["prediction"] - rows["weight"]).abs().mean() < 6
    [line] = train(table, "--label", "days", "--event", "status", *common, tmp_path / "time").values()
    by_time = pl.read_csv(io.StringIO(run("predict", tmp_path / "time", table).out)).drop("line").to_numpy()
    assert line["concordance"] > 0.66 and (np.diff(by_time) >= 0).all()
    assert np.corrcoef(by_time[:, 3], rows["dose"])[0, 1] > 0.7


def test_each_file_is_a_site_that_learns_whether_to_join(tmp_path):
    files = [
        write_table(tmp_path / f"{name}.csv", rows, seed=rows) for name, rows in (("big", 500), ("small", 60))
    ]
    result = run("train", *files, "--label", "y", "--method", "secure", "--model", "linear", "--rounds", 5)
    lines = {line.split()[0]: line.split()[1:] for line in result.out.splitlines() if line.strip()}
    assert int(lines["small"][0]) + int(lines["small"][1]) == 60
    assert min(map(float, lines["big"][2:])) > 0.95 and "pooled training" in result.out
    assert "named twice" in refusal(files[0], files[0], "--label", "y")
    assert "do not apply" in refusal(*files, "--label", "y", "--clients", 3)


def test_a_secure_sum_ends_as_plain_does(tmp_path):
    options = ("--model", "linear", "--dirichlet", 0.5, "--clients", 3, "--rounds", 4, "--bits", 32)
    train("--method", "plain", "--method", "secure", *options, "--out", tmp_path)
    plain, secure = (read_tensors(tmp_path / f"{name}.safetensors") for name in ("plain", "secure"))
    np.testing.assert_allclose(secure["output.weight"], plain["output.weight"], atol=1e-3)


@pytest.mark.parametrize("method", ["multilevel", "secure"])
def test_batch_norm_statistics_fit_the_final_weights(tmp_path, method):
    from sklearn.datasets import load_wine

    wine = load_wine()
    pl.DataFrame(wine.data).with_columns(y=wine.target).write_csv(table := tmp_path / "wine.csv")
    options = ("--model", model(runs.with_batch_norm), "--clients", 2, "--rounds", 10, "--bits", 1)
    assert (
        train(table, "--label", "y", "--method", method, *options, "--out", tmp_path)[method]["accuracy"]
        > 0.9
    )
    # The features are centred, so the first layer's mean output is its bias.
    weights = read_tensors(tmp_path / f"{method}.safetensors")
    np.testing.assert_allclose(weights["1.running_mean"], weights["0.bias"], atol=0.01)
