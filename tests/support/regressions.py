"""A made-up cohort at three sites, with an outcome for each family of regression."""

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.analyses.direct import context_of, rows_of, run_analysis
from hushgrad.analyses.regression.analysis import Regression
from hushgrad.analyses.regression.model import RegressionSettings
from hushgrad.data.schema.schema import ColumnSchema, Schema

LEVELS = {"arm": ("no", "yes"), "stage": ("I", "II", "III"), "ill": ("no", "yes"), "died": ("no", "yes")}
FAMILIES = {
    "logistic": {"family": "logistic", "outcome": "ill"},
    "linear": {"family": "linear", "outcome": "score"},
    "poisson": {"family": "poisson", "outcome": "visits", "exposure": "years"},
    "cox": {"family": "cox", "time": "time", "event": "died"},
}
TERMS = ("age", "arm", "stage")
TRUTH = {"age": 0.03, "arm=yes": np.log(0.5), "stage=II": 0.3, "stage=III": 0.6}


def cohort(count=600, seed=0):
    """The sicker a site, the more of its people it treats. An `id` has three rows."""
    random, site = np.random.default_rng(seed), np.arange(count) * 3 // count
    age, stage = random.normal(60, 10, count), random.integers(3, size=count)
    arm = random.random(count) < 0.2 + 0.3 * site
    predictor = 0.03 * (age - 60) + np.log(0.5) * arm + 0.3 * stage + site - 1.3
    years = random.uniform(0.5, 3, count)
    death = (random.exponential(size=count) / np.exp(predictor)) ** 1.3
    columns = {
        "site": site,
        "id": np.arange(count) // 3 * 3 + site,
        "age": age,
        "arm": np.where(arm, "yes", "no"),
        "stage": np.array(LEVELS["stage"])[stage],
        "ill": np.where(random.random(count) < expit(predictor), "yes", "no"),
        "score": 100 + predictor + random.standard_normal(count),
        "years": years,
        "visits": random.poisson(years * np.exp(predictor)),
        "time": np.minimum(death, years),
        "entry": np.minimum(death, years) * random.choice([0, 0.3, 0.7], count),
        "died": np.where(death < years, "yes", "no"),
    }
    return pl.DataFrame(columns)


def prepared(frame, family, epsilon=None, person=None, levels=None, **settings):
    """The analysis, and each site's rows."""
    levels = LEVELS | (levels or {})
    columns = {
        name: ColumnSchema("category", values=levels[name]) if name in levels else ColumnSchema("number")
        for name in frame.columns
        if name not in ("site", "id")
    }
    schema = Schema(columns=columns, person=person)
    sites = [rows_of(part, schema) for part in frame.partition_by("site")]
    settings = RegressionSettings(**({"terms": TERMS} | FAMILIES[family] | settings))
    return Regression(settings, context_of(schema, len(sites), epsilon)), sites


def finished(frame, family, epsilon=None, seed=0, **settings):
    """The analysis, and its last findings as a site gets them."""
    analysis, sites = prepared(frame, family, epsilon, **settings)
    return analysis, run_analysis(analysis, sites, np.random.default_rng(seed)).for_sites()


def table_of(frame, family, epsilon=None, seed=0, **settings):
    analysis, findings = finished(frame, family, epsilon, seed, **settings)
    return analysis.table(findings)


def notes_of(table):
    return {term: note for term, note in table.select("term", "note").rows() if note}
