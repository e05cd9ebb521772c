"""Parameters come from the receiver and sums from the members: neither is trusted."""

import struct
import tracemalloc

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.codecs.secure import bases
from hushgrad.codecs.secure.base import GroupFrame
from hushgrad.codecs.secure.lanes import signed
from hushgrad.model.weights.layout import Entry, Layout
from support.word_sums import Run

UPDATE = np.random.default_rng(0).standard_normal((100, 300), np.float32)
RANK_AT, TURN_AT = 12, 12 + 7
WEIGHT_AT, SCALES_AT, BASES_AT = TURN_AT + 4, TURN_AT + 12, TURN_AT + 12 + 2 * 2


@pytest.fixture
def run():
    started = Run(hg.Secure(0.5), UPDATE, 3, quorum=2)
    started.mean([UPDATE] * 3, [1, 2, 3])
    return started


def overwritten(data, at, new):
    return data[:at] + new + data[at + len(new) :]


@pytest.mark.parametrize(
    ("alter", "fault"),
    [
        (lambda data: data[:-1], "do not fit"),
        (lambda data: data + b"\0", "do not fit"),
        (lambda data: data[:15], "do not fit"),
        (lambda data: overwritten(data, RANK_AT, bytes(4)), "do not fit"),
        (lambda data: overwritten(data, RANK_AT, b"\xff" * 4), "do not fit"),
        (lambda data: overwritten(data, WEIGHT_AT, struct.pack("<d", np.nan)), "out of range"),
        (lambda data: overwritten(data, WEIGHT_AT, struct.pack("<d", 0)), "out of range"),
        (lambda data: overwritten(data, SCALES_AT, struct.pack("<h", 32767)), "out of range"),
        (lambda data: overwritten(data, SCALES_AT, struct.pack("<h", -32768)), "out of range"),
        (lambda data: overwritten(data, BASES_AT, bytes(100)), "not orthonormal"),
        (lambda data: overwritten(data, BASES_AT, data[BASES_AT + 100 : BASES_AT + 200]), "not orthonormal"),
    ],
)
def test_bad_parameters_are_refused_when_the_round_opens(run, alter, fault):
    run.parameters = alter(run.parameters)
    with pytest.raises(ValueError, match=fault):
        run.scheme()


def planned(shape, rank, strengths=b""):
    """Parameters for one matrix that are right in all but their plan."""
    plan = b"secure plan\xff" + struct.pack("<Ib??", rank, 0, False, bool(strengths)) + strengths
    entries = [np.eye(rank, length, dtype=np.int8).tobytes() for length in shape]
    return b"".join([plan, struct.pack("<Idhh", 0, 1, 0, 0), *entries])


@pytest.mark.parametrize(
    ("shape", "bits", "most_rank"),
    [((100, 300), 0.5, 9), ((1000, 2000), 0.3, 16)],
    ids=["more bytes than the budget", "more products than the bits pay for"],
)
def test_a_plan_that_asks_too_much_is_refused(shape, bits, most_rank):
    run = Run(hg.Secure(bits), np.zeros(shape, np.float32), 3)
    run.parameters = planned(shape, most_rank)
    assert sum(lane.nbytes for lane in run.scheme().lanes) + 12 <= bits * run.layout.size / 8
    run.parameters = planned(shape, most_rank + 1)
    with pytest.raises(ValueError, match="do not fit"):
        run.scheme()


def test_a_plan_that_sends_no_band_is_refused(run):
    run.parameters = planned(UPDATE.shape, 2, b"\0" + b"\xff" * 74)
    assert sum(lane.length for lane in run.scheme().lanes[1:]) == 2 * (100 + 4)
    run.parameters = planned(UPDATE.shape, 2, b"\xff" * 75)
    with pytest.raises(ValueError, match="do not fit"):
        run.scheme()


def test_any_parameters_are_refused_or_lose_nothing(run):
    rng, good, accepted = np.random.default_rng(0), run.parameters, 0
    for _ in range(100):
        run.parameters = overwritten(
            good,
            int(rng.choice([0, 12, 16, 17, 19, 23, 27, 31, 33, 35, 500])),
            rng.bytes(rng.choice([1, 90])),
        )
        run.residuals[:] = 0
        try:
            scheme = run.scheme()
        except ValueError:
            continue
        scheme.take_back(run.encode(scheme, 0, UPDATE, 1), run.residuals[0])
        np.testing.assert_allclose(run.residuals[0], UPDATE.ravel(), atol=1e-5)
        accepted += 1
    assert 20 < accepted < 100


@pytest.mark.parametrize("bits", [0.5, 32])
def test_any_sum_gives_finite_values_and_a_round_that_opens(bits):
    rng, run, read = np.random.default_rng(0), Run(hg.Secure(bits), UPDATE, 3, quorum=2), 0
    for _ in range(40):
        scheme = run.scheme()
        noise = [
            np.frombuffer(rng.bytes(lane.length * lane.dtype.itemsize), lane.dtype) for lane in scheme.lanes
        ]
        try:
            total, weight = scheme.decode(signed(noise, scheme.lanes), 3)
        except hg.MessageError:
            continue
        assert np.isfinite(total / weight).all()
        run.parameters, read = scheme.next_parameters(signed(noise, scheme.lanes), 3), read + 1
    assert read > 10


def test_a_first_round_of_an_enormous_model_allocates_little():
    layout = Layout("array", (Entry("0", (500, 200_000), "float32"),))
    tracemalloc.start()
    hg.Secure(0.5).scheme(GroupFrame(layout, bytes(32), b"", 3, 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize("kind", ["dense", "zeros", "one direction", "spikes"])
def test_any_sketch_gives_an_orthonormal_basis_that_holds_it(kind):
    dense = np.random.default_rng(0).standard_normal((6, 400))
    sketch = {"dense": dense, "zeros": 0 * dense, "one direction": dense[[0] * 6], "spikes": dense**15}[kind]
    basis = bases.orthonormal(bases.spanning(sketch, 6, bytes(32), 0), checked=True)
    np.testing.assert_allclose(basis @ basis.T, np.eye(6), atol=1e-5)
    assert np.sum((sketch - sketch @ basis.T @ basis) ** 2) <= 1e-3 * np.sum(sketch**2)
