"""A recipe from sums alone: each person's part is bounded, and the result is near the true statistics."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from hushgrad.data.schema.schema import Description, Feature
from hushgrad.data.schema.draft import draft
from hushgrad.analyses.column_statistics.moments import Moments, declared_recipe
from hushgrad.data.preprocess.new_rows import read_new_rows
from hushgrad.data.options import Reading, Roles
from hushgrad.analyses.column_statistics.ranges import first_stage
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.data.reading import read_site
from hushgrad.analyses.prediction.targets import TimeTarget
from hushgrad.errors import DataError
from support.tables import exact_recipe, save

COUNT = 4000
RANDOM = np.random.default_rng(0)
NUMBERS = {
    "age": RANDOM.normal(55, 9, COUNT),
    "debt": RANDOM.normal(-2e6, 1e5, COUNT),
    "tiny": RANDOM.normal(0, 1e-6, COUNT),
    "flag": (RANDOM.random(COUNT) < 0.1) * 1.0,
    "gappy": np.where(RANDOM.random(COUNT) < 0.4, np.nan, RANDOM.exponential(100, COUNT)),
}
JOBS = RANDOM.choice(["baker", "nurse", "pilot"], COUNT, p=[0.6, 0.3, 0.1])
LABELS = RANDOM.choice(["no", "yes"], COUNT, p=[0.8, 0.2])
COLUMNS = dict.fromkeys(NUMBERS, Feature("number")) | {"job": Feature("category")}
DESCRIPTION = Description(label="y", classes=("no", "yes"), columns=COLUMNS)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rows = zip(*(values.tolist() for values in NUMBERS.values()), JOBS, LABELS, strict=True)
    return save(tmp_path_factory.mktemp("stages") / "t.csv", [[*COLUMNS, "y"], *rows])


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 0.07), (10, 0.3)])
def test_sums_give_the_columns_scales_and_shares(noise, tolerance, path):
    rows, stage, random = read_site(path, DESCRIPTION), first_stage(DESCRIPTION), np.random.default_rng(1)
    for _ in range(2):
        total = stage.total(rows) + random.normal(0, noise, stage.size)
        last, stage = stage, stage.next(total, noise)
    *numbers, job = stage.columns
    for column, values in zip(numbers, NUMBERS.values(), strict=True):
        assert column.centre == pytest.approx(np.nanmean(values), abs=tolerance * np.nanstd(values))
        assert column.scale == pytest.approx(np.nanstd(values), rel=tolerance)
        assert column.missing_share == pytest.approx(np.isnan(values).mean(), abs=0.02)
    assert sorted(job.shares)[-3:] == pytest.approx([0.1, 0.3, 0.6], abs=0.03)
    assert job.width <= 3 + noise / 2
    assert stage.class_shares == pytest.approx([0.8, 0.2], abs=0.03)
    assert last.people(total) == pytest.approx(COUNT, abs=5 * noise + 1e-6)


def test_a_saved_recipe_holds_no_cell_and_reads_new_rows_alike(path):
    rows = read_site(path, DESCRIPTION)
    recipe = exact_recipe(DESCRIPTION, rows)
    saved = json.dumps(asdict(recipe))
    assert not any(job in saved for job in set(JOBS))
    # The first two bytes of the SHA-256 of "baker", "nurse" and "pilot", modulo 1,024.
    assert recipe.columns[-1].buckets == [30, 780, 942]
    new = read_new_rows(path, Recipe.from_dict(json.loads(saved)), Reading())
    np.testing.assert_array_equal(new.features, rows.features(recipe))


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(), st.sampled_from(["u", "v", ""])), max_size=9))
def test_a_person_moves_a_sum_by_their_own_bounded_vector(tmp_path_factory, cells):
    columns = {
        "x": Feature("number"),
        "hashed": Feature("category"),
        "listed": Feature("category", values=("u",)),
    }
    description = Description(label="y", task="number", person="who", columns=columns)
    table = [[who, x, job, job, 3] for who, x, job in [("d", 1.0, "u"), *cells]]
    path = save(tmp_path_factory.getbasetemp() / "people.csv", [["who", *columns, "y"], *table])
    rows = read_site(path, description, Reading(decimal="."))
    for stage in (first_stage(description), Moments(description, {"x": (-1, 4), "y": (0, 8)})):
        vectors = np.concatenate(list(stage.batches(rows)))
        assert np.linalg.norm(vectors, axis=1).max() <= stage.norm + 1e-12
        for person, vector in enumerate(vectors):
            others = rows.of_people(np.arange(len(vectors)) != person)
            np.testing.assert_allclose(stage.total(rows) - stage.total(others), vector, atol=1e-12)


def test_batches_cover_every_person_once(path):
    rows, stage = read_site(path, DESCRIPTION), Moments(DESCRIPTION, dict.fromkeys(NUMBERS, (0, 9)))
    batches = list(stage.batches(rows))
    assert len(batches) > 1
    np.testing.assert_allclose(sum(batch.sum(axis=0) for batch in batches), stage.total(rows))


def test_what_is_declared_is_not_estimated(path):
    columns = {
        "age": Feature("number", (20, 80)),
        "debt": Feature("number", mean=5, deviation=2),
        "job": Feature("category", values=("Nurse", "baker")),
    }
    description = replace(DESCRIPTION, columns=columns)
    assert first_stage(description).widths == [1, 2, 2, 3]
    age, debt, job = exact_recipe(description, read_site(path, description)).columns
    assert (age.centre, debt.centre, *job.shares) == pytest.approx((55, 5, 0.3, 0.6), rel=0.06)
    age, debt, job = declared_recipe(description).columns
    assert (age.centre, age.scale, debt.scale, *job.shares) == (50, 60 / 12**0.5, 2, 0.5, 0.5)
    with pytest.raises(DataError, match="'age' has no declared"):
        declared_recipe(DESCRIPTION)


def test_noise_alone_gives_finite_features(path):
    stage, random = first_stage(DESCRIPTION), np.random.default_rng(2)
    for _ in range(2):
        stage = stage.next(random.normal(0, 1e4, stage.size), 1e4)
    assert np.isfinite(read_site(path, DESCRIPTION).features(stage)).all()


def test_a_label_of_many_numbers_is_a_number(path):
    description, _ = draft(path, Roles(label="age"))
    rows = read_site(path, description)
    recipe = exact_recipe(description, rows)
    labels = rows.labels(recipe)
    assert (recipe.outputs, labels.mean(), labels.std()) == pytest.approx((1, 0, 1), abs=0.02)
    np.testing.assert_allclose(recipe.number.decode(labels), NUMBERS["age"], rtol=1e-5)
    assert draft(path, Roles(label="flag"))[0].classes == ("0", "1")
    assert draft(path, Roles(label="flag", numbers=("flag",)))[0].task == "number"


def test_a_label_with_an_event_is_a_time(tmp_path):
    rows = [["x", "days", "end"], *([at % 7, at, ["Dead", "well"][at % 2]] for at in range(-1, 100))]
    description, _ = draft(save(tmp_path / "t.csv", rows), Roles(label="days", event="end"))
    site = read_site(tmp_path / "t.csv", description)
    recipe = exact_recipe(description, site)
    assert (description.classes, len(site), recipe.outputs) == (("well", "Dead"), 100, 10)
    assert site.labels(recipe)[:, 1].tolist() == [1, 0] * 50
    assert Recipe.from_dict(json.loads(json.dumps(asdict(recipe)))) == recipe
    with pytest.raises(DataError, match="first the value for censored"):
        draft(
            save(tmp_path / "t.csv", [rows[0], *([*row[:2], row[1] % 2 + 1] for row in rows[1:])]),
            Roles(label="days", event="end"),
        )


def test_times_become_intervals_survived():
    times, events = np.array([0, 10, 11, 25, 4, 6, 14, 25.0]), np.repeat([True, False], 4)
    encoded = TimeTarget("end", [10, 20]).encode(times, events)
    assert encoded.tolist() == [[0, 1], [0, 1], [1, 1], [2, 0], [0, 0], [1, 0], [1, 0], [2, 0]]
