from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.analyses.direct import context_of, rows_of, run_analysis
from benchmarks.analyses.table_and_survival_coverage import Scenario, deviation_of, measure
from benchmarks.analyses.table_and_survival_exact import run, schema_of, table_errors
from hushgrad.analyses.sections import Table
from hushgrad.analyses.table.analysis import BaselineTable, TableSettings
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.errors import DataError

BY_ARM = TableSettings(by="arm")


def people(count, seed=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "arm": random.choice(["x", "y"], count),
            "age": random.normal(60, 10, count).clip(20, 100).round(),
            "cost": pl.Series(
                np.where(random.random(count) < 0.1, np.nan, random.lognormal(0, 1, count))
            ).fill_nan(None),
            "stage": random.choice(["a", "b", "c"], count, p=[0.6, 0.3, 0.1]),
        }
    )


def table_of(frame, settings=BY_ARM, schema=None, epsilon=None):
    schema = schema or schema_of(frame)
    analysis, findings, _ = run(BaselineTable, settings, frame, schema, epsilon, np.random.default_rng(0))
    return analysis.table(findings), analysis, findings


def figure(table, variable, statistic, group="all", level=None):
    rows = table.filter(
        pl.col("level").eq_missing(level), variable=variable, statistic=statistic, group=group
    )
    return rows.row(0)[-3:]


@pytest.mark.parametrize("ranges", [False, True])
def test_with_no_epsilon_every_figure_is_that_of_polars(ranges):
    frame, random = people(700), np.random.default_rng(1)
    frame = frame.with_columns(
        offset=1.7e9 + pl.Series(random.normal(size=700)),
        vast=pl.Series(random.standard_cauchy(700) ** 5),
        tiny=pl.col("age") * -1e-19,
        flag=1.0 * (pl.col("stage") == "c"),
    )
    table, *_ = table_of(frame, schema=schema_of(frame, ranges))
    errors = table_errors(table, frame, "arm")
    assert table["estimate"].null_count() == 0 and len(errors) == 7
    # Polars's own deviation of the offset column is no better than this.
    assert errors.pop("sd") < 1e-7 and max(errors.values()) < 1e-13


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e30, 1e30) | st.sampled_from([0.1, 1 / 3, 0.0]), min_size=5, max_size=40))
def test_quartiles_are_numpys_for_any_numbers(values):
    table, *_ = table_of(pl.DataFrame({"x": values}), TableSettings())
    ordered = np.sort(values)
    for name, share in (("q1", 0.25), ("median", 0.5), ("q3", 0.75)):
        near = abs(ordered[int((len(values) - 1) * share) :][:2]).max()
        assert abs(figure(table, "x", name)[0] - np.quantile(values, share)) <= 1e-13 * near + 1e-300


def test_exact_intervals_are_the_textbooks():
    frame = people(400)
    table, *_ = table_of(frame)
    cost, wilson = frame["cost"].drop_nulls().sort(), stats.binomtest((frame["stage"] == "b").sum(), 400)
    assert figure(table, "cost", "mean")[1:] == pytest.approx(
        stats.ttest_1samp(cost, 0).confidence_interval()
    )
    assert figure(table, "stage", "count", level="b")[1:] == pytest.approx(
        400 * np.array(wilson.proportion_ci(method="wilson"))
    )
    median = stats.quantile_test(cost, p=0.5).confidence_interval()
    assert figure(table, "cost", "median")[1:] == pytest.approx(median)


def test_a_person_counts_once_however_many_rows_they_have():
    frame = people(300).with_row_index("id")
    repeated = pl.concat([frame, frame[::2], frame[::3], frame[::3]])
    once, *_ = table_of(frame.drop("id"))
    table, *_ = table_of(repeated, schema=schema_of(repeated, person="id"))
    np.testing.assert_allclose(table[:, -3:].to_numpy(), once[:, -3:].to_numpy(), rtol=1e-9)


def test_small_counts_are_nowhere_in_the_findings():
    frame = people(400).with_row_index()
    frame = frame.with_columns(
        arm=pl.when(pl.col("index") < 3).then(pl.lit("z")).otherwise("arm"),
        stage=pl.when(pl.col("index").is_in([5, 6])).then(pl.lit("d")).otherwise("stage"),
        age=pl.when(pl.col("index") != 9).then("age"),
    ).drop("index")
    table, analysis, findings = table_of(frame)
    counts = table.filter(pl.col("statistic").is_in(["count", "missing"]))["estimate"]
    assert not counts.is_between(1, 4).any() and not findings.searches
    for level in ("seen", "in no group"):
        assert figure(table, "(people)", "count", level=level) == (None, None, None)
    assert figure(table, "(people)", "count", level="analysed")[0] == 397
    assert table.filter(group="z")["estimate"].to_list() == [None]
    # The count that is present would give away the one missing age, and so would the mean's interval.
    assert figure(table, "age", "count") == (None, None, None)
    assert figure(table, "age", "mean") == (pytest.approx(frame[3:]["age"].mean()), None, None)
    assert analysis.summary(findings)[0].count("fewer than 5") == 1


