from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from msgspec import structs

from benchmarks.analyses.direct import context_of, rows_of
from benchmarks.analyses.table_and_survival_coverage import Scenario, deviation_of, measure
from benchmarks.analyses.table_and_survival_exact import curve_errors, run, schema_of
from hushgrad.analyses import sections
from hushgrad.analyses.counting.histograms import Counts
from hushgrad.analyses.survival.analysis import Survival, SurvivalSettings
from hushgrad.analyses.survival.life_table import LifeTable
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.errors import DataError

CURVES = SurvivalSettings(time="time", event="event", by="group", times=(0.2, 0.5, 1))


def cohort(count, competing=0.0, delayed=False, groups="xy", seed=0):
    """Equal hazards, with follow-up of at most 2."""
    random = np.random.default_rng(seed)
    ends = [
        random.uniform(0, 2, count),
        random.exponential(1, count),
        random.exponential(1, count) / (competing or 1e-12),
    ]
    frame = pl.DataFrame(
        {
            "time": np.min(ends, axis=0),
            "event": np.array([*"abc"])[np.argmin(ends, axis=0)],
            "group": random.choice([*groups], count),
        }
    )
    entry = pl.Series("entry", random.uniform(-0.5, 0.5, count).clip(0))
    return frame.with_columns(entry).filter(pl.col("time") > pl.col("entry")) if delayed else frame


def fitted(frame, settings=CURVES, epsilon=None, schema=None):
    settings = structs.replace(settings, entry="entry" if "entry" in frame else None)
    return run(Survival, settings, frame, schema or schema_of(frame), epsilon, np.random.default_rng(0))[:2]


@pytest.mark.parametrize(
    "frame",
    [
        cohort(600, groups="xyz"),
        cohort(600, competing=0.5),
        cohort(900, delayed=True),
        cohort(900, competing=0.5, delayed=True),
        cohort(600).with_columns((pl.col("time") * 10).round() / 10),
        cohort(600).with_columns((pl.col("time") * 90).round() / 365.25),
        cohort(600).with_columns(pl.col("time") * 1000 + 1.7e9),
        cohort(600).with_columns(pl.col("time") ** 9 * 1e12),
    ],
    ids=["plain", "competing", "entry", "both", "ties", "years", "offset", "tail"],
)
def test_with_no_epsilon_all_is_as_in_lifelines(frame):
    analysis, findings = fitted(frame)
    errors = curve_errors(analysis.settings, findings, frame)
    assert max(errors.values()) < 1e-9 and findings.intervals is None
    assert all(len(curve.drawn) > 8 for curve in findings.curves) and "median, relative" in errors
    assert ("incidence" in errors) == (frame["event"].n_unique() == 3)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from("abb")), min_size=5, max_size=60))
def test_no_two_figures_are_a_small_count_apart(rows):
    frame = pl.DataFrame(rows, ["time", "event"], orient="row")
    columns = {"time": ColumnSchema("number"), "event": ColumnSchema("category", values=("a", "b"))}
    _, findings = fitted(
        frame, structs.replace(CURVES, by=None, times=(1, 2, 5, 9, 30)), schema=Schema(columns=columns)
    )
    (curve,), events = findings.curves, frame.filter(event="b")["time"]
    given = [point.time for point in (*curve.marks, *curve.drawn) if point.survival.value is not None]
    assert all((frame["time"] >= time).sum() >= 5 for time in given)
    so_far = [0, curve.events.value, *((events <= time).sum() for time in given)]
    at_risk = [0, len(frame), *(point.at_risk.value for point in curve.marks)]
    for counts in (so_far, at_risk, [curve.events.value, len(frame)]):
        assert not np.isin(np.diff(sorted(each for each in counts if each is not None)), [1, 2, 3, 4]).any()


