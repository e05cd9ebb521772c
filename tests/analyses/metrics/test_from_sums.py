"""Scores from sums, against the exact ones. Each query's `predict` gives outputs that the test has made."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from hushgrad.analyses.metrics import exact_scores as exact
from hushgrad.analyses.metrics.from_sums import ManyClasses, Numbers, Predicted, Times, TwoClasses
from hushgrad.analyses.sgd.intercepts import Miscalibration
from hushgrad.data.rows import Rows

COUNT = 20_000


def rows_of(persons):
    return Rows({}, {}, persons, pl.Series(np.unique(persons)).cast(pl.String))


def giving(outputs, labels):
    return lambda _: Predicted(outputs, labels)


def times(signal, random, causes, delayed):
    """Whole intervals, in each of which the first cause has the log odds `signal`, and the second -3."""
    odds = np.stack([signal, np.full(COUNT, -3.0)], 1)[:, :causes]
    entry = random.integers(0, 5, COUNT) * delayed
    last = entry + random.integers(1, 11 - entry)
    ended = entry + random.geometric(1 - 1 / (1 + np.exp(odds).sum(1)))
    status = (odds + random.gumbel(size=odds.shape)).argmax(1) + 1
    labels = np.stack([entry, np.where(ended <= last, ended - 1, last), status * (ended <= last)], 1)
    score = exact.concordance(signal, np.minimum(ended, last), labels[:, 2] == 1, entry)
    return Times(giving(odds.repeat(10, 1), labels), 10, causes, delayed), "concordance", score


def cases():
    """Each kind of sum, with predictions that are right, the score's name and its exact value."""
    random = np.random.default_rng(1)
    signal = 1.5 * random.standard_normal(COUNT)
    two = np.stack([0 * signal, signal - 1], 1), (random.logistic(size=COUNT) < signal - 1) * 1
    yield TwoClasses(giving(*two)), "auc", exact.auc(*two)
    outputs = random.standard_normal((COUNT, 3))
    many = outputs, (outputs + random.gumbel(size=(COUNT, 3))).argmax(1)
    yield ManyClasses(giving(*many), 3), "accuracy", exact.accuracy(*many)
    number = signal / 2 + 0.6 * random.standard_normal(COUNT)
    yield Numbers(giving(signal[:, None] / 2, number), 0, 1), "r2", exact.r2(signal / 2, number)
    yield from (times(signal / 2 - 3, random, causes, delayed) for causes in (1, 2) for delayed in (0, 1))


CASES, EVERYONE = list(cases()), rows_of(np.arange(COUNT))


@pytest.mark.parametrize(("sums", "name", "score"), CASES)
def test_sums_give_the_exact_score_and_show_good_calibration(sums, name, score):
    total = sums.total(EVERYONE, 0)
    plain, noisy = sums.metrics(total, 0.0), sums.metrics(total, 10.0)
    assert plain.scores[name].value == pytest.approx(score, abs=0.012)
    assert plain.people == pytest.approx(COUNT)
    assert noisy.scores[name].high - noisy.scores[name].low > plain.scores[name].high - plain.scores[name].low
    large = [each for each in plain.calibration if each.people >= 1000]
    assert len(large) >= 3 or isinstance(sums, ManyClasses)
    assert [each.observed.value for each in large] == pytest.approx(
        [each.predicted for each in large], abs=0.05
    )
    assert not sums.metrics(total, 1e6).scores


@pytest.mark.parametrize(
    ("kind", "width", "more"),
    [
        (Miscalibration, 3, [3]),
        (TwoClasses, 2, []),
        (ManyClasses, 3, [3]),
        (Numbers, 1, [0, 1]),
        (Times, 10, [10, 1, False]),
        (Times, 20, [10, 2, True]),
    ],
)
def test_no_person_s_vector_passes_the_norm(kind, width, more):
    random, rows = np.random.default_rng(0), rows_of(np.sort(np.arange(300) % 200))
    labels = {Numbers: random.normal(0, 9, 300), Times: random.integers(0, 2, (300, 3))}
    outputs = random.standard_cauchy((300, width)) * 3
    query = kind(giving(outputs, labels.get(kind, random.integers(0, width, 300))), *more)
    longest = max(np.linalg.norm(batch, axis=1).max() for batch in query.batches(rows, 0, 64))
    assert 0.7 * query.norm < longest <= query.norm * (1 + 1e-12)


def test_sensitivity_and_specificity_are_those_of_the_threshold():
    sums = CASES[0][0]
    outputs, labels = sums.predict(EVERYONE)
    thresholds = sums.metrics(sums.total(EVERYONE, 0), 0.0).thresholds
    assert len(thresholds) == 15
    for at in thresholds:
        called = expit(outputs[:, 1]) > at.probability
        assert at.sensitivity.value == pytest.approx(called[labels == 1].mean())
        assert at.specificity.value == pytest.approx(1 - called[labels == 0].mean())


def test_a_shift_mends_a_rare_class_and_leaves_what_noise_explains():
    outputs, labels = CASES[0][0].predict(EVERYONE)
    query = Miscalibration(giving(outputs - [0, 1], labels), 2)
    total = query.total(EVERYONE, 0)
    assert np.diff(query.shift(total, 0.0, COUNT)) == pytest.approx(1, abs=0.1)
    assert not query.shift(total, 3000.0, COUNT).any()
