"""The least error that local privacy allows, and updates that are hard on a private codec."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import norm


def limit(epsilon: float) -> float:
    """PrivUnit's error per value for a long unit vector (Asi, Feldman and Talwar 2022)."""

    def log_gain(t: float) -> float:
        tails = np.logaddexp(norm.logsf(t), norm.logcdf(t) - epsilon)
        return norm.logpdf(t) + math.log(-math.expm1(-epsilon)) - tails

    return math.exp(2 * minimize_scalar(lambda t: -log_gain(t), bounds=(0, math.sqrt(2 * epsilon))).fun)


def gaussian(size: int) -> np.ndarray:
    values = np.random.default_rng(size).standard_normal(size, np.float32)
    return values / np.linalg.norm(values)


def inputs(size: int) -> Iterator[tuple[str, np.ndarray]]:
    """Updates of norm 1 that a careless mixing would bias, and one of norm 1/2."""
    yield "Gaussian", gaussian(size)
    stride = 512 if size > 1024 else 16
    shapes = {
        "one-hot": [size // 3],
        "two-value": [1, 1 + stride],
        "strided": slice(0, None, stride),
        "constant": slice(None),
    }
    for name, places in shapes.items():
        update = np.zeros(size, np.float32)
        update[places] = 1
        yield name, update / np.float32(math.sqrt(np.count_nonzero(update)))
    yield "short", gaussian(size) / 2
