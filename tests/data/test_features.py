"""Which columns are used, how they become features, and how rows are split."""

import numpy as np
import pytest

from hushgrad.data.preprocess import preprocessor
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.errors import DataError
from support.tables import HEADER, assert_same_rows, customers, load, save, with_column

ROWS = customers(200)


@pytest.fixture
def with_extra(tmp_path):
    def load_with(values, name="extra", **options):
        rows = [[value, *row] for value, row in zip(values, ROWS, strict=True)]
        return load(save(tmp_path / "t.csv", [[name, *HEADER], *rows]), **options)

    return load_with


def test_notes_say_how_each_column_was_used(with_extra):
    notes = with_extra([f"remark {index}" for index in range(200)]).notes
    assert "Numbers: 'age', 'balance'." in notes
    assert "Categories: 'job'." in notes
    assert "Dropped (an identifier): 'id'." in notes
    assert "Dropped (free text or an identifier): 'extra'." in notes


def test_features_hold_the_rows_own_values_beside_their_labels(with_extra):
    dataset = with_extra([row[4] for row in ROWS])
    np.testing.assert_array_equal(dataset.train.features[:, 1] > 0, dataset.train.labels == 1)
    age = dataset.preprocessor.columns[1]
    ages = (
        np.concatenate([dataset.train.features[:, 2], dataset.test.features[:, 2]]) * age.scale + age.centre
    )
    np.testing.assert_allclose(np.sort(ages), sorted(row[1] for row in ROWS), atol=1e-4)
    np.testing.assert_allclose(dataset.train.features.mean(axis=0), 0, atol=0.03)


@pytest.mark.parametrize("outlier", [1e12, -1e300, 1.7e308])
def test_an_outlier_does_not_flatten_its_column(outlier, with_extra):
    dataset = with_extra([outlier, *np.random.default_rng(0).normal(size=199)])
    column = np.concatenate([dataset.train.features[:, 0], dataset.test.features[:, 0]])
    assert abs(column).max() == 5
    assert 0.9 < column.std() < 1.3


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
def test_an_infinite_number_is_missing(cell, with_extra):
    values = np.random.default_rng(0).normal(size=199)
    assert_same_rows(with_extra([cell, *values]), with_extra(["", *values]))


def test_a_rare_flag_is_kept(with_extra):
    assert np.ptp(with_extra([1] * 2 + [0] * 198).train.features[:, 0]) > 4


@pytest.mark.parametrize("mark", ["?", "NA", "n/a", "NULL", "nan", "-", "None", "#DIV/0!", "-999"])
def test_missing_marks_read_like_empty_cells(mark, with_extra):
    def column(gap):
        return [gap if index % 10 == 0 else index % 17 for index in range(200)]

    expected = with_extra(column(""))
    assert_same_rows(with_extra(column(mark), reading={"missing": ("-999",)}), expected)
    gaps = expected.train.features[:, 1] > 0
    assert gaps.any()
    assert not expected.train.features[gaps, 0].any()


