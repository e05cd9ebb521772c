"""Folding a long vector into one row, and back.

The vector is cut into rows of `width` values. Value j of row b is negated where bit b % 8 of
`signs[b // 8, j]` is set, and belongs to column (j + shifts[b]) % width.
"""

import numpy as np

from hushgrad.base.buffers import F32, F64, Array, Bytes
from hushgrad.base.jit import kernel


@kernel(fastmath={"reassoc", "contract"})
def fold(values: F32, offset: int, signs: Bytes, shifts: Array, choice: int, folded: F64) -> float:
    """Add H[choice, b] times each row b to `folded`, and return the sum of the squares of `values`.

    `values` start at `offset` in the vector. `folded` is two rows long, so that no shift has to wrap.
    """
    width = signs.shape[1]
    squares, done = 0.0, 0
    while done < values.size:
        row, column = divmod(offset + done, width)
        piece = values[done : done + width - column]
        flips, target = signs[row // 8, column:], folded[column + shifts[row] :]
        bit, negated, common = 1 << row % 8, 0, choice & row
        while common:
            negated, common = negated ^ bit, common & (common - 1)
        for index in range(piece.size):
            value = np.float64(piece[index])
            squares += value * value
            target[index] += value if np.uint8(flips[index] & bit) == np.uint8(negated) else -value
        done += piece.size
    return squares


@kernel
def unshift(rows: F64, signs: Bytes, shifts: Array, undo: bool) -> None:
    """In place, take every value from its column back to its position and sign. Or undo that."""
    width = rows.shape[1]
    twice = np.empty(2 * width)
    for number in range(len(rows)):
        row, flips, bit = rows[number], signs[number // 8], 1 << number % 8
        for index in range(width):
            value = -row[index] if undo and flips[index] & bit else row[index]
            twice[index] = twice[width + index] = value
        moved = twice[width - shifts[number] :] if undo else twice[shifts[number] :]
        for index in range(width):
            row[index] = -moved[index] if not undo and flips[index] & bit else moved[index]
