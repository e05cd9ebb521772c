import numpy as np
import polars as pl
import pytest

from hushgrad.analyses.metrics.from_sums import Predicted
from hushgrad.analyses.sgd.probe import Sharpness
from hushgrad.base.rowwise import softmax
from hushgrad.data.rows import Rows


@pytest.mark.parametrize(("classes", "excess"), [(2, 3.0), (5, 1.0), (5, 0.7)])
def test_logits_that_are_too_large_by_some_factor_are_brought_back(classes, excess):
    """The estimate's standard error is under 2%, so a false alarm has a chance of under one in a million."""
    random, count = np.random.default_rng(0), 20_000
    logits = random.normal(0, 1.5, (count, classes))
    labels = (softmax(logits).cumsum(axis=1) < random.random((count, 1))).sum(axis=1)
    query = Sharpness(lambda _: Predicted(excess * logits, labels))
    rows = Rows({}, {}, np.arange(count), pl.Series(range(count)))
    assert query.factor(query.total(rows, 0), 0.0) * excess == pytest.approx(1, abs=0.15)
    assert max(np.linalg.norm(each, axis=1).max() for each in query.batches(rows, 0, count)) <= query.norm
