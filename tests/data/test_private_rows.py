"""Under a private method, nothing but a row's own features and label may depend on that row."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushgrad.data.dataset import UNKNOWN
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
    """With the row's id as its site, the data set shows which rows went where."""
    if schema:
        (folder / "schema.toml").write_text(schema, encoding="utf-8")
    path = save(folder / "t.csv", [HEADER, *rows])
    return load(path, site="id", private=True, schema=schema and folder / "schema.toml")


def ids(dataset, rows):
    return [int(dataset.site_names[site]) for site in rows.sites]


@pytest.mark.parametrize("schema", [None, SCHEMA, 'classes = ["no", "yes"]', "[numbers]\nage = [18, 90]"])
@settings(max_examples=25)
@given(cells=st.lists(CELLS, min_size=4, max_size=4), every=st.sampled_from([1, 2, 50]))
def test_changing_private_rows_changes_nothing_else(schema, cells, every, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    before = load_private(folder, ROWS, schema)
    changed = set(ids(before, before.train)[::every])
    after = load_private(folder, [[row[0], *cells] if row[0] in changed else row for row in ROWS], schema)
    assert (after.recipe, after.notes) == (before.recipe, before.notes)
    assert ids(after, after.train) == ids(before, before.train)
    others = ~np.isin(ids(before, before.train), list(changed))
    np.testing.assert_array_equal(after.train.features[others], before.train.features[others])
    np.testing.assert_array_equal(after.test.features, before.test.features)
    assert abs(after.train.features).max() <= 5


def test_the_public_slice_is_neither_trained_nor_tested_on_and_is_announced(tmp_path):
    dataset = load_private(tmp_path, ROWS)
    parts = [ids(dataset, rows) for rows in (dataset.train, dataset.test, dataset.public)]
    assert sorted(sum(parts, [])) == list(range(1, 121))  # noqa: RUF017
    assert list(map(len, parts)) == [72, 24, 24]
    assert dataset.recipe.columns[0].centre == pytest.approx(
        np.mean([ROWS[at - 1][1] for at in parts[2]]), 0.02
    )
    assert any("24 more rows, set aside as public" in note for note in dataset.notes)


def test_a_class_outside_the_slice_is_unknown_until_it_is_declared(tmp_path):
    before = load_private(tmp_path, ROWS)
    rare = {ids(before, before.train)[0], ids(before, before.test)[0]}
    rows = [[*row[:4], "rare"] if row[0] in rare else row for row in ROWS]
    dataset = load_private(tmp_path, rows)
    assert dataset.train.labels[0] == dataset.test.labels[0] == UNKNOWN
    assert any("not listed: 1" in note and "`schema" in note for note in dataset.notes)
    assert load_private(tmp_path, rows, 'classes = ["no", "yes", "rare"]').train.labels[0] == 2


def test_a_schema_gives_the_declared_features_and_takes_no_slice(tmp_path):
    dataset = load_private(tmp_path, ROWS, SCHEMA)
    jobs = {"management": [0.5, -0.5], "café": [-0.5, 0.5], "tech, senior": [0, 0]}
    expected = [
        [(age - 54) / (72 / 12**0.5), (balance - 500) / 3000, *jobs[job]]
        for _, age, job, balance, _ in (ROWS[at - 1] for at in ids(dataset, dataset.train))
    ]
    np.testing.assert_allclose(dataset.train.features, expected, atol=1e-6)
    assert (len(dataset.train), len(dataset.public)) == (96, 0)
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
        ("classes = [0, 1]\n[numbers]\nheight = [1, 2]", "no column 'height'"),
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
