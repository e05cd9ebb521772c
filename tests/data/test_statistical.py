import datetime as dt
import struct

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from hushgrad.data.mapping.site_map import with_map_lines
from hushgrad.data.options import Reading
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError
from support.statistical import write_statistical
from support.tables import read_rows

DAYS = {"days": {"kind": "number", "from": "seen - born"}}
DATES = pl.DataFrame(
    {
        "born": [dt.date(1959, 2, 1), dt.date(2020, 2, 1), None],
        "seen": [dt.datetime(1960, 2, 1, 23, 30), dt.datetime(2020, 3, 1), dt.datetime(2020, 3, 1)],
    }
)


def read(path, columns, lines=None):
    reading = with_map_lines(Reading(), {"columns": lines}, "map") if lines else None
    return read_rows(path, Schema.from_dict({"columns": columns}), reading)


@pytest.mark.parametrize("suffix", [".sav", ".zsav", ".dta", ".sas7bdat", ".xpt", ".parquet", ".xlsx"])
def test_the_dates_of_a_typed_file_serve_in_expressions(tmp_path, suffix):
    path = tmp_path / f"site{suffix}"
    own = {".parquet": pl.DataFrame.write_parquet, ".xlsx": pl.DataFrame.write_excel}
    own.get(suffix, write_statistical)(DATES, path)
    np.testing.assert_array_equal(read(path, DAYS).numbers["days"], [365, 29, np.nan])


def test_a_column_is_its_labels_or_its_codes_as_the_study_needs(tmp_path):
    codes, labels = [1.0, 2.0, 9.0, 3.0], {1: "weiblich", 2: "männlich", 9: "keine Angabe"}
    names = ["words", "codes", "hashed", "number", "by_code", "by_label", "blanked"]
    pyreadstat.write_sav(
        pl.DataFrame(dict.fromkeys(names, codes)).with_row_index(),
        path := tmp_path / "site.sav",
        variable_value_labels=dict.fromkeys(names, labels),
        missing_ranges={name: [9.0] for name in names},
    )
    sexes = {"kind": "category", "values": ["female", "male"]}
    columns = {
        "words": {"kind": "category", "values": ["weiblich", "männlich"]},
        "codes": {"kind": "category", "values": ["1", "2"]},
        "hashed": "category",
        "number": "number",
        "by_code": sexes,
        "by_label": sexes,
        "blanked": "category",
        "both": {"kind": "number", "from": "(hashed = 2) + (hashed = 'männlich')"},
    }
    lines = {
        "by_code": {"values": {"1": "female", "2": "male"}},
        "by_label": {"values": {"weiblich": "female", "männlich": "male"}},
        "blanked": {"missing": [2]},
    }
    rows = read(path, columns, lines)
    assert {name: cells.to_list() for name, cells in rows.categories.items()} == {
        "words": ["weiblich", "männlich", "", ""],
        "codes": ["1", "2", "", ""],
        "hashed": ["weiblich", "männlich", "", "3"],
        "by_code": ["female", "male", "", ""],
        "by_label": ["female", "male", "", ""],
        "blanked": ["weiblich", "", "", "3"],
    }
    np.testing.assert_array_equal(rows.numbers["number"], [1, 2, np.nan, 3])
    np.testing.assert_array_equal(rows.numbers["both"], [0, 2, np.nan, 0])


def test_statas_own_missing_values_are_missing_and_two_codes_of_one_label_stay_apart(tmp_path):
    frame = pl.DataFrame({"x": pl.Series([1, 2, "a"], dtype=pl.Object), "y": [1.0, 2.0, 3.0]})
    labels = {"x": {1: "autre", 2: "autre", "a": "refus"}}
    path = tmp_path / "site.dta"
    pyreadstat.write_dta(frame, path, variable_value_labels=labels, missing_user_values={"x": ["a"]})
    assert read(path, {"x": "category"}).categories["x"].to_list() == ["autre (1)", "autre (2)", ""]


@pytest.mark.parametrize("suffix", [".sav", ".zsav", ".dta", ".sas7bdat", ".xpt"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, suffix):
    write_statistical(pl.DataFrame({"x": np.arange(9000.0)}), path := tmp_path / f"site{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 | 1])
    with pytest.raises(DataError, match=r"is not an? S.* file that can be read"):
        read(path, {"x": "number"})


def test_statas_short_floats_are_the_numbers_that_were_typed(tmp_path):
    pd.DataFrame({"x": np.float32([5.1, 0.3])}).to_stata(tmp_path / "site.dta", write_index=False)
    assert read(tmp_path / "site.dta", {"x": "number"}).numbers["x"].tolist() == [5.1, 0.3]


def test_a_crash_of_the_library_is_an_error_about_the_file(tmp_path, monkeypatch):
    (tmp_path / "crash.py").write_text("import os; os._exit(139)")
    monkeypatch.setattr("hushgrad.data.io.statistical._PROCESS", tmp_path / "crash.py")
    write_statistical(DATES, tmp_path / "site.sav")
    with pytest.raises(DataError, match=r"site\.sav is not an SPSS file that can be read: 'it is damaged'"):
        read(tmp_path / "site.sav", DAYS)


def test_a_file_that_claims_a_billion_rows_is_refused_before_they_are_read(tmp_path):
    write_statistical(DATES, path := tmp_path / "site.dta")
    rows = b"<N>" + struct.pack("<Q", 3)
    assert rows in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(rows, b"<N>" + struct.pack("<Q", 10**9)))
    with pytest.raises(DataError, match="more than 200,000,000 cells"):
        read(path, DAYS)
