"""The stored form of trees: applying it, and refusing what is not it."""

import numpy as np
import pytest

from support.forests import leaf_of, patients, trained


@pytest.fixture(scope="module")
def fit():
    rows = patients(600)
    prediction, findings = trained(rows, rounds=18)
    model = prediction.model(findings)
    return model.architecture, findings.weights, model.preprocessor.values(rows)[:150]


def test_outputs_are_the_sums_of_the_leaves(fit):
    forest, weights, inputs = fit
    assert (weights["set"] >= 0).any() and np.isnan(inputs).any()
    leaves = [[leaf_of(weights, root, cells) for root in weights["roots"]] for cells in inputs]
    expected = weights["value"][leaves].sum(axis=1) + weights["bias"]
    np.testing.assert_allclose(forest.outputs(weights, inputs), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("left", 0),
        ("right", 1),
        ("left", 10**6),
        ("right", -1),
        ("column", 4),
        ("column", -1),
        ("set", 999),
        ("roots", 1),
        ("roots", -1),
        ("value", np.nan),
        ("value", 1e308),
        ("bias", np.inf),
    ],
)
def test_a_damaged_first_entry_is_refused(fit, name, value):
    forest, weights, _ = fit
    damaged = weights[name].copy()
    damaged[0] = value
    with pytest.raises(ValueError, match="tree"):
        forest.checked(weights | {name: damaged})


def test_arrays_of_other_lengths_are_refused(fit):
    forest, weights, _ = fit
    for name in weights:
        with pytest.raises(ValueError, match="tree"):
            forest.checked(weights | {name: weights[name][:-1]})


def test_whatever_passes_the_check_can_be_applied_to_any_row(fit):
    """These few rows take the plain walk, where an index out of range would raise."""
    (forest, weights, _), random, passed = fit, np.random.default_rng(0), 0
    inputs = np.array([[cell] * 4 for cell in (np.nan, -1e300, 1e300, 0, 250, 251)])
    for _ in range(300):
        name = random.choice(["roots", "column", "left", "right", "set", "threshold"])
        damaged = weights[name].copy()
        damaged[random.integers(len(damaged))] = random.choice([-(2**31), -1, 0, 1, 3, 40, 2**31 - 1])
        try:
            checked = forest.checked(weights | {name: damaged})
        except ValueError:
            continue
        passed += 1
        assert np.isfinite(forest.outputs(checked, inputs)).all()
    assert 50 < passed < 250
