"""Table-driven asymmetric numeral systems (Duda 2013) for sparse integer vectors.

Each non-zero integer is two numbers: the zeros before it, and its magnitude less one. A number is a symbol,
which names a range, and raw bits, which name the offset in that range. A stream is written last bit first.
As in JPEG, the two numbers are called the run and the size. Each has its own coder state and its own model.
"""

from typing import Any, NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, I32, I64, Bytes
from hushgrad.base.casts import f32, i32, i64, u32, u64
from hushgrad.base.jit import Fields, kernel
from hushgrad.base.scratch import empty, zeros

STATE_BITS = 11
STATES = 1 << STATE_BITS
MODELS = 256
EDGES = np.array([*range(8), *(start << shift for shift in range(2, 21) for start in (2, 3)), 1 << 22])
"""Where each symbol's range starts: 0 to 7 have a symbol each; above them there are two an octave."""
RAW_BITS = np.array([int(width).bit_length() - 1 for width in np.diff(EDGES)])
SYMBOLS = RAW_BITS.size
LIMIT = int(EDGES[-1])
"""The largest magnitude, and the longest vector."""
_WIDTH_BITS = 5
"""The bits that say how many bits a vector's count has."""
_SHORT = 32
"""This many raw bits fit one word beside both states' bits and part of a byte. More are rare."""
_SAMPLES, _CHUNK = 256, 512
"""About how many integers choose a vector's models, and how many are tokenised at once, within the cache."""
_MOST_BYTES_AN_INTEGER, _MOST_BYTES_A_VECTOR = 8, 6
"""Two states' 22 bits, two numbers' 40 raw bits and a sign; a header of at most 44 bits."""
_UNCHECKED = 256
"""The reader checks for the end once in this many integers, whose runs together fit 31 bits."""
PADDING = _MOST_BYTES_AN_INTEGER * _UNCHECKED + 8
_TABLE = STATES + 2 * SYMBOLS
_FIELDS, _LOWS, _HIGHS, _DESK = (2 * _TABLE + part * _CHUNK for part in range(4))
"""A *desk* holds the tables for runs and sizes, then three words for each integer of a chunk. As one array,
it takes one register, and the coder's loops have none to spare."""


class Sparse(NamedTuple):
    """Vector `v` has `counts[v]` non-zero `integers`, stored from `begins[v]` beside their `positions`."""

    begins: I64
    counts: I64
    positions: I32
    integers: I32


@kernel
def build_tables(frequencies: I64) -> tuple[I32, I32]:
    """For each model, the writer's table (next states, then two offsets a symbol) and the reader's.

    A reader's entry packs the next state's base, the number's first three bits, and two counts of bits to
    read, a byte each: the raw ones and the state's.
    The stride 1283 is Zstandard's, 5/8 of the table plus 3: it is odd, so it visits every state.
    """
    writing = empty((MODELS, _TABLE), np.int32)
    reading = empty((MODELS, STATES), np.int32)
    owners, seen = empty(STATES, np.int64), empty(SYMBOLS, np.int64)
    widths = zeros(2 * STATES, np.int64)
    for number in range(STATES - 1, 0, -1):
        widths[number] = widths[2 * number] + 1
    for model in range(MODELS):
        table, before = writing[model], 0
        for symbol in range(SYMBOLS):
            frequency = seen[symbol] = frequencies[model, symbol]
            table[STATES + symbol] = (widths[frequency] << 16) - (frequency << widths[frequency])
            table[STATES + SYMBOLS + symbol] = before - frequency
            for slot in range(before, before + frequency):
                owners[slot * 1283 % STATES] = symbol
            before += frequency
        for state in range(STATES):
            symbol = owners[state]
            number, width = seen[symbol], widths[seen[symbol]]
            seen[symbol] += 1
            table[table[STATES + SYMBOLS + symbol] + number] = STATES + state
            base, raw = (number << width) - STATES, RAW_BITS[symbol]
            reading[model, state] = base << 19 | EDGES[symbol] >> raw << 16 | raw << 8 | width
    return writing, reading


