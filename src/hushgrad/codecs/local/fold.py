"""Folding a long vector into one row, and back.

The vector is cut into rows of `width` values. Value j of row b is negated where bit b % 8 of
`signs[b // 8, j]` is set, and belongs to column (j + shifts[b]) % width.
"""

import numpy as np

from hushgrad.base.buffers import F32, F64, Array, Bytes
from hushgrad.base.casts import f32, u32, u64
from hushgrad.base.jit import kernel
from hushgrad.codecs.local.hadamard import is_minus


@kernel(fastmath={"reassoc", "contract"})
def fold(values: F32, offset: int, scale: float, signs: Bytes, shifts: Array, choice: int, out: F32) -> float:
    """Add H[choice, b] times each row b of `scale * values` to `out`, and return the sum of their squares.

    `values` start at `offset` in the vector. `out` is two rows long, so that no shift has to wrap.
    """
    width, flips = signs.shape[1], signs.reshape(-1)
    row, column = divmod(offset, width)
    squares, done, factor = 0.0, 0, f32(scale)
    while done < values.size:
        count = min(width - column, values.size - done)
        source, sign, target = u64(done), u64(row // 8 * width + column), u64(column + shifts[u64(row)])
        bit = u32(1 << row % 8)
        negated = u32(bit if is_minus(choice, row) else 0)
        row_squares = f32(0)
        for index in range(u64(count)):
            stays = u32(flips[sign + index] & bit) == negated
            value = values[source + index] * (factor if stays else -factor)
            row_squares += value * value
            out[target + index] += value
        squares, done, row, column = squares + row_squares, done + count, row + 1, 0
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
