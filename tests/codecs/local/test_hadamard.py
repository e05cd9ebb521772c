import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

from hushgrad.codecs.local.hadamard import rotate, transform_rows


def matrix(signs, undo=False):
    columns = np.eye(signs.shape[1])
    for column in columns:
        rotate(column, signs, undo)
    return columns.T


@pytest.mark.parametrize("size", [1, 2, 8, 256])
def test_the_rotation_is_hadamard_times_signs_over_the_root(size):
    signs = np.random.default_rng(size).integers(0, 2, (1, size), np.uint8)
    expected = hadamard(size) @ np.diag(1 - 2.0 * signs[0]) / np.sqrt(size)
    np.testing.assert_allclose(matrix(signs), expected, atol=1e-15)


@given(st.integers(1, 70), st.integers(1, 3))
def test_the_rotation_is_orthogonal_at_any_size_and_is_undone(size, rotations):
    signs = np.random.default_rng(size).integers(0, 2, (rotations, size), np.uint8)
    forward = matrix(signs)
    np.testing.assert_allclose(forward @ forward.T, np.eye(size), atol=1e-14)
    np.testing.assert_allclose(matrix(signs, undo=True), forward.T, atol=1e-14)


@pytest.mark.parametrize(("rows", "width"), [(1, 512), (8, 4), (64, 512), (512, 512), (4, 65536)])
def test_rows_are_transformed_within_and_across_tiles(rows, width):
    values = np.random.default_rng(0).integers(-9, 9, (rows, width)).astype(float)
    expected = hadamard(rows) @ values
    transform_rows(values.ravel(), width)
    np.testing.assert_array_equal(values, expected)
