"""Made-up rows, and trees that are fitted to them step by step, with no keys or masks."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import expit

from hushgrad.analyses.analysis import Context, Total
from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.prediction.settings import PredictionFindings, PredictionSettings, TrainOptions
from hushgrad.data.preprocess.statistics import fitted
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.federation.link import read_findings, write_findings

LEVELS = {"ward": tuple("abcdef"), "sick": ("0", "1"), "grade": ("0", "1", "2"), "status": ("0", "1", "2")}
FEATURES = ("age", "dose", "lab", "ward")
OUTCOMES = {
    "two classes": {"label": "sick"},
    "three classes": {"label": "grade"},
    "number": {"label": "cost"},
    "time": {"label": "days", "event": "status"},
}


def patients(count, seed=0, visits=1, level=0.0):
    """`risk` is the true log odds. `dose` is mostly 0, and a gap in `lab` tells of the outcome."""
    random = np.random.default_rng(seed)
    age, ward = random.normal(size=count), random.integers(0, 6, count)
    dose = random.lognormal(size=count) * (random.random(count) < 0.3)
    lab = np.where(random.random(count) < 0.2, np.nan, random.normal(size=count))
    risk = (
        level - 1 + 1.2 * np.cos(2 * age) + (dose > 1) + np.isnan(lab) + 0.7 * np.sign(age) * (-1.0) ** ward
    )
    event, other = random.exponential(np.exp(-risk)), random.uniform(0, 4, count)
    codes = {
        "ward": ward,
        "sick": 1 * (random.random(count) < expit(risk)),
        "grade": np.digitize(risk + random.logistic(size=count), [-1, 1]),
        "status": np.where(event < other, 1, 2 * (random.random(count) < 0.3)),
    }
    numbers = {"age": age, "dose": dose, "lab": lab, "risk": risk, "days": np.minimum(event, other)}
    persons = np.unique(np.sort(random.integers(0, count // visits, count)), return_inverse=True)[1]
    persons = persons if visits > 1 else np.arange(count)
    return Rows(
        numbers | {"cost": risk + random.normal(size=count)},
        {name: pl.Series(np.array(LEVELS[name])[each]) for name, each in codes.items()},
        persons,
        pl.Series(np.unique(persons)).cast(pl.String),
    )


def with_numbers(rows, **numbers):
    return replace(rows, numbers={**rows.numbers, **numbers})


def prediction_of(rows, outcome="two classes", noise=0.0, features=FEATURES, rounds=None):
    columns = {name: ColumnSchema("number") for name in rows.numbers}
    schema = Schema(
        columns=columns | {name: ColumnSchema("category", values=LEVELS[name]) for name in LEVELS}
    )
    settings = PredictionSettings(**OUTCOMES[outcome], model="trees", features=features, rounds=rounds)
    context = Context(schema=schema, sites=("a", "b"), epsilon=1.0 if noise else None)
    return Prediction(settings, context, TrainOptions(known=fitted(schema, rows, ["cost", "days"])))


def played(prediction, sites, noise=0.0, present=lambda turn: None):
    """Yields each query that a site would answer, and the findings that follow from its sum.

    `noise` is the deviation of one sum that had the whole budget: at ten sites, 1.67 for epsilon 3.
    """
    steps, findings, random = prediction.learner.steps(), prediction.start(), np.random.default_rng(0)
    budget = 1.15 * sum(step.spend for step in steps)  # the columns' statistics have the rest
    for turn, step in enumerate(steps):
        query = step.ask(read_findings(write_findings(findings.for_sites()), PredictionFindings))
        if query is None:
            continue
        answering = present(turn) or tuple(range(len(sites)))
        deviation = noise * query.norm * math.sqrt(budget / step.spend)
        total = sum(query.total(sites[at], at) for at in answering) + random.normal(0, deviation, query.size)
        findings = step.conclude(findings, Total({"sums": total}, deviation, sites=answering))
        yield query, findings


def trained(rows, noise=0.0, **settings):
    """The prediction and its last findings, from two sites."""
    prediction = prediction_of(rows, noise=noise, **settings)
    *_, (_, findings) = played(prediction, halves(rows), noise)
    return prediction, findings


def halves(rows):
    return [rows.take(np.flatnonzero(rows.persons % 2 == side)) for side in (0, 1)]


def outputs(prediction, findings, rows):
    model = prediction.model(findings)
    return model.outputs(model.architecture.checked(findings.weights), rows)


def leaf_of(weights, node, cells):
    """By the words of the stored form."""
    while (column := weights["column"][node]) >= 0:
        cell = cells[column]
        if weights["set"][node] >= 0:
            left = weights["sets"][weights["set"][node], int(cell)]
        else:
            left = weights["missing_left"][node] if math.isnan(cell) else cell <= weights["threshold"][node]
        node = weights["left" if left else "right"][node]
    return node