@kernel
def _octave(number: int) -> int:
    """`floor(log2(number))`: the exponent of its float32, less the bias of 127."""
    return int(f32(number).view(np.int32) >> 23) - 127


@kernel
def _symbol(number: int) -> tuple[int, int]:
    """A number's symbol and how many raw bits follow, without a table, so that loops vectorise.

    A float32's exponent and first mantissa bit count half octaves. For 8, which is symbol 8, they read 260.
    """
    halves = i32(f32(number).view(np.int32) >> 22)
    return (i32(number), i32(0)) if number < 8 else (i32(halves - 252), i32((halves >> 1) - 128))


@kernel
def _put(out: Bytes, at: int, held: int, fill: int, value: int, width: int) -> tuple[int, int, int]:
    """Append `width` bits to the `fill` bits `held`, and move the whole bytes to `out[at:]`."""
    held |= value << fill
    fill += width
    for byte in range(8):
        out[u64(at) + u64(byte)] = held >> 8 * byte
    return at + (fill >> 3), held >> (fill & 56), fill & 7


@kernel
def _peek(data: Bytes, bit: int) -> Any:
    """A word whose top 57 bits are those from position `bit`."""
    word = u64(0)
    for byte in range(8):
        word |= u64(data[u64(bit >> 3) + u64(byte)]) << u64(56 - 8 * byte)
    return word << u64(bit & 7)


@kernel
def _top(word: Any, width: int) -> Any:
    return i64(word >> u64(1) >> u64(~width & 63))


@kernel
def _low(bits: int, width: int) -> int:
    """The last `width` bits."""
    return bits & ~(-1 << width)


@kernel
def _get(data: Bytes, bit: int, width: int) -> int:
    """`width` bits from position `bit`. Past the end lies only the padding of zeros."""
    return int(_top(_peek(data, min(bit, 8 * (data.size - PADDING))), width))


@kernel
def _fetch(tables: I32, run_model: int, size_model: int, desk: I32) -> None:
    """Copying tables in order is far quicker than missing the cache for each of their entries in turn."""
    for index in range(tables.shape[1]):
        desk[index], desk[_TABLE + index] = tables[run_model, index], tables[size_model, index]


@kernel
def _choose_model(tallies: I64, largest: int, costs: F32) -> int:
    """The model that has a symbol for `largest`, and codes the tallied symbols in the fewest bits."""
    tallies[_symbol(i32(largest))[0]] += 1
    bits = zeros(MODELS, np.float32)
    for symbol in range(SYMBOLS):
        for model in range(MODELS if tallies[symbol] else 0):
            bits[model] += f32(tallies[symbol]) * costs[symbol, model]
    # Bit patterns sort as the costs do. With the model in their last byte, one minimum finds it.
    best = i32(2**31 - 1)
    for model in range(MODELS):
        best = min(best, i32(f32(bits[model]).view(np.int32) & -MODELS | model))
    return int(best % MODELS)


@kernel
def _choose_models(indices: I32, signed: I32, costs: F32) -> tuple[int, int]:
    """A model for the runs and one for the magnitudes, judged on a sample."""
    longest, largest = i32(indices[0]), i32(abs(signed[0]))
    for index in range(indices.size - 1):
        longest = max(longest, i32(indices[index + 1] - indices[index] - 1))
        largest = max(largest, i32(abs(signed[index + 1])))
    runs, sizes = zeros(SYMBOLS, np.int64), zeros(SYMBOLS, np.int64)
    stride = indices.size // _SAMPLES | 1
    for index in range(stride, indices.size, stride):
        runs[u64(_symbol(i32(indices[u64(index)] - indices[u64(index - 1)] - 1))[0])] += stride
        sizes[u64(_symbol(i32(abs(signed[u64(index)]) - 1))[0])] += stride
    return _choose_model(runs, i64(longest), costs), _choose_model(sizes, largest - 1, costs)


@kernel
def _low_32(bits: int, width: int) -> Any:
    """`_low`, with casts that keep a vectorised loop in 32-bit lanes."""
    return u32(u32(bits) & ~u32(u32(0xFFFFFFFF) << u32(width & 31)))


