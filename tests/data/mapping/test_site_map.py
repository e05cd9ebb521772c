import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrad.data.mapping.site_map import with_map, with_map_lines
from hushgrad.data.options import ColumnMap, Reading
from hushgrad.data.people import fingerprint, held_out
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError
from support.tables import read_rows

COLUMNS = {"age": "number", "sex": {"kind": "category", "values": ["female", "male"]}}


@pytest.fixture
def read(tmp_path):
    def read(table, lines=None, columns=COLUMNS, encoding="utf-8", **data):
        (tmp_path / "site.csv").write_text(table, encoding=encoding)
        (tmp_path / "map.toml").write_text(lines or "", encoding="utf-8")
        reading = with_map(Reading(), tmp_path / "map.toml") if lines else None
        return read_rows(tmp_path / "site.csv", Schema.from_dict({"columns": columns, **data}), reading)

    return read


def numbers(rows, name="age"):
    return [None if np.isnan(each) else each for each in rows.numbers[name]]


@pytest.mark.parametrize("person", [None, "patient"])
def test_a_map_that_gives_the_same_values_gives_the_same_fingerprint_and_split(read, person):
    people = [(100 + at, 20 + at % 50 / 2, at % 3 == 0) for at in range(80)]
    clean = "".join(f"{key},{age},{'male' if male else 'female'}\n" for key, age, male in people)
    own = "".join(f"{'ЧЖ'[not male]};{age * 12:.0f};{key}\n" for key, age, male in reversed(people))
    lines = '[reading]\nencoding = "cp1251"\n[columns]\nage = { from = "місяці / 12" }\n'
    lines += 'sex = { from = "Стать", values = { "Ж" = "female", "Ч" = "male" } }\n'
    lines += 'patient = { from = "№ картки" }' * bool(person)
    both = [
        read("patient,age,sex\n" + clean, person=person),
        read("Стать;Місяці;№ картки\n" + own, lines, encoding="cp1251", person=person),
    ]
    schema = Schema.from_dict({"columns": COLUMNS})
    assert len({fingerprint(rows, schema, held_out(rows.people, b"key")) for rows in both}) == 1
    assert 'Site map map.toml: age = { from = "місяці / 12" }' in both[1].notes


def test_missing_codes_apply_before_a_conversion_and_not_after_it(read):
    lines = '[columns]\nage = { from = "a * 9", missing = [0, "n.b."] }'
    rows = read("a,sex\n0.0,male\nN.B.,male\n9,male\n1,male\n", lines, missing=["9"])
    assert numbers(rows) == [None, None, None, 9]


def test_codes_are_swapped_at_once_and_others_stay(read):
    lines = '[columns]\nsex = { values = { male = "female", female = "male", NA = "male", 9 = "" } }\n'
    lines += 'age = { values = { "<5" = 2.125, "" = 0 } }'
    rows = read("age,sex\n<5,Male\n,female\n7,NA\n8,9.0\n", lines)
    assert rows.categories["sex"].to_list() == ["female", "male", "male", ""]
    assert numbers(rows) == [2.125, 0, 7, 8]


def test_each_line_reads_the_files_own_columns(read):
    rows = read("a,b\n1,2\n", '[columns]\na = "b"\nb = "a + 0"', {"a": "number", "b": "number"})
    assert (numbers(rows, "a"), numbers(rows, "b")) == ([2], [1])


def test_a_header_is_a_name_even_if_it_reads_as_an_expression(read):
    assert numbers(read("chol,hdl,chol/hdl,sex\n6,2,7,male\n", '[columns]\nage = "chol/hdl"')) == [7]


def test_a_row_of_totals_is_left_out_although_its_first_cell_is_converted(read):
    assert numbers(read("age,sex\n12,male\nTotal,1\n", '[columns]\nage = "age / 12"')) == [1]


@pytest.mark.parametrize(
    ("lines", "cell"),
    [
        ('[columns]\nborn = { date_format = "%d/%m/%Y" }', "01/02/2004"),
        ('[columns]\nborn = { date_format = "%m/%d/%y" }', "2/1/04 10:30"),
        ('[columns]\nborn = { date_format = "%d%m%Y" }', "01022004"),
        ('[columns]\nborn = { date_format = "%d%b%y" }', "01FEB04"),
        ('[columns]\nborn = { date_format = "%m/%Y" }', "02/2004"),
        ('[reading]\ndate_format = "%d.%m.%Y"', "1.2.2004"),
        ("[columns]\nborn = \"DATE '1960-01-01' + born\"", "16102"),
        ('[columns]\nborn = { from = "COALESCE(born, born)", date_format = "%d/%m/%Y" }', "01/02/2004"),
    ],
)
def test_a_map_says_how_dates_are_written(read, lines, cell):
    columns = {"age": {"kind": "number", "from": "DAYS_BETWEEN(born, '2004-03-01')"}}
    assert numbers(read("born,sex\n" + f"{cell},male\n" * 6, lines, columns)) == [29] * 6


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ('[columns]\nage = { form = "a" }', "in the line 'age', 'form' is not one of the keys 'from', "),
        ('[column]\nage = "a"', "'column' is not one of the keys 'reading', 'columns'"),
        ('[reading]\nencodng = "cp1252"', r"in \[reading\], 'encodng' is not one"),
        ('[reading]\nencoding = "klingon"', r"in \[reading\], 'klingon' is not a known"),
        ("[reading]\nheader_row = 0", r"in \[reading\], 'header_row' counts from 1"),
        ("[columns]\nage = { missing = [[1]] }", "in the line 'age', .*missing"),
        ('[columns]\nage = { date_format = "DD.MM.YYYY" }', "in the line 'age', a date format is"),
        ('[columns]\nage = "age"\nAGE = "age"', "named twice"),
        (
            '[columns]\naeg = "age"',
            "the line 'aeg' is for none of the study's columns, which are 'age', 'sex'",
        ),
        ('[columns]\nsex = { values = { F = "femle" } }', "the line 'sex' gives 'femle', but the study has"),
        ('[columns]\nage = "Alter"', "the line 'age' needs 'Alter', which site.csv lacks"),
        ('[columns]\nage = "avg(age)"', "the line 'age' .*'avg' is not one of the functions"),
        ('[columns]\nage = "sex * 2"', "column 'sex' should hold numbers, but most of it does not"),
        ('[columns]\nage = "ITS NAME"', "the line 'age' names a column 'ITS NAME' that site.csv lacks"),
        ('[columns]\nage = ""', "in the line 'age'"),
        ("[columns", "it is not TOML"),
        pytest.param("a = " + "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("#" * 2**21, "larger than 1 MiB", id="huge"),
        pytest.param(f'[columns]\nage = "{"1+" * 10**5}1"', "in the line 'age', .* longer than", id="long"),
    ],
)
def test_a_map_that_cannot_be_used_is_refused_by_its_key(read, lines, reason):
    with pytest.raises(DataError, match=reason):
        read("age,sex\n" + "50,male\n" * 6, lines)


