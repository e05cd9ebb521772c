"""Table-driven asymmetric numeral systems (Duda 2013) for sparse integer vectors.

Each non-zero integer is two numbers: the zeros before it, and its magnitude less one. A number is a symbol,
which names a range, and raw bits, which name the offset in that range. A stream is written last bit first.
As in JPEG, the two numbers are called the run and the size. Each has its own coder state and its own model.
"""

from typing import Any, NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, I32, I64, Bytes
from hushgrad.base.casts import f32, i32, i64, u32, u64
from hushgrad.base.jit import kernel

STATE_BITS = 11
STATES = 1 << STATE_BITS
MODELS = 256
EDGES = np.array([*range(8), *(start << shift for shift in range(2, 21) for start in (2, 3)), 1 << 22])
"""Where each symbol's range starts: 0 to 7 have a symbol each; above them there are two an octave."""
RAW_BITS = np.array([int(width).bit_length() - 1 for width in np.diff(EDGES)])
SYMBOLS = RAW_BITS.size
LIMIT = int(EDGES[-1])
"""The largest magnitude, and the longest vector."""
_UNCHECKED = 64
"""The reader checks for the end once in this many integers, each of which takes under 8 bytes."""
PADDING = 8 * _UNCHECKED + 8
_WIDTH_BITS = 5
"""The bits that say how many bits a vector's count has."""
_WORD_BITS = 64 - 8
"""What `_put` can append to the part of a byte that it holds."""
_SAMPLES, _CHUNK = 512, 1024
"""About how many integers choose a vector's models, and how many are tokenised at once, within the cache."""


class Sparse(NamedTuple):
    """Vector `v` has `counts[v]` non-zero `integers`, stored from `begins[v]` beside their `positions`."""

    begins: I64
    counts: I64
    positions: I32
    integers: I32


@kernel
def build_tables(frequencies: I64) -> tuple[I32, I32]:
    """For each model, the writer's table (next states, then two offsets a symbol) and the reader's.

    A reader's entry packs the next state's base, the symbol, its raw bits and the bits to read for the state.
    The stride 1283 is Zstandard's, 5/8 of the table plus 3: it is odd, so it visits every state.
    """
    writing = np.empty((MODELS, STATES + 2 * SYMBOLS), np.int32)
    reading = np.empty((MODELS, STATES), np.int32)
    owners, seen = np.empty(STATES, np.int64), np.empty(SYMBOLS, np.int64)
    widths = np.zeros(2 * STATES, np.int64)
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
            base = (number << width) - STATES
            reading[model, state] = base << 20 | symbol << 14 | RAW_BITS[symbol] << 8 | width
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
def _get(data: Bytes, bit: int, width: int) -> int:
    """`width` bits from position `bit`. Past the end lies only the padding of zeros."""
    return int(_top(_peek(data, min(bit, 8 * (data.size - PADDING))), width))


@kernel
def _fetch(tables: I32, model: int, copy: I32) -> None:
    """Copying a table in order is far quicker than missing the cache for each of its entries in turn."""
    for index in range(tables.shape[1]):
        copy[index] = tables[model, index]


@kernel
def _choose_model(tallies: I64, largest: int, costs: F32) -> int:
    """The model that has a symbol for `largest`, and codes the tallied symbols in the fewest bits."""
    tallies[_symbol(i32(largest))[0]] += 1
    bits = np.zeros(MODELS, np.float32)
    for symbol in range(SYMBOLS):
        for model in range(MODELS if tallies[symbol] else 0):
            bits[model] += f32(tallies[symbol]) * costs[symbol, model]
    best = 0
    for model in range(MODELS):
        best = model if bits[model] < bits[best] else best
    return best


@kernel
def _choose_models(indices: I32, signed: I32, costs: F32) -> tuple[int, int]:
    """A model for the runs and one for the magnitudes, judged on a sample."""
    longest, largest = i32(indices[0]), i32(abs(signed[0]))
    for index in range(indices.size - 1):
        longest = max(longest, i32(indices[index + 1] - indices[index] - 1))
        largest = max(largest, i32(abs(signed[index + 1])))
    runs, sizes = np.zeros(SYMBOLS, np.int64), np.zeros(SYMBOLS, np.int64)
    stride = indices.size // _SAMPLES | 1
    for index in range(stride, indices.size, stride):
        runs[_symbol(i32(indices[index] - indices[index - 1] - 1))[0]] += stride
        sizes[_symbol(i32(abs(signed[index]) - 1))[0]] += stride
    return _choose_model(runs, i64(longest), costs), _choose_model(sizes, largest - 1, costs)


@kernel
def _tokenise(indices: I32, signed: I32, before: int, tokens: I64) -> None:
    """Each integer's raw bits, their count, and its two symbols, in one word."""
    for index in range(indices.size):
        tokens[index] = indices[index]
    for index in range(indices.size - 1):
        tokens[index + 1] -= indices[index] + 1
    tokens[0] -= before + 1
    for index in range(indices.size):
        run, size = i32(tokens[index]), i32(abs(signed[index]) - 1)
        (run_symbol, run_raw), (size_symbol, size_raw) = _symbol(run), _symbol(size)
        raw = (signed[index] < 0) << run_raw | run & ((1 << run_raw) - 1)
        raw = raw << size_raw | size & ((1 << size_raw) - 1)
        tokens[index] = raw << 22 | (run_raw + size_raw + 1) << 16 | run_symbol << 8 | size_symbol


