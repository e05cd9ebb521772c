import numpy as np
import pytest

from hushgrad.base.dense_passes import add_saturating


@pytest.mark.parametrize("scale", [0, 1e-42, 1e-24, 1e-22, 1e-17, 1, 1e17, 1e19, 1e35])
def test_sums_of_squares_hold_where_float32_would_overflow_or_vanish(scale):
    residual, values = (np.random.default_rng(0).standard_normal((2, 5000)) * scale).astype(np.float32)
    out = np.empty_like(values)
    squares = add_saturating(residual, values, 2.0, out)
    np.testing.assert_array_equal(out, residual + 2 * values)
    np.testing.assert_allclose(squares, np.square([values, out], dtype=float).sum(axis=1), rtol=1e-5)
