import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hushgrad.base.scan import indices_within

BOUND = st.floats(0, 4, width=32)


@given(arrays(np.float32, st.integers(0, 70), elements=st.floats(-4, 4, width=32)), BOUND, BOUND)
def test_places_match_numpy_and_nothing_is_written_past_them(values, first, second):
    bounds = np.sort(np.abs(np.float32([first, second])))
    room = np.full(values.size + 8, 999, np.uint32)
    count = indices_within(values.view(np.uint32), *bounds.view(np.int32).tolist(), room[: values.size])
    expected = np.flatnonzero((np.abs(values) >= bounds[0]) & (np.abs(values) <= bounds[1]))
    np.testing.assert_array_equal(room[:count], expected)
    assert (room[values.size :] == 999).all()
