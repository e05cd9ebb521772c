"""New rows get the features that they had in training, or a refusal that names the column."""

import json

import numpy as np
import pytest

from hushgrad.data.options import Reading
from hushgrad.data.preprocess.columns import CategoryColumn, indices_in
from hushgrad.data.preprocess.new_rows import read_new_rows
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.errors import DataError
from support.tables import load, save

AMOUNTS = [1000 + 37 * index for index in range(60)]


def table(values, labels=("no", "yes")):
    return [["row", "x", "y"], *([f"r{at:02}", value, labels[at % 2]] for at, value in enumerate(values))]


def train(path, **settings):
    """The preprocessor as a model file gives it back, and each row's features in the order of the file."""
    dataset = load(path, drop=("row",), **settings)
    saved = json.dumps(dataset.preprocessor.to_dict() | {"label": "y", "classes": dataset.classes})
    return Preprocessor.from_dict(json.loads(saved)), dataset.preprocessor.features(dataset.data.rows)


def features_of(path, preprocessor):
    return preprocessor.features(read_new_rows(path, preprocessor, Reading()).rows)


@pytest.mark.parametrize(
    ("values", "dialect", "settings"),
    [
        ([7, *(f"{x / 1000:.3f}" for x in AMOUNTS)], {}, {"reading": {"decimal": ","}}),
        (["0.5", *(f"{x / 1000:.3f}" for x in AMOUNTS)], {}, {"reading": {"decimal": ","}}),
        ([999, "999.0", *range(0, 90, 3)], {}, {"reading": {"missing": ("999",)}}),
        (["old", *AMOUNTS], {}, {"numbers": ("x",)}),
        (["café", "tea"] * 9, {"encoding": "cp1252"}, {"reading": {"encoding": "cp1252"}}),
        (AMOUNTS, {"delimiter": ":"}, {"reading": {"separator": ":"}}),
    ],
)
def test_the_model_remembers_how_its_table_was_read(values, dialect, settings, tmp_path):
    path = save(tmp_path / "t.csv", table(values), **dialect)
    preprocessor, expected = train(path, **settings)
    np.testing.assert_array_equal(features_of(path, preprocessor), expected)


def test_noisy_shares_that_add_up_to_more_than_all_refuse_no_known_category(tmp_path):
    preprocessor = Preprocessor(columns=(CategoryColumn("x", [0.6, 0.6, 0.6], ["a", "b", "c"]),))
    assert features_of(save(tmp_path / "t.csv", table("abc" * 9)), preprocessor).shape == (27, 3)
    with pytest.raises(DataError, match="does not know in 67%"):
        features_of(save(tmp_path / "t.csv", table("aef" * 9)), preprocessor)


def test_a_new_file_may_be_saved_in_another_way(tmp_path):
    values = [f"{x / 1000:.3f}" for x in [500, *AMOUNTS]]
    path = save(tmp_path / "t.csv", table(x.replace(".", ",") for x in values), "utf-16", delimiter=":")
    preprocessor, expected = train(path, reading={"decimal": ",", "encoding": "utf-16", "separator": ":"})
    np.testing.assert_array_equal(features_of(save(path, table(values)), preprocessor), expected)


def test_one_ambiguous_row_is_read_with_the_mark_of_training(tmp_path):
    values = ["0,5", *(f"{x:,}" for x in AMOUNTS)]
    preprocessor, expected = train(save(tmp_path / "t.csv", table(values), delimiter=";"))
    new = save(tmp_path / "new.csv", table(values[2:3]), delimiter=";")
    np.testing.assert_array_equal(features_of(new, preprocessor), expected[2:3])


@pytest.mark.parametrize(
    ("trained", "new", "roles"),
    [
        (["True", "False"], [1, 0], {}),
        ([1, 0], ["TRUE", "false"], {"categories": ("x",)}),
        (["01", "02", "A"], [1, "2.0", "a"], {}),
        ([1, 2, "A"], ["01", "002", "A"], {}),
        (["98 kg", "70kg"], [98, 70], {"numbers": ("x",)}),
    ],
)
def test_another_spelling_gives_the_same_features(trained, new, roles, tmp_path):
    preprocessor, expected = train(save(tmp_path / "t.csv", table(trained * 10)), **roles)
    np.testing.assert_array_equal(
        features_of(save(tmp_path / "t.csv", table(new * 10)), preprocessor), expected
    )


@pytest.mark.parametrize(
    ("trained", "new", "roles"),
    [
        (["12%", "30%"], [12, 30], {}),
        ([12, 30], ["12%", "30%"], {}),
        (["98 kg", "70 kg"], ["216 lb", 70], {"numbers": ("x",)}),
        ([1, 0], ["True", "False"], {}),
        ([1, 0], ["True", "False"], {"numbers": ("x",)}),
        (["male", "female"], ["M", "F"], {}),
    ],
)
def test_a_column_in_other_units_or_codes_is_refused(trained, new, roles, tmp_path):
    preprocessor, _ = train(save(tmp_path / "t.csv", table(trained * 10)), **roles)
    with pytest.raises(DataError, match="'x'"):
        features_of(save(tmp_path / "t.csv", table(new * 10)), preprocessor)


def test_labels_are_returned_if_the_table_has_them(tmp_path):
    preprocessor, _ = train(save(tmp_path / "t.csv", table(AMOUNTS, ("False", "True"))))
    path = save(tmp_path / "t.csv", table([5, 6], (0, 1)))
    rows = read_new_rows(path, preprocessor, Reading(), ["ROW"], "Y")
    assert indices_in(rows.labels.cells(), ("False", "True"), -1).tolist() == [0, 1]
    assert rows.kept["row"].to_list() == ["r00", "r01"]
    assert read_new_rows(path, preprocessor, Reading(), label="other").labels is None


def test_a_word_among_numbers_is_refused_unless_training_took_it_as_missing(tmp_path):
    path = save(tmp_path / "t.csv", table(AMOUNTS))
    new = save(tmp_path / "new.csv", table([5, "old"]))
    with pytest.raises(DataError, match="line 3: 'old'"):
        features_of(new, train(path)[0])
    rows = read_new_rows(new, preprocessor := train(path, numbers=("x",))[0], Reading())
    assert (preprocessor.features(rows.rows)[1, 0], rows.notes[0]) == (
        0,
        "Missing numbers in 'x': 1.",
    )
