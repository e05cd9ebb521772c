"""Under a private method, nothing but a row's own features and label may depend on that row."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.errors import DataError
from support.tables import HEADER, customers, load, save

ROWS = customers()
SCHEMA = """
classes = ["no", "yes"]
[numbers]
AGE = [18, 90]
balance = { mean = 500, deviation = 3000 }
[categories]
job = ["Management", "café"]
"""
CELLS = st.sampled_from(["", "?", "secret", "1e99", "0,5", "2.5", "2024-01-01", "YES", "no", "-7"])


def load_private(folder, rows, schema=None):
    """With the row's id as its person, the inputs show which rows went where."""
    if schema:
        (folder / "schema.toml").write_text(schema, encoding="utf-8")
    path = save(folder / "t.csv", [HEADER, *rows])
    return load(path, person="id", private=True, schema=schema and folder / "schema.toml")


def places(dataset, without):
    """Each person's side, client and cells."""
    return {
        person: (
            tested,
            client,
            str([cells[at] for cells in (side.rows.numbers | side.rows.categories).values()]),
        )
        for tested, side in enumerate((dataset.train, dataset.test))
        for at, (person, client) in enumerate(zip(side.rows.people, side.clients, strict=True))
        if int(person) not in without
    }


@pytest.mark.parametrize("schema", [None, SCHEMA, 'classes = ["no", "yes"]', "[numbers]\nage = [18, 90]"])
@settings(max_examples=15)
@given(cells=st.lists(CELLS, min_size=4, max_size=4), changed=st.sets(st.integers(1, 120), max_size=2))
def test_changing_private_rows_changes_nothing_else(schema, cells, changed, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    before = load_private(folder, ROWS, schema)
    after = load_private(folder, [[row[0], *cells] if row[0] in changed else row for row in ROWS], schema)
    for field in ("schema", "free", "reading", "notes"):
        assert getattr(after, field) == getattr(before, field)
    assert places(after, changed) == places(before, changed)
    assert abs(after.train.features).max() <= 5


def test_a_rare_class_is_left_out_until_it_is_declared(tmp_path):
    rows = [[*row[:4], "rare"] if row[0] <= 2 else row for row in ROWS]
    dataset = load_private(tmp_path, rows)
    assert len(dataset.data.rows) == 118
    assert "Rows left out for having no label that fits: 2." in dataset.private_notes
    declared = load_private(tmp_path, rows, 'classes = ["no", "yes", "rare"]')
    assert declared.data.rows.levels("y", declared.classes)[:2].tolist() == [2, 2]


def test_a_schema_gives_the_declared_features(tmp_path):
    dataset = load_private(tmp_path, ROWS, SCHEMA)
    jobs = {"management": [0.5, -0.5], "café": [-0.5, 0.5], "tech, senior": [0, 0]}
    expected = [
        [(age - 54) / (72 / 12**0.5), (balance - 500) / 3000, *jobs[job]] for _, age, job, balance, _ in ROWS
    ]
    preprocessor = Preprocessor.of(dataset.schema, dataset.free, ["age", "balance", "job"])
    np.testing.assert_allclose(preprocessor.features(dataset.data.rows), expected, atol=1e-6)
    assert any("declared schema" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("classes = [", "cannot be used"),
        ("[numbers]", "'classes' needs a list"),
        ("classes = [0, 0]", "different values"),
        ("classes = [0, 1]\n[number]", "'number'"),
        ("classes = [0, 1]\n[numbers]\nage = [2, 1]", "low < high"),
        ("classes = [0, 1]\n[numbers]\nage = { mean = nan, deviation = 1 }", "finite"),
        ("classes = [0, 1]\n[numbers]\nheight = [1, 2]", "'height' is not in the table"),
    ],
)
def test_a_bad_schema_is_refused_with_the_cause(schema, message, tmp_path):
    with pytest.raises(DataError, match=message):
        load_private(tmp_path, ROWS, schema)


def test_rows_that_are_not_private_must_fit_their_schema(tmp_path):
    (tmp_path / "schema.toml").write_text(SCHEMA, encoding="utf-8")
    for row, message in (([0, 30, "café", 1, "maybe"], "'maybe'"), ([0, "old", "café", 1, "no"], "'old'")):
        with pytest.raises(DataError, match=f"line 2: .*{message}"):
            load(save(tmp_path / "t.csv", [HEADER, row, *ROWS]), schema=tmp_path / "schema.toml")