def test_the_mean_of_a_few_does_not_follow_from_the_others():
    frame = pl.DataFrame({"arm": ["x"] * 20 + ["y"] * 20, "dose": [*range(22), *[None] * 18]})
    table, *_ = table_of(frame)
    assert [figure(table, "dose", "mean", group)[0] for group in ("x", "y", "all")] == [9.5, None, None]


@pytest.mark.parametrize("epsilon", [None, 8])
def test_the_flow_counts_the_excluded_and_those_in_no_group(epsilon):
    frame = people(1000).with_columns(arm=pl.when(pl.int_range(1000) >= 100).then("arm"))
    schema = Schema(include="age > 0", columns=schema_of(frame, ranges=True).columns)
    analysis = BaselineTable(BY_ARM, context_of(schema, 2, epsilon))
    sites = [replace(rows_of(frame[site::2], schema), excluded=150) for site in range(2)]
    table = analysis.table(run_analysis(analysis, sites, np.random.default_rng(0)))
    flow = table.filter(variable="(people)", group="all")
    assert flow["level"].to_list() == ["seen", "excluded", "in no group", "analysed"]
    assert flow["estimate"].to_list() == pytest.approx([1300, 300, 100, 900], abs=20 if epsilon else 0)
    assert analysis.check_rows(sites[0]) == ["50 of 500 rows are left out, as 'arm' has none of its values."]
    with pytest.raises(DataError, match="'arm' never has"):
        analysis.check_rows(rows_of(frame[:100], schema))


@pytest.mark.parametrize("ranges", [False, True])
def test_noisy_intervals_cover_and_are_not_needlessly_wide(ranges):
    scores, _ = measure(Scenario(people(20_000), BY_ARM, ranges), 1500, 3, 100, np.random.default_rng(0))
    coverage, withheld, widths = np.array(list(scores.values())).T
    # At a true 95%, one of 60 figures falls below 83% for about one seed in 30,000.
    assert coverage.min() >= 0.83 and coverage.mean() > 0.93
    assert withheld.mean() < 0.12 and np.nanmedian(widths) < 2.5


def test_the_noise_of_a_tiny_study_leaves_no_mean_or_quartile():
    table, analysis, findings = table_of(people(30), epsilon=0.5)
    assert table.filter(~pl.col("statistic").is_in(["count", "missing"]))["estimate"].drop_nulls().is_empty()
    assert "noise" in analysis.section(findings)[-1].text


def test_a_mean_is_withheld_if_many_values_pass_the_declared_range():
    frame = people(3000).select("arm", "age")
    schema = Schema(columns=schema_of(frame).columns | {"age": ColumnSchema("number", range=(0, 70))})
    table, analysis, findings = table_of(frame, schema=schema, epsilon=3)
    assert figure(table, "age", "mean") == (None, None, None)
    assert figure(table, "age", "median")[0] == pytest.approx(60, abs=1)
    assert any(
        "'age'" in block.text for block in analysis.section(findings) if getattr(block, "warning", False)
    )


def test_the_report_has_a_papers_first_table():
    frame = pl.DataFrame({"arm": ["x", "y"] * 10, "age": range(40, 60), "sex": ["f"] * 10 + ["m"] * 10})
    _, analysis, findings = table_of(frame)
    (table,) = (block for block in analysis.section(findings) if isinstance(block, Table))
    assert table.headings == ["", "Overall", "arm: x", "arm: y"]
    assert [row[:2] for row in table.rows] == [
        ["People", "20"],
        ["age"],
        ["Mean (SD)", "49.50 (5.92)"],
        ["Median (IQR)", "49.50 (44.75 to 54.25)"],
        ["sex"],
        ["f", "10 (50.0%)"],
        ["m", "10 (50.0%)"],
    ]


def test_the_forecast_follows_the_number_of_people():
    analysis = BaselineTable(BY_ARM, context_of(schema_of(people(100), ranges=True), 4, 1))
    few, many = (
        " ".join(analysis.forecast(n, lambda step: deviation_of(analysis, step))) for n in (40, 10**7)
    )
    assert "mean will be withheld" in few
    assert "mean will have an interval 1.0 times" in many


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (TableSettings(variables=("town",)), "categories must have names"),
        (TableSettings(by="age"), "must be a category"),
        (TableSettings(variables=("agee",)), "not under"),
        (TableSettings(by="arm", variables=("arm",)), "must differ"),
        (TableSettings(variables=("age", "age")), "must differ"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, message):
    schema = Schema(columns=schema_of(people(50)).columns | {"town": ColumnSchema("category")})
    purpose = BaselineTable(BY_ARM, context_of(schema, 2, None)).purpose()
    assert "describes 3 columns" in purpose and "no values ('town')" in purpose
    with pytest.raises(ValueError, match=message):
        BaselineTable(settings, context_of(schema, 2, None))
