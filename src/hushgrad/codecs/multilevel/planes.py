"""A plane of values as groups of integers, each group with its projected scale.

A level names a step: `2 ** (-level / 4)`. A higher level spends more bits.
"""

import math
import struct
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushgrad.base.buffers import F32, F64, I64, Bytes
from hushgrad.codecs.multilevel import classes, groups
from hushgrad.codecs.multilevel.ans import I32, LIMIT
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.vectors import Reader, Sparse, to_dense, to_sparse, write_vectors
from hushgrad.transport.orthogonal import OrthogonalMask, padded

# Steps, and their inverses, stay normal float32 numbers.
COARSEST, FINEST = -4 * 125, 4 * 125
_HEADER = struct.Struct("<HBB")
_MOST_GROUPS = 2 * classes.CLASSES
_LEAST_IN_A_GROUP = 24.0
# About what a stream's own states take, and what a few more groups' headers take.
_STREAM_BYTES, _GROUPS_BYTES = 4, 16


def step_of(level: float) -> float:
    return math.exp2(-level / 4)


def finest_level(peak: float) -> int:
    """Past this level the integer for `peak` would not fit."""
    return min(round(-4 * math.log2(2 * peak / LIMIT)), FINEST) if peak else FINEST


def step_code(step: float) -> int:
    """The nearest number with 8 significant bits, as 16 bits."""
    fraction, exponent = math.frexp(step)
    return (exponent + 256 << 7) + round(fraction * 256) - 128


def coded_step(code: int) -> float:
    return math.ldexp(128 + code % 128, min(code >> 7, 400) - 264)


@dataclass(frozen=True)
class Mask:
    """The orthogonal mask, for the groups of one block."""

    turn: OrthogonalMask
    block: int

    def apply(self, vectors: Sparse, sizes: I64) -> Sparse:
        turned = [
            self.turn.apply(to_dense(vectors, group, size), self.block * _MOST_GROUPS + group)
            for group, size in enumerate(sizes * (vectors.counts > 0))
        ]
        return to_sparse(turned)

    def read(self, reader: Reader, sizes: I64) -> Sparse:
        lengths = np.array([padded(size) for size in sizes])
        vectors = reader.vectors(lengths)
        restored = [
            self.turn.undo(to_dense(vectors, group, length), self.block * _MOST_GROUPS + group, length)
            for group, length in enumerate(lengths * (vectors.counts > 0))
        ]
        return to_sparse([vector[:size] for vector, size in zip(restored, sizes, strict=True)])


class Grouping:
    """Which group each value of a block is in."""

    def __init__(self, block: Block, rows: I32, columns: I32, first: int, count: int) -> None:
        order, cuts, self.sizes = classes.arrange(rows, columns, block.lengths, first, count)
        self.arrays = (block.starts, block.lengths, rows, order, cuts)


@dataclass(frozen=True)
class Rounded:
    """What a plane's bytes stand for."""

    grouping: Grouping
    vectors: Sparse
    step: float
    scale_codes: Bytes

    @property
    def scales(self) -> F64:
        return (self.scale_codes + 64.0) * (self.step / 128)

    def add_to(self, target: F32 | F64, weight: float) -> None:
        groups.scatter(target, *self.grouping.arrays, *self.vectors, self.scales * weight)

    @property
    def energy(self) -> float:
        begins, counts, _, integers = self.vectors
        parts = (integers[begin:][:count] for begin, count in zip(begins, counts, strict=True))
        return float(
            sum(np.square(part * scale).sum() for part, scale in zip(parts, self.scales, strict=True))
        )


@dataclass(frozen=True)
class Draft:
    """A coded plane. `spent` holds the bits of each group's integers."""

    hidden: bytes
    integers: bytes
    rounded: Rounded
    spent: I64

    @cached_property
    def size(self) -> int:
        return len(self.hidden) + len(self.integers)


def _grouped(block: Block, by_row: F32, by_column: F32) -> tuple[int, Grouping, bytes]:
    """The first class sum, the grouping and the coded classes, for lines with these sums of integers."""
    rows, columns = classes.choose_classes(by_row, block.lengths), np.zeros(block.width, np.int32)
    if block.is_matrix:
        columns = classes.choose_classes(by_column, np.full(block.width, block.rows))
    first, last = classes.choose_groups(rows, by_row, block.lengths, columns, by_column, _LEAST_IN_A_GROUP)
    if first == last:
        return 0, Grouping(block, 0 * rows, 0 * columns, 0, 1), b""
    coded, _ = write_vectors(Sparse(*classes.changes(rows, columns)))
    return first, Grouping(block, rows, columns, first, last - first + 1), coded


