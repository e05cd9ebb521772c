"""A person's side and client depend on that person alone."""

import hashlib
import struct
from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy import stats

from hushgrad.data.people import deal_by_dirichlet, deal_evenly, held_out
from hushgrad.data.schema.schema import ColumnSchema, Schema
from support.tables import read_rows, save

PEOPLE = pl.Series([f"p{index}" for index in range(5000)])
GROUPS = np.arange(5000) % 2


def places(people, groups, key=b"key"):
    skewed = deal_by_dirichlet(people, key, 10, groups, 0.5)
    return np.stack([held_out(people, key), deal_evenly(people, key, 10), skewed], axis=1)


def test_a_new_person_or_a_flipped_label_moves_nobody_else():
    before = places(PEOPLE, GROUPS)
    after = places(pl.concat([pl.Series(["new"]), PEOPLE]), np.concatenate([[2, 1], GROUPS[1:]]))
    np.testing.assert_array_equal(after[2:], before[1:])
    assert (places(PEOPLE, GROUPS, b"other") != before).any(axis=0).all()


def test_the_split_is_the_stated_hash():
    """Test people have a budget of their own only while their side never changes."""
    key = hashlib.sha256(b"key").digest()
    digests = [hashlib.blake2b(p.encode(), digest_size=8, key=key, person=b"test").digest() for p in PEOPLE]
    assert held_out(PEOPLE, b"key").tolist() == [int.from_bytes(d, "little") < 2**64 / 5 for d in digests]


def test_sides_and_clients_are_even_and_independent():
    """False alarms: 1e-6."""
    side, client, _ = places(PEOPLE, GROUPS).T
    counts = np.bincount(side * 10 + client)
    assert stats.chisquare(counts, np.repeat([400, 100], 10)).pvalue > 1e-6


@pytest.mark.parametrize(("concentration", "low", "high"), [(0.01, 0.7, 1), (1e4, 0.1, 0.15)])
def test_a_small_concentration_gives_a_class_to_few_clients(concentration, low, high):
    owners = deal_by_dirichlet(PEOPLE, b"key", 10, GROUPS, concentration)
    shares = np.array([np.bincount(owners[group::2], minlength=10) / 2500 for group in (0, 1)])
    assert low <= shares.max(axis=1).mean() <= high
    assert shares[0].argmax() != shares[1].argmax()


def test_a_key_joins_a_person_s_rows_and_copies_of_a_row_are_as_many_people(tmp_path):
    rows = [["who", "x"], ["P1", 1], ["07", 1], ["p1 ", "1.0"], ["7", 2], ["", 1], ["?", 2]]
    path, columns = save(tmp_path / "t.csv", rows), {"x": ColumnSchema("number")}
    keyed = read_rows(path, Schema(person="who", columns=columns))
    assert (keyed.persons.tolist(), keyed.numbers["x"].tolist()) == ([0, 0, 1, 1, 2, 2], [1, 1, 1, 2, 1, 2])
    assert read_rows(path, Schema(columns=columns)).people.n_unique() == 6


def test_a_row_s_identity_is_the_stated_hash(tmp_path):
    """A study that has begun keeps its split only while identities never change."""
    path = save(tmp_path / "t.csv", [["b", "a", "unused"], ["1.50", "Yes", 1], ["1.5", "TRUE", 2]])
    rows = read_rows(path, Schema(columns={"b": ColumnSchema("number"), "a": ColumnSchema("category")}))
    cells = hashlib.blake2b(b"1", digest_size=8).digest() + struct.pack("<d", 1.5)
    assert rows.people.to_list() == [
        f"{hashlib.blake2b(cells, digest_size=16).hexdigest()} {n}" for n in (0, 1)
    ]


@pytest.mark.parametrize(
    "column",
    [
        ColumnSchema("category", cased=True),
        ColumnSchema("category", values=("AA", "Aa")),
        ColumnSchema("category"),
    ],
)
def test_removing_a_row_moves_no_other_across_the_split(column, tmp_path):
    def sides(cells):
        rows = read_rows(
            save(tmp_path / "t.csv", [["gene", "n"], *([cell, at] for at, cell in cells)]), schema
        )
        return Counter(zip(rows.categories["gene"], held_out(rows.people, b"key").tolist(), strict=True))

    schema, cells = Schema(columns={"gene": column}), list(enumerate(["AA", "Aa", "aa"] * 100))
    before = sides(cells)
    for gone in (0, 1, 2, 150):
        after = sides(cells[:gone] + cells[gone + 1 :])
        assert (before - after).total() == 1
        assert not after - before
