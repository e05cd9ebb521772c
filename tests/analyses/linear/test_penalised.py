"""Without an epsilon, against scikit-learn and SciPy on the pooled rows."""

import numpy as np
import polars as pl
import pytest
from msgspec import structs
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from hushgrad.analyses.analysis import Total
from hushgrad.analyses.linear.findings import LinearFit
from support.linear_models import patients, prediction_of, trained


def fit(frame, outcome, **settings):
    prediction, rows = prediction_of(frame, outcome, **settings)
    findings = trained(prediction, rows)
    model = prediction.model(findings)
    return prediction, findings, model.preprocessor.features(rows).astype(float), model.task.targets(rows)


def assert_is_logistic_regression(findings, features, labels, penalty=1, tolerance=1e-4):
    theirs = LogisticRegression(C=1 / penalty, solver="newton-cg", tol=1e-10).fit(features, labels)
    ours = np.column_stack([findings.weights["output.weight"], findings.weights["output.bias"]])
    ours = ours[1:] - ours[0] if len(ours) == 2 else ours - ours.mean(axis=0)
    np.testing.assert_allclose(ours, np.column_stack([theirs.coef_, theirs.intercept_]), atol=tolerance)
    assert findings.linear.trial is None


@pytest.mark.parametrize("outcome", ["two", "many"])
def test_classes_get_the_pooled_fit_despite_collinear_categories(outcome):
    prediction, findings, features, labels = fit(patients(600), outcome, rounds=100)
    assert_is_logistic_regression(findings, features, labels)
    assert prediction.figures(findings)["rounds"] <= 7
    assert all(words in prediction.methods(findings) for words in ("converged", "5 standard", "missing"))


def test_a_number_gets_ridge_regression_in_two_rounds():
    _, findings, features, labels = fit(patients(600), "number")
    theirs = Ridge(alpha=1).fit(features, labels.astype(float))
    np.testing.assert_allclose(findings.weights["output.weight"][0], theirs.coef_, atol=1e-6)
    assert findings.weights["output.bias"][0] == pytest.approx(theirs.intercept_, abs=1e-6)
    assert findings.linear.rounds == 2


@pytest.mark.parametrize("outcome", ["time", "competing"])
def test_a_time_gets_the_minimum_that_a_general_optimiser_finds(outcome):
    prediction, findings, features, targets = fit(patients(200).drop("wing", "ward"), outcome)
    task = prediction.model(findings).task

    def loss(point):
        baseline, slopes = point[: task.outputs], point[task.outputs :].reshape(task.causes, -1)
        outputs = baseline + (features @ slopes.T).repeat(task.intervals, axis=1)
        return task.row_losses(outputs, targets).sum() + (slopes**2).sum() / 2

    ours = np.append(findings.weights["baseline.bias"], findings.weights["output.weight"]).astype(float)
    # An interval with no event has no finite optimum, so the losses are compared.
    assert loss(ours) == pytest.approx(minimize(loss, ours, options={"maxiter": 10}).fun, abs=0.02)
    assert findings.linear.trial is None and findings.linear.rounds <= 15


@pytest.mark.parametrize("ill", [pl.col("x0") > 0, pl.col("x0") > 2.6], ids=["even", "rare"])
def test_separated_classes_converge(ill):
    _, findings, features, labels = fit(patients(5000).with_columns(ill=ill.cast(int)), "two")
    assert_is_logistic_regression(findings, features, labels, tolerance=5e-3)


def test_a_small_group_with_all_the_cases_does_not_throw_newton_s_method_off():
    few = pl.col("who") < 15
    ward = pl.when(few).then(pl.lit("d")).otherwise(pl.lit("a"))
    frame = patients(5000).with_columns(ward=ward, wing=ward, ill=(few & (pl.col("x0") > -1)).cast(int))
    _, findings, features, labels = fit(frame, "two")
    assert_is_logistic_regression(findings, features, labels, tolerance=1e-3)


@pytest.mark.parametrize("values", [6000, 1], ids=["blocks", "diagonal"])
def test_a_model_too_large_for_its_hessian_converges_with_a_larger_penalty(monkeypatch, values):
    monkeypatch.setattr("hushgrad.analyses.linear.penalised._HESSIAN_VALUES", values)
    prediction, findings, features, labels = fit(patients(600, columns=58), "many", rounds=100)
    assert prediction.learner.steps()[0].ask(prediction.start()).size < 400 + values / 2 + 10
    assert_is_logistic_regression(findings, features, labels, penalty=(60 - 30) / 6, tolerance=1e-3)


def fit_with_gaps(frame, missed):
    """At three sites, of which the last `missed` these rounds."""
    prediction, rows = prediction_of(frame, "two")
    sites, findings = [rows.take(np.arange(at, len(rows), 3)) for at in range(3)], prediction.start()
    for turn, step in enumerate(prediction.learner.steps()):
        if query := step.ask(findings.for_sites()):
            present = (0, 1) if turn in missed else (0, 1, 2)
            sums = sum(query.total(sites[at], at) for at in present)
            findings = step.conclude(findings, Total({"sums": sums}, 0.0, sites=present))
    model = prediction.model(findings)
    return findings, model.preprocessor.features(rows).astype(float), model.task.targets(rows)


@pytest.mark.parametrize("missed", [[0], [1], [0, 2], [1, 2, 4]])
def test_a_site_that_misses_rounds_leaves_the_pooled_fit_as_it_is(missed):
    assert_is_logistic_regression(*fit_with_gaps(patients(600), missed))


def test_steps_that_overshoot_are_shortened_while_a_site_comes_and_goes(monkeypatch):
    monkeypatch.setattr("hushgrad.analyses.linear.penalised._HESSIAN_VALUES", 1)
    findings, features, labels = fit_with_gaps(patients(1500, columns=20), range(0, 20, 2))
    ours = softmax(features @ findings.weights["output.weight"].T + findings.weights["output.bias"], axis=1)
    theirs = LogisticRegression().fit(features, labels).predict_proba(features)
    assert log_loss(labels, ours) < log_loss(labels, theirs) + 0.02


def test_too_few_rounds_are_reported():
    prediction, findings, *_ = fit(patients(100), "two", rounds=2)
    assert "had not fully converged" in prediction.methods(findings)


@pytest.mark.parametrize("trial", [np.zeros((1, 3)), np.full((1, 12), np.nan), np.zeros((1, 12), int)])
def test_a_site_refuses_a_point_that_does_not_fit(trial):
    prediction, _ = prediction_of(patients(30), "two")
    step, start = prediction.learner.steps()[1], prediction.start()
    assert step.ask(structs.replace(start, linear=LinearFit(trial=np.zeros((1, 12)))))
    with pytest.raises(ValueError, match="weights"):
        step.ask(structs.replace(start, linear=LinearFit(trial=trial)))