def test_text_among_numbers_is_refused_until_an_option_settles_it(with_extra):
    values = [*range(0, 597, 3), "about 7"]
    with pytest.raises(DataError, match=r"line 201: 'about 7'.*`missing.*`number`, `category` or `drop"):
        with_extra(values)
    assert isinstance(with_extra(values, numbers=("extra",)).preprocessor.columns[0], NumberColumn)
    assert with_extra(values, categories=("EXTRA",)).preprocessor.columns[0].width == 160
    assert with_extra(values, drop=("1",)).preprocessor.columns[0].name == "age"


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("doors", ["2", "3", "4", "5more"] * 50, CategoryColumn),
        ("store_id", [11, 12] * 100, CategoryColumn),
        ("paid", list(range(0, 2000, 10)), NumberColumn),
        ("customerId", list(range(0, 2000, 10)), None),
        ("n", np.random.default_rng(0).permutation(200), None),
    ],
)
def test_the_kind_of_a_column(name, values, kind, with_extra):
    kinds = {column.name: type(column) for column in with_extra(values, name).preprocessor.columns}
    assert kinds.get(name) is kind


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["+", "-"], ("+", "-")),
        (["10", "9.0", "9", "2"], ("2", "9", "10")),
        ([">50K", ">50K", ">50k.", "None"], (">50K", "None")),
    ],
)
def test_classes(values, classes, with_extra):
    assert with_extra(values * (200 // len(values)), label="extra").classes == classes


def test_rare_classes_stay_in_training_and_unlabelled_rows_are_counted(with_extra):
    dataset = with_extra(["a"] * 190 + ["b"] + ["c"] * 2 + ["?"] * 7, label="extra")
    assert np.bincount(dataset.train.labels).tolist() == [152, 1, 1]
    assert np.bincount(dataset.test.labels).tolist() == [38, 0, 1]
    assert any("no label that fits: 7" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("label", "message"), [("balance", "cannot be classes"), ("extra", "only the class 'a'")]
)
def test_a_label_that_is_not_a_set_of_classes_is_refused(label, message, with_extra):
    with pytest.raises(DataError, match=message):
        with_extra(["a"] * 200, label=label, categories=(label,))


def test_sites_follow_their_rows_and_are_not_features(with_extra):
    sites = [["NA", " na "][index % 2] if row[4] == "yes" else "" for index, row in enumerate(ROWS)]
    dataset = with_extra(sites, site="extra")
    assert dataset.data.names == ("(no site)", "NA")
    np.testing.assert_array_equal(dataset.train.clients, dataset.train.labels)
    assert dataset.preprocessor.width == 5


def test_one_column_cannot_have_two_roles(with_extra):
    with pytest.raises(ValueError, match="both `label` and `site"):
        with_extra(range(200), site="last")


def test_the_seed_decides_the_split_and_test_rows_do_not_reach_the_scaling(tmp_path):
    path = save(tmp_path / "t.csv", [HEADER, *ROWS])
    first = load(path)
    assert_same_rows(load(path), first)
    assert not np.array_equal(load(path, seed=1).test.features, first.test.features)
    by_row = load(path, site="id")
    tested = {int(by_row.data.names[site]) for site in by_row.test.clients}
    rows = [with_column([row], 1, lambda age: age + 7)[0] if row[0] in tested else row for row in ROWS]
    assert load(save(path, [HEADER, *rows])).preprocessor == first.preprocessor


def test_features_are_the_same_in_blocks_of_any_size(with_extra, monkeypatch):
    values = [index % 7 or "" for index in range(200)]
    whole = with_extra(values)
    monkeypatch.setattr(preprocessor, "_ROWS_AT_ONCE", 7)
    assert_same_rows(with_extra(values), whole)


@pytest.mark.parametrize("count", [2, 100, 101, 102, 555])
def test_statistics_ignore_the_outer_hundredths(count):
    values = np.random.default_rng(count).standard_cauchy(count)
    low, high = np.quantile(values, 0.01, method="higher"), np.quantile(values, 0.99, method="lower")
    clipped = values.clip(low, high) if low < high else values
    column = NumberColumn.fit("x", np.append(values, np.nan))
    assert (column.centre, column.scale, column.missing_share) == (
        clipped.mean(),
        clipped.std(),
        1 / (count + 1),
    )


def test_too_many_features_are_refused(with_extra, monkeypatch):
    monkeypatch.setattr(preprocessor, "MAX_FEATURE_VALUES", 500)
    with pytest.raises(DataError, match="limit of 500"):
        with_extra(range(200))


@pytest.mark.parametrize(
    ("write", "roles"),
    [
        (lambda x: "<0.12" if x == 0.12 else "> 20" if x == 20 else x, {}),
        ("{} kg".format, {}),
        (lambda x: f"{x}mmol/L" if x > 15 else x, {}),
        (lambda x: f"{x} KG" if x == 20 else x, {"numbers": ("extra",)}),
    ],
)
def test_limits_and_units_read_as_numbers(write, roles, with_extra):
    values = np.random.default_rng(0).normal(8, 8, 200).round(2).clip(0.12, 20).tolist()
    assert_same_rows(with_extra(map(write, values), **roles), with_extra(values))


@pytest.mark.parametrize(
    ("values", "message"),
    [(["98 kg", "216 lb"], "different units"), (["12%", "30"], "different units"), (["a", "b"], "no number")],
)
def test_numbers_that_cannot_be_read_in_one_way_are_refused(values, message, with_extra):
    with pytest.raises(DataError, match=f"'extra'.*{message}"):
        with_extra(values * 100, numbers=("extra",))


@pytest.mark.parametrize(
    ("values", "count"),
    [
        (["AA", "Aa", "aa", "aa"], 3),
        (["A/A", "A/a", "a/a", "B/b"], 4),
        (["A", "a"], 2),
        (["NO", "No", "no", "yes"], 2),
        (["II", "ii", "I", "i"], 2),
        (["<30", "30", ">30", ">60"], 4),
    ],
)
def test_categories_stay_apart_where_case_or_a_sign_has_a_meaning(values, count, with_extra):
    column = values * (200 // len(values))
    dataset = with_extra(column)
    assert dataset.preprocessor.columns[0].width == count
    assert len(np.unique(dataset.train.features[:, :count], axis=0)) == count
    assert len(with_extra(column, label="extra").classes) == count


def test_naming_the_person_changes_no_feature_and_no_refusal(with_extra):
    values = [index % 17 if index % 10 else "?" for index in range(200)]
    plain, named = with_extra(values), with_extra(values, person="id")
    assert plain.preprocessor == named.preprocessor
    assert plain.preprocessor.columns[0].width == 2
    assert_same_rows(named, plain)
    for person in (None, "id"):
        with pytest.raises(DataError, match="line 2: 'old' is not a number"):
            with_extra(["old", *values[1:]], person=person)
        assert (
            with_extra(["old", *values[1:]], person=person, numbers=("extra",)).train.features.shape[1] == 7
        )
