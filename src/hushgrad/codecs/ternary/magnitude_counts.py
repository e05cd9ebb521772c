"""Exact histograms of magnitudes.

Magnitudes are handled as their float32 bit patterns, which have the same order. Bin `i` of a histogram holds
the patterns from `top - (i << shift)` downwards. Its cell holds the count above `COUNT_SHIFT`, and the sum
of the patterns' low `shift` bits below: one addition a value, with no rounding.
"""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F32
from hushgrad.base.casts import i64, u32, u64
from hushgrad.base.dense_passes import add_run
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import LINE, prefetch
from hushgrad.base.scan import MAGNITUDE
from hushgrad.base.scratch import empty

Patterns = NDArray[np.uint32]
Cells = NDArray[np.uint64]

PIECE = 1 << 20
"""The most values that one histogram can count."""
SMALL = 1 << 17
"""Up to this size, a histogram that is sized to suit the tensor is quicker than the full one."""
FULL_TOP, FULL_SHIFT, FULL_BINS = 0x7F7FFFFF, 17, (0x7F7FFFFF >> 17) + 2
"""The histogram of large tensors, which covers every finite magnitude at 64 bins an octave."""
SIGNED_BINS = 1 << 32 - FULL_SHIFT
MANTISSA_BITS = 23
COUNT_SHIFT = MANTISSA_BITS + 20
"""Leaves room for the sum of `PIECE` mantissas."""
_RUN = 512
"""How many values are binned at once."""


@kernel
def fill_histogram(patterns: Patterns, top: int, shift: int, cells: Cells) -> None:
    """The last cell takes all that lies below the others."""
    last, low_bits = u32(cells.size - 1), u32((1 << shift) - 1)
    bins, steps = empty(_RUN, np.uint32), empty(_RUN, np.uint64)
    for start in range(0, patterns.size, _RUN):
        run = patterns[start : start + _RUN]
        # Apart from the additions, the arithmetic runs on whole vectors.
        for index in range(run.size):
            magnitude = u32(run[index] & MAGNITUDE)
            bins[index] = min(u32(u32(u32(top) - magnitude) >> u32(shift)), last)
            steps[index] = u64(1 << COUNT_SHIFT) | u64(u32(magnitude & low_bits))
        for index in range(run.size):
            cells[bins[index]] += steps[index]


@kernel(inline="always")
def _count(signed: Cells, pattern: int) -> None:
    signed[pattern >> u64(FULL_SHIFT)] += u64(1 << COUNT_SHIFT) + pattern


@kernel(fastmath={"reassoc", "contract"})
def add_and_count(signed: Cells, residual: F32, values: F32, weight: float, out: F32) -> tuple[float, float]:
    """`add_saturating`, which also counts what it writes, by sign and high bits.

    Adding waits for memory and counting for the processor, so the next run is fetched during the count.
    """
    patterns, added, held = out.view(np.uint32), 0.0, 0.0
    for start in range(0, values.size, _RUN):
        stop = min(start + _RUN, values.size)
        squares = add_run(residual, values, weight, out, start, stop)
        added, held, whole = added + squares[0], held + squares[1], stop - stop % LINE
        for line in range(start, whole, LINE):
            prefetch(residual, line + _RUN)
            prefetch(values, line + _RUN)
            prefetch(out, line + _RUN)
            for index in range(LINE):
                _count(signed, u64(patterns[u64(line + index)]))
        for index in range(whole, stop):
            _count(signed, u64(patterns[u64(index)]))
    return added, held


@kernel
def merge_signs(signed: Cells, cells: Cells) -> None:
    """From the counts of `add_and_count` to the histogram from `FULL_TOP`."""
    for start in range(0, signed.size, _RUN):
        filled = u64(0)
        for index in range(_RUN):
            filled |= signed[u64(start + index)]
        for high_bits in range(start, start + _RUN if filled else start):
            if signed[high_bits]:
                floor = u64(high_bits << FULL_SHIFT)
                count = signed[high_bits] // (u64(1 << COUNT_SHIFT) + floor)
                cells[(FULL_TOP - (i64(floor) & MAGNITUDE)) >> FULL_SHIFT] += (
                    signed[high_bits] - count * floor
                )