class Plane:
    """Values to be coded at about `level`, with the histograms that tell what each level would cost."""

    def __init__(
        self, values: F32, block: Block, level: int, mask: Mask | None = None, classed: bool = True
    ) -> None:
        self.values, self.block, self._mask = values, block, mask
        by_row, by_column, self._peaks = classes.survey(
            values, block.starts, block.lengths, block.width, step_of(level)
        )
        self._peak = float(self._peaks.max())
        self.finest = finest_level(self._peak)
        self._first, self._grouping, self._classes = _grouped(block, by_row * classed, by_column * classed)
        self._tails = groups.sample_tails(values, *self._grouping.arrays, self._grouping.sizes, self._peak)
        self._sizes: dict[float, float] = {}

    def _plan(self, step: float) -> tuple[F32, float]:
        return groups.plan_rounding(self._tails, self._grouping.sizes, self._peak, step)

    def expected_size(self, level: float) -> float:
        """About how many bytes a draft at `level` takes."""
        level = min(level, self.finest)
        if level not in self._sizes:
            _, bits = self._plan(step_of(level))
            fixed = _HEADER.size + len(self._classes) + self._grouping.sizes.size + _STREAM_BYTES
            self._sizes[level] = bits / 8 + fixed if bits else 0.0
        return self._sizes[level]

    def classes_pay(self, level: float) -> bool:
        """False where the classes would take half of the plane's bytes."""
        return not self._classes or 2 * (len(self._classes) + _GROUPS_BYTES) < self.expected_size(level)

    def draft(self, level: float) -> Draft:
        grouping, step = self._grouping, coded_step(step_code(step_of(min(level, self.finest))))
        begins, counts, positions, chosen = groups.select(
            self.values, *grouping.arrays, grouping.sizes, self._peaks, self._plan(step)[0]
        )
        codes = groups.round_chosen(begins, counts, chosen, step)
        return self._write(Rounded(grouping, Sparse(begins, counts, positions, chosen), step, codes))

    def _write(self, rounded: Rounded) -> Draft:
        vectors, sizes = rounded.vectors, self._grouping.sizes
        if not any(vectors.counts.tolist()):
            return Draft(b"", b"", rounded, vectors.counts)
        integers, spent = write_vectors(self._mask.apply(vectors, sizes) if self._mask else vectors)
        header = _HEADER.pack(step_code(rounded.step), self._first, sizes.size)
        return Draft(header + self._classes + rounded.scale_codes.tobytes(), integers, rounded, spent)

    def shortened(self, draft: Draft, most: float) -> Draft:
        """`draft` with its last integers dropped, until it takes at most `most` bytes."""
        while draft.size > max(most, 0):
            rounded, excess = draft.rounded, 8 * (draft.size - most)
            before = draft.spent[::-1].cumsum()[::-1] - draft.spent
            dropped = np.clip((excess - before) / np.maximum(draft.spent, 1), 0, 1)
            counts = rounded.vectors.counts
            dropped[np.flatnonzero(counts)[-1]] += 1e-6
            counts = np.maximum(counts - np.ceil(dropped * counts).astype(np.int64), 0)
            vectors = rounded.vectors._replace(counts=counts)
            draft = self._write(Rounded(rounded.grouping, vectors, rounded.step, rounded.scale_codes))
        return draft


def read_plane(hidden: Reader, integers: Reader, block: Block, mask: Mask | None = None) -> Rounded:
    code, first, count = _HEADER.unpack(hidden.take(_HEADER.size))
    count = max(count % _MOST_GROUPS, 1)
    rows, columns = np.zeros(block.rows, np.int32), np.zeros(block.width, np.int32)
    if count > 1:
        changes = hidden.vectors(np.array([block.rows, block.width * block.is_matrix]))
        classes.undo_changes(*changes, rows, columns)
    grouping = Grouping(block, rows, columns, first, count)
    scale_codes = np.frombuffer(hidden.take(grouping.sizes.size), np.uint8)
    vectors = mask.read(integers, grouping.sizes) if mask else integers.vectors(grouping.sizes)
    return Rounded(grouping, vectors, coded_step(code), scale_codes)
