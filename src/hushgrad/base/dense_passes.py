"""Single passes over dense values."""

import numpy as np

from hushgrad.base.buffers import F32, Array
from hushgrad.base.casts import f32, u64
from hushgrad.base.jit import kernel

MAX_RESIDUAL = 1e37
# Squares are summed in float32 a run at a time, which spares widening each value. Between these bounds,
# none has overflowed, and those that vanished do not matter.
_RUN, _LEAST, _MOST = 2048, 1e-30, 1e38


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

    Saturating keeps a residual finite however long it builds up. It also replaces NaN.
    """
    added = held = 0.0
    for start in range(0, values.size, _RUN):
        squares = add_run(residual, values, weight, out, start, min(start + _RUN, values.size))
        added, held = added + squares[0], held + squares[1]
    return added, held


@kernel(inline="always")
def add_run(
    residual: F32, values: F32, weight: float, out: F32, start: int, stop: int
) -> tuple[float, float]:
    """`add_saturating` of a short run, for a kernel with the same `fastmath`."""
    factor, bound, added, held = f32(weight), f32(MAX_RESIDUAL), f32(0), f32(0)
    for index in range(u64(start), u64(stop)):
        value = values[index]
        total = residual[index] + factor * value
        total = total if total < bound else bound
        total = total if total > -bound else -bound
        out[index] = total
        added += value * value
        held += total * total
    return (
        np.float64(added) if _LEAST < added < _MOST else sum_of_squares(values[start:stop]),
        np.float64(held) if _LEAST < held < _MOST else sum_of_squares(out[start:stop]),
    )


@kernel(fastmath={"reassoc", "contract"})
def sum_of_squares(values: F32) -> float:
    """In float64, where the square of no float32 overflows or vanishes."""
    squares = 0.0
    for index in range(values.size):
        squares += np.float64(values[index]) ** 2
    return squares


@kernel
def add_scaled(total: Array, offset: int, values: Array, weight: float) -> None:
    target = total[offset : offset + values.size]
    for index in range(values.size):
        target[index] += weight * values[index]
