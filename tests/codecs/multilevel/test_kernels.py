import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from hushgrad.codecs.multilevel.ans import LIMIT, STATES
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.low_rank import strongest
from hushgrad.codecs.multilevel.planes import Plane
from hushgrad.codecs.multilevel.products import add_product, product
from hushgrad.codecs.multilevel.vectors import Reader, frequencies, to_dense, to_sparse, write_vectors


def read_back(reader, lengths):
    vectors = reader.vectors(np.array(lengths))
    return [to_dense(vectors, index, length) for index, length in enumerate(lengths)]


def assert_round_trip(dense):
    stream = write_vectors(to_sparse(dense))
    reader = Reader(stream + b"next")
    for vector, read in zip(dense, read_back(reader, [vector.size for vector in dense]), strict=True):
        np.testing.assert_array_equal(read, vector)
    assert reader.take(4) == b"next"
    return len(stream)


@given(st.lists(st.lists(st.integers(-2, 2) | st.integers(-LIMIT, LIMIT)), min_size=1, max_size=5))
def test_any_vectors_come_back(lists):
    assert_round_trip([np.array(each, np.int32) for each in lists])


def test_the_longest_run_before_the_largest_integer_comes_back():
    vector = np.zeros(LIMIT, np.int32)
    vector[:5000], vector[-1] = 1, -LIMIT
    assert_round_trip([vector, vector[::-1].copy()])


@pytest.mark.parametrize("shape", ["standard_normal", "laplace"])
@pytest.mark.parametrize("scale", [0.17, 0.3, 0.6, 2, 10, 100])
def test_streams_are_within_3_percent_of_the_entropy(shape, scale):
    integers = np.rint(scale * getattr(np.random.default_rng(0), shape)(size=300_000)).astype(np.int32)
    ideal = integers.size * entropy(np.unique_counts(integers).counts, base=2) / 8
    assert assert_round_trip([integers]) < 1.03 * ideal


def test_every_model_fills_the_table():
    assert (frequencies() >= 0).all()
    assert (frequencies().sum(axis=1) == STATES).all()


@given(st.binary(max_size=300), st.lists(st.integers(0, 5000), min_size=1, max_size=4))
def test_any_bytes_decode_to_rising_positions_in_range(data, lengths):
    vectors = Reader(data).vectors(np.array(lengths))
    for begin, count, length in zip(vectors.begins, vectors.counts, lengths, strict=True):
        assert (np.diff([-1, *vectors.positions[begin : begin + count], length]) > 0).all()


@given(st.integers(1, 40), st.sampled_from([1, 2, 31, 33, 128]), st.sampled_from([1, 31, 32, 70, 1024, 2100]))
def test_products_are_running_float32_sums(rows, depth, columns):
    random = np.random.default_rng(rows)
    a, b = (
        random.standard_normal((rows, depth), np.float32),
        random.standard_normal((depth, columns), np.float32),
    )
    expected = np.zeros((rows, columns), np.float32)
    for k in range(depth):
        expected += np.outer(a[:, k], b[k])
    np.testing.assert_array_equal(product(a, b), expected)
    total = np.ones((rows, columns))
    add_product(total, a, b, 0.3, 7.0)
    np.testing.assert_array_equal(total, 1 + 7 * (0.3 * expected.astype(np.float64)))


@pytest.mark.parametrize("shape, sampled", [((100, 700), False), ((700, 100), False), ((100, 2101), True)])
def test_the_strongest_components_match_the_svd(shape, sampled):
    random = np.random.default_rng(0)
    left, _, right = np.linalg.svd(random.standard_normal(shape), full_matrices=False)
    singular = 0.8 ** np.arange(100)
    matrix = (left * singular @ right).astype(np.float32)
    squares = np.square(matrix, dtype=np.float64)
    vectors, energies = strongest(matrix, np.r_[squares.sum(axis=1), squares.sum(axis=0)], 32, sampled)
    np.testing.assert_allclose(np.sqrt(energies[:20]), singular[:20], rtol=1e-3)
    rebuilt = vectors[:20, : shape[0]].T * singular[:20] @ vectors[:20, shape[0] :]
    assert np.square(matrix - rebuilt).sum() < 1.01 * np.square(singular[20:]).sum()


@pytest.mark.parametrize("resolution", [-4, 0, 8, 24])
def test_the_histogram_foretells_a_drafts_size(resolution):
    random = np.random.default_rng(0)
    values = (random.standard_normal((500, 600)) * np.exp(random.standard_normal((500, 1)))).astype(
        np.float32
    )
    plane = Plane(values.ravel(), Block.matrix(0, 500, 600), resolution)
    assert plane.draft(resolution).size == pytest.approx(plane.expected_size(resolution), rel=0.03)


def test_each_groups_scale_is_its_projection():
    values = np.random.default_rng(0).laplace(size=20_000).astype(np.float32)
    rounded = Plane(values, Block.matrix(0, 100, 200), -8).draft(-8).rounded
    decoded = np.zeros(values.size)
    rounded.add_to(decoded, 1.0)
    assert decoded @ values / (decoded @ decoded) == pytest.approx(1, abs=1 / 200)
    assert abs(rounded.scales / rounded.step - 1).max() > 0.02
