"""A plane of values as groups of integers, each group with its projected scale.

A resolution names a step: `2 ** (-resolution / 4)`. A higher one spends more bits.
"""

import math
import struct
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hushgrad.base.buffers import F32, F64, I64, Bytes
from hushgrad.base.jit import Fields
from hushgrad.codecs.multilevel import groups
from hushgrad.codecs.multilevel.ans import LIMIT, Sparse
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.classes import (
    CLASSES,
    Grouping,
    arrange,
    changes,
    classify,
    survey,
    undo_changes,
)
from hushgrad.codecs.multilevel.selection import select
from hushgrad.codecs.multilevel.vectors import Reader, to_dense, to_sparse, write_vectors
from hushgrad.transport.orthogonal import OrthogonalMask, padded

COARSEST, FINEST = -4 * 125, 4 * 125
"""Between these resolutions, steps and their inverses are normal float32 numbers."""
_HEADER = struct.Struct("<HBB")
_MOST_GROUPS = 2 * CLASSES
_FEW_BITS = 0.4
"""Under this many bits a value, selection is quicker if it pays by the pick."""
_STREAM_BYTES, _GROUPS_BYTES = 4, 16
"""About what a stream's own states take, and what a few more groups' headers take."""


def step_of(resolution: float) -> float:
    return math.exp2(-resolution / 4)


def finest_resolution(peak: float) -> int:
    """Past this resolution the integer for `peak` would not fit."""
    return min(round(-4 * math.log2(2 * peak / LIMIT)), FINEST) if peak else FINEST


def step_code(step: float) -> int:
    """The nearest number with 8 significant bits, as 16 bits: a 9-bit exponent and a 7-bit mantissa."""
    fraction, exponent = math.frexp(step)
    return (exponent + 256 << 7) + round(fraction * 256) - 128


def coded_step(code: int) -> float:
    """The inverse of `step_code`. The exponent is capped, so that any code leads to finite values."""
    return math.ldexp(128 + code % 128, min(code >> 7, 400) - 264)


@dataclass(frozen=True)
class GroupMask:
    """The orthogonal mask, for the groups of one block."""

    mask: OrthogonalMask
    block: int

    def apply(self, vectors: Sparse, sizes: I64) -> Sparse:
        masked = [
            self.mask.apply(to_dense(vectors, group, size), self.block * _MOST_GROUPS + group)
            for group, size in enumerate(sizes * (vectors.counts > 0))
        ]
        return to_sparse(masked)

    def read(self, reader: Reader, sizes: I64) -> Sparse:
        lengths = np.array([padded(size) for size in sizes])
        vectors = reader.vectors(lengths)
        restored = [
            self.mask.undo(to_dense(vectors, group, length), self.block * _MOST_GROUPS + group, length)
            for group, length in enumerate(lengths * (vectors.counts > 0))
        ]
        return to_sparse([vector[:size] for vector, size in zip(restored, sizes, strict=True)])


class Rounded(NamedTuple):
    """What a plane's bytes stand for."""

    grouping: Grouping
    vectors: Sparse
    scale_codes: Bytes
    step: float

    def add_to(self, target: F32 | F64, weight: float) -> None:
        groups.scatter(target, *self, weight)


class Draft(NamedTuple):
    """A coded plane. `gain` is by how much it lowers the squared error."""

    hidden: bytes
    integers: bytes
    rounded: Rounded
    gain: float

    @property
    def size(self) -> int:
        return len(self.hidden) + len(self.integers)


class Sent(NamedTuple):
    """A block's bytes, the squared error that they leave, and about the largest magnitude left."""

    hidden: bytes
    integers: bytes
    error: float
    peak: float


class Classes(NamedTuple):
    """A plane's groups, with the first class sum and the coded classes that tell the receiver of them."""

    grouping: Grouping
    first: int
    coded: bytes

    @classmethod
    def of(cls, fields: Fields, first: int) -> Self:
        grouping = Grouping(*fields)
        if grouping.sizes.size == 1:
            return cls(grouping, first, b"")
        jumps = Sparse(*changes(grouping.row_classes, grouping.column_classes))
        return cls(grouping, first, write_vectors(jumps))


class Selection(NamedTuple):
    """The values to send, as bit patterns. Each group's `leading` ones get `step`, the rest `other_step`."""

    vectors: Sparse
    step: float
    leading: I64
    other_step: float


