"""What a person adds to a sum has the same bits wherever they stand, whatever weights a coordinator sends."""

import numpy as np
import polars as pl
import pytest
from msgspec import structs

from hushgrad.analyses.analysis import Context
from hushgrad.analyses.linear.findings import LinearFit
from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.prediction.settings import PredictionSettings, TrainOptions
from hushgrad.data.preprocess.statistics import fitted
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import ColumnSchema, Schema
from support.training_runs import each_person

COUNT, WARDS = 817, tuple(f"w{index}" for index in range(37))
COLUMNS = {
    "ward": ColumnSchema("category", values=WARDS),
    "dose": ColumnSchema("number"),
    "days": ColumnSchema("number"),
    "status": ColumnSchema("category", values=("0", "1", "2")),
}
OUTCOMES = [{"label": "status"}, {"label": "days"}, {"label": "days", "event": "status"}]


def patients(visits):
    random = np.random.default_rng(0)
    persons = np.unique(np.sort(random.integers(0, 300, COUNT)) if visits else np.arange(COUNT), False, True)[
        1
    ]
    return Rows(
        {"dose": random.standard_normal(COUNT), "days": random.exponential(100, COUNT)},
        {name: pl.Series(random.choice(COLUMNS[name].values, COUNT)) for name in ("ward", "status")},
        persons,
        pl.Series(np.unique(persons)).cast(pl.String),
    )


def cancelling(weights):
    """A category's centred features add up to 0, so one huge weight on them all leaves only rounding."""
    first = "hidden.weight" if "hidden.weight" in weights else "output.weight"
    huge = weights[first].copy()
    huge[:, : len(WARDS)] = np.random.default_rng(0).normal(0, 1e12, (len(huge), 1))
    return weights | {first: huge}


@pytest.mark.parametrize("outcome", OUTCOMES, ids=["classes", "number", "time"])
@pytest.mark.parametrize("person", [None, "patient"])
@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_no_person_s_place_changes_their_contribution(model, person, outcome):
    schema, rows = Schema(columns=COLUMNS, person=person), patients(visits=bool(person))
    context = Context(schema=schema, sites=("a", "b"), epsilon=1.0)
    settings = PredictionSettings(
        **outcome, model=model, features=("ward", "dose"), rounds=10 if model == "linear" else 1
    )
    prediction = Prediction(settings, context, TrainOptions(known=fitted(schema, rows)))
    fit = LinearFit(whiteners=(np.random.default_rng(0).normal(0, 1e3, (len(WARDS) + 2, 9)),))
    findings = structs.replace(start := prediction.start(), weights=cancelling(start.weights), linear=fit)

    def contributions(step, kept):
        own = rows.take(np.flatnonzero(kept[rows.persons]))
        [(_, update, _)] = step.ask(findings).answers(own, {0: np.arange(len(own))}, context)
        return each_person(update)

    people = np.arange(len(rows.people))
    # The training, any calibration, and the metrics.
    assert len(prediction.steps()) >= 2 + (outcome["label"] == "status")
    for step in {(each.leaves, each.ask(findings).layout.size): each for each in prediction.steps()}.values():
        among_all = contributions(step, people >= 0)
        for kept in (people >= 1, people >= 3, people % 7 != 2, people == 101):
            for name, values in contributions(step, kept).items():
                assert values.tobytes() == among_all[name][kept].tobytes(), step.leaves
