"""Single passes over dense values."""

import numpy as np

from hushgrad.base.buffers import F32, F64
from hushgrad.base.jit import kernel

MAX_RESIDUAL = 1e37


@kernel
def within(values: F32, limit: float) -> bool:
    """Whether every magnitude is at most `limit`. NaN is not."""
    bound = np.float32(limit)
    inside = True
    for index in range(values.size):
        inside &= abs(values[index]) <= bound
    return inside


@kernel(fastmath={"reassoc", "contract"})
def add_saturating(residual: F32, values: F32, weight: float, out: F32) -> tuple[float, float]:
    """Write `residual + weight * values`, and return the sums of squares of `values` and of `out`.

    Saturating keeps a residual finite however long it builds up.
    """
    factor, bound = np.float32(weight), np.float32(MAX_RESIDUAL)
    added = held = 0.0
    for index in range(values.size):
        total = residual[index] + factor * values[index]
        total = total if total < bound else bound
        total = total if total > -bound else -bound
        out[index] = total
        added += np.float64(values[index]) ** 2
        held += np.float64(total) ** 2
    return added, held


@kernel(fastmath={"reassoc", "contract"})
def sum_of_squares(values: F32) -> float:
    """In float64, where the square of no float32 overflows or vanishes."""
    squares = 0.0
    for index in range(values.size):
        squares += np.float64(values[index]) ** 2
    return squares


@kernel
def add_scaled(total: F64, offset: int, values: F32 | F64, weight: float) -> None:
    target = total[offset : offset + values.size]
    for index in range(values.size):
        target[index] += weight * values[index]
