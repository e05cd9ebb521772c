"""Trees as `train` offers them, and what the report says of them."""

from itertools import product

import numpy as np
import polars as pl
import pytest

import hushgrad as hg
from hushgrad.analyses.trees.drivers import partial_dependence
from support.forests import FEATURES, patients, trained


@pytest.fixture(scope="module")
def frame():
    rows = patients(1500)
    return pl.DataFrame({**rows.numbers, **rows.categories}).select(*FEATURES, "sick").fill_nan(None)


@pytest.mark.parametrize("epsilon", [None, 30])
def test_a_secure_sum_is_the_default_and_the_report_shows_the_drivers(frame, epsilon, tmp_path):
    run = hg.train(frame, label="sick", model="trees", epsilon=epsilon, clients=2, rounds=9, out=tmp_path)
    assert list(run.models) == ["secure"] and run.summaries[0]["auc"] > 0.65
    page = (tmp_path / "report.html").read_text()
    assert "How the strongest columns act" in page and "not an adjusted or a causal effect" in page


def test_plain_sums_give_the_secure_sums_trees(frame):
    run = hg.train(frame, label="sick", model="trees", method=["secure", "plain"], clients=2, rounds=6)
    np.testing.assert_allclose(*(each.predict_proba(frame) for each in run.models.values()), atol=1e-6)


@pytest.mark.parametrize(
    "option",
    [
        {"method": "ternary"},
        {"method": "private"},
        {"clients": "per-row"},
        {"clients": 1},
        {"cohort": 3},
        {"bits": 1},
        {"local_steps": 2},
        {"step_scale": 2},
        {"compress_download": True},
        {"delta": 1e-05},
    ],
    ids=str,
)
def test_what_does_not_apply_is_refused_by_name(frame, option):
    with pytest.raises(ValueError, match=f"`{next(iter(option))}"):
        hg.train(frame, label="sick", model="trees", **option)


def test_images_are_refused():
    with pytest.raises(ValueError, match="`model=trees` is for tables"):
        hg.train(model="trees")


def test_partial_dependence_is_the_mean_over_every_combination_of_the_other_bins():
    prediction, findings = trained(patients(600), outcome="number", features=("age", "ward"), rounds=15)
    binning, shares = (
        prediction.learner.binning(findings),
        [each / each.sum(dtype=float) for each in findings.trees.shares],
    )
    grid = np.array(list(product(binning.examples(0), binning.examples(1))))
    table = prediction.model(findings).architecture.outputs(findings.weights, grid).reshape(binning.sizes)
    table -= shares[0] @ table @ shares[1]
    curves = partial_dependence(findings.weights, binning, shares)
    for curve, expected in zip(curves, [table @ shares[1], shares[0] @ table], strict=True):
        np.testing.assert_allclose(curve[:, 0], expected, atol=1e-6)
