"""Trees without an epsilon."""

from itertools import product

import numpy as np
import pytest
from scipy.special import expit
from sklearn.tree import DecisionTreeRegressor

from hushgrad.analyses.trees.exact import boosting
from hushgrad.analyses.trees.exact.splits import Candidates, Rules
from support.forests import (
    OUTCOMES,
    halves,
    leaf_of,
    outputs,
    patients,
    played,
    prediction_of,
    trained,
    with_numbers,
)


@pytest.mark.parametrize("outcome", ["two classes", "number"])
def test_they_are_scikit_learn_s_trees_of_newton_steps(outcome, monkeypatch):
    monkeypatch.setattr(Rules, "suiting", lambda *_: Rules(depth=3, rate=0.3, ridge=1e-12, caution=0))
    rows = patients(1500)
    prediction, findings = trained(rows, outcome=outcome, features=("age", "dose", "risk"), rounds=12)
    model, binary = prediction.model(findings), outcome == "two classes"
    values, targets = model.preprocessor.values(rows), model.task.targets(rows)
    bins = np.stack(
        [edges.searchsorted(each) for edges, each in zip(findings.trees.edges, values.T, strict=True)], 1
    )
    contrast = [-1, 1] if binary else [1]
    expected = np.full(len(rows), model.start()["bias"] @ contrast)
    for _ in range(4):
        means = expit(expected) if binary else expected
        weights = means * (1 - means) if binary else np.ones(len(rows))
        tree = DecisionTreeRegressor(max_depth=3, min_samples_leaf=5, random_state=0)
        expected = expected + 0.3 * tree.fit(bins, (targets - means) / weights, weights).predict(bins)
    np.testing.assert_allclose(outputs(prediction, findings, rows) @ contrast, expected, atol=1e-8)


@pytest.mark.parametrize("numeric", [False, True])
def test_the_split_is_the_best_of_all_sets_of_categories_and_both_sides_for_gaps(numeric):
    rules, random = Rules(depth=1, rate=1, ridge=1e-12, caution=0), np.random.default_rng(0)
    sides = [np.array(each) for each in product([True, False], repeat=6) if 0 < sum(each) < 6]
    sides = [each for each in sides if not numeric or (np.diff(1 * each[:-1]) <= 0).all()]
    for _ in range(20):
        sums = np.stack([np.full(6, 9.0), random.normal(size=6), random.uniform(1, 3, 6)], axis=1)
        gains = [rules.score(sums[each].sum(0)) + rules.score(sums[~each].sum(0)) for each in sides]
        found = Candidates(sums[None], np.array([6]), np.array([numeric]), rules, 1).best(0).left
        assert len(set(found ^ sides[np.argmax(gains)])) == 1


def test_no_leaf_or_bin_rests_on_under_five_people():
    """Three people have many rows, far from the others in a column and in the label."""
    rows = patients(900, visits=6)
    odd = rows.persons < 3
    rows = with_numbers(rows, age=rows.numbers["age"] + 9 * odd, cost=rows.numbers["cost"] + 9 * odd)
    prediction, findings = trained(rows, outcome="number", rounds=24)
    values, weights = prediction.model(findings).preprocessor.values(rows), findings.weights
    assert odd.sum() > 10 and len(weights["roots"]) == 8
    groups = [np.array([leaf_of(weights, root, cells) for cells in values]) for root in weights["roots"]]
    assert set(np.concatenate(groups)) == set(np.flatnonzero(weights["column"] < 0))
    for edges, cells in zip(findings.trees.edges[:3], values.T, strict=False):
        assert len(edges) > 3 and not np.isin(edges, cells).any()
        groups.append(np.where(np.isnan(cells), -1, edges.searchsorted(cells)))
    assert min(len(set(rows.persons[own == each])) for own in groups for each in set(own)) >= 5


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_sum_is_that_of_people_who_have_no_memory_of_earlier_rounds(outcome):
    rows = patients(30, visits=4)
    prediction = prediction_of(patients(400), outcome, rounds=7)
    for query, _ in played(prediction, [patients(400)]):
        np.testing.assert_allclose(
            sum(each.sum(0) for each in query.batches(rows, 0, 9)), query.total(rows, 0), atol=1e-9
        )


def test_fits_side_by_side_do_not_disturb_each_other():
    rows = patients(500)
    sites, prediction = halves(rows), prediction_of(rows, rounds=9)
    *_, ((_, together), _) = zip(played(prediction, sites), played(prediction, sites[:1]), strict=True)
    np.testing.assert_array_equal(together.weights["value"], trained(rows, rounds=9)[1].weights["value"])


def test_a_site_that_misses_a_round_is_not_subtracted():
    rows = patients(800)
    prediction = prediction_of(rows, rounds=2)
    *_, (_, findings) = played(prediction, halves(rows), present=lambda turn: (0,) * (turn == 2))
    assert (findings.weights["column"] >= 0).sum() == 2
    assert (trained(rows, rounds=2)[1].weights["column"] >= 0).sum() == 3


@pytest.mark.parametrize(
    ("outcome", "least"), [("two classes", 0.72), ("three classes", 0.66), ("number", 0.45), ("time", 0.7)]
)
def test_they_learn(outcome, least):
    (prediction, findings), new = trained(patients(2500), outcome=outcome, rounds=60), patients(3000, seed=1)
    model = prediction.model(findings)
    assert model.scores(findings.weights, new)[model.task.score_names[0]] > least
    errors = model.task.output_gradients(outputs(prediction, findings, new), model.task.targets(new))
    assert abs(errors.mean(axis=0)).max() < 0.06


def test_a_small_table_of_noise_is_hardly_fitted_and_the_rounds_stop():
    rows, new = patients(200), patients(2000, seed=1)
    rows = with_numbers(rows, cost=np.random.default_rng(1).normal(size=200))
    prediction, findings = trained(rows, outcome="number")
    assert outputs(prediction, findings, new).var() < 0.12
    assert prediction.learner.rounds_played(findings) < prediction.rounds


def test_a_wide_table_s_columns_take_turns_within_the_limit(monkeypatch):
    monkeypatch.setattr(boosting, "_ROUND_VALUES", 1200)
    rows, random = patients(800), np.random.default_rng(2)
    rows = with_numbers(rows, **{f"x{at}": random.normal(size=800) for at in range(13)})
    prediction = prediction_of(rows, "number", features=(*(f"x{at}" for at in range(13)), "risk"), rounds=18)
    (_, *queries), found = zip(*played(prediction, [rows]), strict=True)
    assert max(each.size for each in queries) < 1400
    assert prediction.model(found[-1]).scores(found[-1].weights, rows)["r2"] > 0.15
