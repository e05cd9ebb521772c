"""Statistics from sums alone: each person's part is bounded, and the result is near the truth."""

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks.analyses.direct import rows_of, run_steps
from hushgrad.analyses.analysis import Total
from hushgrad.analyses.column_statistics.category_shares import Prefixes
from hushgrad.analyses.column_statistics.steps import ColumnFindings, check_statistics, column_steps
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.schema.schema import ColumnSchema, Schema

COUNT = 4000
RANDOM = np.random.default_rng(0)
NUMBERS = {
    "age": RANDOM.normal(55, 9, COUNT),
    "debt": RANDOM.normal(-2e6, 1e5, COUNT),
    "tiny": RANDOM.normal(0, 1e-6, COUNT),
    "flag": (RANDOM.random(COUNT) < 0.1) * 1.0,
    "gappy": np.where(RANDOM.random(COUNT) < 0.4, np.nan, RANDOM.exponential(100, COUNT)),
}
JOBS = RANDOM.choice(["baker", "nurse", "pilot"], COUNT, p=[0.6, 0.3, 0.1])
FRAME = pl.DataFrame(NUMBERS | {"job": JOBS})
SCHEMA = Schema(columns=dict.fromkeys(NUMBERS, ColumnSchema("number")) | {"job": ColumnSchema("category")})
DECLARED = Schema(
    columns={
        "age": ColumnSchema("number", (20, 90)),
        "debt": ColumnSchema("number", mean=5, deviation=2),
        "job": ColumnSchema("category", values=("Nurse", "baker")),
    }
)


def steps_of(schema, private=True):
    return column_steps(schema, list(schema.columns), spend=30, private=private)


def found(frame, schema, epsilon=None, seed=0):
    steps, sites = steps_of(schema, epsilon is not None), [rows_of(frame[at::2], schema) for at in (0, 1)]
    statistics = run_steps(steps, ColumnFindings(), sites, epsilon, np.random.default_rng(seed)).statistics
    check_statistics(statistics, schema, list(schema.columns))
    return statistics


@pytest.mark.parametrize(("epsilon", "tolerance"), [(None, 0.07), (4, 0.3)])
def test_sums_give_the_columns_scales_and_shares(epsilon, tolerance):
    statistics = found(FRAME, SCHEMA, epsilon)
    *numbers, job = statistics.columns.values()
    for column, values in zip(numbers, NUMBERS.values(), strict=True):
        assert column.centre == pytest.approx(np.nanmean(values), abs=tolerance * np.nanstd(values))
        assert column.scale == pytest.approx(np.nanstd(values), rel=tolerance)
        assert column.missing_share == pytest.approx(np.isnan(values).mean(), abs=0.02)
    assert sorted(job.shares)[-3:] == pytest.approx([0.1, 0.3, 0.6], abs=0.03)
    assert job.width <= (6 if epsilon else 3)
    assert statistics.people == pytest.approx(COUNT, abs=60 if epsilon else 1e-6)


def test_statistics_hold_no_cell():
    saved = msgspec.json.encode(found(FRAME, SCHEMA)).decode()
    assert not any(job in saved for job in set(JOBS))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("abc"),
            st.none() | st.floats(allow_infinity=False),
            st.sampled_from(["u", "v", ""]),
        ),
        max_size=9,
    )
)
def test_a_person_moves_a_sum_by_their_own_bounded_vector(cells):
    columns = {
        "x": ColumnSchema("number"),
        "hashed": ColumnSchema("category"),
        "listed": ColumnSchema("category", values=("u",)),
    }
    schema, findings = Schema(person="who", columns=columns), ColumnFindings()
    table = [[who, x, job, job] for who, x, job in [("d", 1.0, "u"), *cells]]
    rows = rows_of(pl.DataFrame(table, ["who", *columns], orient="row"), schema)
    for step in steps_of(schema):
        query = step.ask(findings)
        vectors = np.concatenate(list(query.batches(rows, 0, 2)))
        assert len(vectors) == len(rows.people)
        assert np.linalg.norm(vectors, axis=1).max() <= query.norm + 1e-12
        for person, vector in enumerate(vectors):
            others = rows.take(np.flatnonzero(rows.persons != person))
            np.testing.assert_allclose(query.total(rows, 0) - query.total(others, 0), vector, atol=1e-12)
        findings = step.conclude(findings, Total({"sums": 100 * query.total(rows, 0)}, 1.0))


def test_what_is_declared_is_not_estimated():
    assert sum(step.spend for step in steps_of(SCHEMA)) == 30
    (step,) = steps_of(DECLARED)
    assert step.spend < 30
    age, debt, job = found(FRAME, DECLARED).columns.values()
    assert (age.centre, debt.centre, *job.shares) == pytest.approx((55, 5, 0.3, 0.6), rel=0.06)


def test_noise_alone_gives_finite_features():
    for seed in range(20):
        statistics = found(FRAME.head(3), SCHEMA, 0.01, seed)
        for name, values in NUMBERS.items():
            features = np.empty((COUNT, statistics.columns[name].width), np.float32)
            statistics.columns[name].write(values, features)
            assert np.isfinite(features).all()


def test_findings_that_lack_a_column_are_refused():
    with pytest.raises(ValueError, match="found nothing"):
        steps_of(SCHEMA)[-1].ask(ColumnFindings())


@pytest.mark.parametrize(
    "change",
    [
        {"other": NumberColumn("other", 0, 1)},
        {"age": NumberColumn("debt", 0, 1)},
        {"age": NumberColumn("age", 0, 1, unit="%")},
        {"age": CategoryColumn("age", [1.0], ["x"])},
        {"job": NumberColumn("job", 0, 1)},
        {"job": CategoryColumn("job", [0.5, 0.5], ["baker", "Nurse"])},
        {"job": CategoryColumn("job", [0.5, float("nan")], ["Nurse", "baker"])},
        {"job": CategoryColumn("job", [0.5, 1e30], ["Nurse", "baker"])},
    ],
)
def test_statistics_that_the_schema_cannot_imply_are_refused(change):
    honest = found(FRAME, DECLARED)
    with pytest.raises(ValueError, match="statistics"):
        check_statistics(replace(honest, columns=honest.columns | change), DECLARED, list(DECLARED.columns))


@pytest.mark.parametrize(("people", "sure"), [(5, False), (30, True)])
def test_a_count_that_noise_could_make_is_no_sure_share_of_a_few_people(people, sure):
    """Else a model would refuse its own training rows, for lacking the categories that noise made."""
    block = Prefixes(2, [0], cased=False)
    sums = np.zeros(block.width)
    sums[7] = people
    assert (block.column("state", sums, people, deviation=1.0).sure_share > 0.5) == sure
