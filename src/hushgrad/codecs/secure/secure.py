"""Compression that adds up: every choice is public, so the members' words can be summed unseen."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from hushgrad.base.buffers import F32, Array
from hushgrad.base.checks import number_in
from hushgrad.base.threads import run_all
from hushgrad.codecs.secure import bases, steering, step_sizes, totals
from hushgrad.codecs.secure.allocation import LEAST_LIMBS, Allocation, allocate
from hushgrad.codecs.secure.base import Decoded, GroupCodec, GroupFrame, Scheme
from hushgrad.codecs.secure.digits import Digits
from hushgrad.codecs.secure.lanes import Lane
from hushgrad.codecs.secure.parameters import Parameters
from hushgrad.codecs.secure.parts import Part, Piece
from hushgrad.model.weights.values import Values

MIN_BITS, MAX_BITS = 0.01, 32
# How much of the usual total weight is still expected after a round that lacked it.
_WEIGHT_MEMORY = 0.7
# A sum with less of the usual weight than this is mostly rounding, and says nothing of the next bases.
_TELLING_WEIGHT = 0.05
# With this share, rounding leaves less than 1e-6 of the squared norm.
_FINE_SHARE = 1 << 15
# In a first round a square has no scale to go by, and twice the range of a value.
_FIRST_SQUARE_LIMBS = 4


@dataclass(frozen=True)
class Secure(GroupCodec):
    """The receiver learns only the group's weighted sum, from at most `bits` a value.

    With enough bits every value is sent. With fewer, each matrix is sent as thin factors, whose bases and
    rank the last round's sum chose. What a message leaves out stays in the residual, and goes with a later
    one.

    Args:
        bits: The most that a payload spends per value, from 0.01 to 32. A run's first round, and a payload
            under 1 kB, may take more. Exact tensors, such as BatchNorm statistics, come out of the budget
            until they take half of it or 4 bits a value, and beyond that they are extra.

    Raises:
        ValueError: If `bits` is out of range.

    Example:
        >>> Secure(bits=0.3).settings
        {'bits': 0.3}
    """

    bits: float
    name = "secure"
    residual_kind = "group"

    def __post_init__(self) -> None:
        object.__setattr__(self, "bits", number_in("bits", self.bits, MIN_BITS, MAX_BITS))

    def scheme(self, frame: GroupFrame) -> Scheme:
        layout = frame.layout
        shapes = tuple(entry.shape for entry in layout.coded)
        return _Scheme(frame, allocate(shapes, layout.size - layout.coded_size, self.bits, frame.members))


class _Scheme:
    """The first lane holds the totals, the others the pieces' parts (docs/reference/formats/secure.md)."""

    def __init__(self, frame: GroupFrame, allocation: Allocation) -> None:
        self._frame, self._first_allocation, self._first = frame, allocation, not frame.parameters
        members, count = frame.members, len(allocation.part_lengths)
        if self._first:
            # The seed picks the turn and the bases, so that even a run of first rounds sends every direction.
            self._given = Parameters(int.from_bytes(frame.seed[:4], "little"), 0.0, np.ones(count), [])
            part_digits = [step_sizes.first_digits(allocation, members)] * count
        else:
            self._given = Parameters.from_bytes(frame.parameters, allocation)
            _ = self._bases  # checked now, so that a bad round is refused as it is read
            scaled = zip(self._given.scales.tolist(), self._allocation.widths(), strict=True)
            part_digits = [step_sizes.digits_for(scale, bits, members) for scale, bits in scaled]
        self._runs = [_totals(frame, self._allocation)]
        for length, digits in zip(self._allocation.part_lengths, part_digits, strict=True):
            if len(self._runs) == 1 or self._runs[-1][0][1].bits != digits.bits:
                self._runs.append([])
            self._runs[-1].append((length, digits))
        self.lanes = tuple(
            Lane(sum(length * len(digits.steps) for length, digits in run), run[0][1].bits)
            for run in self._runs
        )

    @property
    def _allocation(self) -> Allocation:
        return self._given.plan.allocation if self._given.plan else self._first_allocation

    @cached_property
    def _bases(self) -> list[F32]:
        return [bases.orthonormal(entries, checked=not self._first) for entries in self._entries]

    @cached_property
    def _entries(self) -> list[Array]:
        """Drawn only when needed: a few bytes of a first round can describe an enormous model."""
        shapes, seed = self._allocation.basis_shapes, self._frame.seed
        return self._given.bases or [bases.seeded(seed, index, shape) for index, shape in enumerate(shapes)]

    def encode(self, update: Values, weight: float, pending: F32 | None) -> list[Array]:
        assert pending is not None
        words = [np.zeros(lane.length, lane.dtype) for lane in self.lanes]
        (total, norm, squares, exact), parts = self._split(words)
        total.words[:] = total.digits.written([weight])
        exact.words[:] = exact.digits.written(totals.weighted_exact(update, weight, exact.digits))
        if norm.words.size:
            norm.words[:] = norm.digits.written([weight * totals.coded_norm(update)])
        taken = run_all(lambda own: self._take(update, pending, *own), self._pieces(parts), pending.size)
        magnitudes = [each for own in taken for each in own]
        if squares.words.size:
            relative = np.square(magnitudes / self._given.scales)
            # Only an idle part may report zero.
            least = squares.digits.steps[-1] * (relative > 0)
            squares.words[:] = squares.digits.written(np.maximum(relative, least))
        return words

    def _take(
        self, update: Values, pending: F32, piece: Piece, own_bases: list[F32], parts: list[Part]
    ) -> list[float]:
        """Fill a piece's parts, and return their magnitudes, which are zero if the piece is idle.

        With no update, only rounding is left. Where that is negligible the scale does not follow it down,
        which would cut off the next update.
        """
        magnitudes = piece.take(pending, self._given.turn, own_bases, parts)
        drained = all(
            each <= part.digits.steps[-1] and part.digits.share >= _FINE_SHARE
            for each, part in zip(magnitudes, parts, strict=True)
        )
        if drained and not any(
            block.any() for _, block in update.blocks(piece.start, piece.start + piece.size)
        ):
            return [0.0] * len(parts)
        return magnitudes

    def take_back(self, words: list[Array], residual: F32) -> None:
        self._add(self._split(words)[1], residual)

    def decode(self, sums: list[Array], count: int) -> Decoded:
        (weights, norms, _, exact), parts = self._split(sums)
        weight, total = totals.total_weight(weights), np.zeros(self._frame.layout.size)
        coded = total[: self._frame.layout.coded_size]
        self._add(parts, coded)
        exact.digits.add(exact.words, total[coded.size :])
        if norms.words.size and weight < self._given.usual_weight:
            totals.damp_backlog(coded, float(norms.read()[0]), weight / self._given.usual_weight)
        return Decoded(total, weight)

    def next_parameters(self, sums: list[Array], count: int) -> bytes:
        if self._allocation.whole_limbs:
            return b""
        (weights, _, squares, _), parts = self._split(sums)
        given, weight = self._given, totals.total_weight(weights)
        scales = step_sizes.next_scales(
            given.scales, squares.read() / count, given.usual_weight / weight, first=self._first
        )
        entries, plan = given.bases, given.plan
        if weight >= _TELLING_WEIGHT * given.usual_weight and not self._first_allocation.is_whole:
            seen = [steering.observe(*own) for own in self._pieces(parts)]
            plan = steering.next_plan(self._first_allocation, given.plan, seen)
            entries = steering.next_bases(plan, seen, self._frame.seed)
            scales = step_sizes.inherited(scales, self._allocation, plan.allocation)
        usual_weight = max(weight, _WEIGHT_MEMORY * given.usual_weight)
        return bytes(Parameters(given.turn + 1, usual_weight, scales, entries, plan))

    def _split(self, words: list[Array]) -> tuple[list[Part], list[Part]]:
        """The totals and the parts, as views of the lanes."""
        parts = []
        for run, lane in zip(self._runs, words, strict=True):
            end = 0
            for length, digits in run:
                start, end = end, end + length * len(digits.steps)
                parts.append(Part(lane[start:end], digits))
        return parts[: len(self._runs[0])], parts[len(self._runs[0]) :]

    def _pieces(self, parts: list[Part]) -> Iterator[tuple[Piece, list[F32], list[Part]]]:
        all_bases, all_parts = iter(self._bases), iter(parts)
        for piece in self._allocation.pieces:
            own_bases = list(islice(all_bases, len(piece.basis_shapes)))
            yield piece, own_bases, list(islice(all_parts, len(piece.part_lengths)))

    def _add(self, parts: list[Part], target: Array) -> None:
        run_all(lambda own: own[0].add(target, self._given.turn, *own[1:]), self._pieces(parts), target.size)


def _totals(frame: GroupFrame, allocation: Allocation) -> list[tuple[int, Digits]]:
    """The length and the digits of the weight, the update's norm, the parts' squares and the exact values."""
    limbs = [
        (1, LEAST_LIMBS),
        (int(frame.quorum < frame.members), LEAST_LIMBS),
        (
            0 if allocation.whole_limbs else len(allocation.part_lengths),
            1 if frame.parameters else _FIRST_SQUARE_LIMBS,
        ),
        (frame.layout.size - frame.layout.coded_size, allocation.exact_limbs),
    ]
    return [(length, Digits.fixed(count, 64, frame.members)) for length, count in limbs]
