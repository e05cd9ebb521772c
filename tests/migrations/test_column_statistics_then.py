"""The sums that release 0.2.0 asked for, worked out by hand from its layout."""

import numpy as np
import polars as pl
import pytest

from benchmarks.analyses.direct import rows_of, run_steps
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.migrations.column_statistics import column_steps_then, findings_then
from hushgrad.migrations.recipes import upgraded_recipe

FRAME = pl.DataFrame(
    {"who": list("abb"), "x": [3.0, -1.0, None], "job": ["baker", "nurse", "pilot"], "y": [1, 0, 1]}
)
FEATURES = {"x": ColumnSchema("number"), "job": ColumnSchema("category")}


def nonzero(vector):
    return {int(index): vector[index] for index in np.flatnonzero(vector)}


def test_the_sums_for_classes():
    schema = Schema(person="who", columns=FEATURES | {"y": ColumnSchema("category", values=("0", "1"))})
    rows, steps = rows_of(FRAME, schema), column_steps_then(schema, "y", None)
    ranges, moments = (step.ask(findings_then({"x": [-1, 3]})) for step in steps)
    assert (ranges.size, ranges.norm, moments.size, moments.norm) == (183, 1, 1030, 2)
    assert nonzero(ranges.total(rows, 0)) == {42: 1, 131: 0.5}
    # The buckets 30, 780 and 942 are the first two bytes of the jobs' SHA-256, modulo 1,024.
    expected = {0: 2, 1: 0.5, 2: 1.5, 33: 0.5, 783: 1, 945: 0.5, 1027: 0.5, 1029: 0.5}
    assert nonzero(moments.total(rows, 0)) == expected
    statistics = run_steps(steps, findings_then(None), [rows], None).statistics
    assert (statistics.people, statistics.columns["y"].shares) == (2, [0.25, 0.75])
    assert statistics.columns["job"].indices(pl.Series(["pilot", "baker", "u"])).tolist() == [2, 1, 3]


def test_a_label_of_numbers_comes_last_and_people_are_counted_twice():
    schema = Schema(
        person="who", columns={"y": ColumnSchema("number", (0, 2)), "x": ColumnSchema("number", (-1, 3))}
    )
    (step,) = column_steps_then(schema, "y", None)
    total = step.ask(findings_then(None)).total(rows_of(FRAME, schema), 0)
    assert total == pytest.approx([2, 2, 0.5, 0, 0.5, -0.5, 1.5, 0])


def test_a_stored_model_keeps_its_hashing():
    stored = {"name": "job", "shares": [0.5, 0.2, 0.3], "buckets": [30, 780, 902], "cased": False}
    (column,) = Preprocessor.from_dict(upgraded_recipe({"columns": [stored]})).columns
    # The SHA-256 of "1" starts with 0x6b86, which is 902 modulo 1,024.
    assert column.indices(pl.Series(["Baker", "nurse", "01", "yes", "pilot"])).tolist() == [1, 0, 2, 2, 3]
