import numpy as np
import pytest

from hushgrad.codecs.secure.secure import Secure
from support.exchange import relative_error
from support.word_sums import Run

SHAPES = {"bias": (40,), "kernel": (40, 6, 5), "output": (3, 40)}
LARGE = {"bias": (150,), "hidden": (150, 300), "output": (10, 150)}


def drawn(rng, shapes=SHAPES, scale=1.0):
    return {name: (scale * rng.standard_normal(shape)).astype(np.float32) for name, shape in shapes.items()}


def error_of(run, updates, weights):
    return relative_error(run.mean(updates, weights), run.plain_mean(updates, weights))


@pytest.mark.parametrize("members", [2, 3, 4, 10, 100])
@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e3])
def test_at_32_bits_the_mean_is_plains_from_the_first_round(members, scale):
    rng = np.random.default_rng(members)
    ones = np.ones(members)
    for weights in (ones, 20_000 * ones, np.geomspace(1, 20_000, members), [20_000, *ones[1:]]):
        run = Run(Secure(32), drawn(rng), members)
        for _ in range(3):
            assert error_of(run, [drawn(rng, scale=scale) for _ in weights], weights) < 1e-8


@pytest.mark.parametrize("bits", [0.01, 0.3, 1, 3, 8, 20])
@pytest.mark.parametrize("members", [2, 10])
def test_what_is_not_sent_stays_in_the_residuals(bits, members):
    rng, weights = np.random.default_rng(0), np.arange(1, members + 1)
    run, owed = Run(Secure(bits), drawn(rng, LARGE), members), 0
    for _ in range(5):
        updates = [drawn(rng, LARGE) for _ in weights]
        owed += run.plain_mean(updates, weights) - run.mean(updates, weights)
    np.testing.assert_allclose(run.residuals.sum(axis=0) / weights.sum(), owed, atol=1e-5)
    assert max(run.payload_bytes[1:]) + 12 <= max(bits * run.layout.size / 8, 999)
