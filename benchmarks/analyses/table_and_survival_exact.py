"""How far the table and the curves are from polars and lifelines on pooled rows, with no epsilon.

    python -m benchmarks.analyses.table_and_survival_exact DATA

DATA holds heart/*.csv, tables/flchain.csv and tables/bank-full.csv.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test

from benchmarks.analyses.direct import context_of, rows_of, run_steps
from hushgrad.analyses.survival.analysis import Survival, SurvivalSettings
from hushgrad.analyses.table.analysis import BaselineTable, TableSettings
from hushgrad.data.schema.schema import ColumnSchema, Schema

SITES = 4


def schema_of(frame, ranges=False, person=None):
    """Categories are declared, and with `ranges` so is each number's span."""

    def column(series):
        if series.dtype == pl.String:
            return ColumnSchema("category", values=tuple(series.drop_nulls().unique().sort()))
        return ColumnSchema("number", range=(series.min(), series.max()) if ranges else None)

    return Schema(person=person, columns={each.name: column(each) for each in frame if each.name != person})


def sites_of(frame, schema):
    dealt = frame[schema.person].rank("dense") if schema.person else pl.int_range(len(frame), eager=True)
    return [rows_of(frame.filter(dealt % SITES == site), schema) for site in range(SITES)]


def run(kind, settings, frame, schema, epsilon=None, random=None):
    """The analysis, its findings as the sites get them, and the size of each sum."""
    analysis, sizes = kind(settings, context_of(schema, SITES, epsilon)), []
    findings, sites = analysis.start(), sites_of(frame, schema)
    if epsilon is not None:
        return analysis, run_steps(analysis.steps(), findings, sites, epsilon, random).for_sites(), sizes
    for step in analysis.steps():
        if query := step.ask(findings.for_sites()):
            sizes.append(query.size)
            findings = run_steps([step], findings, sites, None)
    return analysis, findings.for_sites(), sizes


def pooled_figure(frame, by, variable, level, group, statistic):
    """What polars gives for a row of the table."""
    frame = frame if group == "all" else frame.filter(pl.col(by) == group)
    if variable == "(people)":
        return len(frame) * (level in ("seen", "analysed"))
    column = frame[variable]
    if statistic in ("count", "missing"):
        present = column.count() if level is None else (column == level).sum()
        return present if statistic == "count" else column.null_count()
    if statistic in ("mean", "sd"):
        return column.mean() if statistic == "mean" else column.std()
    return column.quantile({"q1": 0.25, "median": 0.5, "q3": 0.75}[statistic], "linear")


def table_errors(table, frame, by):
    """The largest relative error of each statistic that is printed."""
    errors = {}
    for *key, estimate, _, _ in table.drop_nulls("estimate").iter_rows():
        truth = pooled_figure(frame, by, *key)
        errors[key[-1]] = max(errors.get(key[-1], 0), abs(estimate - truth) / (abs(truth) or 1))
    return errors


def curve_errors(settings, findings, frame):
    """The largest errors over every point that is tabulated or drawn."""
    errors = {}

    def record(name, ours, theirs):
        errors[name] = max(errors.get(name, 0), np.max(np.abs(np.subtract(ours, theirs)), initial=0))

    status = frame[settings.event].rank("dense").to_numpy().astype(int) - 1
    time, groups = frame[settings.time].to_numpy(), frame[settings.by].to_numpy()
    for curve in findings.curves:
        own = groups == curve.group
        entry = settings.entry and frame[settings.entry].to_numpy()[own]
        fitted = KaplanMeierFitter().fit(time[own], status[own] > 0, entry=entry)
        truths = {"survival": fitted.survival_function_.join(fitted.confidence_interval_)}
        if status.max() > 1:
            competing = AalenJohansenFitter(jitter_level=0).fit(time[own], status[own], 1, entry=entry)
            truths["incidence"] = competing.cumulative_density_.join(competing.confidence_interval_).fillna(0)
        for name, truth in truths.items():
            # Of two points at one time, the first is the top of a step.
            for point in (*curve.marks, *{point.time: point for point in curve.drawn}.values()):
                if (ours := getattr(point, name)).value is not None:
                    # A time is known to 15 digits.
                    value, *ends = truth.iloc[truth.index.searchsorted(point.time * (1 + 5e-15), "right") - 1]
                    record(name, ours.value, value)
                    record(f"{name} band", [ours.low, ours.high], sorted(ends))
        for point in (point for point in curve.marks if point.at_risk.value is not None):
            entered = True if entry is None else (entry < point.time) | (entry == 0)
            record("at risk", point.at_risk.value, ((time[own] >= point.time) & entered).sum())
        if curve.median.value is not None:
            record("median, relative", curve.median.value / fitted.median_survival_time_, 1)
    if settings.entry is None:
        truth = multivariate_logrank_test(time, groups, status == 1).test_statistic
        record("chi-squared, relative", findings.test.statistic / truth, 1)
    return errors