@kernel
def _write_tokens(
    out: Bytes, tokens: I64, runs: I32, sizes: I32, state: tuple[int, int, int, int, int]
) -> tuple[int, int, int, int, int]:
    at, held, fill, run_state, size_state = state
    for done in range(tokens.size):
        token = i64(tokens[u64(tokens.size - 1 - done)])
        run, size, width, bits = token >> 8 & 255, token & 255, token >> 16 & 63, token >> 22
        if width > _WORD_BITS - 2 * STATE_BITS:
            at, held, fill = _put(out, at, held, fill, bits, width)
            width = bits = 0
        run_width, size_width = (
            (run_state + runs[STATES + run]) >> 16,
            (size_state + sizes[STATES + size]) >> 16,
        )
        bits |= (
            (run_state & ((1 << run_width) - 1)) << size_width | size_state & ((1 << size_width) - 1)
        ) << width
        at, held, fill = _put(out, at, held, fill, bits, width + run_width + size_width)
        run_state = i64(runs[u64((run_state >> run_width) + runs[STATES + SYMBOLS + run])])
        size_state = i64(sizes[u64((size_state >> size_width) + sizes[STATES + SYMBOLS + size])])
    return at, held, fill, run_state, size_state


@kernel
def write_vectors(vectors: Sparse, costs: F32, tables: I32, out: Bytes) -> int:
    """Write the stream backwards into `out`. Returns its length."""
    begins, counts, positions, integers = vectors
    tokens = np.empty(_CHUNK, np.int64)
    runs, sizes = np.empty(tables.shape[1], np.int32), np.empty(tables.shape[1], np.int32)
    at = held = fill = i64(0)
    run_state = size_state = i64(STATES)
    for vector in range(counts.size - 1, -1, -1):
        count, header, width = counts[vector], 0, 1
        if count:
            indices, signed = positions[begins[vector] :][:count], integers[begins[vector] :][:count]
            run_model, size_model = _choose_models(indices, signed, costs)
            _fetch(tables, run_model, runs)
            _fetch(tables, size_model, sizes)
            for end in range(count, 0, -_CHUNK):
                first = max(end - _CHUNK, 0)
                _tokenise(indices[first:end], signed[first:end], indices[first - 1] if first else -1, tokens)
                state = (at, held, fill, run_state, size_state)
                at, held, fill, run_state, size_state = _write_tokens(
                    out, tokens[: end - first], runs, sizes, state
                )
            octave = _octave(count)
            header = (1 << _WIDTH_BITS | octave) << octave | count - (1 << octave)
            header, width = header << 16 | run_model << 8 | size_model, 1 + _WIDTH_BITS + octave + 16
        at, held, fill = _put(out, at, held, fill, header, width)
    # Zeros and a one fill the first byte, and the states follow.
    states = (STATES | run_state - STATES) << STATE_BITS | size_state - STATES
    at, _, fill = _put(out, at, held, fill, states, i64(2 * STATE_BITS + 1))
    return at + (fill > 0)


@kernel
def _read_integers(
    data: Bytes, indices: I32, signed: I32, runs: I32, sizes: I32, state: tuple[int, int, int]
) -> tuple[int, int, int]:
    (bit, run_state, size_state), position = state, -1
    for first in range(0, indices.size, _UNCHECKED):
        bit, position = min(bit, 8 * (data.size - PADDING)), min(position, LIMIT)
        for index in range(first, min(first + _UNCHECKED, indices.size)):
            run, size = i64(runs[u64(run_state)]), i64(sizes[u64(size_state)])
            word, state_width, raw_width = _peek(data, bit), (run + size) & 63, (run + size) >> 8 & 63
            run_state = (run >> 20) + _top(word, run)
            size_state = (size >> 20) + _top(word << u64(run & 63), size)
            word = _peek(data, bit + state_width)
            bit += state_width + raw_width + 1
            position += 1 + EDGES[run >> 14 & 63] + _top(word << u64(1), run >> 8)
            magnitude = 1 + EDGES[size >> 14 & 63] + _top(word << u64(1) << u64(run >> 8 & 63), size >> 8)
            indices[u64(index)], signed[u64(index)] = position, -magnitude if i64(word) < 0 else magnitude
    return bit, run_state, size_state


@kernel
def read_vectors(data: Bytes, at: int, lengths: I64, tables: I32, out: Sparse) -> int:
    """Fill `out`, and return where the stream ends. Any bytes decode, to positions in range."""
    begins, counts, positions, integers = out
    runs, sizes = np.empty(STATES, np.int32), np.empty(STATES, np.int32)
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
        _fetch(tables, header >> 8 & 255, runs)
        _fetch(tables, header & 255, sizes)
        indices, bit = positions[used:][:count], bit + 1 + _WIDTH_BITS + octave + 16
        state = (bit, run_state, size_state)
        bit, run_state, size_state = _read_integers(data, indices, integers[used:], runs, sizes, state)
        begins[vector], used = used, used + count
        while count and indices[count - 1] >= lengths[vector]:
            count -= 1
        counts[vector] = count
    return (bit + 7) >> 3
