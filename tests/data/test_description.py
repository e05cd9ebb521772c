"""A description hinges on no one person, and by it each row's features depend on that row alone."""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushgrad.data.options import Reading, Roles
from hushgrad.data.reading import read_site
from hushgrad.data.schema.draft import draft, with_public_values
from hushgrad.data.schema.schema import Description, Feature
from hushgrad.errors import DataError
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.settings import Settings
from support.tables import HEADER, customers, exact_recipe, save, with_column

ROWS = customers(60)
DESCRIPTION = Description(
    label="y",
    classes=("no", "yes"),
    columns={"age": Feature("number"), "job": Feature("category"), "balance": Feature("number")},
)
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


def test_a_draft_is_short_and_holds_no_value_but_the_classes(tmp_path):
    rows = [[f"note {row[0]}", f"2024-01-{row[0] % 28 + 1:02}", *row] for row in ROWS]
    description, notes = draft(save(tmp_path / "t.csv", [["note", "day", *HEADER], *rows]), Roles(label="Y"))
    assert "".join(description.to_toml().split()) == (
        'label="y"classes=["no","yes",][columns]age="number"job="category"balance="number"'
    )
    assert [note.split()[-1] for note in notes] == ["'note'.", "'day'.", "'id'."]


@settings(max_examples=40)
@given(cells=st.lists(CELLS, min_size=4, max_size=4), at=st.sampled_from([0, 30, 60]))
def test_one_more_person_changes_neither_the_description_nor_another_row(cells, at, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    rows = with_column(ROWS, 3, lambda balance: f"{1 + abs(balance) / 1000:.3f}")
    before = read_site(save(folder / "t.csv", [HEADER, *rows]), DESCRIPTION)
    rows.insert(at, ["new", *cells])
    assert describe(folder, [HEADER, *rows], label="last") == DESCRIPTION
    after = read_site(folder / "t.csv", DESCRIPTION)
    others = after.of_people(after.people.is_in(before.people.to_list()).to_numpy())
    recipe = exact_recipe(DESCRIPTION, before)
    np.testing.assert_array_equal(others.features(recipe), before.features(recipe))
    np.testing.assert_array_equal(others.classes, before.classes)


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
            answers.append(describe(tmp_path, [HEADER, *filled]).to_toml())
        except DataError:
            answers.append(None)
    assert len(set(answers) - {None}) > 1
    assert all(None in pair or pair[0] == pair[1] for pair in pairwise(answers))


def test_a_row_of_words_is_never_taken_for_the_header(tmp_path):
    rows = [["withheld", "HIV positive", "yes"], *([row[1], row[3], row[4]] for row in ROWS)]
    description = describe(tmp_path, [["age", "count", "y"], *rows], label="last")
    assert description.names == ["age", "count", "y"]
    with pytest.raises(DataError, match="no column names"):
        describe(tmp_path, rows, label="last")
    assert describe(tmp_path, rows, Reading(no_header=True), label="last").column_count == 3


def test_one_person_s_many_rows_are_one_vote(tmp_path):
    rows = [HEADER, *ROWS, *[["p", "word", "café", 1, "rare"]] * 99]
    assert describe(tmp_path, rows, person="id").classes == ("no", "yes")
    with pytest.raises(DataError, match=r"repeat in 'id'.*`person`"):
        describe(tmp_path, rows)
    with pytest.raises(DataError, match="repeat in 'id'"):
        read_site(tmp_path / "t.csv", DESCRIPTION)
    assert describe(tmp_path, rows, rows_are_people=True).classes == ("no", "rare", "yes")


def test_files_saved_in_other_ways_give_the_same_people_and_features(tmp_path):
    rows = with_column(ROWS, 3, lambda balance: f"{abs(balance) / 1000:.3f}")
    clean = read_site(save(tmp_path / "a.csv", [HEADER, *rows]), DESCRIPTION)
    rows = with_column(with_column(rows, 1, float), 3, lambda text: text.replace(".", ","))
    rows = [[str(cell).upper() for cell in row[::-1]] for row in [HEADER, *rows]]
    rows = [["Our patients"], *rows, ["Total", 1, "", 2, ""], ["Source: the ward"]]
    other = read_site(save(tmp_path / "b.csv", rows, delimiter=";"), DESCRIPTION)
    recipe = exact_recipe(DESCRIPTION, clean)
    np.testing.assert_array_equal(other.features(recipe), clean.features(recipe))
    assert (other.people.to_list(), other.classes.tolist()) == (
        clean.people.to_list(),
        clean.classes.tolist(),
    )


def test_a_cell_that_does_not_fit_is_missing(tmp_path):
    rows = [HEADER, [1, "old", "a", "5%", "no"], [2, "3", "a", "<4", "YES"], [3, 3, "a", 4, "maybe"]]
    site = read_site(save(tmp_path / "t.csv", rows), DESCRIPTION)
    np.testing.assert_array_equal([site.numbers["age"], site.numbers["balance"]], [[np.nan, 3], [np.nan, 4]])
    assert site.classes.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row[:1] + row[2:] for row in [HEADER, *ROWS]], "lacks the described columns 'age'"),
        ([HEADER, *with_column(ROWS, 1, "{}%".format)], "'age' should hold numbers"),
        ([HEADER, *with_column(ROWS, 4, "{}!".format)], "'y' should hold the classes"),
        ([HEADER, *([row[0], 1, "a", f"1,{row[0]:03}", "no"] for row in ROWS)], "`decimal"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(rows, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_site(save(tmp_path / "t.csv", rows), DESCRIPTION)


def test_a_schema_for_a_label_of_numbers_needs_no_classes(tmp_path):
    (tmp_path / "schema.toml").write_text("[numbers]\nage = [18, 90]")
    roles = Roles(label="balance", schema=tmp_path / "schema.toml")
    description, _ = draft(save(tmp_path / "t.csv", [HEADER, *ROWS]), roles)
    assert (description.task, description.columns) == ("number", {"age": Feature("number", (18, 90))})


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="pipes have no names here")
def test_a_table_that_is_described_and_then_read_can_be_a_pipe(tmp_path):
    reading_end, writing_end = os.pipe()
    with os.fdopen(writing_end, "wb") as pipe:
        pipe.write(save(tmp_path / "t.csv", [HEADER, *ROWS]).read_bytes())
    with os.fdopen(reading_end, "rb"):
        source = Source([Path(f"/dev/fd/{reading_end}")], Roles(label="balance", drop=("job",)))
        inputs = load_inputs(source, Settings())
    assert len(inputs.holding.train) + len(inputs.holding.test) == len(ROWS)
    assert sum("'job'" in note for note in inputs.notes) == 1


def test_a_schema_and_a_public_table_declare_values(tmp_path):
    schema = tmp_path / "schema.toml"
    schema.write_text('classes = ["yes", "no"]\n[numbers]\nAGE = [18, 90]\n[categories]\njob = ["a", "b"]')
    declared = describe(tmp_path, [HEADER, *ROWS], schema=schema)
    assert declared.columns == {
        "age": Feature("number", (18, 90)),
        "job": Feature("category", values=("a", "b")),
    }
    public = with_public_values(DESCRIPTION, read_site(tmp_path / "t.csv", DESCRIPTION))
    assert public.columns["job"].values == ("café", "management", "tech, senior")
    assert public.columns["age"].mean == pytest.approx(np.mean([row[1] for row in ROWS]), 0.01)
    assert [Description.from_toml(each.to_toml()) for each in (declared, public)] == [declared, public]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('age = "number"', 'age = "numbr"'), "column 'age'.*numbr"),
        (('age = "number"', 'age = { kind = "number", range = [2, 1] }'), "low < high"),
        (('age = "number"', 'age = { kind = "number", mean = 1 }'), "deviation"),
        (('age = "number"', 'age = { kind = "number", values = ["a"] }'), "for a category"),
        (("age =", "Y ="), "named twice"),
        (("label =", "lable ="), "lable"),
        (('"no",', ""), "two or more"),
        (("[columns]", "[columns"), "not TOML"),
    ],
)
def test_a_bad_description_is_refused_with_the_cause(change, message):
    with pytest.raises(DataError, match=message):
        Description.from_toml(DESCRIPTION.to_toml().replace(*change))


def test_without_privacy_every_row_has_a_say_and_a_repeating_identifier_is_the_person(tmp_path):
    rows = [[row[0] // 3, row[0] % 4, *row[1:]] for row in [*ROWS, [61, 30, "café", 1.5, "rare"]]]
    path = save(tmp_path / "t.csv", [["Patient", "shop_id", *HEADER[1:]], *rows])
    description, _ = draft(path, Roles(label="y"), private=False)
    assert (description.person, description.classes) == ("Patient", ("no", "rare", "yes"))
    assert description.columns == {"shop_id": Feature("category"), **DESCRIPTION.columns}
    assert np.diff(read_site(path, description).bounds).tolist() == [2, *[3] * 19, 2]
    assert draft(path, Roles(label="age"), private=False)[0].task == "number"