def read_sets(folder):
    files = sorted((folder / "heart").glob("*.csv"))
    heart = pl.concat([pl.read_csv(each, infer_schema=False) for each in files])
    heart = heart.with_columns(pl.exclude("disease").cast(pl.Float64))
    flchain = pl.read_csv(folder / "tables/flchain.csv", infer_schema_length=None)
    return heart, flchain, pl.read_csv(folder / "tables/bank-full.csv", separator=";")


def main(folder):
    (heart, flchain, bank), random = read_sets(folder), np.random.default_rng(0)

    def show(name, sizes, errors):
        figures = ", ".join(f"{key} {error:.0e}" for key, error in errors.items())
        print(f"{name}: {len(sizes)} sums of up to {max(sizes):,} values; {figures}", flush=True)

    awkward = bank.select(
        "y",
        offset=1.7e9 + pl.Series(random.normal(size=len(bank))),
        cauchy=pl.Series(random.standard_cauchy(len(bank))),
        vast=pl.Series(np.exp(random.normal(0, 12, len(bank)))),
        tiny=pl.col("balance") * 1e-15,
    )
    tables = {"heart": (heart, "disease"), "flchain": (flchain, "sex"), "bank": (bank, "y")}
    for name, (frame, by) in (tables | {"offsets and tails": (awkward, "y")}).items():
        for ranges in (False, True):
            analysis, findings, sizes = run(
                BaselineTable, TableSettings(by=by), frame, schema_of(frame, ranges)
            )
            table = analysis.table(findings)
            withheld = f"{table['estimate'].null_count()} of {len(table)} withheld"
            show(f"table, {name}, ranges {ranges}, {withheld}", sizes, table_errors(table, frame, by))

    days = flchain.select(time="futime", event="death", group="sex", entry=pl.col("age") * 365.25)
    jitter = pl.Series(random.random(len(days)))
    other = (pl.col("event") == "dead") & pl.Series(random.random(len(days)) < 0.4)
    calls = bank.select(time="duration", event="y", group="marital")
    curves = {
        "heart, age at diagnosis": heart.select(
            time="age", event="disease", group=pl.col("sex").cast(pl.String)
        ),
        "flchain": days.drop("entry"),
        "flchain, in years": days.drop("entry").with_columns(pl.col("time") / 365.25),
        "flchain, offset by 1.7e9": days.drop("entry").with_columns(pl.col("time") + jitter + 1.7e9),
        "flchain, by age with entry": days.with_columns(time=pl.col("time") + pl.col("entry") + 0.5),
        "flchain, competing": days.drop("entry").with_columns(
            pl.col("time") + jitter, event=pl.when(other).then(pl.lit("other")).otherwise("event")
        ),
        "bank, length of call": calls,
        "bank, no ties": calls.with_columns(pl.col("time") + pl.Series(random.random(len(bank)))),
        "45,211 Pareto times, half of them events": calls.with_columns(
            time=pl.Series(random.pareto(0.7, len(bank))), event=bank["housing"]
        ),
    }
    for name, frame in curves.items():
        settings = SurvivalSettings(
            time="time", event="event", by="group", entry="entry" * ("entry" in frame) or None
        )
        for ranges in (False, True):
            _, findings, sizes = run(Survival, settings, frame, schema_of(frame, ranges))
            grid = f"{findings.intervals} intervals" if findings.intervals else "every time"
            show(f"survival, {name}, ranges {ranges}, {grid}", sizes, curve_errors(settings, findings, frame))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
