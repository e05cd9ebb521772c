"""Offsets, tails, placeholders and hashes, against the rows' own figures. The noise is seeded."""

import hashlib
import itertools
import string

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.analyses.direct import rows_of, run_steps
from hushgrad.analyses.column_statistics.moments import Moments
from hushgrad.analyses.column_statistics.steps import ColumnFindings, column_steps
from hushgrad.analyses.column_statistics.waves import Ladder
from hushgrad.analyses.column_statistics.windows import Window
from hushgrad.api.arguments import source_of
from hushgrad.data.options import Reading
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.preprocess.hashed import hashes_of
from hushgrad.data.preprocess.new_rows import read_new_rows
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.errors import MisfitError

COUNT = 4000
RANDOM = np.random.default_rng(0)
NORMAL, CHANCE = RANDOM.normal(size=COUNT), RANDOM.random(COUNT)
BMI = (27 + 5 * NORMAL).round(1)


def steps_for(kind, outcome=False):
    schema = Schema(columns={"x": ColumnSchema(kind)})
    return schema, column_steps(schema, ["x"], spend=33, private=True, features=["x"] * (not outcome))


def from_sums(values, epsilon, outcome=False, count=COUNT):
    schema, steps = steps_for("category" if values.dtype.kind == "U" else "number", outcome)
    sites = [rows_of(pl.DataFrame({"x": values[at:count:2]}), schema) for at in (0, 1)]
    return run_steps(steps, ColumnFindings(), sites, epsilon, np.random.default_rng(1)).statistics.columns[
        "x"
    ]


@pytest.fixture(params=["noisy sums", "exact sums", "exact rows"])
def measure(request):
    if request.param == "exact rows":
        return lambda values, outcome=False: NumberColumn.fit("x", values, outcome)
    return lambda values, outcome=False: from_sums(
        values, 1 if request.param == "noisy sums" else None, outcome
    )


@pytest.mark.parametrize("values", [RANDOM.poisson(2, 500) * 1.0, np.exp(10 + 0.7 * NORMAL[:500])])
def test_a_broad_column_is_not_taken_for_a_narrow_peak_under_strong_noise(values):
    schema, steps = steps_for("number")
    sites, random = [rows_of(pl.DataFrame({"x": values}), schema)] * 2, np.random.default_rng(0)
    found = [run_steps(steps, ColumnFindings(), sites, 0.2, random).statistics for _ in range(60)]
    # One run in 200 fails so, and more than two of 60 then do once in 300 times.
    assert sum(each.columns["x"].scale < 0.2 * values.std() for each in found) <= 2


def test_new_rows_are_not_held_to_a_scale_that_noise_made():
    def measured(values, low, high):
        schema, moments = steps_for("number")[0], Moments(Window(range=(low, high)))
        entries = moments.entries(rows_of(pl.DataFrame({"x": values}), schema), "x")
        return moments.column("x", np.array([each.values.sum() for each in entries]), len(values), 50.0)

    assert measured(BMI, 16, 64).located and measured(1.0 * (CHANCE < 0.05), 0, 1).located
    assert not measured(BMI[:200], 16, 64).located
    lost, new = measured(BMI, 1024, 2048), source_of(pl.DataFrame({"x": BMI}))
    assert not read_new_rows(new, Preprocessor(columns=(lost,)), Reading(), noisy=True).notes
    with pytest.raises(MisfitError, match="another scale"):
        read_new_rows(
            new, Preprocessor(columns=(msgspec.structs.replace(lost, located=True),)), Reading(), noisy=True
        )


def features(column, values):
    out = np.empty((len(values), column.width), np.float32)
    column.write(np.array(values, float), out)
    return out


@pytest.mark.parametrize(
    ("offset", "unit"),
    [(0, 1e-12), (2015, 1), (-52.5, 0.01), (1.7e18, 3e15), (1e9, 1), (2**20, 1), (0, 1e20)],
)
def test_an_offset_and_a_unit_change_no_feature(measure, offset, unit):
    values = offset + unit * NORMAL
    column = measure(values)
    assert np.abs(features(column, values)[:, 0] - NORMAL).mean() < 0.08
    low, high = column.range
    assert np.mean((values >= low) & (values <= high)) > 0.998
    assert high - low < 25 * unit


def test_an_offset_is_found_under_heavy_noise():
    # So few people are about 25 deviations of the noise, too few for the tails to be measured.
    column = from_sums(1e6 + NORMAL, 0.25, count=800)
    assert (column.centre, column.scale) == pytest.approx((1e6, 1), abs=0.4, rel=0)


@pytest.mark.parametrize(
    ("offset", "code"), [(0, 999), (0, -99), (0, 500), (0, -32768), (1e5, 0), (1e5, 1e5 + 999)]
)
def test_a_point_mass_far_from_the_rest_reads_as_missing(measure, offset, code):
    column = measure(np.where(CHANCE < 0.08, code, offset + BMI))
    assert (column.centre - offset, column.scale) == pytest.approx((27, 5), abs=1.25)
    assert column.missing_share == pytest.approx(0.08, abs=0.03)
    np.testing.assert_array_equal(*features(column, [code, np.nan]))