TEXT = st.text(min_size=1, max_size=8).filter(lambda text: text == text.strip())


@given(TEXT, st.builds(ColumnMap, st.none() | TEXT, st.dictionaries(TEXT, TEXT), st.lists(TEXT).map(tuple)))
def test_a_printed_line_reads_back_as_itself(name, line):
    printed = line.line(name)
    assert printed.isprintable()
    assert with_map_lines(Reading(), tomllib.loads(f"[columns]\n{printed}"), "m").map.columns == {name: line}


BMI = {"bmi": {"kind": "number", "range": [12, 60], "from": "weight / (height * height)"}}


def test_a_derived_column_comes_from_the_map_or_its_inputs_or_else_the_table(read):
    table = "weight,height,bmi,imc\n80,2,21,22\n"
    assert numbers(read(table, '[columns]\nbmi = "imc"', BMI), "bmi") == [22]
    assert numbers(read(table, None, BMI), "bmi") == [20]
    assert numbers(rows := read("weight,bmi\n80,21\n", None, BMI), "bmi") == [21]
    assert "the table's own column" in rows.notes[0]
    with pytest.raises(DataError, match="lacks the columns 'height', from which 'bmi' is derived"):
        read("weight,imc\n80,22\n", None, BMI)


def test_an_expression_sees_the_studys_columns_as_analyses_do(read):
    columns = {
        "heavy": {"kind": "category", "values": ["no", "yes"], "from": "BMI >= 30"},
        **BMI,
        "weight": {"kind": "number", "range": [30, 200], "unit": "kg", "from": "LEAST(weight, 1000)"},
        "height": {"kind": "number", "range": [1, 2.2], "unit": "m"},
    }
    rows = read("weight,height\n80,2 m\n120,2\n999,2\n80,9.99\n", None, columns)
    assert rows.categories["heavy"].to_list() == ["no", "yes", "", ""]


def test_people_with_no_included_row_are_counted(read):
    table = "who,age,sex\na,39,male\na,41,male\nb,20,male\nb,21,male\nc,,male\nd,50,female\n"
    rows = read(table, include="age >= 40", person="who")
    assert (numbers(rows), rows.people.to_list(), rows.excluded) == ([41, 50], ["a", "d"], 2)
    assert "3 that do not meet them, and 1 with a missing value" in " ".join(rows.notes)
    assert read(table, include="age >= 40", rows_are_people=True).excluded == 4
    nobody = read(table, include="age > 99", person="who")
    assert (len(nobody), nobody.excluded) == (0, 4)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({"include": "age"}, "the line 'include' is refused, since it must be a condition, but is a number"),
        ({"include": "age = 'old'"}, "= cannot take a number and a text"),
        ({"include": "sex = 'mael'"}, "'mael' is not among the values of 'sex'"),
        ({"include": "sex IN ('Male', 'F')"}, "'F' is not among the values of 'sex'"),
        ({"columns": {"a": {"kind": "number", "from": "MAKE_DATE(y, 1, 1)"}}}, "'from' of 'a' .* is a date"),
        ({"columns": {x: {"kind": "number", "from": y} for x, y in ("ab", "ba")}}, "derived from each other"),
        ({"columns": {f"c{at}": {"kind": "number", "from": "x" * 9000} for at in range(3)}}, "together"),
    ],
)
def test_expressions_are_checked_when_the_schema_is_read(data, reason):
    with pytest.raises(DataError, match=reason):
        Schema.from_dict({"columns": COLUMNS} | data)


def test_a_number_is_missing_only_far_outside_its_range(read):
    rows = read(
        "bmi,x\n999,1\n84,1\n84.5,1\n11,1\n-99,1\n,1\n", None, {"bmi": {"kind": "number", "range": [12, 60]}}
    )
    assert numbers(rows, "bmi") == [None, 84, None, 11, None, None]
    assert rows.notes[-1] == "Numbers far outside the range of 'bmi', read as missing: 3."
