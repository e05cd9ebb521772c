import numba
import numpy as np
import pytest

from hushgrad.base.scratch import empty, zeros


@numba.njit
def zeros_after_ones(shape, dtype):
    """The allocator is likely to hand out the same memory again."""
    empty(shape, dtype).fill(1)
    return zeros(shape, dtype)


@pytest.mark.parametrize("shape, dtype", [(0, np.uint8), (70, np.uint8), ((3, 5, 2), np.float64)])
def test_zeros_are_numpys(shape, dtype):
    made, expected = zeros_after_ones(shape, dtype), np.zeros(shape, dtype)
    np.testing.assert_array_equal(made, expected, strict=True)
    assert made.flags.c_contiguous


def test_more_than_there_is_raises():
    with pytest.raises(MemoryError):
        zeros_after_ones(1 << 62, np.uint8)
