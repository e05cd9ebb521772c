import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from hushgrad.codecs.multilevel.ans import LIMIT, STATES
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.classes import Grouping, arrange, survey
from hushgrad.codecs.multilevel.planes import Plane
from hushgrad.codecs.multilevel.selection import select
from hushgrad.codecs.multilevel.subspace import strongest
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


@pytest.mark.parametrize("run_bits", range(4, 18))
def test_raw_bits_come_back_at_every_width(run_bits):
    """Past 32 raw bits an integer takes two words."""
    random = np.random.default_rng(run_bits)
    runs = random.integers(1 << run_bits, 2 << run_bits, 16)
    vector = np.zeros(runs.sum(), np.int32)
    vector[runs.cumsum() - 1] = (
        random.choice([-1, 1], 16) * random.integers(LIMIT // 2, LIMIT, 16) >> np.arange(16) % 8
    )
    assert_round_trip([vector])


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


def rebuilt(components, rank):
    left, right, energies = (each[:rank] for each in components)
    return left.T * np.sqrt(energies) @ right


@pytest.mark.parametrize("counts", [[32], [8, 16, 32]])
@pytest.mark.parametrize("shape", [(100, 700), (700, 100), (100, 2101)])
def test_the_strongest_components_match_the_svd(shape, counts):
    random = np.random.default_rng(0)
    left, _, right = np.linalg.svd(random.standard_normal(shape), full_matrices=False)
    singular = 0.8 ** np.arange(100)
    matrix, found = (left * singular @ right).astype(np.float32), None
    for count in counts:
        squares = np.square(matrix - (rebuilt(found, count) if found else 0), dtype=np.float64)
        found = strongest(matrix, np.r_[squares.sum(axis=1), squares.sum(axis=0)], count, found)
    np.testing.assert_allclose(np.sqrt(found.energies[:20]), singular[:20], rtol=1e-3)
    assert np.square(matrix - rebuilt(found, 20)).sum() < 1.01 * np.square(singular[20:]).sum()


@pytest.mark.parametrize("few", [True, False])
@given(
    st.integers(1, 12),
    st.sampled_from([1, 17, 256, 600]),
    st.integers(0, 20),
    st.integers(1, 12),
    st.booleans(),
)
def test_selection_lists_each_groups_large_values_in_the_formats_order(few, rows, width, first, count, flat):
    random = np.random.default_rng([rows, first, count])
    values, block = np.float32(random.integers(-9, 10, (rows, width))), Block.matrix(0, rows, width)
    row_classes, column_classes = (random.integers(16, size=size, dtype=np.int32) for size in (rows, width))
    if flat:
        block, column_classes[:] = block._replace(lengths=random.integers(1, width + 1, rows)), 0
    thresholds = np.float32(random.integers(1, 11, count))
    grouping = Grouping(*arrange(block, row_classes, column_classes, first, count))
    vectors = select(values.ravel(), grouping, np.abs(values).max(axis=1), thresholds, few)
    order = column_classes.argsort(kind="stable")
    groups = np.clip(row_classes[:, None] + column_classes[order] - first, 0, count - 1)
    for group, threshold in enumerate(thresholds):
        members = values[:, order][(groups == group) & (order < block.lengths[:, None])]
        picked = to_dense(vectors, group, members.size).view(np.float32)
        np.testing.assert_array_equal(picked, np.where(abs(members) >= threshold, members, 0))


@pytest.mark.parametrize("step", [1e-30, 1e-9, 1.0, 1e30])
def test_a_survey_finds_the_energy_at_any_step(step):
    values = np.random.default_rng(0).standard_normal(6000, np.float32)
    *_, energy = survey(values, Block.matrix(0, 20, 300), step)
    assert energy == pytest.approx(np.square(values, dtype=np.float64).sum(), rel=1e-6)


@pytest.mark.parametrize("resolution", [-4, 0, 8, 24])
def test_the_histogram_foretells_a_drafts_size(resolution):
    random = np.random.default_rng(0)
    values = (random.standard_normal((500, 600)) * np.exp(random.standard_normal((500, 1)))).astype(
        np.float32
    )
    plane = Plane(values.ravel(), Block.matrix(0, 500, 600), resolution)
    assert plane.draft(resolution).size == pytest.approx(plane.expected_size(resolution), rel=0.03)


def test_a_drafts_size_moves_between_coded_steps():
    plane = Plane(np.random.default_rng(0).standard_normal(60_000, np.float32), Block.matrix(0, 200, 300), -4)
    coarse, fine = plane.draft(-4.02), plane.draft(-4.0)
    assert coarse.rounded.step == fine.rounded.step
    assert coarse.size < fine.size


def test_each_groups_scale_is_its_projection():
    values = np.random.default_rng(0).laplace(size=20_000).astype(np.float32)
    rounded = Plane(values, Block.matrix(0, 100, 200), -8).draft(-8).rounded
    decoded = np.zeros(values.size)
    rounded.add_to(decoded, 1.0)
    assert decoded @ values / (decoded @ decoded) == pytest.approx(1, abs=1 / 200)
    assert abs((64.0 + rounded.scale_codes) / 128 - 1).max() > 0.02