@pytest.mark.parametrize("epsilon", [None, 3])
def test_nothing_is_given_or_drawn_past_follow_up(epsilon):
    frame = cohort(4000).filter((pl.col("group") == "x") | (pl.col("time") < 0.8))
    analysis, findings = fitted(frame, structs.replace(CURVES, times=(0.5, 1, 50)), epsilon)
    table = analysis.table(findings)
    assert table.columns[:6] == ["group", "time", "at_risk", "estimate", "low", "high"]
    assert table["estimate"].is_null().to_list() == [False, False, True, False, True, True]
    (block,) = (each for each in analysis.section(findings) if isinstance(each, sections.Figure))
    block.draw(figure := Figure())
    ends = [line.get_xdata()[-1] for line in figure.axes[0].lines]
    assert 1.2 < ends[0] < 2 and 0.6 < ends[1] < 0.8
    assert float(figure.axes[1].texts[0].get_text().replace(",", "")) == pytest.approx(2000, abs=80)


def test_the_log_rank_test_with_late_entry_is_that_of_brute_force():
    frame = cohort(400, competing=0.5, delayed=True)
    score = variance = 0
    for time, group in frame.filter(event="b").select("time", "group").rows():
        share = (frame.filter(pl.col("entry") < time, pl.col("time") >= time)["group"] == "x").mean()
        score, variance = score + (group == "x") - share, variance + share * (1 - share)
    assert fitted(frame)[1].test.statistic == pytest.approx(score**2 / variance, rel=1e-9)


def test_tied_events_are_drawn_as_a_step_and_others_are_joined():
    times = [*[1] * 10, *[2] * 10, 3, 4, 5, 6, 7, *[9] * 25]
    frame = pl.DataFrame({"time": times, "event": ["b"] * 25 + ["a"] * 25})
    (curve,) = fitted(frame, structs.replace(CURVES, by=None, times=()))[1].curves
    path = [(point.time, round(point.survival.value, 9)) for point in curve.drawn]
    assert list(dict.fromkeys(path)) == [
        (0, 1),
        (1, 1),
        (1, 0.8),
        (2, 0.8),
        (2, 0.6),
        (7, 0.5),
        (8, 0.5),
        (9, 0.5),
    ]


def test_follow_up_that_is_split_over_a_persons_rows_is_joined():
    whole = cohort(800, delayed=True).with_row_index("id")
    cut = pl.col("entry") + 0.25
    late = whole.filter(pl.col("time") > cut)
    split = pl.concat(
        [
            late.with_columns(entry=cut),
            whole.filter(pl.col("time") <= cut),
            late.with_columns(time=cut, event=pl.lit("a")),
            # A second event, which is left out.
            whole.filter(event="b").with_columns(entry=pl.col("time"), time=pl.col("time") + 1),
        ]
    )
    analysis, findings = fitted(split, schema=(schema := schema_of(split, person="id")))
    plain = fitted(whole.drop("id"))[1]
    assert (findings.curves, findings.test) == (plain.curves, plain.test)
    (note,) = analysis.check_rows(rows_of(split, schema))
    assert note.startswith(f"{len(whole.filter(event='b'))} of") and "after an event" in note


def test_rows_that_start_together_share_their_persons_weight():
    once = cohort(500).with_row_index("id")
    repeated = pl.concat([once, once[::2], once[::5]])
    analysis, findings = fitted(repeated, schema=schema_of(repeated, person="id"))
    ours, plain = (
        analysis.table(each).drop("group").to_numpy() for each in (findings, fitted(once.drop("id"))[1])
    )
    np.testing.assert_allclose(ours, plain, rtol=1e-6)


@pytest.mark.parametrize("causes", [[1], [1, 2]])
def test_the_noises_variance_follows_from_numerical_derivatives(causes):
    random = np.random.default_rng(0)
    counts, spread = random.uniform(5, 20, (4, 9)) * [[2], [1], [1], [0.5]], random.integers(2, size=9) * 1.0
    counts[0, -1] += 100

    def table_of(counts):
        return LifeTable(Counts(counts[:3], 1.0), counts[3:], spread, np.ones(9, bool))

    nudges = 1e-3 * np.eye(36).reshape(36, 4, 9)
    slopes = [
        table_of(counts + each).incidence(causes).share - table_of(counts - each).incidence(causes).share
        for each in nudges
    ]
    expected = ((np.array(slopes) / 2e-3) ** 2).sum(axis=0)
    np.testing.assert_allclose(table_of(counts).incidence_errors(causes)[0], expected, rtol=5e-3)


