"""A frame is read as its file is."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushgrad.data.io.frames import TableFrame
from hushgrad.data.options import Reading
from hushgrad.data.people import fingerprint
from hushgrad.data.schema.schema import Schema
from support.tables import read_rows

SCHEMA = Schema.from_dict(
    {
        "rows_are_people": True,
        "columns": {
            "weight": "number",
            "visits": "number",
            "ward": "category",
            "grade": "category",
            "smoker": {"kind": "category", "values": ["no", "yes"]},
            "7": "number",
            "waited": {"kind": "number", "from": "seen - DATE '2020-01-01'"},
        },
    }
)


def maybe(values):
    return st.none() | values


ROWS = st.lists(
    st.tuples(
        maybe(st.floats(-1e20, 1e20) | st.sampled_from([1.234, np.nan, np.inf])),
        maybe(st.integers(-(2**40), 2**40)),
        maybe(st.sampled_from(["east", " East ", "NA", "", "a,b", "01", "é"])),
        maybe(st.integers(1, 3)),
        maybe(st.booleans()),
        st.integers(0, 9),
        maybe(st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2100, 1, 1))),
    ),
    min_size=1,
    max_size=6,
)
NAMES = ["weight", "visits", "ward", "grade", "smoker", 7, "seen"]
PANDAS_TYPES = [
    ["float64", "Int64", "category", "category", "boolean", "uint8", "datetime64[ns]"],
    ["Float64", "float64", "string", "Int8", "object", "object", "datetime64[ns, Asia/Tokyo]"],
    ["object"] * 7,
]
POLARS_TYPES = [pl.Float64, pl.Int64, pl.Categorical, pl.Int8, pl.Boolean, pl.UInt8, pl.Datetime]


def seen_in(source):
    rows = read_rows(source, SCHEMA, Reading(header_row=1, decimal="."))
    return fingerprint(rows, SCHEMA, np.zeros(len(rows.people), bool))


@settings(max_examples=8)
@given(ROWS)
def test_every_kind_of_frame_holds_the_rows_of_its_csv(tmp_path_factory, rows):
    path, columns = tmp_path_factory.mktemp("frames") / "t.csv", list(zip(*rows, strict=True))
    polars = pl.DataFrame(map(pl.Series, map(str, NAMES), columns, POLARS_TYPES))
    polars.write_csv(path)
    expected = seen_in(path)
    assert seen_in(TableFrame(polars.lazy(), "t")) == expected
    for kinds in PANDAS_TYPES:
        frame = pd.DataFrame(
            {x: pd.Series(y, dtype=z) for x, y, z in zip(NAMES, columns, kinds, strict=True)}
        )
        frame.set_index("ward").to_csv(path)
        assert seen_in(path) == expected
        assert seen_in(TableFrame(frame.set_index("ward"), "t")) == expected
        assert seen_in(TableFrame(frame[::-1], "t")) == expected


def test_dates_are_dates():
    days = [dt.datetime(2020, 1, 3), dt.datetime(2020, 2, 1, 23, 30), None]
    schema = Schema.from_dict({"columns": {"n": "number", "waited": SCHEMA.to_dict()["columns"]["waited"]}})
    for frame in (kind({"n": [1, 2, 3], "seen": days}) for kind in (pd.DataFrame, pl.DataFrame)):
        numbers = read_rows(TableFrame(frame, "t"), schema).numbers
        np.testing.assert_array_equal(numbers["waited"][numbers["n"].argsort()], [2, 31, np.nan])


def test_odd_columns_get_names_or_are_left_out():
    names = [("a", "x"), ("a", "x"), ("b", ""), ("list", ""), ("wait", "")]
    frame = pd.DataFrame([[1, 2, 3, [4], pd.Timedelta(minutes=1)]], columns=pd.MultiIndex.from_tuples(names))
    table = TableFrame(frame, "t").read(Reading())
    cells = {name: each.cell(0) for name, each in table.columns.items()}
    assert cells == {"a x": 1, "a x (repeat 2)": 2, "b": 3, "wait": "60"}
    assert table.notes == ("Dropped, as lists or bytes: 'list'.",)


def test_a_later_change_to_the_frame_changes_nothing():
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    source = TableFrame(frame, "t")
    frame.iloc[0, 0] = 5
    assert source.read(Reading()).columns["a"].cells().to_list() == [1, 2]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_blank_row_is_nobody_unless_every_row_needs_an_answer(kind):
    frame = kind({"a": [1.0, np.nan, 3.0], "b": ["x", None, "z"]})
    assert TableFrame(frame, "t").read(Reading()).lines.tolist() == [1, 3]
    assert TableFrame(frame, "t", every_row=True).read(Reading()).lines.tolist() == [1, 2, 3]
