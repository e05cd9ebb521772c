"""Text is parsed as the standard library would, wherever blocks end, and huge files are refused early."""

import csv
import gzip
import io

import polars as pl
import pytest
import xlsxwriter
from hypothesis import example, given
from hypothesis import strategies as st

from hushgrad.data.io import delimited
from hushgrad.data.io.table import read_table
from hushgrad.data.options import Reading
from hushgrad.errors import DataError
from support.tables import save

CELLS = [
    "",
    "a",
    " 1 ",
    '"b,c"',
    '""',
    '"d""e"',
    "5'2\"",
    ' "f,g"',
    '"h\ni"',
    "é",
    ".",
    "x^",
    "#",
    '"j',
    '" k"',
    "\t",
]
ROWS = st.lists(st.sampled_from(CELLS), min_size=1, max_size=3).map(",".join) | st.just("")


@given(st.lists(ROWS, max_size=8), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from([1, 12, 1000]))
@example(["a,b,c", "d,e", "", "f,g,h"], "\n", 1000)
@example(["a,b", "c,d,.", "e,f"], "\r\n", 1000)
@example(["a,b", '" c", d'], "\n", 1000)
@example(["a,b", "c", "d,e,"], "\n", 1000)
@example(["a,b", "", "", "c,d"], "\r\n", 5)
@example(["a,b", 'c"d,e",f'], "\n", 1000)
def test_cells_and_lines_are_those_of_the_csv_module(tmp_path_factory, rows, end, block):
    text, path = end.join(rows), tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_bytes(text.encode())
    reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK", block)
        patch.setattr(delimited, "_BLOCK_PER_COLUMN", 0)
        try:
            parsed = [([cell.strip() for cell in row], reader.line_num) for row in reader]
        except csv.Error:
            with pytest.raises(DataError, match="quote"):
                delimited.read_delimited(path, "utf-8", ",")
            return
        patch.setattr(delimited, "_holds_rows", lambda *_: False)
        grid, _ = delimited.read_delimited(path, "utf-8", ",")
    starts = [1, *(last + 1 for _, last in parsed)]
    expected = [(line, row) for line, (row, _) in zip(starts, parsed, strict=False) if any(row)]
    assert [(grid.lines[at], grid.row(at)) for at in range(len(grid))] == expected


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize(("opens", "closes"), [(1, 1), (0, 0), (2, 2), (0, 2), (2, 0), (1, 2)])
@pytest.mark.parametrize("last", [151, 900])
def test_stray_quotes_that_would_swallow_rows_are_refused_with_both_lines(
    opens, closes, last, private, tmp_path
):
    rows = [["a", "note", "y"], *([str(at), "fine", "no"] for at in range(2, 1001))]
    rows[149][opens], rows[last - 1][closes] = '"feels dizzy', "5'10\""
    (tmp_path / "t.csv").write_text("\n".join(map(",".join, rows)))
    with pytest.raises(DataError, match=f"line 150.*line {last}"):
        read_table(tmp_path / "t.csv", Reading(), private=private)


def test_a_private_row_between_stray_quotes_is_not_skipped_as_a_note(tmp_path):
    (tmp_path / "t.csv").write_text('note,y,height\nfine,no,6\n"dizzy,no,5"\nfine,no,6\n')
    with pytest.raises(DataError, match="line 3"):
        read_table(tmp_path / "t.csv", Reading(), ["y"], private=True)


@pytest.mark.parametrize(
    "note", ["one\ntwo", "Dear all,\n\nyes, no, and so on,\nthanks, again, all", "a, b, c\r\nd"]
)
def test_a_cell_of_several_lines_is_one_cell(note, tmp_path):
    path = save(tmp_path / "t.csv", [["a", "note", "y"], *([at, note, "no"] for at in range(5))])
    assert read_table(path, Reading(), ["y"]).columns["note"].cells().to_list() == [note] * 5


def test_polars_parses_a_regular_table(tmp_path, monkeypatch):
    monkeypatch.delattr(delimited, "_parse_any")
    (tmp_path / "t.csv").write_bytes(b'a;"b"\r\n1;"x;""y"""\r\n;z\r\n\r\n')
    columns = read_table(tmp_path / "t.csv", Reading(), ["a"]).columns
    assert {name: cells.cells().to_list() for name, cells in columns.items()} == {
        "a": ["1", ""],
        "b": ['x;"y"', "z"],
    }


@pytest.mark.parametrize("start", [b"", b"a,b\n1,2\n", b'a,b\n1,"' + b"x\n" * 60_000])
def test_one_long_line_is_refused(start, tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(start + b"1," * 3_000_000, 1))
    with pytest.raises(DataError, match="line of more than 4,000,000"):
        read_table(tmp_path / "t.csv.gz", Reading())


@pytest.mark.parametrize("cell", ["AZ1048576", "XFD1048576"])
def test_a_stray_cell_far_from_the_table_is_named(cell, tmp_path):
    def workbook(write):
        with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column("A1", ["x", 1, 2])
            sheet.write(cell, write, book.add_format({"bold": True}))
        return tmp_path / "t.xlsx"

    with pytest.raises(DataError, match=f"reaches to {cell}"):
        read_table(workbook("note"), Reading())
    assert len(read_table(workbook(None), Reading())) == 2


def test_a_small_file_of_very_many_cells_is_refused(tmp_path):
    pl.DataFrame({str(at): pl.repeat(0, 10**6, dtype=pl.Int8, eager=True) for at in range(11)}).write_parquet(
        tmp_path / "t.parquet"
    )
    with pytest.raises(DataError, match="unpacks to 11,000,000 cells"):
        read_table(tmp_path / "t.parquet", Reading())


@pytest.mark.parametrize("name", ["t.zip", "T.CSV.ZIP", "t.tar.gz", "t.7z"])
def test_an_archive_is_called_one(name, tmp_path):
    (tmp_path / name).write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(DataError, match="is an archive"):
        read_table(tmp_path / name, Reading())
