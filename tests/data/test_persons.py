"""A person's side and client depend on that person alone."""

import hashlib

import numpy as np
import polars as pl
import pytest
from scipy import stats

from hushgrad.data.io.table import read_table
from hushgrad.data.options import Reading
from hushgrad.data.people import deal_by_dirichlet, deal_evenly, identities, in_test, repeating_identifiers
from support.tables import save

PEOPLE = pl.Series([f"p{index}" for index in range(5000)])
GROUPS = np.arange(5000) % 2


def table_of(folder, rows):
    return read_table(save(folder / "t.csv", rows), Reading(header_row=1))


def places(people, groups, key=b"key"):
    skewed = deal_by_dirichlet(people, key, 10, groups, 0.5)
    return np.stack([in_test(people, key), deal_evenly(people, key, 10), skewed], axis=1)


def test_a_new_person_or_a_flipped_label_moves_nobody_else():
    before = places(PEOPLE, GROUPS)
    after = places(pl.concat([pl.Series(["new"]), PEOPLE]), np.concatenate([[2, 1], GROUPS[1:]]))
    np.testing.assert_array_equal(after[2:], before[1:])
    assert (places(PEOPLE, GROUPS, b"other") != before).any(axis=0).all()


def test_the_split_is_the_stated_hash():
    """Test people have a budget of their own only while their side never changes."""
    key = hashlib.sha256(b"key").digest()
    digests = [hashlib.blake2b(p.encode(), digest_size=8, key=key, person=b"test").digest() for p in PEOPLE]
    assert in_test(PEOPLE, b"key").tolist() == [int.from_bytes(d, "little") < 2**64 / 5 for d in digests]


def test_a_row_s_identity_is_its_cells_in_one_spelling_and_the_number_of_its_copy(tmp_path):
    rows = [["b", "a"], ["1.50", "07"], ["-0.25", "0"], ["1.5", "7.0"], ["?", "Yes"], ["1,5", "7"]]
    expected = ["7|1.5#0", "0|-0.25#0", "7|1.5#1", "1|#0", "7|1.5#2"]
    spelled = identities(table_of(tmp_path, rows), None).str.replace_many(["\x1f", "\x1e"], ["|", "#"])
    assert spelled.to_list() == expected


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


def test_identities_join_a_person_s_rows_and_part_copies_of_a_row(tmp_path):
    table = table_of(
        tmp_path, [["who", "x"], ["P1", 1], ["p1 ", "1.0"], ["07", 1], ["7", 2], ["", 1], ["?", 2]]
    )
    assert identities(table, "who").rle_id().to_list() == [0, 0, 1, 1, 2, 2]
    assert identities(table, None).n_unique() == 6


def test_identifiers_that_repeat_are_found(tmp_path):
    rows = [[at, at // 2, at // 2, at // 2, at % 2, "" if at else 1] for at in range(8)]
    table = table_of(tmp_path, [["id", "patient_id", "MRN", "age", "member", "userId"], *rows])
    assert repeating_identifiers(table) == ["patient_id", "MRN"]
    assert repeating_identifiers(table, ["MRN"]) == ["patient_id"]
