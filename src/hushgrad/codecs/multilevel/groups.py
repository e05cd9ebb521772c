"""Passes over a plane, group by group.

A value's group follows from the classes of its row and column. A group's vector lists its values row after
row, and within a row in the columns' class order.
"""

import numpy as np

from hushgrad.base.buffers import F32, F64, I32, I64, Bytes
from hushgrad.base.casts import f32, i32, u32, u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import prefetch
from hushgrad.base.scratch import empty, zeros
from hushgrad.codecs.multilevel.ans import EDGES, LIMIT, RAW_BITS, SYMBOLS, Sparse
from hushgrad.codecs.multilevel.classes import Grouping

BIT_PRICE = 0.13
"""The squared error that one bit is worth, in squared steps.

At high rates the error is `step**2 / 12` and a bit quarters it, a slope of `ln(4) / 12 = 0.116`. This is
fitted a little higher, for the low rates of real updates.
"""
_ROUND_UP_AT = 0.53
"""A magnitude rounds up from this far past a level: a little late (fitted), as smaller levels cost less."""
HIGHEST_THRESHOLD = 1.45
"""In steps: every larger magnitude is sent. It is just short of where level 2 begins."""
_BINS, _BIN_SHIFT = 208, 20
"""A histogram covers 26 octaves in eighths: a float32 has 23 mantissa bits, and the top three count."""
_SAMPLES, _LONGEST_STRIDE = 2048, 61
"""The values sampled from a group, at least. The stride is prime, so that it falls in step with few rows."""
_HEADER_BITS = 36
"""About what a vector's count and two models take."""


@kernel
def _depth(peak: float, magnitude: float) -> int:
    """How far a magnitude lies below the peak, in float32 bit patterns: about a logarithm."""
    return int(f32(peak).view(np.int32) - f32(magnitude).view(np.int32))


