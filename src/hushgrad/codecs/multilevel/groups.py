"""Passes over a plane, group by group.

A value's group follows from the classes of its row and column. A group's vector lists its values row after
row, and within a row in the columns' class order. `classes.arrange` makes `order`, `cuts` and `sizes`.
"""

import numpy as np

from hushgrad.base.buffers import F32, F64, I64, Bytes
from hushgrad.base.casts import f32, i32, u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import prefetch
from hushgrad.base.scan import MAGNITUDE, places_within
from hushgrad.codecs.multilevel.ans import EDGES, I32, LIMIT, RAW_BITS, SYMBOLS

# The squared error that one bit is worth, in squared steps.
BIT_PRICE = 0.13
# Each magnitude rounds up from this far past a whole number: a little late, as smaller is cheaper.
_ROUND_UP_AT = 0.53
_BINS, _BIN_SHIFT = 208, 20
_SAMPLES = 2048
_HEADER_BITS = 36


@kernel
def _depth(peak: float, magnitude: float) -> int:
    """How far a magnitude lies below the peak, in float32 bit patterns: about a logarithm."""
    return int(f32(peak).view(np.int32) - f32(magnitude).view(np.int32))


@kernel
def sample_tails(
    values: F32, starts: I64, lengths: I64, rows: I32, order: I32, cuts: I64, sizes: I64, peak: float
) -> F32:
    """For each group, about how many magnitudes lie within each depth below `peak`."""
    tails = np.zeros((sizes.size, _BINS + 1), np.float32)
    strides, skips = np.empty(sizes.size, np.int64), np.zeros(sizes.size, np.int64)
    for group in range(sizes.size):
        strides[group] = min(sizes[group] // _SAMPLES | 1, 61)
    for index in range(starts.size):
        start, cut, length = starts[index], cuts[rows[index]], lengths[index]
        for group in range(sizes.size):
            place, end = min(cut[group], length) + skips[group], min(cut[group + 1], length)
            while place < end:
                depth = _depth(peak, abs(f32(values[u64(start + order[u64(place)])])))
                tails[group, u64(min(1 + (depth >> _BIN_SHIFT), _BINS))] += 1
                place += strides[group]
            skips[group] = place - end
    for group in range(sizes.size):
        for depth in range(_BINS):
            tails[group, depth + 1] += tails[group, depth]
        weight = sizes[group] / max(tails[group, _BINS], 1)
        for depth in range(_BINS + 1):
            tails[group, depth] *= weight
    return tails


@kernel
def _above(tails: F32, group: int, peak: float, magnitude: float) -> float:
    depth = min(_depth(peak, min(magnitude, peak)) / (1 << _BIN_SHIFT), _BINS - 1.001)
    low, high = tails[group, int(depth)], tails[group, int(depth) + 1]
    return float(low + (high - low) * (depth - int(depth)))


@kernel
def plan_rounding(tails: F32, sizes: I64, peak: float, step: float) -> tuple[F32, float]:
    """Each group's least magnitude that is worth its bits, and about how many bits the plane then takes."""
    thresholds, total = np.empty(sizes.size, np.float32), 0.0
    for group in range(sizes.size):
        size, threshold = sizes[group], 0.6
        larger = _above(tails, group, peak, (1 + _ROUND_UP_AT) * step)
        for _ in range(3):
            kept = _above(tails, group, peak, threshold * step)
            extra_bits = np.log2(2 * (size - kept + 1) / (kept - larger + 1))
            threshold = min(max(0.5 + BIT_PRICE / 2 * extra_bits, 0.5), 1.45)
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


@kernel
def select(
    values: F32,
    starts: I64,
    lengths: I64,
    rows: I32,
    order: I32,
    cuts: I64,
    sizes: I64,
    peaks: F32,
    thresholds: F32,
) -> tuple[I64, I64, I32, I32]:
    """The values that reach their group's threshold, as sparse vectors of float32 bit patterns."""
    begins, counts = np.empty(sizes.size, np.int64), np.zeros(sizes.size, np.int64)
    passed, row = np.zeros(sizes.size, np.int64), np.empty(order.size, np.int32)
    ordered = np.empty(order.size, np.int32)
    places, patterns = np.empty(order.size, np.uint32), values.view(np.int32)
    room, lowest = 0, thresholds[0]
    for group in range(sizes.size):
        begins[group] = room
        room, lowest = room + sizes[group], min(lowest, thresholds[group])
    # The C library keeps one large allocation for the next call, where it would hand two back.
    lists = np.empty(2 * room, np.int32)
    positions, chosen = lists[:room], lists[room:]
    for index in range(starts.size):
        start, cut, length = starts[index], cuts[rows[index]], lengths[index]
        # Reading in order first lets the processor fetch ahead.
        for column in range(length if peaks[index] >= lowest else 0):
            row[column] = patterns[u64(start + column)]
        for group in range(sizes.size):
            low, high = min(cut[group], length), min(cut[group + 1], length)
            threshold, offset = thresholds[group], passed[group] - low
            passed[group] += high - low
            if peaks[index] < threshold:
                continue
            part, columns = ordered[: high - low], order[low:high]
            for place in range(part.size):
                part[place] = row[u64(columns[place])]
            found = places_within(part, f32(threshold).view(np.int32), MAGNITUDE, places)
            slot, offset = u64(begins[group] + counts[group]), offset + low
            for kept in range(found):
                place = places[kept]
                positions[slot + u64(kept)], chosen[slot + u64(kept)] = offset + place, part[place]
            counts[group] += found
    return begins, counts, positions, chosen


@kernel(fastmath=True)
def round_chosen(begins: I64, counts: I64, chosen: I32, step: float) -> Bytes:
    """Round bit patterns to integers, in place. A group's projected scale is `(64 + code) / 128` steps."""
    codes = np.zeros(counts.size, np.uint8)
    inverse = 1 / step
    for group in range(counts.size):
        part = chosen[begins[group] :][: counts[group]]
        dot = norm = 0.0
        for index in range(part.size):
            magnitude = abs(i32(part[index]).view(np.float32)) * inverse
            level = i32(min(max(magnitude + (1 - _ROUND_UP_AT), 1.0), LIMIT))
            dot += magnitude * level
            norm += np.float64(level) * level
            part[index] = -level if part[index] < 0 else level
        if norm:
            codes[group] = min(max(int(128 * dot / norm - 63.5), 0), 255)
    return codes


@kernel
def scatter(
    target: F32 | F64,
    starts: I64,
    lengths: I64,
    rows: I32,
    order: I32,
    cuts: I64,
    begins: I64,
    counts: I64,
    positions: I32,
    integers: I32,
    scales: F64,
) -> None:
    """Add each group's integers, times its scale, to their places in `target`."""
    done, passed = np.zeros(counts.size, np.int64), np.zeros(counts.size, np.int64)
    for index in range(starts.size):
        start, cut, length = starts[index], cuts[rows[index]], lengths[index]
        for group in range(counts.size):
            low, high = min(cut[group], length), min(cut[group + 1], length)
            offset, scale = passed[group] - low, scales[group]
            passed[group] += high - low
            slot, end = begins[group] + done[group], begins[group] + counts[group]
            while slot < end and positions[u64(slot)] < offset + high:
                column = order[u64(positions[u64(slot)] - offset)]
                target[u64(start + column)] += scale * integers[u64(slot)]
                prefetch(target, start + length + column)
                slot += 1
            done[group] = slot - begins[group]