class Plane:
    """Values to be coded at about `resolution`, with histograms that tell what any resolution would cost."""

    def __init__(
        self,
        values: F32,
        block: Block,
        resolution: int,
        mask: GroupMask | None = None,
        classed: bool = True,
        finest: int = FINEST,
    ) -> None:
        self.values, self.block, self._mask = values, block, mask
        by_row, by_column, self._peaks, self._peak, self._energy = survey(values, block, step_of(resolution))
        self.finest = min(finest_resolution(self._peak), finest)
        self.classes = Classes.of(*classify(block, by_row, by_column, classed))
        self._grouping, self._class_bytes = self.classes.grouping, len(self.classes.coded)
        self._tails = groups.sample_tails(values, self._grouping, self._peaks, self._peak)
        self._plans: dict[float, tuple[F32, float]] = {}

    def _plan(self, resolution: float) -> tuple[F32, float]:
        """The groups' thresholds, and about how many bytes a draft takes."""
        if (plan := self._plans.get(resolution)) is None:
            sizes, step = self._grouping.sizes, step_of(min(resolution, self.finest))
            thresholds, bits = groups.plan_rounding(self._tails, sizes, self._peak, step)
            fixed = _HEADER.size + self._class_bytes + sizes.size + _STREAM_BYTES
            plan = self._plans[resolution] = thresholds, bits / 8 + fixed if bits else 0.0
        return plan

    def expected_size(self, resolution: float) -> float:
        """About how many bytes a draft at `resolution` takes."""
        return self._plan(resolution)[1]

    def classes_pay(self, resolution: float) -> bool:
        """False where the classes would take half of the plane's bytes."""
        return not self._class_bytes or 2 * (self._class_bytes + _GROUPS_BYTES) < self.expected_size(
            resolution
        )

    def draft(self, resolution: float) -> Draft:
        return self.write(self.select(resolution), self.classes)

    def send(self, draft: Draft) -> Sent:
        """Subtract from the values what the draft stands for."""
        draft.rounded.add_to(self.values, -1.0)
        peak = min(self._peak, groups.HIGHEST_THRESHOLD * draft.rounded.step) if draft.size else self._peak
        return Sent(draft.hidden, draft.integers, self._energy - draft.gain, peak)

    def empty(self) -> Draft:
        nothing = to_sparse([np.zeros(0, np.int32)] * self._grouping.sizes.size)
        return self.write(Selection(nothing, 1.0, nothing.counts, 1.0), self.classes)

    def select(self, resolution: float) -> Selection:
        step = coded_step(step_code(step_of(min(resolution, self.finest))))
        # A coded step moves in jumps. The thresholds do not, so that a narrow allowance can be met.
        thresholds, size = self._plan(resolution)
        few = 8 * size < _FEW_BITS * self.block.size
        vectors = select(self.values, self._grouping, self._peaks, thresholds, few)
        return Selection(vectors, step, vectors.counts, step)

    def write(self, selection: Selection, classes: Classes) -> Draft:
        """Round the selected values, in place, and code them."""
        (codes, gain), (vectors, step, *_) = groups.round_chosen(*selection), selection
        rounded, sizes = Rounded(classes.grouping, vectors, codes, step), classes.grouping.sizes
        if not any(vectors.counts.tolist()):
            return Draft(b"", b"", rounded, 0.0)
        integers = write_vectors(self._mask.apply(vectors, sizes) if self._mask else vectors)
        header = _HEADER.pack(step_code(step), classes.first, sizes.size)
        return Draft(header + classes.coded + codes.tobytes(), integers, rounded, gain)


def read_plane(hidden: Reader, integers: Reader, block: Block, mask: GroupMask | None = None) -> Rounded:
    code, first, count = _HEADER.unpack(hidden.take(_HEADER.size))
    count = max(count % _MOST_GROUPS, 1)
    rows, columns = np.zeros(block.rows, np.int32), np.zeros(block.width, np.int32)
    if count > 1:
        jumps = hidden.vectors(np.array([block.rows, block.width * block.is_matrix]))
        undo_changes(jumps, rows, columns)
    grouping = Grouping(*arrange(block, rows, columns, first, count))
    scale_codes = np.frombuffer(bytearray(hidden.take(grouping.sizes.size)), np.uint8)
    vectors = mask.read(integers, grouping.sizes) if mask else integers.vectors(grouping.sizes)
    return Rounded(grouping, vectors, scale_codes, coded_step(code))
