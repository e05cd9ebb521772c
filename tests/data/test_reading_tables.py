"""Tables as people save them give the same rows as the clean file, or an error that names the remedy."""

import csv
import gzip

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from hushgrad.data.io import grid
from hushgrad.data.io.table import read_table
from hushgrad.data.options import Reading
from hushgrad.data.reading import parse_number_columns
from hushgrad.errors import DataError
from support.tables import HEADER, assert_same_rows, customers, load, save, with_column

ROWS = customers()
TABLE = [HEADER, *ROWS]
SWAP_MARKS = str.maketrans(".,", ",.")


def balances(write):
    return [HEADER, *with_column(ROWS, 3, write)]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load(save(tmp_path_factory.mktemp("clean") / "t.csv", TABLE))


SAME = {
    "semicolons": (TABLE, {"delimiter": ";"}),
    "tabs": (TABLE, {"delimiter": "\t"}),
    "bars": (TABLE, {"delimiter": "|"}),
    "spaces": (TABLE, {"delimiter": " "}),
    "quotes and a BOM": (TABLE, {"quoting": csv.QUOTE_ALL, "encoding": "utf-8-sig"}),
    "old Mac line ends": (TABLE, {"lineterminator": "\r"}),
    "decimal commas": (balances(lambda x: str(x).replace(".", ",")), {"delimiter": ";"}),
    "quoted decimal commas": (balances(lambda x: str(x).replace(".", ",")), {}),
    "thousands commas": (balances(lambda x: f"{x:,.2f}"), {}),
    "thousands points": (balances(lambda x: f"{x:,.2f}".translate(SWAP_MARKS)), {"delimiter": ";"}),
    "three decimals": (balances(lambda x: f"{x:.3f}"), {"delimiter": ";"}),
    "accounting": (balances(lambda x: f"${x:,.2f}" if x >= 0 else f"(${-x:,.2f})"), {}),
    "a title": ([["Customers, 2024"], [], ["Exported", "today"], *TABLE], {}),
    "a padded title": ([["Customers", "", "", "", ""], *TABLE], {"delimiter": ";"}),
    "two header rows": ([["X0", "X1", "X2", "X3", "X4"], *TABLE], {}),
    "empty rows": ([HEADER, [], *ROWS[:9], [""] * 5, ["  "], *ROWS[9:], [], [""] * 5], {}),
    "a total and a note": ([*TABLE, ["Total", 6000, "", 1e5, 57], ["Source: the branch"]], {}),
    "joined files": ([HEADER, *ROWS[:50], HEADER, *ROWS[50:]], {}),
    "trailing separators": ([[*row, ""] for row in TABLE], {}),
    "trailing separators in rows alone": ([HEADER, *([*row, ""] for row in ROWS)], {}),
    "case and spaces in names": ([[f" {name.upper()} " for name in HEADER], *ROWS], {}),
    "case and spaces in values": (
        [HEADER, *with_column(ROWS[:9], 2, lambda x: f" {x.upper()}. "), *ROWS[9:]],
        {},
    ),
    "decomposed accents": (
        [HEADER, *with_column(ROWS[:40], 2, lambda x: x.replace("é", "e\u0301")), *ROWS[40:]],
        {},
    ),
    "an unnamed index": ([["", *HEADER[1:]], *ROWS], {}),
    "dates and a constant": (
        [["day", "unit", *HEADER], *([f"{r[1] % 28 + 1}/01/2024", "kg", *r] for r in ROWS)],
        {},
    ),
}


@pytest.mark.parametrize("label", ["y", "last"])
@pytest.mark.parametrize("variant", SAME)
def test_variants_read_like_the_clean_file(variant, label, clean, tmp_path):
    rows, dialect = SAME[variant]
    assert_same_rows(load(save(tmp_path / "t.csv", rows, **dialect), label), clean)


