"""A draft hinges on no one person, and by a schema each row's features depend on that row alone."""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from hushgrad.data.options import Reading, Roles
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.preprocess.statistics import fitted
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.errors import DataError
from hushgrad.simulation.inputs import Source, load_inputs
from support.tables import HEADER, OPEN, PRIVATE, customers, draft, read_rows, save, with_column

ROWS = customers(60)
NUMBER, CATEGORY, CLASSES = (
    ColumnSchema("number"),
    ColumnSchema("category"),
    ColumnSchema("category", values=("no", "yes")),
)
SCHEMA = Schema(columns={"age": NUMBER, "job": CATEGORY, "balance": NUMBER, "y": CLASSES})
TEXTS = [
    "",
    "?",
    "secret",
    "1e99",
    "0,5",
    "1,234",
    "1.234",
    "2024-01-01",
    "YES",
    "no",
    "Total",
    "5%",
    "Aa",
    "y",
]
CELLS = st.sampled_from(TEXTS) | st.text(st.characters(codec="utf-8"), max_size=5)


def describe(folder, rows, reading=None, **roles):
    return draft(save(folder / "t.csv", rows), Roles(**{"label": "y"} | roles), reading)[0]


def features(rows, fitted_on):
    """Of every column, the label too."""
    return Preprocessor.of(SCHEMA, fitted(SCHEMA, fitted_on), list(SCHEMA.columns)).features(rows)


def test_a_draft_is_short_and_holds_no_value_but_the_classes(tmp_path):
    rows = [[f"note {row[0]}", f"2024-01-{row[0] % 28 + 1:02}", *row] for row in ROWS]
    path = save(tmp_path / "t.csv", [["note", "day", *HEADER], *rows])
    schema, label, event, notes, _ = draft(path, Roles(label="Y"))
    assert (schema, label, event) == (SCHEMA, "y", None)
    assert [note.split()[-1] for note in notes] == ["'note'.", "'day'.", "'id'."]
    assert draft(path, Roles())[:3] == (Schema(columns=SCHEMA.columns | {"y": CATEGORY}), None, None)


def test_a_time_is_a_number_and_its_event_has_censored_first(tmp_path):
    path = save(tmp_path / "t.csv", [HEADER, *with_column(ROWS, 4, {"no": "living", "yes": "dead"}.get)])
    schema, label, event, *_ = draft(path, Roles(label="age", event="y"))
    assert (schema.columns[label], schema.columns[event].values) == (NUMBER, ("living", "dead"))


@pytest.mark.parametrize("roles", [{}, {"numbers": ("dose",)}])
@pytest.mark.parametrize(("word", "unit"), [("Truvada", ""), ("mg", "mg"), ("mmol/L", "mmol/l")])
def test_a_private_draft_copies_a_unit_only_from_the_list(word, unit, roles, tmp_path):
    rows = [[f"{200 + at} {word}" if at < 5 else "", *row] for at, row in enumerate(ROWS)]
    drafted = draft(save(tmp_path / "t.csv", [["dose", *HEADER], *rows]), Roles(label="y", **roles))
    assert drafted.schema.columns["dose"].unit == unit
    assert "truvada" not in repr(drafted).lower()


