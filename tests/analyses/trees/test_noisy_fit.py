"""Trees under an epsilon. All noise is seeded, so no test has false alarms."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from hushgrad.analyses.trees.noisy.corrections import Level
from support.forests import OUTCOMES, outputs, patients, played, prediction_of, trained, with_numbers

EPSILON_3 = 1.67


@pytest.mark.parametrize("visits", [1, 4])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_each_person_s_vector_is_within_the_norm_and_is_theirs_alone(outcome, visits):
    rows, odd = patients(2000), patients(120, seed=1, visits=visits)
    wild = np.resize([1e300, 0, -1e300, np.nan, 3, 1, 2], 120)
    odd = with_numbers(
        odd, age=wild, dose=wild[::-1], cost=np.nan_to_num(wild) / 1e290, days=abs(odd.numbers["age"])
    )
    for query, _ in played(prediction_of(rows, outcome, EPSILON_3, rounds=3), [rows], EPSILON_3):
        vectors = np.concatenate(list(query.batches(odd, 0, 11)))
        assert 0.4 / visits * query.norm < np.linalg.norm(vectors, axis=1).max() <= query.norm * (1 + 1e-9)
        np.testing.assert_allclose(vectors.sum(axis=0), query.total(odd, 0), atol=1e-9)
        fewer = odd.take(np.flatnonzero(odd.persons >= 3))
        assert np.concatenate(list(query.batches(fewer, 0, 50))).tobytes() == vectors[3:].tobytes()


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_the_trees_are_the_tables_that_were_fitted(outcome, monkeypatch):
    monkeypatch.setattr(Level, "step", lambda *_: 0)
    rows = patients(2000)
    prediction = prediction_of(rows, outcome, 0.3, rounds=6)
    *_, (query, findings) = played(prediction, [rows], 0.3)
    assert any(len(each.columns) == 2 for each in query.tables.fit.tables)
    effects = query.tables.effects(query.tables.cells(prediction.learner.binning(findings).codes(rows)))
    expected = query.objective.outputs(effects, query.bias)
    np.testing.assert_allclose(outputs(prediction, findings, rows), expected, atol=1e-10)


def test_they_find_a_curve_a_tail_gaps_and_an_interaction_and_are_calibrated():
    rows, new = patients(12_000), patients(20_000, seed=1)
    prediction, findings = trained(rows, EPSILON_3)
    odds, labels = np.diff(outputs(prediction, findings, new)), new.levels("sick", ("0", "1"))
    # No sum of single columns' effects comes under 0.49, the variance of the interaction.
    assert np.mean((odds[:, 0] - new.numbers["risk"]) ** 2) < 0.4
    assert LogisticRegression().fit(odds, labels).coef_.item() == pytest.approx(1, abs=0.08)
    risks = expit(np.diff(outputs(prediction, findings, rows)))
    assert risks.mean() == pytest.approx(rows.levels("sick", ("0", "1")).mean(), rel=0.01)


@pytest.mark.parametrize(("outcome", "least"), [("three classes", 0.68), ("number", 0.42), ("time", 0.7)])
def test_other_tasks_are_learnt_without_bias(outcome, least):
    (prediction, findings), new = trained(patients(6000), EPSILON_3, outcome=outcome), patients(4000, seed=1)
    model = prediction.model(findings)
    assert model.scores(findings.weights, new)[model.task.score_names[0]] > least
    errors = model.task.output_gradients(outputs(prediction, findings, new), model.task.targets(new))
    assert abs(errors.mean(axis=0)).max() < 0.04


def test_a_rare_outcome_s_mean_risk_is_its_rate():
    rows = patients(30_000, level=-5.3)
    prediction, findings = trained(rows, EPSILON_3)
    rate = rows.levels("sick", ("0", "1")).mean()
    assert 0.004 < rate < 0.007
    assert expit(np.diff(outputs(prediction, findings, rows))).mean() == pytest.approx(rate, rel=0.1)


def test_many_copies_of_a_column_do_not_make_the_descent_diverge():
    rows = patients(3000)
    rows = with_numbers(rows, **{f"x{at}": rows.numbers["risk"] for at in range(40)})
    prediction, findings = trained(rows, 0.3, features=tuple(f"x{at}" for at in range(40)))
    assert np.mean((np.diff(outputs(prediction, findings, rows))[:, 0] - rows.numbers["risk"]) ** 2) < 0.1


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_noise_that_drowns_everything_still_gives_a_model(outcome):
    rows = patients(30)
    prediction, findings = trained(rows, 400.0, outcome=outcome, rounds=4)
    assert abs(outputs(prediction, findings, rows) - prediction.start().weights["bias"]).max() < 1
