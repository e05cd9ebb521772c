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
BASES_AT = 12 + 2 * 2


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
        (lambda data: overwritten(data, 4, struct.pack("<d", np.nan)), "out of range"),
        (lambda data: overwritten(data, 4, struct.pack("<d", 0)), "out of range"),
        (lambda data: overwritten(data, 12, struct.pack("<h", 32767)), "out of range"),
        (lambda data: overwritten(data, 12, struct.pack("<h", -32768)), "out of range"),
        (lambda data: overwritten(data, BASES_AT, bytes(100)), "not orthonormal"),
        (lambda data: overwritten(data, BASES_AT, data[BASES_AT + 100 : BASES_AT + 200]), "not orthonormal"),
    ],
)
def test_bad_parameters_are_refused_when_the_round_opens(run, alter, fault):
    run.parameters = alter(run.parameters)
    with pytest.raises(ValueError, match=fault):
        run.scheme()


def test_any_parameters_are_refused_or_lose_nothing(run):
    rng, good, accepted = np.random.default_rng(0), run.parameters, 0
    for _ in range(100):
        run.parameters = overwritten(
            good, int(rng.choice([0, 4, 8, 12, 14, 16, 500])), rng.bytes(rng.choice([1, 90]))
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
    basis = bases.orthonormal(bases.spanning(sketch, bytes(32), 0), checked=True)
    np.testing.assert_allclose(basis @ basis.T, np.eye(6), atol=1e-5)
    assert np.sum((sketch - sketch @ basis.T @ basis) ** 2) <= 1e-3 * np.sum(sketch**2)
