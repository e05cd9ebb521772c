import warnings
from functools import cache

import numpy as np
import polars as pl
import pytest
from msgspec import structs

import hushgrad as hg
from benchmarks.analyses.direct import run_steps
from hushgrad.analyses.analysis import Total
from hushgrad.analyses.regression.conclusion import CAUSES
from hushgrad.analyses.regression.fitting import RegressionFindings
from hushgrad.analyses.regression.noisy.inference import estimates
from hushgrad.federation.link import read_findings, write_findings
from support.regressions import FAMILIES, TERMS, TRUTH, cohort, finished, notes_of, prepared, table_of

INDEX = pl.int_range(pl.len())
every_family = pytest.mark.parametrize("family", FAMILIES)
with_people_or_not = pytest.mark.parametrize("person", [None, "id"])


def settings_of(family, person):
    return {"person": person, "terms": (*TERMS, "age:arm")} | ({"entry": "entry"} if family == "cox" else {})


@cache
def fitted(family, person=None):
    return finished(cohort(3000), family, 8.0, **settings_of(family, person))


def odd_rows(family, person):
    """With gaps, extreme cells, and someone who has many rows."""
    frame, random = cohort(180), np.random.default_rng(1)
    odd = [np.nan, 0.0, -1.0, 5e-324, 1e-30, 1e30, 1.7e308, -1.7e308]
    for name in ("age", "score", "visits", "years", "time", "entry"):
        cells = np.where(random.random(180) < 0.2, random.choice(odd, 180), frame[name])
        frame = frame.with_columns(pl.Series(name, cells))
    frame = frame.with_columns(stage=pl.when(INDEX % 11 > 0).then("stage"), id=pl.col("id").clip(40), site=0)
    return prepared(
        frame.with_columns(pl.col("id").clip(0, 150)), family, 8.0, **settings_of(family, person)
    )[1][0]


def with_probe(findings, **changes):
    fit = findings.noisy_fit
    return structs.replace(
        findings, noisy_fit=structs.replace(fit, probe=structs.replace(fit.probe, **changes))
    )


def with_census(findings, **changes):
    fit = findings.noisy_fit
    return structs.replace(
        findings, noisy_fit=structs.replace(fit, census=structs.replace(fit.census, **changes))
    )


def queries(family, person):
    """Each kind of query: for honest findings, and for wild ones that a site accepts."""
    (analysis, honest), random = fitted(family, person), np.random.default_rng(2)
    width = len(honest.noisy_fit.probe.point)
    variants = [honest]
    for size, bound in ((1, 0.1), (1e11, 1e-12), (1e11, 1e12), (1e-200, 1e-12)):
        point, whitener = size * random.standard_normal(width), size * random.standard_normal((width, width))
        bounds = dict.fromkeys(["score_bound", "information_bound", "residual_bound"], bound)
        variants.append(with_probe(honest, point=point, whitener=whitener, **bounds))
    variants += [with_census(honest, time_unit=unit, rows_per_person=1e-12) for unit in (5e-324, 1e308)]
    # The first three steps are those of the columns' statistics.
    steps = {step.leaves: step for step in analysis.steps()[3:]}.values()
    return [step.ask(findings.for_sites()) for findings in variants for step in steps]


@every_family
@with_people_or_not
def test_vectors_keep_their_norm_and_add_up_to_the_total_whatever_the_cells_and_findings(family, person):
    rows = odd_rows(family, person)
    for query in queries(family, person):
        with warnings.catch_warnings(action="error"):
            vectors, total = np.vstack(list(query.batches(rows, 1, 7))), query.total(rows, 1)
        assert vectors.shape == (len(rows.people), query.size)
        assert np.linalg.norm(vectors, axis=1).max() <= query.norm * (1 + 1e-9)
        np.testing.assert_allclose(vectors.sum(axis=0), total, atol=1e-9)


