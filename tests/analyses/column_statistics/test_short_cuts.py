"""The fast ways to a site's sums, each against the plain one."""

import numpy as np
import polars as pl

from hushgrad.analyses.column_statistics import magnitudes, waves
from hushgrad.analyses.column_statistics.column_query import ColumnSums
from hushgrad.analyses.column_statistics.moments import Moments
from hushgrad.analyses.column_statistics.windows import Window
from hushgrad.data.preprocess.placeholders import CODES, is_code
from hushgrad.data.rows import Rows


def beside(values):
    """Each value with its neighbours, and with either sign."""
    near = np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf)])
    return np.concatenate([near, -near, [0, -0.0, np.nan, 5e-324, 1e308]])


def rows_of(values):
    """People have from one to three rows."""
    persons = np.arange(len(values)).repeat(np.arange(len(values)) % 3 + 1)[: len(values)]
    return Rows({"x": values}, {}, persons, pl.Series(range(persons[-1] + 1)))


def test_a_code_is_found_and_nothing_near_it():
    values = beside(np.array(CODES, float))
    np.testing.assert_array_equal(is_code(values), np.isin(abs(values), CODES))


def test_a_magnitude_is_in_the_bin_up_to_its_power_of_two():
    values, edges = beside(2.0 ** np.arange(-90, 90)), 2.0 ** magnitudes._EXPONENTS[1:-1]
    [entry] = magnitudes.Magnitudes().entries(rows_of(values), "x")
    bins = (abs(values)[:, None] > edges).sum(axis=1) + (len(edges) + 1) * (values < 0)
    known = ~np.isnan(values)
    np.testing.assert_array_equal(entry.indices[known], np.where(values, bins, 2 * len(edges) + 2)[known])


def test_waves_are_the_librarys_sines_and_never_longer():
    ladder, values = waves.Ladder((1.0, 2.0), 6), np.linspace(1, 2, 200_001)
    expected = np.exp(2j * np.pi * np.outer(values - 1, ladder.frequencies))
    found = np.ascontiguousarray(ladder.vectors(values)).view(complex) / ladder.weights
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    assert abs(found).max() <= 1


def test_a_site_with_no_value_in_the_span_adds_nothing():
    assert not waves.Ladder((1.0, 2.0), 6).total(np.array([np.nan, 7]), np.ones(2)).any()


def test_the_total_of_a_site_is_the_sum_of_its_peoples_vectors():
    rows = rows_of(np.append(np.random.default_rng(0).standard_cauchy(3000) + 5, beside(np.array([999.0]))))
    moments = ColumnSums({"x": Moments(Window(range=(3.0, 7.0), tails=True))})
    for query in (waves.Waves({"x": waves.Ladder((0.0, 16.0), 22)}), moments):
        expected = sum(batch.sum(axis=0) for batch in query.batches(rows, 0, 500))
        np.testing.assert_allclose(query.total(rows, 0), expected, rtol=0, atol=1e-9)