@settings(max_examples=40)
@given(cells=st.lists(CELLS, min_size=4, max_size=4), at=st.sampled_from([0, 30, 60]))
def test_one_more_person_changes_neither_the_description_nor_another_row(cells, at, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    rows = with_column(ROWS, 3, lambda balance: f"{1 + abs(balance) / 1000:.3f}")
    before = read_rows(save(folder / "t.csv", [HEADER, *rows]), SCHEMA)
    rows.insert(at, ["new", *cells])
    assert describe(folder, [HEADER, *rows], label="last") == SCHEMA
    after = read_rows(folder / "t.csv", SCHEMA)
    others = after.take(np.flatnonzero(after.people.is_in(before.people.to_list())))
    np.testing.assert_array_equal(features(others, before), features(before, before))


@pytest.mark.parametrize(
    ("column", "common", "odd"),
    [
        (1, "", "word"),
        (1, "7", "word"),
        (1, "7", "7%"),
        (2, "AA", "Aa"),
        (2, "a", "2024-01-01"),
        (4, "no", "rare"),
    ],
)
def test_between_two_answers_lies_a_refusal(column, common, odd, tmp_path):
    """People with the `odd` cell join one by one, until they outnumber the others."""
    rows = [[*row[:column], common, *row[column + 1 :]] for row in ROWS[:8]]
    rows += [[f"b{at}", "", "", at, label] for at, label in enumerate(["no", "yes"] * 5)]
    answers = []
    for count in range(15):
        joined = [[f"c{at}", *ROWS[0][1:column], odd, *ROWS[0][column + 1 :]] for at in range(count)]
        filled = [[*row[:2], row[2] or ("" if column == 2 else "café"), *row[3:]] for row in rows + joined]
        try:
            answers.append(describe(tmp_path, [HEADER, *filled]).to_dict())
        except DataError:
            answers.append(None)
    assert len({str(answer) for answer in answers if answer}) > 1
    assert all(None in pair or pair[0] == pair[1] for pair in pairwise(answers))


def test_a_row_of_words_is_never_taken_for_the_header(tmp_path):
    rows = [["withheld", "HIV positive", "yes"], *([row[1], row[3], row[4]] for row in ROWS)]
    description = describe(tmp_path, [["age", "count", "y"], *rows], label="last")
    assert list(description.columns) == ["age", "count", "y"]
    with pytest.raises(DataError, match="no column names"):
        describe(tmp_path, rows, label="last")
    assert describe(tmp_path, rows, Reading(no_header=True), label="last").column_count == 3


def test_one_person_s_many_rows_are_one_vote(tmp_path):
    rows = [HEADER, *ROWS, *[["p", "word", "café", 1, "rare"]] * 99]
    assert describe(tmp_path, rows, person="id").columns["y"].values == ("no", "yes")
    with pytest.raises(DataError, match=r"repeat in 'id'.*`person`"):
        describe(tmp_path, rows)
    with pytest.raises(DataError, match="repeat in 'id'"):
        read_rows(tmp_path / "t.csv", SCHEMA)
    assert describe(tmp_path, rows, rows_are_people=True).columns["y"].values == ("no", "rare", "yes")


def test_files_saved_in_other_ways_give_the_same_people_and_features(tmp_path):
    rows = with_column(ROWS, 3, lambda balance: f"{abs(balance) / 1000:.3f}")
    clean = read_rows(save(tmp_path / "a.csv", [HEADER, *rows]), SCHEMA)
    rows = with_column(with_column(rows, 1, float), 3, lambda text: text.replace(".", ","))
    rows = [[str(cell).upper() for cell in row[::-1]] for row in [HEADER, *rows]]
    rows = [
        ["Our patients"],
        rows[0],
        ["", "EUR", "", "years", ""],
        ["", "-", "", "-", "-"],
        *rows[1:],
        ["Total", 1, "", 2, ""],
        ["Source: the ward"],
    ]
    other = read_rows(save(tmp_path / "b.csv", rows, delimiter=";"), SCHEMA)
    np.testing.assert_array_equal(features(other, clean), features(clean, clean))
    assert other.people.to_list() == clean.people.to_list()


def test_a_cell_that_does_not_fit_is_missing(tmp_path):
    rows = [HEADER, [1, "old", "a", "5%", "no"], [2, "3", "a", "<4", "YES"], [3, 3, "a", 4, "maybe"]]
    site = read_rows(save(tmp_path / "t.csv", rows), SCHEMA)
    np.testing.assert_array_equal(
        [site.numbers["age"], site.numbers["balance"]], [[np.nan, 3, 3], [np.nan, 4, 4]]
    )
    assert site.categories["y"].to_list() == ["no", "yes", ""]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row[:1] + row[2:] for row in [HEADER, *ROWS]], "lacks the described columns 'age'"),
        ([HEADER, *([row[0], 1, "a", f"1,{row[0]:03}", "no"] for row in ROWS)], "`decimal"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(rows, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_rows(save(tmp_path / "t.csv", rows), SCHEMA)


def test_a_schema_for_a_label_of_numbers_needs_no_classes(tmp_path):
    (tmp_path / "schema.toml").write_text("[numbers]\nage = [18, 90]")
    roles = Roles(label="balance", schema=tmp_path / "schema.toml")
    schema = draft(save(tmp_path / "t.csv", [HEADER, *ROWS]), roles).schema
    assert schema.columns == {"age": ColumnSchema("number", (18, 90)), "balance": NUMBER}


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="pipes have no names here")
def test_a_table_that_is_described_and_then_read_can_be_a_pipe(tmp_path):
    reading_end, writing_end = os.pipe()
    with os.fdopen(writing_end, "wb") as pipe:
        pipe.write(save(tmp_path / "t.csv", [HEADER, *ROWS]).read_bytes())
    with os.fdopen(reading_end, "rb"):
        source = Source([Path(f"/dev/fd/{reading_end}")], Roles(label="balance", drop=("job",)))
        inputs = load_inputs(source, OPEN)
    assert len(inputs.data.rows) == len(ROWS)
    assert sum("'job'" in note for note in inputs.notes) == 1


@pytest.mark.parametrize(
    "text",
    [
        'classes = ["yes", "no"]\n[numbers]\nAGE = [18, 90]\n[categories]\njob = ["a", "b"]',
        *(
            f'{heading}\nAGE = {{ kind = "number", range = [18, 90] }}\n'
            'job = { kind = "category", values = ["a", "b"] }\n'
            'Y = { kind = "category", values = ["yes", "no"] }'
            for heading in ("[columns]", 'title = "A study"\n[data.columns]')
        ),
    ],
)
def test_both_dialects_of_a_schema_file_declare_the_same(text, tmp_path):
    (tmp_path / "schema.toml").write_text(text)
    assert describe(tmp_path, [HEADER, *ROWS], schema=tmp_path / "schema.toml").columns == {
        "age": ColumnSchema("number", (18, 90)),
        "job": ColumnSchema("category", values=("a", "b")),
        "y": ColumnSchema("category", values=("yes", "no")),
    }


def test_a_schema_file_names_the_person_and_more_missing_marks(tmp_path):
    (tmp_path / "schema.toml").write_text('person = "ID"\nmissing = ["9"]\n[columns]\nage = "number"')
    schema = describe(tmp_path, [HEADER, *ROWS], schema=tmp_path / "schema.toml")
    assert schema == Schema(person="id", missing=("9",), columns={"age": NUMBER, "y": CLASSES})


def test_a_public_table_declares_values(tmp_path):
    public = save(tmp_path / "public.csv", [HEADER, *ROWS])
    private = save(tmp_path / "t.csv", [HEADER, *with_column(customers(seed=1), 1, lambda age: age + 50)])
    inputs = load_inputs(Source([private], Roles(label="y"), public=public), PRIVATE)
    assert inputs.schema.columns["job"].values == ("café", "management", "tech, senior")
    assert inputs.schema.columns["age"].mean == inputs.free.columns["age"].centre
    assert inputs.schema.columns["age"].mean == pytest.approx(np.mean([row[1] for row in ROWS]), 0.01)
    assert Schema.from_dict(inputs.schema.to_dict()) == inputs.schema


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('age = "number"', 'age = "numbr"'), "'age'.*numbr"),
        (('age = "number"', 'age = { kind = "number", range = [2, 1] }'), "low < high"),
        (('age = "number"', 'age = { kind = "number", mean = 1 }'), "deviation"),
        (('age = "number"', 'age = { kind = "number", values = ["a"] }'), "for a category"),
        (("age =", "Y ="), "named twice"),
        (("[columns]", 'lable = "y"\n[columns]'), "lable"),
        (('"no",', ""), "two or more"),
        (("[columns]", "[columns"), "schema.toml cannot be used"),
    ],
)
def test_a_bad_schema_is_refused_with_the_cause(change, message, tmp_path):
    (tmp_path / "schema.toml").write_text(tomli_w.dumps(SCHEMA.to_dict()).replace(*change))
    with pytest.raises(DataError, match=message):
        describe(tmp_path, [HEADER, *ROWS], schema=tmp_path / "schema.toml")


def test_without_privacy_every_row_has_a_say_and_a_repeating_identifier_is_the_person(tmp_path):
    rows = [[row[0] // 3, row[0] % 4, *row[1:]] for row in [*ROWS, [61, 30, "café", 1.5, "rare"]]]
    path = save(tmp_path / "t.csv", [["Patient", "shop_id", *HEADER[1:]], *rows])
    schema = draft(path, Roles(label="y"), private=False).schema
    classes = ColumnSchema("category", values=("no", "rare", "yes"))
    assert (schema.person, schema.columns) == (
        "Patient",
        {"shop_id": CATEGORY, **SCHEMA.columns, "y": classes},
    )
    assert np.bincount(read_rows(path, schema).persons).tolist() == [2, *[3] * 19, 2]
    assert draft(path, Roles(label="age"), private=False).schema.columns["age"] == NUMBER
