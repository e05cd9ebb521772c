"""Applying each tensor's cut and scale, over one span of the flat update."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F32, F64, I64
from hushgrad.base.jit import kernel


@kernel
def take_trits(
    values: F32, bounds: I64, cuts: F32, scales: F32, span: tuple[int, int], trits: NDArray[np.int8]
) -> None:
    """Write the signs of the values that reach their cut, and leave in `values` what those miss."""
    zero = np.float32(0)
    for tensor in range(bounds.size - 1):
        start, stop = max(bounds[tensor], span[0]), min(bounds[tensor + 1], span[1])
        part, signs, cut, scale = values[start:stop], trits[start:stop], cuts[tensor], scales[tensor]
        for index in range(part.size):
            value = part[index]
            up, down = value >= cut, value <= -cut
            signs[index] = np.int8(up) - np.int8(down)
            part[index] = value - (scale if up else zero) + (scale if down else zero)


@kernel
def add_trits(total: F64, bounds: I64, scales: F64, span: tuple[int, int], trits: NDArray[np.int8]) -> None:
    for tensor in range(bounds.size - 1):
        start, stop = max(bounds[tensor], span[0]), min(bounds[tensor + 1], span[1])
        part, signs, scale = total[start:stop], trits[start:stop], scales[tensor]
        for index in range(part.size):
            part[index] += scale * signs[index]
