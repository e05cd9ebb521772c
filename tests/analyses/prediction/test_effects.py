import numpy as np
import polars as pl
import pytest

from hushgrad.analyses.prediction.architectures import architecture_named
from hushgrad.analyses.prediction.effects import what_drives
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.preprocess.hashed import HashedColumn
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows

ILL = Classes("ill", ("no", "yes"))
AGE, SEX = NumberColumn("age", 50, 8, missing_share=0.1), NumberColumn("male", 0.5, 0.5)
WARD = CategoryColumn("ward", [0.6, 0.3, 0.1, 0.001], ["a", "b", "c", "nobody's"])


def drivers(task, columns, weights, name="linear", noisy=False):
    preprocessor = Preprocessor(columns=columns)
    model = Model(preprocessor, task, architecture_named(name, preprocessor, task))
    return what_drives(model, {"output.weight": np.array(weights, np.float32)}, noisy)


@pytest.mark.parametrize("task", [ILL, Number("cost", 100, 30)])
def test_importance_is_the_spread_of_a_column_s_part_in_the_predictions(task):
    random, count = np.random.default_rng(0), 40_000
    age = np.where(random.random(count) < 0.1, np.nan, random.normal(50, 8, count))
    numbers = {"age": age, "male": random.integers(2, size=count) * 1.0}
    wards = {"ward": pl.Series(random.choice(["a", "b", "c"], count, p=[0.6, 0.3, 0.1]))}
    columns = AGE, SEX, WARD
    features = Preprocessor(columns=columns).features(Rows(numbers, wards, np.arange(count), wards["ward"]))
    weights = random.standard_normal((task.outputs, 7))
    parts = np.split(features * (weights[-1] - weights[0] * (task is ILL)), [2, 3], axis=1)
    spreads = np.array([part.sum(axis=1).std() for part in parts])
    [table] = drivers(task, columns, weights)
    expected = {each.name: value for each, value in zip(columns, 100 * spreads / spreads.max(), strict=True)}
    assert {name: float(value) for name, _, value in table.rows} == pytest.approx(expected, abs=3)
    assert [row[0] for row in table.rows] == sorted(expected, key=expected.get, reverse=True)


def test_it_gives_directions_and_no_size_of_effect_and_names_no_group_that_noise_made():
    gapless, town = NumberColumn("dose", 0, 1, missing_share=0.002), HashedColumn("town", [0.4, 0.6], [7, 8])
    weights = [0.1, 2, -1, 0, 1, -1, 3, 0.8, 2, 1, -1, 0.1]
    columns = AGE, SEX, WARD, gapless, town, NumberColumn("height", 0, 1)
    [table] = drivers(ILL, columns, [np.zeros(12), weights], noisy=True)
    assert {name: direction for name, direction, _ in table.rows} == {
        "age": "Higher where it is missing",
        "male": "Lower with higher values",
        "ward": "Highest for 'b', lowest for 'c'",
        "dose": "Higher with higher values",
        "town": "Differs between categories",
        "height": "Too weak to say",
    }
    assert table.headings == ["Column", "Direction", "Importance"]
    assert all(words in table.note for words in ("not adjusted for site", "regression", "Hashed", "noise"))


def test_of_many_classes_it_speaks_of_the_one_that_a_column_moves_most():
    task = Classes("kind", ("x", "y", "z"), (0.3, 0.3, 0.4))
    assert drivers(task, (SEX,), [[5.1], [3], [5]])[0].rows == [
        ["male", "'y': Lower with higher values", "100"]
    ]
    assert drivers(task, (SEX,), [[5.1], [3], [5]], "mlp") == []
