"""Seeded updates made of awkward tensors, and what sending their largest values would achieve."""

from typing import NamedTuple

import numpy as np

import hushgrad as hg
from hushgrad.model.weights.layout import Layout
from hushgrad.transport.orthogonal import OrthogonalMask


def _spiky(random, shape):
    values = random.standard_normal(shape) * random.choice([0, 0, 1e-4, 1e-2])
    count = int(random.choice([1, 1, 3, 30]))
    values.flat[random.integers(values.size, size=count)] = random.choice([-1, 1], count) * (
        random.lognormal(size=count) if random.random() < 0.5 else 1
    )
    return values


def _low_rank(random, shape):
    rank, draw = random.integers(1, 6), random.choice([_gaussian, _heavy, _few_valued, _spiky])
    product = draw(random, (shape[0], rank)) @ draw(random, (rank, int(np.prod(shape[1:]))))
    return product.reshape(shape) + random.standard_normal(shape) * random.choice([0, 0, 0.01, 0.3])


def _few_valued(random, shape):
    choices = [[1], [-1, 1], [0, 1], [-2, -1, 0, 1, 2], [0] * 30 + [1], [1] * 99 + [7], random.normal(size=3)]
    return random.choice(choices[random.integers(len(choices))], shape)


def _gaussian(random, shape):
    return random.standard_normal(shape)


def _heavy(random, shape):
    return random.standard_t(random.choice([1, 2, 4]), shape)


def _uneven(random, shape):
    return (random.standard_normal(shape).T * random.lognormal(0, 2, shape[0])).T


def _shape(random):
    def length(most):
        return int(most ** random.random())

    return [(length(16),), (length(5000),), (length(400), length(800)), (8 + length(400), 16 + length(400))][
        random.integers(4)
    ]


def mixture(seed):
    """An update of up to 40 tensors, whose scales may lie many decades apart, and a number of bits."""
    random = np.random.default_rng(seed)
    kinds = [_spiky, _spiky, _low_rank, _low_rank, _few_valued, _few_valued, _gaussian, _heavy, _uneven]
    count = random.choice([1, 2, 3, 5, 8, 40], p=[0.1, 0.35, 0.25, 0.18, 0.1, 0.02])
    decades = random.choice([0, 1, 2, 6])
    update = [
        random.choice(kinds)(random, _shape(random)) * 10 ** random.uniform(-decades, decades)
        for _ in range(count)
    ]
    bits = random.choice([0.01, 0.03, 0.1, 0.3, 0.5, 1, 2, 4, 8])
    return [tensor.astype(np.float32) for tensor in update], float(bits)


class Outcome(NamedTuple):
    """Relative squared errors, and bytes. `top_k_error` keeps a value for each 48 bits past 80 bytes."""

    error: float
    top_k_error: float
    used: int
    budget: int

    @property
    def starved(self):
        return self.error > 1.2 * self.top_k_error + 0.01

    @property
    def wasteful(self):
        return self.error > 1e-6 and self.used < 0.9 * self.budget


def outcome(update, bits, masked=False):
    values = np.concatenate([tensor.ravel() for tensor in update], dtype=np.float64)
    codec, layout, decoded = hg.Multilevel(bits), Layout.of(update), np.zeros(values.size)
    mask = OrthogonalMask(bytes(32)) if masked else None
    payload = codec.compress(values.astype(np.float32), layout, mask)
    codec.expand(payload, layout, mask, decoded, 1.0)
    squares, budget = np.sort(values**2)[::-1], max(int(bits * values.size / 8), 40)
    energy = squares.sum() or 1
    top_k_error = squares[max(budget - 80, 0) // 6 :].sum() / energy
    return Outcome(np.square(decoded - values).sum() / energy, top_k_error, len(bytes(payload)), budget)
