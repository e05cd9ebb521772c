"""Exporting a table again keeps its fingerprint and its split. A change that a study can see does not."""

from collections import Counter
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from hushgrad.data.people import fingerprint, held_out
from hushgrad.data.schema.schema import ColumnSchema, Schema
from support.tables import read_rows, save

NAMES = ["who", "age", "ward", "y"]
COLUMNS = {
    "age": ColumnSchema("number"),
    "ward": ColumnSchema("category"),
    "y": ColumnSchema("category", values=("no", "yes")),
}
SCHEMAS = st.sampled_from([Schema(columns=COLUMNS), Schema(person="who", columns=COLUMNS)])
CELLS = [
    st.sampled_from(["p1", "p2", "p3", "p4", "p5"]),
    st.sampled_from([None, 0.0, -1.5, 63.0, 0.1, 1e20]),
    st.sampled_from(["east", "west, upper", "7", None]),
    st.sampled_from(["no", "yes"]),
]
ROW = st.tuples(*CELLS)
TABLES = st.lists(ROW, min_size=2, max_size=25)


def seen(path, schema):
    """The fingerprint, and each row's cells and side."""
    rows = read_rows(path, schema)
    tested = held_out(rows.people, b"key")
    cells = (rows.numbers["age"].astype(str), *rows.categories.values(), tested[rows.persons])
    return fingerprint(rows, schema, tested), Counter(zip(*cells, strict=True))


@settings(max_examples=40)
@given(TABLES, SCHEMAS, st.sampled_from([",", ";", "\t", "parquet", "xlsx"]), st.booleans(), st.data())
def test_another_export_keeps_the_fingerprint_and_every_side(
    tmp_path_factory, rows, schema, form, respell, data
):
    folder = tmp_path_factory.getbasetemp()
    before = seen(save(folder / "first.csv", [NAMES, *rows]), schema)
    types = dict.fromkeys(NAMES, pl.String) | {"age": pl.Float64}
    frame = pl.DataFrame(data.draw(st.permutations(rows)), types, orient="row")
    frame = frame.with_row_index("line").with_columns(exported=pl.lit("2031-05-06"))
    if respell:
        spellings = pl.col("y").replace({"no": "FALSE", "yes": "1"}), pl.col("who", "ward").str.to_uppercase()
        frame = frame.with_columns(*spellings).rename(str.upper)
    frame = frame.select(data.draw(st.permutations(frame.columns)))
    path = folder / f"again.{form if len(form) > 1 else 'csv'}"
    if len(form) > 1:
        (frame.write_parquet if form == "parquet" else frame.write_excel)(path)
    else:
        frame.write_csv(path, separator=form, decimal_comma=form == ";", null_value="NA")
    assert seen(path, schema) == before


@settings(max_examples=40)
@given(TABLES, SCHEMAS, st.data())
def test_a_corrected_cell_or_a_new_row_changes_the_fingerprint(tmp_path_factory, rows, schema, data):
    def printed(table):
        return seen(save(tmp_path_factory.getbasetemp() / "t.csv", [NAMES, *table]), schema)[0]

    at, first = data.draw(st.integers(0 if schema.person else 1, 3)), rows[0]
    corrected = (*first[:at], data.draw(CELLS[at].filter(lambda cell: cell != first[at])), *first[at + 1 :])
    tables = rows, [corrected, *rows[1:]], [*rows, data.draw(ROW)], rows[1:]
    assert len(set(map(printed, tables))) == 4


@pytest.mark.parametrize("person", [None, "who"])
def test_the_split_and_the_excluded_people_count(person, tmp_path):
    schema = structs.replace(Schema(columns=COLUMNS), person=person)
    rows = read_rows(save(tmp_path / "t.csv", [NAMES, ["a", 1, "x", "no"], ["b", 2, "x", "yes"]]), schema)
    sides = rows.numbers["age"] == 1
    cases = (rows, sides), (rows, ~sides), (replace(rows, excluded=1), sides)
    assert len({fingerprint(each, schema, tested) for each, tested in cases}) == 3
