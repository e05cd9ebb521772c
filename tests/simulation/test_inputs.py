"""Each person is on one side and at one client, however many rows or files they have."""

from dataclasses import replace

import numpy as np
import pytest

from hushgrad.data.options import Roles
from hushgrad.errors import DataError
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.settings import Settings
from support.tables import HEADER, OPEN, PRIVATE, customers, save

ROWS = customers()
BOTH = pytest.mark.parametrize("settings", [OPEN, PRIVATE], ids=["open", "private"])


def inputs_of(folder, settings, *tables, **roles):
    paths = [save(folder / f"{name}.csv", [HEADER, *rows]) for name, rows in zip("ab", tables, strict=False)]
    return load_inputs(Source(paths, Roles(label="y", **roles)), settings)


def clients(data):
    """The people of each client of each side."""
    who = data.rows.people.gather(data.rows.persons)
    return [
        set(who.gather(side.rows_of(at))) for side in (data.training, data.test) for at in range(len(side))
    ]


@BOTH
def test_a_person_in_two_files_counts_once(settings, tmp_path):
    inputs = inputs_of(tmp_path, settings, ROWS[:80], ROWS[40:], person="id")
    assert (len(inputs.data.rows.people), len(inputs.data.rows), inputs.data.names) == (120, 160, ("a", "b"))
    first_site = set.union(*clients(inputs.data)[::2])
    assert (sum(map(len, clients(inputs.data))), first_site) == (120, set(map(str, range(1, 81))))
    assert any("an earlier file has too: 40" in note for note in (*inputs.notes, *inputs.private_notes))


@BOTH
def test_files_that_share_rows_are_refused_unless_chance_explains_it(settings, tmp_path):
    with pytest.raises(DataError, match="40 rows in common"):
        inputs_of(tmp_path, settings, ROWS[:80], ROWS[40:])
    assert (
        len(inputs_of(tmp_path, settings, ROWS[:80], ROWS[40:], rows_are_people=True).data.rows.people) == 160
    )
    coarse = inputs_of(tmp_path, settings, ROWS[:60], ROWS[60:], drop=("age", "balance"))
    assert coarse.data.rows.people.n_unique() == 120


@pytest.mark.parametrize("epsilon", [None, 3.0])
def test_under_per_row_each_client_is_one_person(epsilon, tmp_path):
    rows = [[row[0] % 50, *row[1:]] for row in ROWS]
    settings = Settings(clients="per-row", epsilon=epsilon).completed()
    inputs = inputs_of(tmp_path, settings, rows, person="id")
    assert list(map(len, clients(inputs.data))) == [1] * 50
    assert (inputs.exact is None) == bool(epsilon)


def test_removing_a_private_row_moves_nobody_at_another_site(tmp_path):
    def test_rows(rows):
        data = inputs_of(tmp_path, PRIVATE, rows, site="job", drop=("age",)).data
        return data.test.sizes()

    rows = [[at, 1, "ab"[at % 2], 1, ["no", "yes"][at % 4 // 2]] for at in range(200)]
    before = test_rows(rows)
    assert all(test_rows(rows[2 * count :: 2] + rows[1::2])[1] == before[1] for count in (1, 2, 3))


def test_a_site_of_two_people_is_not_counted_under_privacy(tmp_path):
    rows = [[*row[:2], "rare", *row[3:]] if row[0] <= 2 else row for row in ROWS]
    assert "rare" in inputs_of(tmp_path, OPEN, rows, site="job").data.names
    assert inputs_of(tmp_path, PRIVATE, rows, site="job").data.names == ("café", "management", "tech, senior")


def test_the_fingerprint_follows_the_rows_and_their_places(tmp_path):
    first = inputs_of(tmp_path, PRIVATE, ROWS).fingerprint()
    assert inputs_of(tmp_path, PRIVATE, ROWS[::-1]).fingerprint() == first
    others = [(PRIVATE, ROWS[1:]), (replace(PRIVATE, seed=1), ROWS), (replace(PRIVATE, clients=3), ROWS)]
    assert first not in [inputs_of(tmp_path, *other).fingerprint() for other in others]


def test_a_public_table_s_commonest_categories_need_not_cover_most_rows(tmp_path):
    rows = [[*row[:2], f"job {row[0] % 600}", *row[3:]] for row in customers(1200)]
    path = save(tmp_path / "t.csv", [HEADER, *rows])
    inputs = load_inputs(Source([path], Roles(label="y", categories=("job",)), public=path), PRIVATE)
    assert (inputs.data.rows.categories["job"] != "").sum() == 500


def test_a_time_below_zero_or_without_an_event_is_left_out(tmp_path):
    path = save(tmp_path / "t.csv", [HEADER, [0, -1, "a", 1, "no"], [-1, 5, "a", 1, ""], *ROWS])
    inputs = load_inputs(Source([path], Roles(label="age", event="y")), OPEN)
    np.testing.assert_array_equal(inputs.data.rows.numbers["age"], [row[1] for row in ROWS])
    assert "Rows left out for having no label that fits: 2." in inputs.notes
