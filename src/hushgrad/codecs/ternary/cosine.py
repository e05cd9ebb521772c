"""The ternary vector with the best cosine, found exactly in linear time.

Keeping the `k` largest magnitudes, with sum `S`, gains `S**2 / k`. A histogram gives that gain at every edge
between bins and bounds it inside each, so only the few bins that could hold the best `k` are sorted.
"""

import numpy as np

from hushgrad.base.buffers import F32, I64
from hushgrad.base.casts import i64, u32, u64
from hushgrad.base.jit import kernel
from hushgrad.base.scan import MAGNITUDE, indices_within
from hushgrad.base.scratch import empty, zeros
from hushgrad.codecs.ternary.magnitude_counts import (
    COUNT_SHIFT,
    FULL_BINS,
    FULL_SHIFT,
    FULL_TOP,
    MANTISSA_BITS,
    Cells,
    Patterns,
    fill_histogram,
)

_INFINITY = 0x7F800000
_SCAN = 4096
"""How many values are scanned at once, so that their indices stay in the cache."""
_SLACK = 1 + 1e-12
"""Covers the rounding of float64 sums, so that no bin is ruled out by mistake."""


@kernel(inline="always")
def _value(pattern: int) -> float:
    return float(np.float64(u32(pattern).view(np.float32)))


@kernel(inline="always")
def _bin(histograms: Cells, index: int, floor: int) -> tuple[int, float]:
    """The count and the sum of the bin whose least pattern is `floor`."""
    count, offsets = 0, 0
    for row in range(histograms.shape[0]):
        count += i64(histograms[row, index] >> u64(COUNT_SHIFT))
        offsets += i64(histograms[row, index] & u64((1 << COUNT_SHIFT) - 1))
    if not count:  # spares most bins the slow arithmetic of subnormal numbers
        return 0, 0.0
    return count, count * _value(floor) + offsets * (_value(floor + 1) - _value(floor))


@kernel(inline="always")
def _inner_bound(kept: int, total: float, count: int, added: float, low: float, high: float) -> float:
    """The most that a cut inside this bin can gain, or 0 if the best cut cannot lie there."""
    # At the optimum, the cut lies at half the mean of what is kept.
    if count < 2 or high == low or total * _SLACK < 2 * low * kept:
        return 0.0
    if total + added > 2 * high * (kept + count) * _SLACK:
        return 0.0
    # The bin's values can do no better than to lie at its two ends.
    at_high = (added - count * low) / (high - low)
    return (total + at_high * high) ** 2 / max(kept + at_high, 1e-300)


@kernel
def _gather(patterns: Patterns, low: int, high: int, count: int) -> Patterns:
    """The `count` magnitudes from `low` to `high`."""
    found, filled = empty(count, np.uint32), 0
    indices = empty(min(patterns.size, _SCAN), np.uint32)
    for start in range(0, patterns.size, _SCAN):
        run = patterns[start : start + _SCAN]
        for index in indices[: indices_within(run, low, high, indices)]:
            found[filled] = run[index] & MAGNITUDE
            filled += 1
    return found


@kernel
def _sorted_down(patterns: Patterns, most: int, span: int) -> Patterns:
    """A radix sort of patterns up to `span` below `most`. It is linear even where most values need it."""
    spare = empty(patterns.size, np.uint32)
    digit_bits = 4 if patterns.size < 64 else 8 if patterns.size < 1024 else 11
    digits, shift = (1 << digit_bits) - 1, 0
    starts = empty(digits + 2, np.uint64)
    while span >> shift:
        starts[:] = 0
        for index in range(patterns.size):
            starts[u64(1 + ((most - patterns[index]) >> shift & digits))] += u64(1)
        for before in range(digits + 1):
            starts[before + 1] += starts[before]
        for index in range(patterns.size):
            digit = u64((most - patterns[index]) >> shift & digits)
            spare[starts[digit]] = patterns[index]
            starts[digit] += u64(1)
        patterns, spare, shift = spare, patterns, shift + digit_bits
    return patterns


