"""A small job runs its kernels uncompiled. It must get what the compiled ones give, and no warning."""

import math
import os
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from hushgrad.analyses.column_statistics.waves import Ladder
from hushgrad.base import jit, rowwise
from hushgrad.codecs.secure.clipped_sum import ClippedSum
from hushgrad.codecs.secure.lanes import Lane, pack_words, unpack_words
from hushgrad.model.gradients.per_person import Lookups
from hushgrad.model.weights.layout import Layout
from hushgrad.privacy.gaussian import rounded_gaussian


def awkward(*shape, dtype=np.float64):
    """Some rows are of ordinary numbers, and the others have huge ones, infinities or NaN."""
    random = np.random.default_rng(shape)
    values = random.normal(size=shape).astype(dtype)
    odd = [np.finfo(dtype).max, -np.finfo(dtype).max, np.finfo(dtype).tiny, np.inf, -np.inf, np.nan, 0, 800]
    values[::2] = np.where(random.random(shape) < 0.2, random.choice(odd, shape), values)[::2]
    return values


def rows_times_weights():
    for dtype in (np.float32, np.float64):
        rows = awkward(60, 5, dtype=dtype)
        yield rowwise.softmax(rows)
        yield from (rowwise.product(rows, awkward(10, width, dtype=dtype)[1::2]) for width in (2, 9))


def words():
    for lane in (Lane(67, bits) for bits in (9, 15, 17, 31, 33, 63)):
        values = np.frombuffer(np.random.default_rng(0).bytes(67 * lane.dtype.itemsize), lane.dtype)
        packed = bytes(pack_words([values], [lane]))
        yield from (np.frombuffer(packed, np.uint8), *unpack_words(packed, [lane]))


def noise():
    drawn = np.random.default_rng(0).integers(0, 256, 4 * 500, np.uint8)
    with mock.patch("hushgrad.privacy.gaussian.random_bytes", lambda _: drawn):
        return [rounded_gaussian(np.linspace(-1e9, 1e9, 500), deviation) for deviation in (0.5, 3.0, 500.0)]


def clipped_sums():
    places = np.random.default_rng(0).integers(0, 7, (40, 5))
    for part in (awkward(40, 7), awkward(40, 7, dtype=np.float32), Lookups(places, awkward(40, 5), 7)):
        summed = ClippedSum(Layout.of(np.zeros(7)), 2)
        summed.add(40, [part])
        yield np.append(summed.total, summed.not_finite)


def waves():
    values, ladder = awkward(300), Ladder((-2.0, 3.0), 9)
    return [ladder.vectors(values), ladder.total(values, np.linspace(0, 1, 300))]


# With the difference that each may show: a norm adds up in any order.
WORK = {rows_times_weights: 0, words: 0, noise: 0, waves: 0, clipped_sums: 1e-14}


@pytest.fixture(scope="module")
def uncompiled():
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    command = [sys.executable, "-W", "error::RuntimeWarning", __file__]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONPATH": paths})
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


@pytest.mark.parametrize("work", WORK)
def test_both_forms_agree(work, uncompiled):
    for one, other in zip(uncompiled[work.__name__], work(), strict=True):
        assert one.dtype == other.dtype
        if WORK[work]:
            np.testing.assert_allclose(one, other, rtol=0, atol=WORK[work])
        else:
            np.testing.assert_array_equal(one, other)


if __name__ == "__main__":
    jit._allowance = math.inf
    pickle.dump({work.__name__: list(work()) for work in WORK}, sys.stdout.buffer)
    assert "numba" not in sys.modules
