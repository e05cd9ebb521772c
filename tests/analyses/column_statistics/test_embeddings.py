from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from msgspec import structs

from hushgrad.analyses.analysis import Context, Total
from hushgrad.analyses.column_statistics.embeddings import Covariance, with_whitening
from hushgrad.analyses.column_statistics.steps import ColumnFindings, column_steps
from hushgrad.codecs.secure.clipped_sum import clipped_sum
from hushgrad.data.preprocess.whitening import Whitening, unit_rows
from hushgrad.data.rows import Rows
from hushgrad.data.schema.pictures import Pictures
from hushgrad.data.schema.schema import ColumnSchema, Schema

PICTURES = Pictures(column="file", features="scattering")
SCHEMA = Schema(pictures=PICTURES, columns={"y": ColumnSchema("category", values=("a", "b"))})
CONTEXT = Context(schema=SCHEMA, sites=("north", "south"), epsilon=1.0)
RANDOM = np.random.default_rng(0)
AXIS = unit_rows(RANDOM.normal(size=(1, 1275)))
EMBEDDINGS = unit_rows(RANDOM.normal(1, 1, (90, 1275)) + RANDOM.normal(0, 30, (90, 1)) * AXIS)
# Each person has three pictures.
ROWS = Rows({}, {"y": pl.Series(["a", "b"] * 45)}, np.arange(90) // 3, pl.Series(range(30)), None, EMBEDDINGS)


@pytest.mark.parametrize("size", [51, 1275])
def test_a_person_adds_the_products_of_one_picture_and_no_clipping_is_needed(size):
    question, centred = Covariance(Whitening(PICTURES), size), EMBEDDINGS[::3].reshape(30, size, -1)
    expected = np.tensordot(centred, centred, ([0, 2], [0, 2]))
    [(_, exact, _)] = question.answers(ROWS, {0: np.arange(90)}, replace(CONTEXT, epsilon=None))
    [(_, each, _)] = question.answers(ROWS, {0: np.arange(90)}, CONTEXT)
    summed = clipped_sum(each, question.layout, question.norm, 1.0)
    assert summed.people == 30
    for found in (exact["sums"], summed.total.reshape(size, size)):
        assert np.abs(found - expected).max() < 1e-5


def test_the_first_step_finds_the_mean_beside_the_label_s_shares():
    label_steps = column_steps(SCHEMA, ["y"], spend=9, private=True)
    step = with_whitening(label_steps, PICTURES, 9, CONTEXT)[0]
    question = step.ask(ColumnFindings())
    [(_, each, _)] = question.answers(ROWS, {0: np.arange(90)}, CONTEXT)
    sums = clipped_sum(each, question.layout, question.norm, 1.0).total * question.norm
    found = step.conclude(ColumnFindings(), Total({"sums": sums}, 0.0)).statistics
    np.testing.assert_allclose(np.frombuffer(found.whitening.mean, "<f4"), EMBEDDINGS[::3].mean(0), atol=1e-6)
    np.testing.assert_allclose([found.people, *found.columns["y"].shares], [30, 0.5, 0.5], rtol=1e-3)


def test_a_strong_direction_is_damped_and_noise_alone_changes_next_to_nothing():
    blank, noise = Whitening(PICTURES), np.random.default_rng(1).normal(0, 1e-4, (1275, 1275))
    damped = blank.refined("directions", 0.3 * AXIS.T @ AXIS + noise, 1e-4)
    other = unit_rows(EMBEDDINGS[:1] - EMBEDDINGS[:1] @ AXIS.T * AXIS)
    row = damped.whitened(AXIS + other)
    # The noise's largest eigenvalue is 0.005, so the gain should be (1 + 0.3 / 0.005) ** -0.5.
    assert (row @ AXIS.T / (row @ other.T)).item() == pytest.approx(0.129, abs=0.01)
    for noisy in (blank.refined("directions", noise, 1e-4), blank.centred(1000 * noise[0], 0.1)):
        assert (noisy.whitened(EMBEDDINGS) * EMBEDDINGS).sum(axis=1).min() > 0.95


def test_a_row_s_features_have_the_same_bits_in_any_company():
    whitening = Whitening.fit(PICTURES, EMBEDDINGS)
    together = whitening.whitened(EMBEDDINGS)
    np.testing.assert_array_equal(together[3:10], whitening.whitened(EMBEDDINGS[3:10]))
    np.testing.assert_array_equal(together[11:12], whitening.whitened(EMBEDDINGS[11:12]))


@pytest.mark.parametrize("field", ["mean", "channels", "directions"])
def test_a_whitening_that_does_not_fit_is_refused(field):
    for values in (np.ones(7), np.full(51**2 if field == "channels" else 1275, np.nan)):
        with pytest.raises(ValueError, match="does not fit"):
            structs.replace(Whitening(PICTURES), **{field: values.astype("<f4").tobytes()})