def test_a_code_that_training_never_saw_reads_as_missing(measure):
    assert features(measure(BMI), [999, 9999, 60])[:, 0].tolist() == [0, 0, pytest.approx(5, abs=1.5)]


@pytest.mark.parametrize(
    "values",
    [
        np.exp(7 + 1.2 * NORMAL).round(),
        np.where(CHANCE < 0.9, 0, np.exp(8 + NORMAL).round()),
        np.where(CHANCE < 0.2, 0, BMI * 10),
        np.where(CHANCE < 0.1, 5000 + 300 * NORMAL, BMI),
        (CHANCE < 0.1) * 1.0,
        2015.0 + (CHANCE < 0.3),
        (97 + 2 * NORMAL).round().clip(max=100),
    ],
    ids=["costs", "gains", "zeros", "two clusters", "flag", "two years", "saturation"],
)
def test_real_values_keep_their_order_and_their_mean(measure, values):
    column, ordered = measure(values), np.sort(values)
    assert (np.diff(features(column, ordered)[:, 0]) >= 0).all()
    assert column.centre == pytest.approx(values.mean(), abs=0.12 * values.std())
    assert 0.45 < column.scale / values.std() < 1.3
    assert values.clip(*column.range).mean() == pytest.approx(values.mean(), abs=0.06 * values.std())


@pytest.mark.parametrize("point", [0, 5000, 9999])
def test_an_outcome_keeps_its_point_masses(measure, point):
    values = np.where(CHANCE < 0.1, point, 1000 + NORMAL)
    column = measure(values, outcome=True)
    assert column.range[0] <= point <= column.range[1]
    assert column.centre == pytest.approx(values.mean(), abs=0.15 * values.std())


def test_a_typing_error_widens_neither_scale_nor_range(measure):
    column = measure(np.append(2.7e9, BMI[1:]))
    assert column.scale == pytest.approx(5, rel=0.1)
    assert column.range[1] < 100


@pytest.mark.parametrize("value", [0.0, 5.0, 999.0, np.nan])
def test_a_constant_or_empty_column_gives_small_features(measure, value):
    values = np.full(COUNT, value)
    assert np.abs(features(measure(values), values)).max() < 1


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_infinity=False) | st.floats(-40, 40), min_size=1), st.integers(1, 22))
def test_no_value_adds_more_than_1(values, waves):
    values = np.array(values)
    assert np.linalg.norm(Ladder((-3, 50), waves).vectors(values), axis=1).max() <= 1 + 1e-12
    rows = rows_of(pl.DataFrame({"x": values}), steps_for("number")[0])
    query = steps_for("number")[1][-1].ask(ColumnFindings(windows={"x": Window(range=(-1, 2), tails=True)}))
    assert isinstance(query.columns["x"], Moments)
    assert np.linalg.norm(next(query.batches(rows, 0, len(values)))[:, 1:], axis=1).max() <= 1 + 1e-12


@pytest.mark.parametrize(
    "findings",
    [
        {"ladders": {"x": {"span": [0, 1], "waves": 10**9}}},
        {"ladders": {"x": {"span": [1, 1], "waves": 3}}},
        {"windows": {"x": {"range": [-1e308, 1e308]}}},
        {"prefixes": {"x": list(range(1000))}},
        {"prefixes": {"x": [2**70]}},
        {"prefixes": {"x": [1, 1]}},
    ],
)
def test_findings_that_would_swell_or_stop_a_site_are_refused(findings):
    with pytest.raises(
        (ValueError, msgspec.ValidationError), match=r"waves need|a window is|could have found"
    ):
        steps_for("category")[1][1].ask(msgspec.convert(findings, ColumnFindings))


def test_values_that_share_their_first_bits_get_features_of_their_own():
    codes = pl.Series(["".join(each) for each in itertools.product(string.ascii_uppercase, repeat=2)])
    column = from_sums(RANDOM.choice(["DE", "SE", "AR", "TX", "01067", "1067"], COUNT), 1)
    assert len(set(hashes_of(pl.Series(["DE", "SE", "AR", "TX"]), False, 10))) == 2
    assert len(set(column.indices(pl.Series(["DE", "SE", "AR", "TX", "01067", "1067", "new"])))) == 7
    assert (column.indices(codes) < column.width).sum() == 4
    assert len(set(hashes_of(codes, False))) == len(codes)


def test_a_hash_is_22_bits_of_the_sha_256_of_one_spelling():
    bits = f"{int(hashlib.sha256(b'1').hexdigest(), 16):0256b}"
    assert hashes_of(pl.Series(["1", "1.0", "Yes", "TRUE"]), False).tolist() == [int(bits[6:28], 2)] * 4


def test_categories_that_noise_made_claim_few_rows():
    # Else `predict` would take honest rows for ones that are coded in another way.
    schema, steps = steps_for("category")
    sites = [rows_of(pl.DataFrame({"x": [f"{site} {at}" for at in range(100)]}), schema) for site in "ab"]
    found = [run_steps(steps, ColumnFindings(), sites, 1, np.random.default_rng(seed)) for seed in range(20)]
    assert max(each.statistics.columns["x"].listed_share for each in found) < 0.5