@kernel
def _tokenise(indices: I32, signed: I32, before: int, desk: I32) -> None:
    """Each integer's symbols and count of raw bits, a byte each; its last 32 raw bits; and the others."""
    fields, lows, highs = desk[_FIELDS:], desk[_LOWS:], desk[_HIGHS:]
    fields[0] = indices[0] - before - 1
    for index in range(indices.size - 1):
        fields[index + 1] = indices[index + 1] - indices[index] - 1
    for index in range(indices.size):
        run, size = fields[index], i32(abs(signed[index]) - 1)
        (run_symbol, run_raw), (size_symbol, size_raw) = _symbol(run), _symbol(size)
        head = u32(u32(u32(signed[index] < 0) << u32(run_raw & 31)) | _low_32(run, run_raw))
        fields[index] = (run_raw + size_raw + 1) << 16 | run_symbol << 8 | size_symbol
        lows[index] = u32(head << u32(size_raw & 31)) | _low_32(size, size_raw)
        highs[index] = u32(head >> u32(1)) >> u32(~size_raw & 31)


@kernel
def _write_symbol(desk: I32, table: int, symbol: int, state: int) -> tuple[int, int, int]:
    """The next state, and the bits that leave this one, with their count."""
    width = i64(state + desk[u64(table + STATES + symbol)]) >> 16
    offset = desk[u64(table + STATES + SYMBOLS + symbol)]
    return i64(desk[u64(table + offset + (state >> width))]), _low(state, width), width


@kernel
def _write_tokens(
    out: Bytes, desk: I32, count: int, state: tuple[int, int, int, int, int]
) -> tuple[int, int, int, int, int]:
    (at, held, fill, run_state, size_state), octets, index = state, desk.view(np.uint8), count
    while index:
        index -= 1
        fields = 4 * (_FIELDS + index)
        size, run, width = octets[u64(fields)], octets[u64(fields + 1)], i64(octets[u64(fields + 2)])
        bits = i64(u32(desk[u64(_LOWS + index)]))
        if width > _SHORT:
            at, held, fill = _put(out, at, held, fill, bits, i64(_SHORT))
            bits, width = i64(desk[u64(_HIGHS + index)]), width - _SHORT
        size_state, more, extra = _write_symbol(desk, i64(_TABLE), i64(size), size_state)
        held, fill = held | (more << width | bits) << fill, fill + width + extra
        run_state, more, extra = _write_symbol(desk, i64(0), i64(run), run_state)
        at, held, fill = _put(out, at, held, fill, more, extra)
    return at, held, fill, run_state, size_state


@kernel
def write_vectors(vectors: Sparse, costs: F32, tables: I32) -> Bytes:
    """The stream, which is written backwards and then turned round."""
    (begins, counts, positions, integers), room = vectors, PADDING
    for count in counts:
        room += _MOST_BYTES_A_VECTOR + _MOST_BYTES_AN_INTEGER * count
    out = empty(room, np.uint8)
    desk = empty(_DESK, np.int32)
    at = held = fill = i64(0)
    run_state = size_state = i64(STATES)
    for vector in range(counts.size - 1, -1, -1):
        count, header, width = counts[vector], 0, 1
        if count:
            indices, signed = positions[begins[vector] :][:count], integers[begins[vector] :][:count]
            run_model, size_model = _choose_models(indices, signed, costs)
            _fetch(tables, run_model, size_model, desk)
            for end in range(count, 0, -_CHUNK):
                first = max(end - _CHUNK, 0)
                _tokenise(indices[first:end], signed[first:end], indices[first - 1] if first else -1, desk)
                state = (at, held, fill, run_state, size_state)
                at, held, fill, run_state, size_state = _write_tokens(out, desk, end - first, state)
            octave = _octave(count)
            header = (1 << _WIDTH_BITS | octave) << octave | count - (1 << octave)
            header, width = header << 16 | run_model << 8 | size_model, 1 + _WIDTH_BITS + octave + 16
        at, held, fill = _put(out, at, held, fill, header, width)
    # Zeros and a one fill the first byte, and the states follow.
    states = (STATES | run_state - STATES) << STATE_BITS | size_state - STATES
    at, _, fill = _put(out, at, held, fill, states, i64(2 * STATE_BITS + 1))
    stream = empty(at + (fill > 0), np.uint8)
    for index in range(stream.size):
        stream[index] = out[u64(stream.size - 1 - index)]
    return stream


