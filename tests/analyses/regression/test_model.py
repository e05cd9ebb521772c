import numpy as np
import polars as pl
import pytest

from hushgrad.analyses.regression.analysis import Regression
from hushgrad.data.site_data import SiteData
from hushgrad.errors import DataError
from support.regressions import cohort, finished, prepared, table_of

INDEX = pl.int_range(pl.len())


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("logistic", {"terms": ("agee",)}, "not under"),
        ("logistic", {"terms": ("age", "age")}, "listed twice"),
        ("logistic", {"terms": ("age", "arm", "age:arm", "arm:age")}, "listed twice"),
        ("logistic", {"terms": ("age", "age:age")}, "repeats a column"),
        ("logistic", {"terms": ("age", "age:arm")}, "needs 'arm' among the terms"),
        ("logistic", {"terms": ("age", "ill")}, "cannot be a term"),
        ("logistic", {"levels": {"arm": ()}}, "must have names"),
        ("logistic", {"levels": {"arm": tuple(map(str, range(300)))}}, "the limit is 200"),
        ("logistic", {"outcome": "score"}, "must be a category"),
        ("logistic", {"outcome": "stage", "terms": ("age",)}, "two values"),
        ("logistic", {"outcome": None}, "needs the line outcome"),
        ("logistic", {"exposure": "years"}, "has no exposure"),
        ("linear", {"outcome": "ill"}, "must be a number"),
        ("poisson", {"exposure": "ill"}, "must be a number"),
        ("cox", {"outcome": "ill"}, "takes time and event"),
        ("cox", {"event_value": "no"}, "means censored"),
        ("cox", {"adjust_for_site": False}, "within their own site"),
    ],
)
def test_settings_that_do_not_fit_are_refused(family, settings, message):
    with pytest.raises(ValueError, match=message):
        prepared(cohort(9), family, **settings)


def test_the_first_declared_value_is_the_reference():
    plain = table_of(cohort(), "logistic")
    turned = table_of(cohort(), "logistic", levels={"arm": ("yes", "no")})
    assert turned["term"][1] == "arm=no"
    assert turned["estimate"][1] == pytest.approx(-plain["estimate"][1])


def test_competing_events_are_censored():
    moved = pl.when((INDEX % 3 == 0) & (pl.col("died") == "yes"))
    frames = [
        cohort().with_columns(died=moved.then(pl.lit(value)).otherwise("died")) for value in ("other", "no")
    ]
    competing = table_of(frames[0], "cox", levels={"died": ("no", "other", "yes")}, event_value="yes")
    assert competing.equals(table_of(frames[1], "cox"))


@pytest.mark.parametrize(
    ("label", "event", "family"),
    [("ill", None, "logistic"), ("score", None, "linear"), ("time", "died", "cox")],
)
def test_a_draft_takes_its_family_from_the_label(label, event, family):
    context = prepared(cohort(9), "linear")[0].context
    settings = Regression.drafted(context.schema, label, event)
    assert settings.family == family
    assert {*settings.terms, *settings.outcomes} == set(context.schema.columns)
    assert repr(label) in Regression(settings, context).purpose()


def checked(frame, family, **settings):
    analysis, [rows] = prepared(frame.with_columns(site=0), family, **settings)
    return analysis.check_rows(rows)


def test_a_site_is_told_whom_it_leaves_out():
    frame = cohort(60).with_columns(
        age=pl.when(INDEX >= 7).then("age"), years=pl.col("years") * (INDEX >= 10)
    )
    assert checked(cohort(60), "poisson") == []
    assert checked(frame, "poisson") == [
        "10 of 60 rows are left out as incomplete: 7 with no usable 'age', 10 with no 'years' above 0."
    ]


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("cox", {"time": pl.when(died="yes").then("time")}, "empty where 'died' is 'no'"),
        ("cox", {"time": -pl.col("time")}, "mostly negative"),
        ("cox", {"entry": pl.col("age")}, "time of exit"),
        ("poisson", {"visits": pl.col("visits") - 1}, "no count"),
        ("poisson", {"years": pl.when(pl.col("visits") > 0).then("years")}, "Everyone needs one"),
    ],
)
def test_what_cannot_be_meant_is_refused_but_not_for_a_few_people(family, change, message):
    frame, settings = cohort(200).with_columns(**change), {"entry": "entry"} if family == "cox" else {}
    with pytest.raises(DataError, match=message):
        checked(frame, family, **settings)
    assert "left out" in checked(frame.head(9), family, **settings)[0]


def test_a_site_whose_coding_is_reversed_is_warned():
    swapped = pl.col("arm").replace({"no": "yes", "yes": "no"})
    frame = cohort(4500).with_columns(arm=pl.when(site=0).then(swapped).otherwise("arm"))
    analysis, findings = finished(frame, "linear")
    sites = [
        SiteData.of_one_site(rows, np.zeros(len(rows), bool), "a") for rows in prepared(frame, "linear")[1]
    ]
    [warning], *others = (analysis.at_site(findings, data).warnings for data in sites)
    assert "'arm=yes'" in warning
    assert others == [[], []]
