"""A column that tells whose row it is gets recognised in any language, and a measurement does not."""

import numpy as np
import pytest

from hushgrad.data.io.table import read_table
from hushgrad.data.options import Reading, Roles
from hushgrad.data.person_keys import behaving_as_keys, repeating_identifiers
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.errors import DataError
from support.tables import draft, read_rows, save

KEYS = {
    "patid": lambda person: person + 1,
    "nhs_number": lambda person: 4_000_000_000 + person * 7_919_993 % 10**9,
    "Patientennummer": lambda person: f"P-{person:04}",
    "iban": lambda person: f"DE{person * 31 % 97:02} 3704 0044 {person * 7919 % 10**4:04}",
    "患者编号": lambda person: f"甲{person}",
}


def visits(name, layout):
    """150 people. Only where their rows are shuffled does another column stay the same for a person."""
    random = np.random.default_rng(0)
    counts = {"even": 8, "few return": 1 + (np.arange(150) % 4 == 0)}.get(layout, random.integers(1, 15, 150))
    people = np.repeat(np.arange(150), counts)
    if layout in ("shuffled", "few return"):
        people = random.permutation(people)
    steady = {"shuffled": random.integers(0, 2, 150), "few return": random.integers(150, 200, 150)}
    other = steady[layout][people] if layout in steady else random.integers(0, 2, len(people))
    rows = zip(people.tolist(), other, random.normal(size=len(people)), strict=True)
    return [[name, "other", "x", "y"], *([KEYS[name](who), z, x, int(x > 0)] for who, z, x in rows)]


@pytest.mark.parametrize("layout", ["even", "uneven", "shuffled", "few return"])
@pytest.mark.parametrize("name", KEYS)
def test_a_key_is_recognised_by_how_it_behaves(name, layout, tmp_path):
    path = save(tmp_path / "t.csv", visits(name, layout))
    refusal = f"repeat in '{name}'.*`person`"
    with pytest.raises(DataError, match=refusal):
        draft(path, Roles(label="y"))
    for used in ("x", name):
        with pytest.raises(DataError, match=refusal):
            read_rows(path, Schema(columns={used: ColumnSchema("category")}))
    schema = draft(path, Roles(label="y"), private=False).schema
    assert (schema.person, len(read_rows(path, schema).people)) == (name, 150)
    assert draft(path, Roles(label="y", rows_are_people=True)).schema.person is None


@pytest.mark.parametrize("count", [300, 3000])
def test_measurements_and_groupings_are_no_keys_however_they_are_sorted(count, tmp_path):
    random = np.random.default_rng(count)
    age, country = random.integers(18, 90, count), random.zipf(1.5, count) % 12
    columns = {
        "age": age,
        "born": 2024 - age,
        "decade": age // 10,
        "pressure": random.normal(130, 25, count).round(),
        "cost": random.lognormal(4, 1, count).round(),
        "day": np.datetime64("2024-01-01") + random.integers(0, 200, count),
        "country": np.char.add("c", country.astype(str)),
        "continent": country % 3,
        "sex": random.integers(0, 2, count),
    }
    for by in columns.values():
        rows = zip(*(cells[by.argsort(kind="stable")] for cells in columns.values()), strict=True)
        table = read_table(save(tmp_path / "t.csv", [list(columns), *rows]), Reading(), private=True)
        assert behaving_as_keys(table) == []


def test_identifiers_that_repeat_are_found_by_their_names(tmp_path):
    rows = [[at, at // 2, at // 2, at // 2, at % 2, "" if at else 1] for at in range(8)]
    path = save(tmp_path / "t.csv", [["id", "patient_id", "MRN", "age", "member", "userId"], *rows])
    table = read_table(path, Reading(header_row=1))
    assert repeating_identifiers(table) == ["patient_id", "MRN"]
    assert repeating_identifiers(table, ["MRN"]) == ["patient_id"]
