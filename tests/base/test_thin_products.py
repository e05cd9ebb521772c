import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrad.base.thin_products import add_product, dots, product

WIDTHS = st.sampled_from([1, 7, 31, 32, 70, 1024, 2100])


def whole_numbers(seed, *shapes, dtype=np.float32):
    """Their products are exact in any order."""
    random = np.random.default_rng(seed)
    return [random.integers(-9, 10, shape).astype(dtype) for shape in shapes]


@given(st.integers(1, 40), st.sampled_from([1, 2, 31, 33, 128]), WIDTHS)
def test_unfused_products_are_running_float32_sums(rows, terms, columns):
    random = np.random.default_rng(rows)
    left, right = (random.standard_normal(shape, np.float32) for shape in [(rows, terms), (terms, columns)])
    expected = np.zeros((rows, columns), np.float32)
    for term in range(terms):
        expected += np.outer(left[:, term], right[term])
    total = np.ones((rows + 1, columns))
    add_product(total[:rows], left, right, 7.0, scale=0.3, fused=False)
    np.testing.assert_array_equal(total[:rows], 1 + 7 * (0.3 * expected.astype(np.float64)))
    assert (total[rows] == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.integers(1, 9), st.sampled_from([1, 5, 300, 5000]), st.integers(1, 70))
def test_an_added_product_matches_numpys_for_any_number_of_terms(dtype, rows, terms, columns):
    left, right, total = whole_numbers(rows, (rows, terms), (terms, columns), (rows, columns), dtype=dtype)
    expected = total - 2 * left @ right
    add_product(total, left, right, -1.0, scale=2.0)
    np.testing.assert_array_equal(total, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_added_product_saturates(dtype, sign):
    target, large = np.zeros((8, 40), dtype), np.full((2, 40), 1e6, np.float32)
    add_product(target, sign * large[:, :8].T, large, -1.0, scale=1e30, most=1e38)
    np.testing.assert_allclose(target, -sign * 1e38, rtol=1e-6)


@given(st.integers(1, 9), st.integers(1, 20), WIDTHS)
def test_products_with_few_rows_match_numpys(count, rows, columns):
    left, right, other = whole_numbers(count, (count, rows), (rows, columns), (count, columns))
    np.testing.assert_array_equal(product(left, right), left @ right)
    np.testing.assert_array_equal(dots(other, right), other @ right.T)


def test_shapes_that_do_not_fit_are_refused_before_any_memory_is_touched():
    wide, square = np.ones((2, 3), np.float32), np.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match="does not fit"):
        add_product(square, square, wide, 1.0)
    with pytest.raises(ValueError, match="no product"):
        product(wide, wide)
    with pytest.raises(ValueError, match="no dot product"):
        dots(square, wide)