def test_the_named_label_picks_among_two_header_rows(clean, tmp_path):
    rows = [["X0", "X1", "X2", "X3", "X4"], HEADER, ["", "years", "", "EUR", ""], *ROWS]
    assert_same_rows(load(save(tmp_path / "t.csv", rows)), clean)


@pytest.mark.parametrize(
    ("rows", "dialect", "message", "remedy"),
    [
        (ROWS, {}, "`no_header", {"no_header": True}),
        (TABLE, {"encoding": "cp1252"}, "`encoding", {"encoding": "cp1252"}),
        (TABLE, {"encoding": "utf-16"}, "`encoding", {"encoding": "utf-16"}),
        ([[0, 1, 2, 3, 4], *ROWS], {}, "`header_row", {"header_row": 1}),
        (TABLE, {"delimiter": ":"}, "`separator", {"separator": ":"}),
    ],
)
def test_the_option_that_an_error_names_settles_it(rows, dialect, message, remedy, clean, tmp_path):
    path = save(tmp_path / "t.csv", rows, **dialect)
    with pytest.raises(DataError, match=message):
        load(path, "last")
    assert_same_rows(load(path, "last", reading=remedy), clean)


def test_a_table_of_words_alone_shows_whether_it_has_a_header(tmp_path):
    rows = [[row[2], row[4]] for row in ROWS]
    assert len(load(save(tmp_path / "t.csv", [["job", "y"], *rows]), "2").test.rows) == 24
    with pytest.raises(DataError, match="`no_header"):
        load(save(tmp_path / "t.csv", rows), "2")


def test_a_value_that_equals_the_label_s_name_is_not_taken_for_a_header(tmp_path):
    with pytest.raises(DataError, match="`no_header"):
        load(save(tmp_path / "t.csv", with_column(ROWS, 4, lambda label: label[0])), "y")


def test_gzip_and_parquet_read_like_csv(clean, tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(save(tmp_path / "t.csv", TABLE).read_bytes()))
    frame = pl.DataFrame(ROWS, schema=HEADER, orient="row")
    frame.with_columns(pl.col("job").cast(pl.Categorical), tags=[1, 2]).write_parquet(
        tmp_path / "t[1].PARQUET"
    )
    assert_same_rows(load(tmp_path / "t.csv.gz"), clean)
    assert_same_rows(load(tmp_path / "t[1].PARQUET"), clean)


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index + 2, 1, row)
    return path


def test_a_workbook_reads_like_csv(clean, tmp_path):
    path = workbook(tmp_path / "t.xlsx", About=[["Made by the branch"]], Data=[["Customers"], [], *TABLE])
    assert_same_rows(load(path), clean)


def test_two_sheets_of_data_need_a_choice(clean, tmp_path):
    path = workbook(tmp_path / "t.xlsx", Old=TABLE[:50], New=TABLE)
    with pytest.raises(DataError, match=r"'Old', 'New'.*`sheet"):
        load(path)
    assert_same_rows(load(path, reading={"sheet": "new"}), clean)


def numbers_in(path, **reading):
    table = read_table(path, Reading(**reading), ["x"])
    return parse_number_columns(table, {"x": ""}, None)["x"].tolist()


def test_typed_numbers_are_exact_whatever_the_decimal_option(tmp_path):
    values = [1.234, 1e-12, 2.0, -1 / 4]
    pl.DataFrame({"x": values}).write_parquet(tmp_path / "t.parquet")
    workbook(tmp_path / "t.xlsx", Data=[["x"], *([value] for value in values)])
    assert numbers_in(tmp_path / "t.parquet", decimal=",") == values
    assert numbers_in(tmp_path / "t.xlsx", decimal=",") == values


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)])
def test_an_ambiguous_number_needs_evidence_or_the_option(cell, point, comma, tmp_path):
    path = save(tmp_path / "t.csv", [["x", "z"], [7, 1], [cell, 2]], delimiter=";")
    with pytest.raises(DataError, match=r"line 3.*`decimal"):
        numbers_in(path)
    assert numbers_in(path, decimal=".") == [7, point]
    assert numbers_in(path, decimal=",") == [7, comma]
    assert numbers_in(save(path, [["x", "z"], [7, "0,5"], [cell, 2]], delimiter=";")) == [7, comma]
    assert numbers_in(save(path, [["x", "z"], ["0.5", "0,5"], [cell, 2]], delimiter=";")) == [0.5, point]


