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


@kernel
def add_saturating(residual: F32, offset: int, values: F32) -> None:
    """Add `values` at `offset`. Saturating keeps a residual finite however long it builds up."""
    target = residual[offset : offset + values.size]
    bound = np.float32(MAX_RESIDUAL)
    for index in range(values.size):
        total = target[index] + values[index]
        total = total if total < bound else bound
        target[index] = total if total > -bound else -bound


@kernel
def add_scaled(total: F64, offset: int, values: F32 | F64, weight: float) -> None:
    target = total[offset : offset + values.size]
    for index in range(values.size):
        target[index] += weight * values[index]
