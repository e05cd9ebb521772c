"""A coded column is the list of its cells, and a cell's number owes nothing to its neighbours."""

from collections import Counter

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from hushgrad.data.parsing.cells import parse_numbers
from hushgrad.data.parsing.coded import Coded

PARTS = st.lists(st.lists(st.sampled_from(["", "a", "A", "b", "1"]), min_size=1), min_size=1, max_size=3)


def column(cells):
    return Coded.if_repetitive(pl.Series(cells, dtype=pl.String))


@given(PARTS, st.data())
def test_joined_chosen_and_mapped_cells_are_those_of_a_list(parts, data):
    cells = [cell for part in parts for cell in part]
    rows = data.draw(st.lists(st.integers(0, len(cells) - 1)))
    chosen = Coded.joined(list(map(column, parts)))[np.array(rows, np.int64)]
    coded, expected = chosen.map(lambda text: text.str.to_lowercase()), [cells[row].lower() for row in rows]
    assert coded.cells().to_list() == expected
    assert coded.holds("a").tolist() == [cell == "a" for cell in expected]
    # Neither lists a value of a row that was left out.
    assert set(coded.values) == set(expected)
    assert dict(coded.tally().rows()) == Counter(expected)


def test_parts_whose_codes_fit_a_byte_can_have_more_values_together():
    parts = [[str(first + index % 200) for index in range(1000)] for first in (0, 150, 300)]
    parts[0][0] = "header"
    joined = Coded.joined(list(map(column, parts)))
    assert len(joined.values) == 501
    assert joined[1:].cells().to_list() == [cell for part in parts for cell in part][1:]


NUMBERS = {
    "7": (7, 7),
    "1e-2": (0.01, 0.01),
    "0.5": (0.5, np.nan),
    "0,5": (np.nan, 0.5),
    "1.234": (1.234, 1234),
    "1,234": (1234, 1.234),
    "(2)": (-2, -2),
    "50%": (0.5, 0.5),
    "\uff17": (7, 7),
    "$inf": (np.inf, np.inf),
    "nan": (np.nan, np.nan),
    "word": (np.nan, np.nan),
}


@given(st.lists(st.sampled_from(list(NUMBERS)), min_size=1, max_size=4))
def test_a_cell_is_the_same_number_in_any_company(cells):
    numbers = parse_numbers(pl.Series(cells))
    np.testing.assert_array_equal(np.transpose(numbers[:2]), [NUMBERS[cell] for cell in cells])