@every_family
@with_people_or_not
def test_a_persons_vector_has_the_same_bits_whoever_else_is_there(family, person):
    rows = odd_rows(family, person)
    kept = np.random.default_rng(3).random(len(rows.people)) < 0.6
    fewer = rows.take(np.flatnonzero(kept[rows.persons]))
    for query in queries(family, person):
        everyone = np.vstack(list(query.batches(rows, 0, 1000)))
        np.testing.assert_array_equal(np.vstack(list(query.batches(fewer, 0, 5))), everyone[kept])


@pytest.mark.parametrize(
    ("change", "values"),
    [
        (with_probe, {"point": np.zeros(3)}),
        (with_probe, {"whitener": np.eye(400)}),
        (with_probe, {"score_bound": 0.0}),
        (with_probe, {"information_bound": np.inf}),
        (with_probe, {"residual_bound": np.nan}),
        (with_census, {"sites": (0, 1, 1)}),
        (with_census, {"sites": (0, 1, 3)}),
        (with_census, {"site_shares": np.ones(2)}),
        (with_census, {"cuts": np.linspace(0, 1, 50)}),
        (with_census, {"cuts": np.array([0.5, 0.2])}),
        (with_census, {"time_unit": 0.0}),
        (with_census, {"longest": -1.0}),
        (with_census, {"rows_per_person": np.nan}),
        (structs.replace, {"noisy_fit": None}),
        (structs.replace, {"columns": RegressionFindings().columns}),
    ],
)
def test_a_site_refuses_findings_that_the_study_cannot_imply(change, values):
    analysis, findings = fitted("cox")
    with pytest.raises(ValueError, match=r"findings|statistics"):
        analysis.steps()[-1].ask(change(findings, **values))


@every_family
@pytest.mark.parametrize("epsilon", [None, 3.0])
def test_findings_survive_being_stored_after_every_step(family, epsilon):
    analysis, sites = prepared(cohort(900), family, epsilon, person="id")
    findings, random = analysis.start(), np.random.default_rng(0)
    assert len(analysis.steps()) <= 28
    for step in analysis.steps():
        before, findings = findings, run_steps([step], findings, sites, epsilon, random)
        stored = read_findings(write_findings(findings), RegressionFindings)
        step.ask(read_findings(write_findings(before.for_sites()), RegressionFindings))
    assert analysis.table(stored.for_sites()).equals(analysis.table(findings))


@every_family
@with_people_or_not
def test_with_little_noise_it_is_close_to_the_exact_fit(family, person):
    frame = cohort(9000)
    exact, noisy = (table_of(frame, family, epsilon, person=person) for epsilon in (None, 30.0))
    assert (abs(noisy["estimate"] - exact["estimate"]) < 1.2 * exact["std_error"]).all()
    assert (noisy["std_error"] / exact["std_error"]).is_between(0.95, 1.5 if person else 1.3).all()


@every_family
def test_errors_are_as_large_as_the_standard_errors_say(family):
    """A right method fails about once in 100 seeds."""
    tables = [table_of(cohort(2400, seed), family, 1.5, seed) for seed in range(30)]
    scores = np.array([(each["estimate"] - pl.Series(TRUTH.values())) / each["std_error"] for each in tables])
    assert np.isnan(scores).mean() < 0.05
    assert 0.55 < np.sqrt(np.nanmean(scores**2)) < 1.2
    assert abs(np.nanmean(scores, axis=0)).max() < 0.7


def test_the_noise_of_the_mean_score_is_in_the_variance():
    """With a million times the information, the variance is the sampling's and the noise's, by hand."""
    analysis, sites = prepared(cohort(3000), "logistic", 8.0)
    findings = run_steps(analysis.steps(), analysis.start(), sites, 8.0, np.random.default_rng(0))
    fit, unit = findings.noisy_fit, np.eye(len(findings.noisy_fit.probe.point))
    matrices = {"information": 1e6 * unit, "information_noise": unit, "score_noise": 6e6 * unit}
    release = structs.replace(fit.releases[-1], point=fit.probe.point, score=0 * unit[0], **matrices)
    release = structs.replace(release, meat=np.array([1e6]), trace=1e6)
    fit = structs.replace(fit, releases=(release, release))
    age = estimates(analysis.model, findings.columns.statistics, fit)[1]
    scale = findings.columns.statistics.columns["age"].scale
    assert age.error * scale == pytest.approx((1e6 + 6e6 / 2) ** 0.5 / 1e6, rel=0.03)


