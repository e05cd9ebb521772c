"""The times by which a survival model gives risks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrad.analyses.prediction.tasks.horizons import INTERVALS, checked_horizons, time_axis
from hushgrad.data.preprocess.columns import NumberColumn

TIMES = st.floats(1e-3, 1e7)


def column(values):
    return NumberColumn("time", float(np.mean(values)), float(np.std(values)))


@given(st.lists(st.integers(1, 9999), min_size=2, max_size=30, unique=True), st.integers(-4, 4))
def test_the_usual_horizons_are_within_follow_up(times, power):
    times = np.array(times) * 10.0**power
    _, ends, horizons = time_axis(column(times), None, ())
    assert 1 <= len(horizons) <= 4 and times.mean() / 2 <= horizons[-1] <= times.max()
    assert set(horizons) <= set(ends)


@given(TIMES, st.floats(0.01, 5), st.none() | st.floats(0.1, 1), st.lists(TIMES, max_size=6))
def test_any_choice_of_times_leaves_ten_rising_intervals(mean, spread, entered, chosen):
    entries = entered and NumberColumn("entry", entered * mean, mean / 10)
    chosen = checked_horizons(chosen, None)
    origin, ends, horizons = time_axis(NumberColumn("time", mean, spread * mean), entries, chosen)
    assert len(ends) == INTERVALS and (np.diff([origin, *ends]) > 0).all()
    within = {time for time in chosen if origin < time < mean * (1 + 5 * spread)}
    assert horizons and within <= set(horizons) <= set(ends)


def test_a_time_that_hardly_anyone_can_reach_is_no_horizon():
    times = np.repeat([100.0, 3650.0], [97, 3])
    assert time_axis(column(times), None, (365, 3650, 18_250))[2] == (365, 3650)


def test_horizons_are_round():
    # The mean and deviation of flchain's follow-up, which ends at day 5,215.
    assert time_axis(NumberColumn("futime", 3661, 1433), None, ())[2] == (1000, 2000, 3000, 4000)


@pytest.mark.parametrize("times", [[0], [-1], [float("nan")], [float("inf")], [3651], range(1, 8)])
def test_times_that_cannot_be_horizons_are_refused(times):
    with pytest.raises(ValueError, match="`times`"):
        checked_horizons(times, (0, 3650))
