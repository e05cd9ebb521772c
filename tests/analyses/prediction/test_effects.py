import math

import numpy as np
import polars as pl
import pytest

from hushgrad.analyses.prediction.architectures import architecture_named
from hushgrad.analyses.prediction.effects import effects
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.preprocess.hashed import HashedColumn
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows


@pytest.mark.parametrize("task", [Classes("ill", ("no", "yes")), Number("cost", 100, 30)])
def test_effects_are_what_the_model_does_to_a_changed_row(task):
    columns = (
        NumberColumn("age", 50, 8, missing_share=0.1),
        CategoryColumn("ward", [0.75, 0.25], ["a", "b"]),
        HashedColumn("town", [0.4], [7]),
    )
    preprocessor = Preprocessor(columns=columns)
    weights = np.random.default_rng(0).standard_normal((task.outputs, preprocessor.width))

    def tables(name):
        model = Model(preprocessor, task, architecture_named(name, preprocessor, task))
        return effects(model, {"output.weight": weights}, noisy=False)

    def prediction(age=50.0, ward="unlisted"):
        categories = {"ward": pl.Series([ward]), "town": pl.Series(["x"])}
        row = Rows({"age": np.array([age])}, categories, np.arange(1), pl.Series([""]))
        [outputs] = preprocessor.features(row) @ weights.T
        return 100 + 30 * outputs[0] if isinstance(task, Number) else outputs[1] - outputs[0]

    changed = {
        "higher by 10": prediction(60.0),
        "missing": prediction(np.nan),
        "is 'b'": prediction(ward="b"),
    }
    [table] = tables("linear")
    shown = {change: float(value.lstrip("\u00d7")) for _, change, value in table.rows}
    for change, value in changed.items():
        difference = value - prediction()
        expected = difference if isinstance(task, Number) else math.exp(difference)
        assert shown[change] == pytest.approx(expected, rel=0.005, abs=0.005)
    assert "Hashed categories have no names" in table.note
    assert tables("mlp") == []
