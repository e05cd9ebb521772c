"""Decodes a Multilevel payload from docs/reference/formats/multilevel.md alone."""

import math
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

EDGES = [*range(8), *(start << shift for shift in range(2, 21) for start in (2, 3)), 1 << 22]
SHAPES = [(1, 0, 1, 1 << 24), (1, 0, 3, 256), (1, 0, 10, 24), (0.64, 0.22, 10, 12)]


@cache
def states_of(model):
    """For each state: its symbol, the base of the next state, and how many bits are added to that."""
    (a, b, h, reach), z = SHAPES[model // 64], math.prod([0.125] + [1.25] * (model % 64))
    tails = [1 / (1 + (a * x + b * x * x) / 2**h) for x in (edge / z for edge in EDGES)]
    for _ in range(h):
        tails = [tail * tail if tail > 1e-100 else 0 for tail in tails]
    slots = [
        max(round(2048 * (high - low)), 1) if edge <= reach * (z + 0.25) else 0
        for edge, (high, low) in zip(EDGES, pairwise(tails), strict=False)
    ]
    slots[slots.index(max(slots))] += 2048 - sum(slots)
    in_order = [symbol for symbol, count in enumerate(slots) for _ in range(count)]
    states = []
    for _, symbol in sorted((1283 * slot % 2048, symbol) for slot, symbol in enumerate(in_order)):
        width = 12 - slots[symbol].bit_length()
        states.append((symbol, (slots[symbol] << width) - 2048, width))
        slots[symbol] += 1
    return states


class Part:
    def __init__(self, data):
        self.bits, self.at = "".join(f"{byte:08b}" for byte in data), 0

    def read(self, width):
        self.at += width
        return int("0" + self.bits[self.at - width : self.at], 2)

    def number(self, length):
        return sum(self.read(8) << 8 * index for index in range(length))

    def step(self):
        code = self.number(2)
        return math.ldexp(128 + code % 128, min(code // 128, 400) - 264)

    def stream(self, lengths):
        self.at = self.bits.index("1", self.at) + 1
        self.states = [self.read(11), self.read(11)]
        vectors = [self.vector(length) for length in lengths]
        assert self.at % 8 == 0
        return vectors

    def vector(self, length):
        vector, place = [0] * length, -1
        if self.read(1):
            octave = self.read(5)
            count, models = 2**octave + self.read(octave), [self.read(8), self.read(8)]
            for _ in range(count):
                entries = [states_of(model)[state] for model, state in zip(models, self.states, strict=True)]
                self.states = [base + self.read(width) for _, base, width in entries]
                sign = 1 - 2 * self.read(1)
                run, size = (
                    EDGES[s] + self.read((EDGES[s + 1] - EDGES[s]).bit_length() - 1) for s, _, _ in entries
                )
                place += run + 1
                vector[place] = sign * (size + 1)
        return vector


def read_plane(header, body, rows, is_matrix):
    """The step, and a map from each place that `rows` lists to its value in steps."""
    step, first, count = header.step(), header.number(1), header.number(1)
    width = max(map(len, rows))
    changes = header.stream([len(rows), width]) if count > 1 else [[0] * len(rows), [0] * width]
    row_classes, column_classes = (list(accumulate(vector)) for vector in changes)
    assert is_matrix or not any(column_classes)
    scales, groups = [(64 + header.number(1)) / 128 for _ in range(count)], [[] for _ in range(count)]
    for row, kind in zip(rows, row_classes, strict=True):
        for column in sorted(range(len(row)), key=column_classes.__getitem__):
            groups[min(max(kind + column_classes[column] - first, 0), count - 1)].append(row[column])
    coded = zip(groups, body.stream(map(len, groups)), scales, strict=True)
    return step, {
        at: q * scale for group, vector, scale in coded for at, q in zip(group, vector, strict=True)
    }


def read_low_rank(part, rank, m, n):
    gain, codes = part.step(), [part.number(1) for _ in range(rank)]
    step, values = read_plane(part, part, rows_of(0, rank * (m + n), m + n), True)
    factors = np.array([values[place] for place in sorted(values)], np.float32).reshape(rank, m + n)
    total = np.zeros((m, n), np.float32)
    for row, code in zip(factors, codes, strict=True):
        total += np.outer(row[:m] * np.float32((16 - code % 8) * 2.0 ** (-4 - code // 8)), row[m:])
    return gain * step * step * total.astype(np.float64)


def rows_of(start, size, width):
    return [range(first, min(first + width, start + size)) for first in range(start, start + size, width)]


def blocks_of(shapes, budget):
    """Each block's rows, and whether it is a matrix, for a model too small to be split further."""
    sizes = [math.prod(shape) for shape in shapes]
    widths = [size // next((n for n in shape if n > 1), 1) for size, shape in zip(sizes, shapes, strict=True)]
    may = [size >= 1024 and 16 <= width <= 65536 for size, width in zip(sizes, widths, strict=True)]
    ranked = sorted((size for size, fit in zip(sizes, may, strict=True) if fit), reverse=True)
    least = [*ranked, *[0] * 33][min(32, budget // 64)]
    blocks, flat = [], []
    for start, size, width, fit in zip(accumulate([0, *sizes]), sizes, widths, may, strict=False):
        if fit and size > least:
            blocks.append((rows_of(start, size, width), True))
        else:
            flat += rows_of(start, size, 256)
    return sorted(blocks + [(flat, False)] * bool(flat), key=lambda block: -sum(map(len, block[0])))


def parts_of(data, width):
    while data:
        end = width + int.from_bytes(data[:width], "little")
        yield Part(data[width:end])
        data = data[end:]


def read_multilevel(payload, shapes, bits):
    """The flat float64 values, and each block's rank, for a model with no exact tensors."""
    values, ranks = np.zeros(sum(map(math.prod, shapes))), []
    budget, split = max(int(bits * values.size / 8), 40) - 4, 4 + int.from_bytes(payload[:4], "little")
    halves = (
        parts_of(half, math.ceil(budget.bit_length() / 8)) for half in (payload[4:split], payload[split:])
    )
    for (rows, is_matrix), hidden, integers in zip(blocks_of(shapes, budget), *halves, strict=True):
        ranks.append(hidden.number(1))
        if ranks[-1]:
            values[np.array(rows)] = read_low_rank(hidden, ranks[-1], len(rows), len(rows[0]))
        if integers.bits:
            step, plane = read_plane(hidden, integers, rows, is_matrix)
            values[list(plane)] += step * np.array(list(plane.values()))
        assert (hidden.at, integers.at) == (len(hidden.bits), len(integers.bits))
    return values, ranks