@kernel
def sample_tails(values: F32, grouping: Grouping, peaks: F32, peak: float) -> F32:
    """For each group, about how many magnitudes lie within each depth below `peak`."""
    starts, lengths, row_classes, _, order, edges, sizes = grouping
    tails = zeros((sizes.size, _BINS + 1), np.float32)
    strides, skips = empty(sizes.size, np.int64), zeros(sizes.size, np.int64)
    for group in range(sizes.size):
        strides[group] = min(sizes[group] // _SAMPLES | 1, _LONGEST_STRIDE)
    for index in range(starts.size):
        start, edge, length = starts[index], edges[row_classes[index]], lengths[index]
        for group in range(sizes.size):
            at, end = min(edge[group], length) + skips[group], min(edge[group + 1], length)
            while at < end:
                depth = _depth(peak, abs(f32(values[u64(start + order[u64(at)])])))
                tails[group, u64(min(1 + (depth >> _BIN_SHIFT), _BINS))] += 1
                at += strides[group]
            skips[group] = at - end
    for group in range(sizes.size):
        for depth in range(_BINS):
            tails[group, depth + 1] += tails[group, depth]
        weight = sizes[group] / max(tails[group, _BINS], 1)
        for depth in range(_BINS + 1):
            tails[group, depth] *= weight
    # A sample can miss every spike, but each row's peak is known. Those that it lacks count in group 0.
    known = zeros(_BINS + 1, np.float32)
    for row_peak in peaks:
        known[u64(min(1 + (_depth(peak, row_peak) >> _BIN_SHIFT), _BINS))] += 1
    for depth in range(1, _BINS):
        known[depth] += known[depth - 1]
        sampled = f32(0)
        for group in range(sizes.size):
            sampled += tails[group, depth]
        raised = min(tails[0, depth] + max(known[depth] - sampled, 0), sizes[0])
        tails[0, depth] = max(raised, tails[0, depth - 1])
    return tails


@kernel
def _above(tails: F32, group: int, peak: float, magnitude: float) -> float:
    """About how many of the group's values reach `magnitude`."""
    depth = min(_depth(peak, min(magnitude, peak)) / (1 << _BIN_SHIFT), _BINS - 1.001)
    low, high = tails[group, int(depth)], tails[group, int(depth) + 1]
    return float(low + (high - low) * (depth - int(depth)))


@kernel
def plan_rounding(tails: F32, sizes: I64, peak: float, step: float) -> tuple[F32, float]:
    """Each group's least magnitude that is worth its bits, and about how many bits the plane then takes.

    Sending `x` steps as 1, not 0, removes `2 * x - 1` of error, which pays for `b` more bits from
    `x = 0.5 + BIT_PRICE * b / 2`. `b` depends on how many are sent, so this is iterated, from 0.6.
    """
    thresholds, total = empty(sizes.size, np.float32), 0.0
    for group in range(sizes.size):
        size, threshold = sizes[group], 0.6
        larger = _above(tails, group, peak, (1 + _ROUND_UP_AT) * step)
        for _ in range(3):
            kept = _above(tails, group, peak, threshold * step)
            extra_bits = np.log2(2 * (size - kept + 1) / (kept - larger + 1))
            threshold = min(max(0.5 + BIT_PRICE / 2 * extra_bits, 0.5), HIGHEST_THRESHOLD)
        thresholds[group] = max(threshold * step, 1e-44)
        kept = _above(tails, group, peak, threshold * step)
        if kept <= 0:
            continue
        total += _HEADER_BITS * min(kept, 1) + kept + (size - kept) * np.log2(size / max(size - kept, 1e-9))
        for symbol in range(SYMBOLS):
            rest = _above(tails, group, peak, (EDGES[symbol + 1] + _ROUND_UP_AT) * step)
            if kept > rest:
                total += (kept - rest) * (np.log2(size / (kept - rest)) + RAW_BITS[symbol])
            kept = rest
            if kept <= 0:
                break
    return thresholds, total


@kernel(fastmath=True)
def _round(patterns: I32, step: float) -> tuple[float, float]:
    """Turn bit patterns into levels. Returns their dot product with the magnitudes, and with themselves."""
    inverse, dot, norm = 1 / step, 0.0, 0.0
    for index in range(patterns.size):
        pattern = patterns[index]
        magnitude = np.float64(abs(i32(pattern).view(np.float32)))
        level = np.floor(min(max(magnitude * inverse + (1 - _ROUND_UP_AT), 1.0), LIMIT))
        dot += magnitude * level
        norm += level * level
        patterns[index] = -i32(level) if pattern < 0 else i32(level)
    return dot, norm


@kernel
def round_chosen(vectors: Sparse, step: float, leading: I64, other_step: float) -> tuple[Bytes, float]:
    """Round bit patterns in place: each group's `leading` ones with `step`, and the rest with `other_step`.

    Returns:
        A code for each group's projected scale, which is `(64 + code) / 128` steps, and the gain: by how much
        the integers lower the squared error.
    """
    begins, counts, _, chosen = vectors
    codes = zeros(counts.size, np.uint8)
    gain = 0.0
    for group in range(counts.size):
        part = chosen[begins[group] :][: counts[group]]
        head, tail = _round(part[: leading[group]], step), _round(part[leading[group] :], other_step)
        dot, norm = (head[0] + tail[0]) / step, head[1] + tail[1]
        if norm:
            codes[group] = min(max(int(128 * dot / norm - 63.5), 0), 255)
            scale = (64 + codes[group]) / 128
            gain += scale * (2 * dot - scale * norm)
    return codes, gain * step * step


@kernel
def scatter(
    target: F32 | F64, grouping: Grouping, vectors: Sparse, codes: Bytes, step: float, weight: float
) -> None:
    """Add each group's integers, times its scale and `weight`, to their positions in `target`."""
    starts, lengths, row_classes, _, order, edges, _ = grouping
    begins, counts, positions, integers = vectors
    slots, passed = begins.copy(), zeros(counts.size, np.int64)
    for index in range(starts.size):
        start, edge, length = starts[index], edges[row_classes[index]], lengths[index]
        row, next_row = target[start:], target[start + length :]
        for group in range(counts.size):
            low, high = min(edge[group], length), min(edge[group + 1], length)
            offset, scale = passed[group] - low, (codes[group] + 64.0) * (step / 128) * weight
            passed[group] += high - low
            slot, end = slots[group], begins[group] + counts[group]
            while slot < end and positions[u64(slot)] < offset + high:
                column = u32(order[u64(positions[u64(slot)] - offset)])
                row[column] += scale * integers[u64(slot)]
                prefetch(next_row, column)
                slot += 1
            slots[group] = slot