@kernel
def best_cut(patterns: Patterns, top: int, shift: int, histograms: Cells) -> tuple[float, float]:
    """The least magnitude to keep and the projected scale, given a histogram of each piece of a tensor."""
    bins = min(histograms.shape[1] - 1, (top >> shift) + 1)
    bounds, counts, totals = zeros(bins, np.float64), empty(bins + 1, np.int64), empty(bins + 1, np.float64)
    counts[0], totals[0] = 0, 0.0
    gain, cut, scale = 0.0, _INFINITY, 0.0
    for index in range(bins):
        ceiling, floor = top - (index << shift), top + 1 - ((index + 1) << shift)
        count, added = _bin(histograms, index, floor)
        if count:
            low, high = _value(floor), _value(ceiling)
            bounds[index] = _inner_bound(counts[index], totals[index], count, added, low, high)
        kept, total = counts[index] + count, totals[index] + added
        counts[index + 1], totals[index + 1] = kept, total
        if count and total * total > gain * kept:
            gain, cut, scale = total * total / kept, max(floor, 1), total / kept

    first, end = bins, 0
    for index in range(bins):
        if bounds[index] * _SLACK > gain:
            first, end = min(first, index), index + 1
    if first < end:
        kept, total = counts[first], totals[first]
        least, most = top + 1 - (end << shift), top - (first << shift)
        near = _sorted_down(_gather(patterns, least, most, counts[end] - kept), most, most - least)
        for index in range(near.size):
            kept, total = kept + 1, total + _value(near[index])
            ends_a_tie = index + 1 == near.size or near[index + 1] != near[index]
            if ends_a_tie and total * total > gain * kept:
                gain, cut, scale = total * total / kept, i64(near[index]), total / kept
    return _value(cut), scale


@kernel(inline="always")
def _size_bits_and_octaves(size: int) -> tuple[int, int]:
    """The best cut is at least peak / (2 sqrt(size)), so these octaves from the peak's downwards hold it."""
    size_bits = 0
    while 1 << size_bits < size:
        size_bits += 1
    return size_bits, (size_bits + 1) // 2 + 2


@kernel
def best_cut_of_large(patterns: Patterns, histograms: Cells) -> tuple[float, float]:
    """`best_cut`, on those bins of the full histograms that could hold it."""
    first = FULL_BINS - 2
    for row in range(len(histograms)):
        for index in range(first):
            if histograms[row, index]:
                first = index
                break
    bins = _size_bits_and_octaves(patterns.size)[1] << MANTISSA_BITS - FULL_SHIFT
    return best_cut(
        patterns,
        FULL_TOP - (first << FULL_SHIFT),
        i64(FULL_SHIFT),
        histograms[:, first : first + bins + 1].copy(),
    )


@kernel
def best_cut_of_small(patterns: Patterns) -> tuple[float, float]:
    """`best_cut`, on a histogram sized to suit the tensor."""
    peak = u32(0)
    for index in range(patterns.size):
        peak = max(peak, u32(patterns[index] & MAGNITUDE))
    size_bits, octaves = _size_bits_and_octaves(patterns.size)
    # About size ** 0.4 bins an octave balance the time spent on bins against that of sorting one.
    detail = size_bits * 2 // 5
    shift = MANTISSA_BITS - detail
    top = i64(peak) | ((1 << shift) - 1)
    histograms = zeros((1, (octaves << detail) + 1), np.uint64)
    fill_histogram(patterns, top, shift, histograms[0])
    return best_cut(patterns, top, shift, histograms)


@kernel
def best_cuts_of_small(patterns: Patterns, bounds: I64, cuts: F32, scales: F32) -> None:
    for tensor in range(bounds.size - 1):
        cuts[tensor], scales[tensor] = best_cut_of_small(patterns[bounds[tensor] : bounds[tensor + 1]])
