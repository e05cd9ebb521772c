"""The steps of the orthogonal mask: a Fisher-Yates shuffle that turns each pair, and its reversal."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.arrays import Array
from hushgrad.kernels.jit import kernel


@kernel(inline="always")
def _swap(vector: Array, position: int, draw: np.uint64) -> None:
    """Swap with the position `floor(draw * remaining / 2**64)` places on."""
    half, remaining = np.uint64(32), np.uint64(vector.size - position)
    low = ((draw & np.uint64(0xFFFFFFFF)) * remaining) >> half
    partner = np.uint64(position) + (((draw >> half) * remaining + low) >> half)
    vector[position], vector[partner] = vector[partner], vector[position]


@kernel
def shuffle_and_turn(vector: Array, start: int, draws: NDArray[np.uint64], direction: int) -> None:
    """Fill an even run of positions from `start` at random, and give each pair a quarter turn."""
    for step in range(0, draws.size, 2):
        position = start + step
        _swap(vector, position, draws[step])
        _swap(vector, position + 1, draws[step + 1])
        sign = direction * (1 - 2 * np.int64(draws[step] & np.uint64(1)))
        vector[position], vector[position + 1] = sign * vector[position + 1], -sign * vector[position]


@kernel
def unshuffle(vector: Array, start: int, draws: NDArray[np.uint64]) -> None:
    for step in range(draws.size - 1, -1, -1):
        _swap(vector, start + step, draws[step])
