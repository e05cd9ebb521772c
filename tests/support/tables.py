"""A small table whose label follows from its columns, and ways to save it."""

import csv

import numpy as np

from hushgrad.data.dataset import load_dataset
from hushgrad.data.options import Reading, Roles
from hushgrad.analyses.column_statistics.ranges import first_stage
from hushgrad.data.preprocess.preprocessor import Recipe

HEADER = ["id", "age", "job", "balance", "y"]


def customers(count=120, seed=0):
    random = np.random.default_rng(seed)
    ages, balances = random.integers(18, 90, count), random.normal(500, 3000, count).round(2)
    jobs = random.choice(["management", "tech, senior", "café"], count)
    labels = np.where(ages + balances / 500 > 55, "yes", "no")
    columns = (np.arange(1, count + 1), ages, jobs, balances, labels)
    return [list(row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def load(path, label="y", *, private=False, seed=0, reading=None, **roles):
    return load_dataset(
        path, Roles(label=label, **roles), Reading(**reading or {}), seed=seed, public_slice=private
    )


def with_column(rows, index, change):
    return [[*row[:index], change(row[index]), *row[index + 1 :]] for row in rows]


def assert_same_rows(got, expected):
    assert got.classes == expected.classes
    for part, other in ((got.train, expected.train), (got.test, expected.test)):
        np.testing.assert_allclose(part.features, other.features, atol=1e-6)
        np.testing.assert_array_equal(part.labels, other.labels)


def exact_recipe(description, rows):
    """The recipe that the stages give from sums with no noise."""
    stage = first_stage(description)
    while not isinstance(stage, Recipe):
        stage = stage.next(stage.total(rows), 0)
    return stage
