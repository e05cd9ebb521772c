"""A small table whose label follows from its columns, and ways to save it."""

import csv
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from hushgrad.data.options import Reading, Roles
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.reading import open_table, rows_of
from hushgrad.data.schema.draft import draft_tables, read_sample
from hushgrad.data.schema.schema_file import read_schema
from hushgrad.simulation.inputs import Source, classes_of, load_inputs
from hushgrad.simulation.settings import Settings

OPEN = Settings(methods=("plain",), clients=2)
PRIVATE = Settings(methods=("secure-dp", "plain"), epsilon=3.0, clients=2)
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
    """What `train` makes of a file. Each side has its `rows`, their `features`, `labels` and `clients`."""
    source = Source([path] if path else [], Roles(label=label, **roles), Reading(**reading or {}))
    inputs = load_inputs(source, replace(PRIVATE if private else OPEN, seed=seed))
    schema, data = inputs.schema, inputs.data
    features = [name for name in schema.columns if name not in (inputs.label, inputs.event)]
    preprocessor = Preprocessor.of(schema, inputs.exact, features, inputs.reading)

    def side(clients):
        rows = data.rows.take(np.sort(clients.order))
        return SimpleNamespace(
            rows=rows,
            features=preprocessor.features(rows),
            labels=classes_of(rows, schema, inputs.label, inputs.event),
            clients=np.repeat(np.arange(len(clients)), clients.sizes())[clients.order.argsort()],
        )

    classes, train, test = schema.columns[inputs.label].values, side(data.training), side(data.test)
    return SimpleNamespace(
        **vars(inputs),
        fingerprint=inputs.fingerprint,
        preprocessor=preprocessor,
        classes=classes,
        train=train,
        test=test,
    )


def draft(file, roles, reading=None, *, private=True):
    declared = read_schema(roles)
    return draft_tables([read_sample(file, roles, declared, reading or Reading(), private)], roles, declared)


def read_rows(file, schema, reading=None):
    """A site's rows, with no check of how well they fit."""
    return rows_of(open_table(file, schema, reading or Reading()), schema)


def with_column(rows, index, change):
    return [[*row[:index], change(row[index]), *row[index + 1 :]] for row in rows]


def assert_same_rows(got, expected):
    assert got.classes == expected.classes
    for part, other in ((got.train, expected.train), (got.test, expected.test)):
        np.testing.assert_allclose(part.features, other.features, atol=1e-6)
        np.testing.assert_array_equal(part.labels, other.labels)
