"""Scores against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrad.analyses.metrics import exact_scores as exact


@given(st.lists(st.tuples(st.integers(0, 2), *[st.integers(0, 3)] * 3), min_size=1, max_size=30))
def test_auc_is_the_share_of_pairs_in_order_over_the_classes_present(rows):
    labels, counts = np.array(rows)[:, 0], np.array(rows)[:, 1:] + 1
    # No two rows have the same chance of a class unless they are alike, so rounding decides no tie.
    outputs = counts * np.array([1.0, 2**0.5, 3**0.5])
    outputs -= outputs[:, :1]
    chances = np.exp(outputs) / np.exp(outputs).sum(axis=1, keepdims=True)
    if len(present := set(labels)) == 1:
        assert exact.auc(outputs, labels) is None
    else:
        gaps = [np.subtract.outer(chances[labels == c, c], chances[labels != c, c]) for c in present]
        expected = np.mean([(np.sign(gap).mean() + 1) / 2 for gap in gaps])
        assert exact.auc(outputs, labels) == pytest.approx(expected)


SPELLS = st.tuples(st.integers(0, 4), st.integers(0, 6), st.booleans(), st.integers(1, 7))


@given(st.lists(SPELLS, min_size=1, max_size=25), st.booleans())
def test_concordance_is_the_share_of_comparable_pairs_in_order(rows, delayed):
    rows = [(risk, time, event, max(time - length, 0) * delayed) for risk, time, event, length in rows]
    pairs = [
        (np.sign(risk - other_risk) + 1) / 2
        for risk, time, event, _ in rows
        for other_risk, other_time, other_event, entry in rows
        if event and (time < other_time or (time == other_time and not other_event))
        if entry < time or entry == 0
    ]
    found = exact.concordance(*(np.array(column) for column in zip(*rows, strict=True)))
    assert found == (pytest.approx(np.mean(pairs)) if pairs else None)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=30))
def test_average_precision_is_the_mean_precision_at_the_cases(rows):
    scores, cases = map(np.array, zip(*rows, strict=True))
    precisions = [cases[scores >= score].mean() for score in scores[cases]]
    expected = pytest.approx(np.mean(precisions)) if 0 < cases.sum() < len(cases) else None
    assert exact.average_precision(scores * 1.0, cases) == expected
