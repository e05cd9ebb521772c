"""The forms in which a query's vectors reach the sender."""

import numpy as np
import pytest

from hushgrad.analyses.analysis import Context
from hushgrad.analyses.query import BlockQuery, Concatenation, Entry
from hushgrad.codecs.secure.clipped_sum import clipped_sum
from hushgrad.data.schema.schema import Schema
from hushgrad.model.gradients.per_person import Lookups
from support.forests import patients


class Ages(BlockQuery):
    """A row's two entries often fall in one cell."""

    def __init__(self, cells):
        self.cells = cells

    @property
    def widths(self):
        return [self.cells]

    def entries(self, rows, site):
        cells = (abs(rows.numbers["age"]) * 2).astype(int).clip(max=self.cells - 1)
        yield [Entry(cells, 0.5), Entry(1, np.tanh(rows.numbers["risk"]) / 2)]


@pytest.mark.parametrize("visits", [1, 3])
@pytest.mark.parametrize("query", [Ages(99), Concatenation([Ages(3), Ages(99)], [1, 4], noisy=True)])
def test_sparse_vectors_are_clipped_and_summed_as_dense_ones(query, visits):
    rows, context = patients(300, visits=visits), Context(schema=Schema(columns={}), sites=("a",), epsilon=1)
    assert isinstance(next(query.compact_batches(rows, 0, 50)), Lookups) == (visits == 1)
    vectors, clip = np.concatenate(list(query.batches(rows, 0, 50))), 0.4 * query.norm
    [(_, update, _)] = query.answers(rows, {0: np.arange(300)}, context)
    expected = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(clip)).sum(axis=0)
    np.testing.assert_allclose(clipped_sum(update, query.layout, clip, 1).total, expected, atol=1e-9)


def test_other_rows_of_the_same_number_are_taken_anew():
    rows, context = patients(40), Context(schema=Schema(columns={}), sites=("a",), epsilon=None)
    for indices in (np.arange(20), np.arange(20, 40)):
        [(_, answer, _)] = Ages(9).answers(rows, {0: indices}, context)
        np.testing.assert_array_equal(answer["sums"], Ages(9).total(rows.take(indices), 0))
