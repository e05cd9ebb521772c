"""The one row that a `Private` report is about: readying it for the sampler, and adding it to a sum."""

import numpy as np

from hushgrad.base.buffers import F32, F64, I64, Array, Bytes
from hushgrad.base.casts import i64, u64
from hushgrad.base.dense import add_scaled
from hushgrad.base.jit import kernel
from hushgrad.codecs.local.hadamard import is_minus, rotate
from hushgrad.codecs.local.reports import sign_rows

WORDS, ROTATIONS = 2, 3
"""What a report draws from its stream."""
# Python's own two would each compile a version of `rotate`.
_FORWARDS, _BACKWARDS = np.False_, np.True_


@kernel
def hadamard_row(stream: Bytes) -> int:
    """The row of the Hadamard matrix that a report's stream picks."""
    return int(i64(stream[:8].view(np.uint64)[0] >> u64(1)))


@kernel
def rotate_folded(folded: F32, norm: float, stream: Bytes, row: F64, positive: I64) -> None:
    """Clip a folded row to norm 1, add the slack and rotate. Write the magnitudes, and 0 for each minus."""
    width, bound = row.size, max(norm, 1.0)
    for index in range(width):
        row[index] = (np.float64(folded[index]) + folded[width + index]) / bound
    # The slack brings the norm to exactly 1, so no budget goes on the norm. Its sign averages it out.
    slack = i64(stream[8:16].view(np.uint64)[0] % u64(2 * width))
    row[slack >> 1] += (-1 if slack & 1 else 1) * np.sqrt(1 - (norm / bound) ** 2)
    rotate(row, sign_rows(stream, WORDS, ROTATIONS, width), _FORWARDS)
    for index in range(width):
        positive[index], row[index] = row[index] >= 0, abs(row[index])


@kernel
def add_report(total: F64, blocks: I64, report: Array, stream: Bytes, weight: float) -> None:
    """Undo a report's rotations, and add it to one row in each (first, count) of `blocks`."""
    row, choice = report.astype(np.float64), hadamard_row(stream)
    rotate(row, sign_rows(stream, WORDS, ROTATIONS, row.size), _BACKWARDS)
    for block in range(len(blocks)):
        first, count = blocks[block, 0], blocks[block, 1]
        # H[r, first + b] = H[r, first] * H[r % count, b]
        signed = -weight if is_minus(choice, first) else weight
        add_scaled(total, (first + choice % count) * row.size, row, signed)
