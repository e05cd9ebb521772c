"""Table-driven asymmetric numeral systems (Duda 2013) for sparse integer vectors.

Each non-zero integer is two numbers: the zeros before it, and its magnitude less one. A number is a symbol,
which names a range, and raw bits, which name the place in that range. A stream is written last bit first.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrad.arrays import F32, I64, Bytes
from hushgrad.kernels.jit import kernel

I32 = NDArray[np.int32]

STATE_BITS = 12
STATES = 1 << STATE_BITS
MODELS = 256
# 0 to 7 have a symbol each; above them there are two symbols an octave.
EDGES = np.array([*range(8), *(start << shift for shift in range(2, 21) for start in (2, 3)), 1 << 22])
RAW_BITS = np.array([int(width).bit_length() - 1 for width in np.diff(EDGES)])
SYMBOLS = RAW_BITS.size
LIMIT = int(EDGES[-1])
PADDING = 8
_COUNT_WIDTH_BITS = 5
_MOST_BYTES_AN_INTEGER = 9

u64 = np.uint64


class Sparse(NamedTuple):
    """Vector `v` has `counts[v]` non-zero `integers`, stored from `begins[v]` beside their `positions`."""

    begins: I64
    counts: I64
    positions: I32
    integers: I32


@kernel
def build_tables(frequencies: I64) -> tuple[NDArray[np.uint16], I32, NDArray[np.uint32]]:
    """Per model: the writer's next states and its two offsets per symbol, and the reader's entries."""
    successors = np.empty((MODELS, STATES), np.uint16)
    offsets = np.empty((MODELS, SYMBOLS, 2), np.int32)
    entries = np.empty((MODELS, STATES), np.uint32)
    owners, seen = np.empty(STATES, np.int64), np.empty(SYMBOLS, np.int64)
    widths = np.zeros(2 * STATES, np.int64)
    for number in range(STATES - 1, 0, -1):
        widths[number] = widths[2 * number] + 1
    for model in range(MODELS):
        before = 0
        for symbol in range(SYMBOLS):
            frequency = seen[symbol] = frequencies[model, symbol]
            offsets[model, symbol, 0] = (widths[frequency] << 16) - (frequency << widths[frequency])
            offsets[model, symbol, 1] = before - frequency
            for slot in range(before, before + frequency):
                owners[slot * 2531 % STATES] = symbol
            before += frequency
        for state in range(STATES):
            symbol = owners[state]
            number, width = seen[symbol], widths[seen[symbol]]
            seen[symbol] += 1
            successors[model, offsets[model, symbol, 1] + number] = STATES + state
            entries[model, state] = ((number << width) - STATES) << 16 | symbol << 8 | width
    return successors, offsets, entries


@kernel
def _put(out: Bytes, at: int, held: int, fill: int, value: int, width: int) -> tuple[int, int, int]:
    """Append `width` bits to the `fill` bits `held`, and move the whole bytes to `out[at:]`."""
    held |= value << fill
    fill += width
    for byte in range(8):
        out[u64(at) + u64(byte)] = held >> 8 * byte
    return at + (fill >> 3), held >> (fill & 56), fill & 7


@kernel
def _get(data: Bytes, bit: int, width: int) -> int:
    """`width` bits from position `bit`. Past the end there are only zeros, as `data` is padded with them."""
    at, word = u64(min(bit >> 3, data.size - PADDING)), u64(0)
    for byte in range(8):
        word |= u64(data[at + u64(byte)]) << u64(56 - 8 * byte)
    return np.int64(word << u64(bit & 7) >> u64(1) >> u64(63 - width))  # type: ignore[return-value]


@kernel(fastmath={"reassoc"})
def _choose_model(numbers: I32, symbols: Bytes, costs: F32) -> int:
    """Fill in the symbols of `numbers`, and return the model that codes them in the fewest bits."""
    for index in range(numbers.size):
        number = numbers[index]
        symbols[index] = number if number < 8 else (np.float32(number).view(np.int32) >> 22) - 252
    tallies = np.zeros((4, SYMBOLS), np.int32)
    for index in range(numbers.size):
        tallies[index & 3, symbols[index]] += 1
    bits = np.zeros(MODELS, np.float32)
    for symbol in range(SYMBOLS):
        tally = np.float32(tallies[0, symbol] + tallies[1, symbol] + tallies[2, symbol] + tallies[3, symbol])
        for model in range(MODELS if tally else 0):
            bits[model] += tally * costs[symbol, model]
    best = 0
    for model in range(MODELS):
        best = model if bits[model] < bits[best] else best
    return best


@kernel
def write_vectors(
    begins: I64,
    counts: I64,
    positions: I32,
    integers: I32,
    costs: F32,
    successors: NDArray[np.uint16],
    offsets: I32,
) -> tuple[Bytes, I64]:
    """The stream, and how many of its bits each vector took."""
    most = total = 0
    for count in counts:
        most, total = max(most, count), total + count
    out = np.empty(_MOST_BYTES_AN_INTEGER * total + 8 * counts.size + 2 * PADDING, np.uint8)
    runs, sizes = np.empty(most, np.int32), np.empty(most, np.int32)
    run_symbols, size_symbols = np.empty(most, np.uint8), np.empty(most, np.uint8)
    spent = np.empty(counts.size, np.int64)
    at = held = fill = np.int64(0)
    run_state = size_state = np.int64(STATES)
    for vector in range(counts.size - 1, -1, -1):
        count, start = counts[vector], 8 * at + fill
        if count:
            places, signed = positions[begins[vector] :][:count], integers[begins[vector] :][:count]
            runs[0] = places[0]
            for index in range(count - 1):
                runs[index + 1] = places[index + 1] - places[index] - 1
            for index in range(count):
                sizes[index] = abs(signed[index]) - 1
            run_model = _choose_model(runs[:count], run_symbols, costs)
            size_model = _choose_model(sizes[:count], size_symbols, costs)
            run_next, run_offsets = successors[run_model], offsets[run_model]
            size_next, size_offsets = successors[size_model], offsets[size_model]
            for done in range(count):
                last = u64(count - 1 - done)
                run, size = run_symbols[last], size_symbols[last]
                run_raw, size_raw = RAW_BITS[run], RAW_BITS[size]
                raw = (runs[last] & ((1 << run_raw) - 1)) << size_raw | sizes[last] & ((1 << size_raw) - 1)
                raw = raw << 1 | (signed[last] < 0)
                at, held, fill = _put(out, at, held, fill, raw, run_raw + size_raw + 1)
                run_width = (run_state + run_offsets[run, 0]) >> 16
                size_width = (size_state + size_offsets[size, 0]) >> 16
                shed = (run_state & ((1 << run_width) - 1)) << size_width
                shed |= size_state & ((1 << size_width) - 1)
                at, held, fill = _put(out, at, held, fill, shed, run_width + size_width)
                run_state = run_next[u64((run_state >> run_width) + run_offsets[run, 1])]
                size_state = size_next[u64((size_state >> size_width) + size_offsets[size, 1])]
            width = (np.float32(count).view(np.int32) >> 23) - 127
            header = (width << width | count - (1 << width)) << 16 | run_model << 8 | size_model
            at, held, fill = _put(out, at, held, fill, header, _COUNT_WIDTH_BITS + width + 16)
        at, held, fill = _put(out, at, held, fill, min(count, 1), np.int64(1))
        spent[vector] = 8 * at + fill - start
    if total:
        states = (run_state - STATES) << STATE_BITS | size_state - STATES
        at, held, fill = _put(out, at, held, fill, states, np.int64(2 * STATE_BITS))
        at, held, fill = _put(out, at, held, fill, np.int64(1), np.int64(8 - fill))
    else:
        at = out[0] = 0
        at += 1
    stream = np.empty(at, np.uint8)
    for index in range(at):
        stream[index] = out[u64(at - 1 - index)]
    return stream, spent


@kernel
def read_vectors(
    data: Bytes, at: int, lengths: I64, entries: NDArray[np.uint32]
) -> tuple[I64, I64, I32, I32, int]:
    """The fields of a `Sparse`, and where the stream ends. Any bytes decode; positions stay in range."""
    room = 0
    for length in lengths:
        room += length
    room = min(room, 8 * data.size)
    begins, counts = np.zeros(lengths.size, np.int64), np.zeros(lengths.size, np.int64)
    positions, integers = np.empty(room, np.int32), np.empty(room, np.int32)
    marker = _get(data, 8 * at, np.int64(8))
    if not marker:
        return begins, counts, positions, integers, at + 1
    bit = 8 * at + 135 - (np.float32(marker).view(np.int32) >> 23)
    states = _get(data, bit, np.int64(2 * STATE_BITS))
    run_state, size_state = states >> STATE_BITS, states & (STATES - 1)
    bit += 2 * STATE_BITS
    used = 0
    for vector in range(lengths.size):
        header = _get(data, bit, np.int64(1 + _COUNT_WIDTH_BITS))
        width = header - (1 << _COUNT_WIDTH_BITS)
        if width < 0:
            bit += 1
            continue
        header = _get(data, bit + 1 + _COUNT_WIDTH_BITS, width + 16)
        bit += 1 + _COUNT_WIDTH_BITS + width + 16
        length = lengths[vector]
        count = min((1 << width) + (header >> 16), length, room - used)
        run_entries, size_entries = entries[header >> 8 & 255], entries[header & 255]
        places, signed = positions[used:], integers[used:]
        place, kept = -1, 0
        for index in range(count):
            run_entry, size_entry = run_entries[u64(run_state)], size_entries[u64(size_state)]
            run, size = u64(run_entry >> 8 & 255), u64(size_entry >> 8 & 255)
            size_width, size_raw = size_entry & 255, RAW_BITS[size]
            width, raw_width = (run_entry & 255) + size_width, RAW_BITS[run] + size_raw + 1
            shed, raw = _get(data, bit, width), _get(data, bit + width, raw_width)
            bit += width + raw_width
            run_state = (run_entry >> 16) + (shed >> size_width)
            size_state = (size_entry >> 16) + (shed & ((1 << size_width) - 1))
            place += 1 + EDGES[run] + (raw >> size_raw >> 1)
            magnitude = 1 + EDGES[size] + (raw >> 1 & ((1 << size_raw) - 1))
            places[index], signed[index] = place, (magnitude ^ -(raw & 1)) + (raw & 1)
            kept += place < length
        begins[vector], counts[vector] = used, kept
        used += count
    return begins, counts, positions, integers, (bit + 7) >> 3
