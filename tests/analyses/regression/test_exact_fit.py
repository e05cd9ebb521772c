import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from msgspec import structs
from scipy.special import expit

from benchmarks.analyses.direct import run_analysis
from benchmarks.analyses.regression_agreement import pooled
from hushgrad.analyses.regression.conclusion import CAUSES
from hushgrad.analyses.regression.exact import newton
from hushgrad.analyses.regression.exact.cox import RiskSets
from hushgrad.analyses.regression.exact.likelihood import _shift_to
from support.regressions import FAMILIES, TERMS, cohort, finished, notes_of, prepared, table_of

AGE, ARM, INDEX = pl.col("age"), pl.col("arm") == "yes", pl.int_range(pl.len())
COLUMNS = {
    "age": AGE,
    "arm=yes": ARM,
    "stage=II": pl.col("stage") == "II",
    "stage=III": pl.col("stage") == "III",
}
every_family = pytest.mark.parametrize("family", FAMILIES)


def assert_pooled(table, frame, family, columns=COLUMNS, **settings):
    estimates, errors = pooled(frame.select(**columns), frame, **FAMILIES[family], **settings)
    table = table.filter(pl.col("term") != "(intercept)")
    assert table["term"].to_list() == list(columns)
    np.testing.assert_allclose(table["estimate"], estimates, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(table["std_error"], errors, rtol=1e-6)


@every_family
@pytest.mark.parametrize("person", [None, "id"])
def test_it_is_the_pooled_fit_of_the_complete_rows(family, person):
    frame = cohort().with_columns(
        age=pl.when(INDEX % 17 > 0).then(AGE), stage=pl.when(INDEX % 23 > 0).then("stage")
    )
    assert_pooled(table_of(frame, family, person=person), frame, family, person=person)


@every_family
def test_interactions_are_in_natural_units(family):
    frame = cohort()
    products = {"age:arm=yes": AGE * ARM} | {
        f"arm=yes:stage={s}": ARM & COLUMNS[f"stage={s}"] for s in ("II", "III")
    }
    table = table_of(frame, family, terms=(*TERMS, "age:arm", "arm:stage"))
    assert_pooled(table, frame, family, COLUMNS | products)


@pytest.mark.parametrize("family", ["logistic", "linear", "poisson"])
def test_without_site_terms(family):
    frame = cohort()
    assert_pooled(table_of(frame, family, adjust_for_site=False), frame, family, adjust_for_site=False)


def test_a_linear_model_has_students_intervals_and_a_shared_intercept():
    frame = cohort(30)
    table = table_of(frame, "linear", terms=("age",), adjust_for_site=False)
    fit = sm.OLS(frame["score"].to_numpy(), sm.add_constant(frame["age"].to_numpy())).fit()
    assert table["term"].to_list() == ["(intercept)", "age"]
    np.testing.assert_allclose(table.select("low", "high"), fit.conf_int(), rtol=1e-8)
    np.testing.assert_allclose(table["p_value"], fit.pvalues, rtol=1e-6)


@pytest.mark.parametrize("entry", [None, "entry"])
def test_cox_has_efrons_ties_and_delayed_entry(entry):
    frame = cohort().with_columns(time=(pl.col("time") * 4).ceil(), entry=(pl.col("entry") * 4).floor())
    assert_pooled(table_of(frame, "cox", entry=entry), frame, "cox", entry=entry)


def test_a_rows_score_under_ties_and_entry_is_that_of_the_definition():
    random = np.random.default_rng(0)
    design, time = random.standard_normal((40, 2)), random.integers(2, 7, 40).astype(float)
    entry, events = random.integers(0, time).astype(float), random.integers(2, size=40).astype(float)
    predictor, expected = design @ [0.5, -0.3], np.zeros((40, 2))
    for moment in np.unique(time[events > 0]):
        dying = (time == moment) & (events > 0)
        for gone in np.arange(dying.sum()) / dying.sum():
            risks = np.exp(predictor) * ((entry < moment) & (moment <= time)) * (1 - gone * dying)
            shares = risks / risks.sum()
            expected += (dying / dying.sum() - shares)[:, None] * (design - shares @ design)
    found = RiskSets(events, entry, time).likelihood(design, predictor, by_row=True)
    np.testing.assert_allclose(found.scores, expected)
    np.testing.assert_allclose(found.score, expected.sum(axis=0))


@every_family
@pytest.mark.parametrize(("shift", "factor"), [(1e9, 1.0), (0, 1e-9), (0, 1e9)])
def test_a_columns_offset_and_unit_change_nothing(family, shift, factor):
    frame = cohort().with_columns(AGE.round())
    plain, moved = table_of(frame, family), table_of(frame.with_columns(AGE * factor + shift), family)
    for name in ("estimate", "std_error"):
        np.testing.assert_allclose(moved[name] * pl.Series([factor, 1.0, 1.0, 1.0]), plain[name], rtol=1e-6)


def test_a_site_where_everyone_is_ill_adds_nothing():
    frame = cohort().with_columns(ill=pl.when(site=2).then(pl.lit("yes")).otherwise("ill"))
    assert_pooled(table_of(frame, "logistic"), frame.filter(pl.col("site") < 2), "logistic")


@pytest.mark.parametrize("family", ["poisson", "cox"])
def test_it_converges_for_a_rare_level_with_a_huge_effect(family):
    rare = INDEX % 50 == 0
    frame = cohort().with_columns(
        arm=pl.when(rare).then(pl.lit("yes")).otherwise(pl.lit("no")),
        visits=pl.col("visits") + 300 * rare,
        time=pl.col("time") / (1 + 300 * rare),
        died=pl.when(rare).then(pl.lit("yes")).otherwise("died"),
    )
    assert_pooled(table_of(frame, family), frame, family)


@pytest.mark.parametrize("family", ["logistic", "poisson", "cox"])
def test_separation_is_named_and_the_other_terms_are_those_of_its_limit(family):
    spared = pl.col("stage") == "III"
    frame = cohort().with_columns(
        pl.when(spared).then(pl.lit("no")).otherwise(name).alias(name) for name in ("ill", "died")
    )
    frame = frame.with_columns(pl.col("visits") * ~spared)
    table = table_of(frame, family)
    assert notes_of(table) == {"stage=III": CAUSES["separation"]}
    assert table.row(3)[1:6] == (None,) * 5
    rest = table_of(frame.filter(~spared), family)
    np.testing.assert_allclose(table[:3, 1:3], rest[:3, 1:3], rtol=1e-3)


def test_complete_separation_gives_no_number():
    frame = cohort().with_columns(ill=pl.when(AGE > 60).then(pl.lit("yes")).otherwise(pl.lit("no")))
    assert notes_of(table_of(frame, "logistic")) == dict.fromkeys(COLUMNS, CAUSES["separation"])


@every_family
def test_collinear_terms_are_named_and_leave_the_others_alone(family):
    frame = cohort().with_columns(months=AGE * 12 + 3, beds=pl.col("site") * 100.0, one=1.0)
    table = table_of(frame, family, terms=(*TERMS, "months", "beds", "one"))
    assert notes_of(table) == dict.fromkeys(["age", "months", "beds", "one"], CAUSES["collinearity"])
    np.testing.assert_allclose(table[1:4, 1:6], table_of(frame, family)[1:4, 1:6], rtol=1e-6)


def test_a_fit_that_runs_out_of_steps_gives_no_number(monkeypatch):
    monkeypatch.setattr(newton, "STEPS", 1)
    assert notes_of(table_of(cohort(), "poisson")) == dict.fromkeys(COLUMNS, CAUSES["no convergence"])


def test_an_exact_fit_gives_no_interval():
    table = table_of(cohort().with_columns(score=2 * AGE + ARM), "linear")
    assert notes_of(table) == dict.fromkeys(COLUMNS, CAUSES["exact fit"])


@pytest.mark.parametrize(("level", "withheld"), [("III", ["stage=III"]), ("I", ["stage=II", "stage=III"])])
@pytest.mark.parametrize("people", [0, 4, 5])
def test_a_group_of_under_five_people_is_withheld(level, withheld, people):
    chosen = pl.col("stage") == level
    table = table_of(cohort().filter(~chosen | (chosen.cum_sum() <= people)), "linear")
    assert notes_of(table) == dict.fromkeys(withheld * (people < 5), CAUSES["small group"])


@every_family
@pytest.mark.parametrize("person", [None, "id"])
def test_a_site_or_a_study_with_no_complete_row_does_not_crash(family, person):
    frame = cohort().with_columns(age=pl.when(pl.col("site") > 0).then(AGE))
    assert_pooled(table_of(frame, family, person=person), frame, family, person=person)
    analysis, findings = finished(frame.with_columns(age=pl.lit(None, pl.Float64)), family, person=person)
    assert notes_of(analysis.table(findings)) == dict.fromkeys(COLUMNS, CAUSES["few rows"])
    assert "fewer than 5 people" in analysis.methods(findings)


@every_family
def test_it_stops_early_and_takes_at_most_13_steps(family):
    analysis, sites = prepared(cohort(), family)
    findings = run_analysis(analysis, sites)
    assert len(analysis.steps()) <= 13
    assert findings.exact_fit.steps <= 6
    assert analysis.steps()[-1].ask(findings.for_sites()) is None


@every_family
def test_adjusted_for_site_the_shared_intercept_stays_zero(family):
    assert run_analysis(*prepared(cohort(), family)).exact_fit.best.point[0] == 0


def test_a_sites_answer_holds_nothing_of_its_own_rate():
    analysis, findings = finished(cohort(), "poisson")
    fit = structs.replace(findings.exact_fit, trials=np.array([[0, 0.3, -0.2, 0.1, 0.2]]))
    query = analysis.steps()[-1].ask(structs.replace(findings, exact_fit=fit))
    answers = [
        query.total(prepared(cohort().with_columns(pl.col("years") * factor), "poisson")[1][0], 0)
        for factor in (1, 7)
    ]
    np.testing.assert_allclose(*answers, atol=1e-8)


@pytest.mark.parametrize("trials", [np.zeros(5), np.zeros((1, 4)), np.zeros((7, 5)), np.full((1, 5), np.nan)])
def test_a_site_refuses_trials_that_the_study_cannot_imply(trials):
    analysis, findings = finished(cohort(), "logistic")
    with pytest.raises(ValueError, match="cannot belong"):
        analysis.steps()[-1].ask(structs.replace(findings, exact_fit=newton.ExactFit(trials=trials)))


@pytest.mark.parametrize("spread", [0, 1, 30, 1e3, 1e9])
@pytest.mark.parametrize("events", [1, 150, 499])
def test_a_sites_own_intercept_gives_it_its_number_of_events(spread, events):
    log_odds = spread * (np.random.default_rng(0).standard_t(2, 500) + 3)
    with np.errstate(all="ignore"):
        shift = _shift_to(events, log_odds)
    assert expit(log_odds + shift).sum() == pytest.approx(events, abs=1e-9)


@pytest.mark.parametrize("person", [None, "id"])
@pytest.mark.parametrize("every", [25, 40])
def test_separation_is_named_also_if_the_first_step_lands_where_the_likelihood_is_flat(every, person):
    first = INDEX % every == 0
    frame = cohort().with_columns(
        arm=pl.when(first).then(pl.lit("yes")).otherwise(pl.lit("no")),
        died=pl.when(first).then(pl.lit("yes")).otherwise("died"),
        time=pl.when(first).then((INDEX + 1) * 1e-9).otherwise(pl.col("time") + 1),
    )
    assert notes_of(table_of(frame, "cox", person=person))["arm=yes"] == CAUSES["separation"]
