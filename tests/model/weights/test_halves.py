import numpy as np
import pytest

from hushgrad.model.weights.arrays import numpy_dtype
from hushgrad.model.weights.halves import as_float32


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("step", [1, -3])
def test_every_16_bit_value_is_widened_as_its_library_does(dtype, step):
    halves = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype))[::step]
    wide, expected = as_float32(halves), halves.astype(np.float32)
    np.testing.assert_array_equal(wide, expected)
    np.testing.assert_array_equal(np.signbit(wide), np.signbit(expected))
