"""The two passes that `SqSGD` makes over an update."""

import numpy as np

from hushgrad.base.buffers import F32
from hushgrad.base.dense import MAX_RESIDUAL
from hushgrad.base.jit import kernel


@kernel(fastmath={"reassoc", "contract"})
def sum_of_squares(values: F32) -> float:
    """In float64, where the square of no float32 overflows or vanishes."""
    squares = 0.0
    for index in range(values.size):
        squares += np.float64(values[index]) ** 2
    return squares


@kernel
def carry(residual: F32, offset: int, values: F32, factor: float) -> None:
    """Add `factor * values` at `offset`, saturating. The factor may lie outside float32's range."""
    target = residual[offset : offset + values.size]
    for index in range(values.size):
        total = target[index] + factor * values[index]
        total = total if total < MAX_RESIDUAL else MAX_RESIDUAL
        target[index] = total if total > -MAX_RESIDUAL else -MAX_RESIDUAL
