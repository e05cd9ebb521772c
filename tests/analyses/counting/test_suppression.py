import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linprog

from hushgrad.analyses.counting.suppression import spaced, withheld_cells

TABLES = arrays(
    float, st.tuples(st.integers(2, 5), st.integers(1, 4)), elements=st.sampled_from([0, 1, 2, 4, 5, 9, 60])
)


def bounds_of(cell, counts, withheld):
    """The least and most that a cell can be, for a reader who knows that no withheld cell is 0."""
    levels, groups = counts.shape
    full = np.column_stack([counts, counts.sum(axis=1)])
    across = np.kron(np.eye(levels), [*np.ones(groups), -1])
    down = np.kron(np.ones(levels), np.eye(groups + 1))
    equations = np.vstack([across, down])
    limits = [(1, None) if hidden else (n, n) for n, hidden in zip(full.flat, withheld.flat, strict=True)]
    target = np.eye(full.size)[cell]
    solved = (
        linprog(sign * target, None, None, equations, equations @ full.ravel(), limits) for sign in (1, -1)
    )
    return [abs(each.fun) for each in solved]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(TABLES)
def test_no_small_count_is_printed_or_follows_from_the_rest(counts):
    # Smaller groups are left out before this.
    counts[0] += 5 * (counts.sum(axis=0) < 5)
    counts[-1] += 5 * (counts[counts >= 5].size == 0)
    withheld, full = withheld_cells(counts), np.column_stack([counts, counts.sum(axis=1)])
    small = (full > 0) & (full < 5)
    assert withheld[small].all() and not withheld[full == 0].any()
    assert withheld.any() == small.any()
    for cell in np.flatnonzero(small):
        if full[:, cell % full.shape[1]].max() >= 5:
            least, most = bounds_of(cell, counts, withheld)
            assert most - least >= 1


def test_one_small_cell_costs_three_more():
    withheld = withheld_cells(np.array([[2.0, 30], [40, 50], [900, 800]]))
    assert withheld.tolist() == [[True, True, False], [True, True, False], [False, False, False]]


def test_two_small_cells_do_not_hide_each_other():
    assert withheld_cells(np.array([[1.0], [2], [70], [90]]))[:, 0].tolist() == [True, True, True, False]


def test_running_totals_are_shown_at_least_five_apart():
    totals = np.array([0.0, 0, 3, 6, 9, 11, 20, 22])
    assert spaced(totals, [7, *range(7)], [0]) == [0, 1, 3, 5, 7]