@pytest.mark.parametrize("delayed", [False, True])
def test_noisy_bands_cover_and_the_test_seldom_rejects_equal_hazards(delayed):
    frame = cohort(200_000, competing=0.4, delayed=delayed)
    settings = structs.replace(CURVES, entry="entry" if delayed else None)
    scores, rejected = measure(Scenario(frame, settings), 3000, 0.7, 200, np.random.default_rng(0))
    coverage, withheld, widths = np.array(list(scores.values())).T
    # At a true 95% and 5%, these fail for about one seed in 2,000.
    assert coverage.min() >= 0.88 and 0.005 <= rejected <= 0.115
    assert np.median(withheld) < 0.02 and 1.2 < np.median(widths) < 3.5


def test_the_noisy_test_finds_a_halved_hazard():
    frame = cohort(1500).with_columns(pl.col("time") * (1 + (pl.col("group") == "y")))
    assert fitted(frame, epsilon=1)[1].test.p_value < 1e-3


def test_noisy_curves_with_late_entry_say_when_they_start():
    frame = cohort(6000, delayed=True).with_columns(pl.col("time", "entry") * 10 + 50)
    analysis, findings = fitted(frame, structs.replace(CURVES, times=(40, 55)), epsilon=3)
    table = analysis.table(findings)
    assert 49.9 <= findings.since < 53 and table["since"][0] == findings.since
    assert table["estimate"].to_list()[:2] == [
        None,
        pytest.approx(np.exp((findings.since - 55) / 10), abs=0.05),
    ]
    assert "no event by then" in analysis.methods(findings)


def test_an_event_before_others_have_entered_is_warned_of():
    frame = cohort(500, delayed=True).with_columns(pl.col("time", "entry") + 1)
    early = pl.DataFrame({"time": [0.5, 3.0], "event": ["b", "a"], "group": "x", "entry": 0.1})
    for rows, warns in ((frame, False), (pl.concat([frame, early]), True)):
        analysis, findings = fitted(rows)
        assert any(getattr(block, "warning", False) for block in analysis.section(findings)) == warns


def test_a_study_that_the_noise_hides_says_so():
    analysis, findings = fitted(cohort(30), epsilon=0.5)
    assert analysis.table(findings)["estimate"].drop_nulls().is_empty() and findings.test is None
    assert "the noise hides" in analysis.section(findings)[0].text
    assert "withheld" in analysis.forecast(30, lambda step: deviation_of(analysis, step))[0]
    assert "1.0 times" in analysis.forecast(10**4, lambda step: deviation_of(analysis, step) / 50)[0]


def test_a_site_is_told_who_is_left_out():
    frame = pl.DataFrame(
        {
            "time": [1, None, -1, 2, 3],
            "event": ["a", "b", "a", None, "b"],
            "group": ["x", "y", "x", "x", None],
        }
    )
    analysis = Survival(CURVES, context_of(schema := schema_of(frame), 2, None))
    notes = analysis.check_rows(rows_of(frame, schema))
    assert [note.split("as ", 1)[1] for note in notes] == [
        "'time' is missing.",
        "'event' has none of its values.",
        "a time is negative.",
        "'group' has none of its values.",
    ]
    assert all(note.startswith("1 of 5") for note in notes)
    with pytest.raises(DataError, match="no row can be used"):
        analysis.check_rows(replace(rows_of(frame, schema), numbers={"time": np.full(5, np.nan)}))


@pytest.mark.parametrize(
    "change", [{"times": (-1,)}, {"times": (np.nan,)}, {"by": "event"}, {"by": "time"}, {"entry": "time"}]
)
def test_settings_that_do_not_fit_are_refused(change):
    with pytest.raises(ValueError, match="must"):
        Survival(structs.replace(CURVES, **change), context_of(schema_of(cohort(50)), 2, None))
