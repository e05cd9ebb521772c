"""The orthogonal mask's steps: a Fisher-Yates shuffle that swaps and signs each pair, and its reversal."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import Array
from hushgrad.base.casts import i64, u32, u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import prefetch

# Partners are fetched this many steps early: in a long vector each is a miss of the cache.
_AHEAD = 48


@kernel(inline="always")
def _partners(size: int, start: int, draws: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """For each position, the one `floor(draw * remaining / 2**64)` places on."""
    partners, half = np.empty(draws.size, np.uint32), u64(32)
    for step in range(draws.size):
        remaining = u64(u32(size - start - step))
        low = (u64(u32(draws[step])) * remaining) >> half
        partners[step] = u64(start + step) + (((draws[step] >> half) * remaining + low) >> half)
    return partners


@kernel
def shuffle_and_swap(vector: Array, start: int, draws: NDArray[np.uint64], direction: int) -> None:
    """Fill an even run of positions from `start` at random, and swap each pair, negating one of the two."""
    partners, run = _partners(vector.size, start, draws), vector[start:]
    for step in range(draws.size):
        prefetch(vector, i64(partners[min(step + _AHEAD, draws.size - 1)]))
        run[step], vector[partners[step]] = vector[partners[step]], run[step]
    for pair in range(draws.size // 2):
        sign = direction * (1 - 2 * i64(draws[2 * pair] & u64(1)))
        run[2 * pair], run[2 * pair + 1] = sign * run[2 * pair + 1], -sign * run[2 * pair]


@kernel
def unshuffle(vector: Array, start: int, draws: NDArray[np.uint64]) -> None:
    partners, run = _partners(vector.size, start, draws), vector[start:]
    for step in range(draws.size - 1, -1, -1):
        prefetch(vector, i64(partners[u64(max(step - _AHEAD, 0))]))
        partner = partners[u64(step)]
        run[u64(step)], vector[partner] = vector[partner], run[u64(step)]
