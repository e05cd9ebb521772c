"""Statistics may come from a dishonest party. They are refused at once, or no cell can make them fail."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrad.data.preprocess.columns import CategoryColumn, HashedColumn, NumberColumn
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.preprocess.statistics import Statistics, declared
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import ColumnSchema, Schema

SCHEMA = Schema(
    columns={
        "x": ColumnSchema("number", unit="kg"),
        "listed": ColumnSchema("category", values=("a", "b")),
        "hashed": ColumnSchema("category"),
    }
)
COLUMNS = {
    "x": NumberColumn("x", 0.0, 1.0),
    "listed": CategoryColumn("listed", [0.5, 0.5], ["a", "b"]),
    "hashed": HashedColumn("hashed", [], []),
}
FINITE = st.floats(allow_nan=False, allow_infinity=False)


def preprocessor(**columns):
    return Preprocessor.of(SCHEMA, Statistics(columns=COLUMNS | columns), list(SCHEMA.columns))


@pytest.mark.filterwarnings("error")
@given(FINITE, FINITE.filter(lambda scale: scale > 0), st.lists(FINITE | st.just(np.nan), max_size=5))
def test_features_are_bounded_and_silent_at_any_scale(centre, scale, values):
    text = pl.Series(["a"] * len(values), dtype=pl.String)
    rows = Rows({"x": np.array(values, float)}, {"listed": text}, np.arange(len(values)), text)
    features = preprocessor(x=NumberColumn("x", centre, scale)).features(rows)
    assert features.shape == (len(values), 3)
    assert (abs(features) <= 5).all()


@pytest.mark.parametrize(
    "columns",
    [
        {"x": COLUMNS["listed"]},
        {"x": NumberColumn("other", 0.0, 1.0)},
        {"listed": CategoryColumn("listed", [0.5, 0.5], ["a", "c"])},
        {"listed": CategoryColumn("listed", [1e300, 0.5], ["a", "b"])},
        {"hashed": HashedColumn("hashed", [0.0] * 251, list(range(251)))},
    ],
)
def test_statistics_that_the_schema_cannot_imply_are_refused(columns):
    with pytest.raises(ValueError, match="the statistics"):
        preprocessor(**columns)


def test_the_saved_form_has_the_documented_keys():
    plain = preprocessor().to_dict()
    assert list(plain) == ["columns", "positions", "pixels", "reading", "usual_decimal"]
    assert [(each["kind"], each.get("unit")) for each in plain["columns"]] == [
        ("number", "kg"),
        ("category", None),
    ]
    assert Preprocessor.from_dict(plain | {"classes": ["a", "b"], "time": None}).to_dict() == plain
    with pytest.raises(ValueError, match="columns"):
        Preprocessor.from_dict(plain | {"columns": [{"name": "x"}]})


def test_statistics_are_free_only_if_every_column_is_declared():
    assert declared(SCHEMA) is None
    free = declared(
        Schema(columns={"x": ColumnSchema("number", (0, 12)), "listed": SCHEMA.columns["listed"]})
    )
    assert free.columns == {"x": NumberColumn("x", 6.0, 12 / 12**0.5), "listed": COLUMNS["listed"]}


def test_tables_need_neither_pytorch_nor_the_packages_above():
    program = (
        "import sys, hushgrad.data.schema.draft, hushgrad.data.preprocess.new_rows, hushgrad.data.images;"
        "sys.exit(bool({'torch', 'hushgrad.analyses', 'hushgrad.simulation'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