@kernel
def _turned(word: Any, width: int) -> Any:
    """`word` with its first `width` bits moved to its end."""
    return word << u64(width & 63) | word >> u64(-width & 63)


@kernel
def _read_integers(
    data: Bytes, indices: I32, signed: I32, desk: I32, state: tuple[int, int, int, int]
) -> tuple[int, int, int, int]:
    # Counts are loaded as bytes, which is quicker than cutting them out of their words.
    (bit, run_state, size_state, position), octets = state, desk.view(np.uint8)
    for index in range(indices.size):
        run, size = 4 * run_state, 4 * (_TABLE + size_state)
        run_width, run_raw = i64(octets[u64(run)]), i64(octets[u64(run + 1)])
        size_width, size_raw = i64(octets[u64(size)]), i64(octets[u64(size + 1)])
        run_entry, size_entry = i64(desk[u64(run_state)]) >> 16, i64(desk[u64(_TABLE + size_state)]) >> 16
        word = _turned(_peek(data, bit), run_width)
        run_state = (run_entry >> 3) + _low(i64(word), run_width)
        word = _turned(word, size_width)
        size_state = (size_entry >> 3) + _low(i64(word), size_width)
        bit += run_width + size_width
        if run_raw + size_raw >= _SHORT:
            word = _peek(data, bit)
        bit += run_raw + size_raw + 1
        sign, word = i64(word) >> 63, _turned(word, run_raw + 1)
        position += 1 + ((run_entry & 7) << run_raw) + _low(i64(word), run_raw)
        magnitude = 1 + ((size_entry & 7) << size_raw) + _low(i64(_turned(word, size_raw)), size_raw)
        indices[index], signed[index] = position, (magnitude ^ sign) - sign
    return bit, run_state, size_state, position


@kernel
def read_vectors(data: Bytes, at: int, lengths: I64, tables: I32) -> tuple[Fields, int]:
    """The `Sparse` vectors, and where their stream ends. Any bytes decode, to positions in range."""
    begins, counts, room = zeros(lengths.size, np.int64), zeros(lengths.size, np.int64), 0
    for length in lengths:
        room = min(room + length, 8 * (data.size - PADDING))  # each integer takes at least its sign bit
    lists = empty(2 * room, np.int32)
    positions, integers = lists[:room], lists[room:]
    desk = empty(_DESK, np.int32)
    bit = 8 * at + 8 - _octave(max(_get(data, 8 * at, i64(8)), 1))
    states = _get(data, bit, i64(2 * STATE_BITS))
    bit, run_state, size_state, used = bit + 2 * STATE_BITS, states >> STATE_BITS, states & (STATES - 1), 0
    for vector in range(lengths.size):
        octave = _get(data, bit, i64(1 + _WIDTH_BITS)) - (1 << _WIDTH_BITS)
        if octave < 0:
            bit += 1
            continue
        header = _get(data, bit + 1 + _WIDTH_BITS, octave + 16)
        count = min((1 << octave) + (header >> 16), positions.size - used)
        _fetch(tables, header >> 8 & 255, header & 255, desk)
        indices, signed = positions[used:][:count], integers[used:][:count]
        bit += 1 + _WIDTH_BITS + octave + 16
        position = i64(-1)
        for first in range(0, count, _UNCHECKED):
            state = (min(bit, 8 * (data.size - PADDING)), run_state, size_state, min(position, LIMIT))
            bit, run_state, size_state, position = _read_integers(
                data, indices[first : first + _UNCHECKED], signed[first:], desk, state
            )
        begins[vector], used = used, used + count
        while count and indices[count - 1] >= lengths[vector]:
            count -= 1
        counts[vector] = count
    return (begins, counts, positions, integers), (bit + 7) >> 3
