"""Made-up tables whose true model is linear, and a prediction's learner run on them in memory."""

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.analyses.direct import context_of, rows_of, run_steps
from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.prediction.settings import PredictionSettings, TrainOptions
from hushgrad.data.preprocess.statistics import fitted
from hushgrad.data.schema.schema import ColumnSchema, Schema

WARDS = ("a", "b", "c", "d")
OUTCOMES = {
    "two": {"label": "ill"},
    "many": {"label": "kind"},
    "number": {"label": "cost"},
    "time": {"label": "days", "event": "ill"},
    "competing": {"label": "days", "event": "kind"},
}
VALUES = {"ward": WARDS, "wing": WARDS, "ill": ("0", "1"), "kind": ("0", "1", "2")}


def patients(count, seed=0, columns=3, intercept=-0.5):
    """The numbers share a factor, and `wing` repeats `ward`. `truth` is the log odds of `ill`."""
    random, ward = np.random.default_rng(seed), np.arange(count) % 7 % 4
    numbers = (random.standard_normal((count, columns)) + random.standard_normal((count, 1))) / np.sqrt(2)
    predictor = numbers @ np.resize([1.5, -1.0, 0.7], columns) / np.sqrt(columns / 3) + 0.5 * (ward == 1)
    return pl.DataFrame({f"x{at}": each for at, each in enumerate(numbers.T)}).with_columns(
        ward=np.array(WARDS)[ward],
        wing=np.array(WARDS)[ward],
        truth=predictor + intercept,
        ill=(random.random(count) < expit(predictor + intercept)).astype(int),
        kind=(np.outer(predictor, [0, 1, -1]) + random.gumbel(size=(count, 3))).argmax(axis=1),
        cost=100 + 20 * (predictor + random.standard_normal(count)),
        days=100 * random.exponential(size=count) / np.exp(predictor / 2),
        who=np.arange(count) // 3,
    )


def prediction_of(frame, outcome, epsilon=None, person=None, **settings):
    """With exact statistics, and the frame's rows."""
    features = tuple(name for name in frame.columns if name[0] == "x" or name in ("ward", "wing"))
    columns = {
        name: ColumnSchema("category", values=VALUES[name]) if name in VALUES else ColumnSchema("number")
        for name in (*features, *OUTCOMES[outcome].values())
    }
    schema = Schema(columns=columns, person=person)
    rows, lines = (
        rows_of(frame, schema),
        PredictionSettings(**OUTCOMES[outcome], features=features, **settings),
    )
    return Prediction(lines, context_of(schema, 2, epsilon), TrainOptions(known=fitted(schema, rows))), rows


def trained(prediction, rows, seed=0):
    """The findings after the learner's steps at two sites. They have their usual share of the budget."""
    sites = list(map(rows.take, np.array_split(np.arange(len(rows)), 2)))
    steps, epsilon = prediction.learner.steps(), prediction.context.epsilon
    return run_steps(steps, prediction.start(), sites, epsilon, np.random.default_rng(seed), share=0.78)