def test_a_release_knows_the_noise_in_its_score():
    """A deviation from 2,000 draws is 8% off about once in a million."""
    analysis, findings = fitted("logistic")
    query, random = analysis.steps()[-1].ask(findings), np.random.default_rng(0)
    releases = [query.release(Total({"sums": random.normal(0, 3, query.size)}, 3.0)) for _ in range(2000)]
    scores, informations = zip(*((each.score, each.information.diagonal()) for each in releases), strict=True)
    np.testing.assert_allclose(np.std(scores, axis=0), releases[0].score_noise.diagonal() ** 0.5, rtol=0.08)
    np.testing.assert_allclose(
        np.std(informations, axis=0), releases[0].information_noise.diagonal(), rtol=0.08
    )


@pytest.mark.parametrize("epsilon", [None, 3.0])
def test_a_treatment_that_halves_the_hazard_is_found_although_the_sicker_site_treats_more(epsilon):
    frame = cohort(9000).filter(pl.col("site") != 1)
    _, _, _, low, high, *_ = table_of(frame, "cox", epsilon, terms=("arm",)).row(0)
    assert 0.35 < np.exp(low) < 0.5 < np.exp(high) < 0.7
    assert table_of(frame, "cox", 3.0, terms=("arm",), adjust_for_site=False)["low"][0] > 0


def test_copies_of_a_persons_row_do_not_narrow_the_interval():
    once = cohort(3000).with_columns(id=INDEX)
    errors = [
        table_of(each, "logistic", 8.0, person="id")["std_error"] for each in (once, pl.concat([once] * 4))
    ]
    np.testing.assert_allclose(*errors, rtol=0.15)


def test_what_the_data_cannot_tell_is_withheld_and_the_rest_is_not():
    frame = cohort(9000).with_columns(months=pl.col("age") * 12, stage=pl.col("stage").replace("III", "II"))
    table = table_of(frame, "logistic", 3.0, terms=(*TERMS, "months"))
    assert notes_of(table) == dict.fromkeys(["age", "stage=III", "months"], CAUSES["noise"])


@every_family
@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_study_ends_with_no_figure(family, seed):
    analysis, findings = finished(cohort(12), family, 0.3, seed, person="id" if seed else None)
    assert analysis.table(findings)["estimate"].is_null().all()
    assert "No estimate is given for any term" in analysis.summary(findings)[-1]


def forecast(analysis, people):
    unit = hg.SecureDP(epsilon=analysis.context.epsilon, delta=1e-6, rounds=1, clip=1).noise_deviation(3)
    budget = sum(step.spend for step in analysis.steps())
    return analysis.forecast(people, lambda step: unit * (budget / step.spend) ** 0.5)


@every_family
def test_the_forecast_is_near_the_measured_widths(family):
    frame = cohort(2400)
    noisy = [table_of(frame, family, 2.0, seed)["std_error"] for seed in range(5)]
    measured = np.median(noisy / table_of(frame, family)["std_error"].to_numpy())
    [line, *_] = forecast(prepared(frame, family, 2.0)[0], 2400)
    # It is tuned on real terms, which are harder than these independent ones.
    assert 0.85 < float(line.split("about ")[1].split()[0]) / measured < 1.6


def test_a_small_study_is_told_what_would_help():
    analysis, _ = prepared(cohort(), "logistic", 1.0)
    assert "mostly withheld" in forecast(analysis, 100)[0]
    assert "times as large" in forecast(analysis, 900)[1]
    assert len(forecast(analysis, 100_000)) == 1