@given(
    cents=st.lists(st.integers(-(10**12), 10**12), min_size=2, max_size=8),
    marks=st.sampled_from([(".", ","), (",", "."), (",", "\u202f"), (".", "'"), (".", ""), (",", "")]),
    separator=st.sampled_from(",;\t|"),
)
def test_any_amount_survives_any_locale(cents, marks, separator, tmp_path_factory):
    translation = str.maketrans({".": marks[0], ",": marks[1]})
    rows = [[f"{amount / 100:,.2f}".translate(translation), "a"] for amount in cents]
    path = save(tmp_path_factory.getbasetemp() / "amounts.csv", [["x", "y"], *rows], delimiter=separator)
    assert numbers_in(path) == [amount / 100 for amount in cents]


@given(st.text(alphabet=',;\t"\n\r 01.-ayx?', max_size=30), st.sampled_from(["y", "last"]), st.booleans())
def test_any_text_is_read_or_refused_with_a_data_error(tmp_path_factory, text, label, no_header):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text * 6 + text[::-1] * 6)
    try:
        dataset = load(path, label, reading={"no_header": no_header})
    except DataError:
        return
    assert abs(dataset.train.features).max() <= 5


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "a,b,y\n", "no rows"),
        ("t.csv", "a,b,y\n1,2,x\n1,5,2,x\n1,2,x\n", "line 3 has 4 cells"),
        ("t.csv", "a,b,y\n1,2,x\n1,x\n1,2,x\n", "line 3 has 2 cells"),
        ("t.csv", 'a,b,y\n1,2,x\n1,2,"x\n1,2,x\n', "line 3: a quote"),
        ("t.csv", "a,y,y\n1,2,x\n", "several columns 'y'"),
        ("t.csv", "a,b,c\n1,2,x\n", "no column 'y'.*'a', 'b', 'c'"),
        ("t.csv", "a,y\n1,x\n2,z\n", "at least 10 rows"),
        ("t.csv.gz", "a,y\n", "gzip"),
        ("t.parquet", "a,y\n", "Parquet"),
        ("t.xlsx", "a,y\n", "workbook"),
    ],
)
def test_broken_files_are_refused_with_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=message):
        load(tmp_path / name)


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_CELLS", 100), ("MAX_COLUMNS", 4), ("MAX_TEXT_LENGTH", 999)]
)
def test_a_table_past_a_limit_is_refused(limit, value, tmp_path, monkeypatch):
    monkeypatch.setattr(grid, limit, value)
    pl.DataFrame(ROWS, schema=HEADER, orient="row").write_parquet(tmp_path / "t.parquet")
    for path in (save(tmp_path / "t.csv", TABLE), tmp_path / "t.parquet"):
        with pytest.raises(DataError, match="limit"):
            load(path)


@pytest.mark.parametrize(
    "settings",
    [{"header_row": 0}, {"decimal": ";"}, {"separator": ";;"}, {"no_header": True, "header_row": 1}],
)
def test_bad_reading_options_are_refused(settings):
    with pytest.raises(ValueError, match="`"):
        Reading(**settings)


def test_parquet_s_numbers_stay_typed_and_heed_missing_marks(tmp_path):
    pl.DataFrame({"x": [1.5, 999.0, None, None], "n": [1, 2, 3, None]}).write_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", Reading())
    assert [cells.values.dtype for cells in table.columns.values()] == [pl.Float64, pl.Int64]
    assert table.categories("x").cells().to_list() == ["1.5", "999", ""]
    assert str(numbers_in(tmp_path / "t.parquet", missing=("999",))) == "[1.5, nan, nan]"
