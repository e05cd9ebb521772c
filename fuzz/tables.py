"""The study file, the site map and expressions, each tried on a table of awkward cells."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from hushgrad.data.io.table import TableFile
from hushgrad.data.mapping.deriving import derived
from hushgrad.data.mapping.site_map import with_map
from hushgrad.data.options import Reading
from hushgrad.data.reading import open_table, rows_of
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.errors import DataError
from hushgrad.study.study import Study

# With two rows, no column can be refused as a whole: so any error would be one about a cell.
TABLE = """\
age,sex,weight,height,start,stop,died,note
61,F,70.5,1.7,2019-03-14,14MAR2021,1,I21.4
-1e308,männlich,∞,0,9999-12-31,01/02/2024,maybe,%_\\(
"""
STUDY = """\
hushgrad_study = 2
title = "Heart"
[privacy]
epsilon = 3.0
delta = 1e-06
unit = "row"
[data]
include = "age >= 40 AND note LIKE 'I2%'"
missing = ["999"]
[data.columns]
age = { kind = "number", range = [18, 95], unit = "years" }
sex = { kind = "category", values = ["female", "male"] }
bmi = { kind = "number", range = [12, 60], from = "weight / (height * height)" }
days = { kind = "number", range = [0, 3650], from = "DAYS_BETWEEN(start, stop)" }
died = { kind = "category", values = ["0", "1"] }
[[analyses]]
kind = "prediction"
label = "died"
model = "linear"
[[analyses]]
kind = "survival"
time = "days"
event = "died"
by = "sex"
times = [365]
[[analyses]]
kind = "table"
by = "died"
"""
MAP = """\
[reading]
encoding = "utf-8"
separator = ","
decimal = "."
header_row = 1
[columns]
age = { from = "age * 1.0", missing = [0, 999, "n.b."] }
sex = { from = "SEX", values = { F = "female", "männlich" = "male", "" = "" } }
stop = { date_format = "%d/%m/%Y" }
weight = "Weight"
"""
EXPRESSIONS = [
    "weight / POWER(height, 2) BETWEEN -1.5e3 AND ROUND(LN(age) % 7, 1)",
    "CASE WHEN died THEN stop - start WHEN age IS NULL THEN 0 ELSE YEARS_BETWEEN(start, '2020-01-01') END",
    "CASE sex WHEN 'F' THEN 'a' || LEFT(note, 3) ELSE UPPER(SUBSTRING(\"note\", 2, age)) END",
    "NOT (age IN (1, 2, NULL) OR note NOT LIKE 'I_%') AND COALESCE(stop, start) + 30 > DATE '2020-02-29'",
    "YEAR(LEAST(MAKE_DATE(age, 1, 1), CAST(start AS DATE))) <> NULLIF(LENGTH(CAST(age AS TEXT)), TRUE)",
]
Target = tuple[list[bytes], Callable[[bytes], None]]


def _table(folder):
    path = Path(folder.name) / "site.csv"
    path.write_text(TABLE, encoding="utf-8")
    return path


def _check_rows(file, schema, reading=None):
    with suppress(DataError):
        rows = rows_of(open_table(file, schema, reading or Reading()), schema)
        if any(np.isinf(each).any() for each in rows.numbers.values()):
            raise AssertionError("a number is infinite")


def study_files() -> Target:
    folder = tempfile.TemporaryDirectory()
    table = TableFile(_table(folder))

    def feed(data):
        (path := Path(folder.name) / "study.toml").write_bytes(data)
        with suppress(DataError):
            _check_rows(table, Study.load(path).schema)

    return [STUDY.encode()], feed


def site_maps() -> Target:
    folder = tempfile.TemporaryDirectory()
    table, schema = _table(folder), Study.parse(STUDY).schema

    def feed(data):
        (path := Path(folder.name) / "map.toml").write_bytes(data)
        with suppress(DataError):
            _check_rows(table, schema, with_map(Reading(), path))

    return [MAP.encode()], feed


def expressions() -> Target:
    with tempfile.TemporaryDirectory() as name:
        (path := Path(name) / "site.csv").write_text(TABLE, encoding="utf-8")
        table = TableFile(path).read(Reading(), ["age"], private=True)

    def feed(data):
        try:
            schema = Schema(columns={"made": ColumnSchema("category", source=data.decode())})
        except ValueError:
            return
        try:
            both = derived(table, schema, ["made"]).columns["made"].cells().to_list()
        except DataError as error:
            if "lacks the columns" in str(error):
                return
            raise
        alone = [derived(table.filter(np.arange(2) == row), schema, ["made"]) for row in range(2)]
        if both != [each.columns["made"].cell(0) for each in alone]:
            raise AssertionError("one row changed the other")

    return [each.encode() for each in EXPRESSIONS], feed
