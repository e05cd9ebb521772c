"""Under an epsilon. The noise is seeded, so these tests have no false alarms."""

import numpy as np
import polars as pl
import pytest
from msgspec import structs
from scipy.special import expit

from benchmarks.analyses.direct import rows_of
from hushgrad.analyses.linear.findings import LinearFit
from hushgrad.analyses.linear.forecast import worth
from hushgrad.analyses.linear.noisy.budget import SCORES
from hushgrad.codecs.secure.dp import SecureDP
from support.linear_models import OUTCOMES, patients, prediction_of, trained
from support.training_runs import each_person


def logits(prediction, findings, frame):
    rows = rows_of(frame, prediction.context.schema)
    return np.diff(prediction.model(findings).outputs(findings.weights, rows))[:, 0]


@pytest.mark.parametrize("person", [None, "who"])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_no_one_passes_the_norm_and_a_total_is_the_sum_of_what_people_send(outcome, person):
    frame = patients(90).with_columns(pl.col("x0", "cost") * (1 + 50 * (pl.col("who") % 11 == 0)))
    prediction, rows = prediction_of(frame, outcome, 1.0, person, rounds=10)
    start, random = prediction.start(), np.random.default_rng(0)
    weights = {
        name: (each + random.normal(0, 3, each.shape)).astype("f4") for name, each in start.weights.items()
    }
    wild = structs.replace(
        start, weights=weights, linear=LinearFit(whiteners=(random.normal(0, 2, (12, 3)),))
    )
    queries = [step.ask(findings) for findings in (start, wild) for step in prediction.learner.steps()]
    assert all(query.total(rows, 0).any() for query in queries[10:])
    for query in queries:
        [(_, update, _)] = query.answers(rows, {0: np.arange(len(rows))}, prediction.context)
        sent = each_person(update)["sums"].reshape(len(rows.people), -1)
        assert np.linalg.norm(sent, axis=1).max() <= query.norm * (1 + 1e-6)
        np.testing.assert_allclose(sent.sum(axis=0), query.total(rows, 0), atol=1e-9)
        np.testing.assert_allclose(sent, np.vstack(list(query.batches(rows, 0, 7))), atol=1e-12)


@pytest.mark.parametrize("rounds", [1, 3, 4, 6, 10, 20, 100])
@pytest.mark.parametrize("outcome", ["two", "number", "time"])
def test_it_takes_the_rounds_that_it_is_given_up_to_20_and_learns_in_any(outcome, rounds):
    prediction, rows = prediction_of(patients(300), outcome, 50.0, rounds=rounds)
    assert len(prediction.learner.steps()) == min(rounds, 20)
    findings = trained(prediction, rows)
    model = prediction.model(findings)
    assert model.scores(findings.weights, rows)[model.task.score_names[0]] > (
        0 if outcome == "number" else 0.55
    )


@pytest.mark.parametrize("epsilon", [3.0, 500.0])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_with_many_people_it_gains_nearly_all_that_the_exact_fit_does(outcome, epsilon):
    frame, losses = patients(3000), []
    for each in (None, epsilon):
        prediction, rows = prediction_of(frame, outcome, each)
        for findings in (prediction.start(), trained(prediction, rows)):
            model = prediction.model(findings)
            outputs = model.outputs(findings.weights, rows)
            if outcome == "number":
                losses.append(
                    np.mean((model.task.predictions(outputs)["prediction"] - rows.numbers["cost"]) ** 2)
                )
            else:
                losses.append(model.task.row_losses(outputs, model.task.targets(rows)).mean())
    start, exact, _, noisy = losses
    assert noisy - exact < 0.08 * (start - exact)


def test_a_small_study_s_risks_are_calibrated():
    """The slope is that of the true log odds on the predicted. One run's has a deviation of about 0.15."""
    slopes, new = [], patients(2000, seed=99, columns=12)
    for seed in range(10):
        prediction, rows = prediction_of(patients(700, seed, columns=12), "two", 3.0)
        slopes.append(
            np.polyfit(logits(prediction, trained(prediction, rows, seed), new), new["truth"], 1)[0]
        )
    assert 0.82 < np.mean(slopes) < 1.12


def test_a_rare_outcome_s_mean_risk_is_its_rate():
    frame = patients(30_000, intercept=-6.4).drop("wing")
    prediction, rows = prediction_of(frame, "two", 3.0)
    predicted, rate = logits(prediction, trained(prediction, rows), frame), frame["ill"].mean()
    assert 0.003 < rate < 0.007 and expit(predicted).mean() == pytest.approx(rate, rel=0.12)
    assert np.corrcoef(predicted, frame["truth"])[0, 1] > 0.85


def test_a_sketch_of_the_curvature_finds_a_wide_table_s_common_factor(monkeypatch):
    monkeypatch.setattr("hushgrad.analyses.linear.noisy.whitening._CURVATURE_VALUES", 1)
    frame = patients(4000, columns=60)
    prediction, rows = prediction_of(frame, "two", 8.0)
    assert prediction.learner.steps()[0].ask(prediction.start()).size == 69 * 16
    findings = trained(prediction, rows)
    strongest = findings.linear.whiteners[0][:, 0]
    assert abs(strongest[1:61].sum()) / np.sqrt(60) / np.linalg.norm(strongest) > 0.95
    assert np.corrcoef(logits(prediction, findings, frame), frame["truth"])[0, 1] > 0.9


def test_the_forecast_is_of_the_size_of_the_noise_in_the_weights():
    """48 weights give their variance to about a fifth."""
    random, count = np.random.default_rng(0), 2000
    frame = pl.DataFrame({f"x{at}": random.standard_normal(count) for at in range(12)})
    frame = frame.with_columns(ill=(random.random(count) < 0.3).astype(int))
    prediction, rows = prediction_of(frame, "two", 1.0)
    weights = [trained(prediction, rows, seed).weights["output.weight"][1] for seed in range(5)]
    noise = SecureDP(epsilon=1, rounds=1000, spend=SCORES, clip=1).noise_deviation(2)
    added = (1 / worth(prediction.task, 12, count, 0.3, noise) - 1 / count) / 0.21
    assert 0.25 < np.var(weights, axis=0, ddof=1).mean() / added < 2


@pytest.mark.parametrize(
    "fit",
    [
        LinearFit(whiteners=(np.zeros((12, 1)),) * 3),
        LinearFit(whiteners=(np.zeros((11, 1)),)),
        LinearFit(whiteners=(np.zeros((12, 13)),)),
        LinearFit(whiteners=(np.zeros(12),)),
        LinearFit(shrinkage=np.nan),
        LinearFit(signal=np.nan),
    ],
)
def test_a_site_refuses_findings_that_no_fit_could_have(fit):
    prediction, _ = prediction_of(patients(30), "two", 1.0)
    with pytest.raises(ValueError, match=r"whiten|signal"):
        [step.ask(structs.replace(prediction.start(), linear=fit)) for step in prediction.learner.steps()]
