"""Compression that adds up: every choice is public, so the members' words can be summed unseen."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hushgrad.base.buffers import F32, F64, Array
from hushgrad.base.checks import number_in
from hushgrad.codecs.secure import bases
from hushgrad.codecs.secure.allocation import LEAST_LIMBS, LEAST_SHARE, Allocation, allocate
from hushgrad.codecs.secure.base import Decoded, GroupCodec, GroupFrame, Scheme
from hushgrad.codecs.secure.digits import Digits
from hushgrad.codecs.secure.parameters import Parameters
from hushgrad.codecs.secure.pieces import Part, Piece
from hushgrad.codecs.secure.words import Lane
from hushgrad.errors import MessageError, UpdateError
from hushgrad.model.values import Values

MIN_BITS, MAX_BITS = 0.01, 32
# Of the bits that a word has beyond the fewest, this share is room for a scale that rises. The rest refine
# the step. At 32 bits that keeps a squared error of 1e-8 over about as large a fall as a rise.
_HEADROOM_SHARE = 0.35
# The limit of the narrowest words, in magnitudes. A Gaussian's magnitude is 1.7 deviations.
_LEAST_LIMIT = 1.6
# How much of the usual total weight is still expected after a round that lacked it.
_WEIGHT_MEMORY = 0.7
# A sum with less of the usual weight than this is mostly rounding, and says nothing of the next bases.
_TELLING_WEIGHT = 0.05
# In a first round a square has no scale to go by, and twice the range of a value.
_FIRST_SQUARE_LIMBS = 4


@dataclass(frozen=True)
class Secure(GroupCodec):
    """The receiver learns only the group's weighted sum, from at most `bits` a value.

    With enough bits every value is sent. With fewer, each matrix is sent as thin factors on bases that the
    last round's sum chose. What a message leaves out stays in the residual, and goes with a later one.

    Args:
        bits: The most that a payload spends per value, from 0.01 to 32. A run's first round, and a payload
            under 1 kB, may take more. Exact tensors, such as BatchNorm statistics, come out of the budget
            until they take half of it, and beyond that they are extra.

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
    """Lane 0 holds the totals: the weight, the update's norm, each part's square and the exact tensors."""

    def __init__(self, frame: GroupFrame, allocation: Allocation) -> None:
        self._frame, self._allocation = frame, allocation
        members, lengths = frame.members, allocation.part_lengths
        self._first = not frame.parameters
        if self._first:
            self._given = _first_parameters(frame.seed, allocation)
            self._digits = [_first_digits(allocation, members)] * len(lengths)
        else:
            self._given = Parameters.from_bytes(frame.parameters, allocation)
            self._digits = [
                _digits_for(scale, allocation.bits + (index < allocation.wider), members)
                for index, scale in enumerate(self._given.scales.tolist())
            ]
        self._bases = [bases.orthonormal(entries, checked=not self._first) for entries in self._given.bases]
        self._totals = [
            (1, Digits.fixed(LEAST_LIMBS, 64, members)),
            (int(frame.quorum < members), Digits.fixed(LEAST_LIMBS, 64, members)),
            (
                0 if allocation.whole_limbs else len(lengths),
                Digits.fixed(_FIRST_SQUARE_LIMBS if self._first else 1, 64, members),
            ),
            (frame.layout.size - frame.layout.coded_size, Digits.fixed(allocation.exact_limbs, 64, members)),
        ]
        self._runs = [self._totals]
        for length, digits in zip(lengths, self._digits, strict=True):
            if len(self._runs) == 1 or self._runs[-1][0][1].bits != digits.bits:
                self._runs.append([])
            self._runs[-1].append((length, digits))
        self.lanes = tuple(
            Lane(sum(length * len(digits.steps) for length, digits in run), run[0][1].bits)
            for run in self._runs
        )

    def encode(self, update: Values, weight: float, pending: F32 | None) -> list[Array]:
        assert pending is not None
        words = [np.zeros(lane.length, lane.dtype) for lane in self.lanes]
        (total, norm, squares, exact), parts = self._split(words)
        total.words[:] = total.digits.written([weight])
        exact.words[:] = exact.digits.written(_weighted_exact(update, weight, exact.digits))
        if norm.words.size:
            norm.words[:] = norm.digits.written([weight * _coded_norm(update)])
        magnitudes = [
            magnitude
            for piece, own_bases, own_parts in self._pieces(parts)
            for magnitude in piece.take(pending, self._given.turn, own_bases, own_parts)
        ]
        if squares.words.size:
            relative = np.square(magnitudes / self._given.scales)
            # Only a part of zeros may report zero.
            squares.words[:] = squares.digits.written(
                np.maximum(relative, squares.digits.steps[-1] * (relative > 0))
            )
        return words

    def take_back(self, words: list[Array], residual: F32) -> None:
        self._add(self._split(words)[1], residual)

    def decode(self, sums: list[Array], count: int) -> Decoded:
        (weights, norms, _, exact), parts = self._split(sums)
        weight, total = _total_weight(weights), np.zeros(self._frame.layout.size)
        coded = total[: self._frame.layout.coded_size]
        self._add(parts, coded)
        exact.digits.add(exact.words, total[coded.size :])
        if norms.words.size and weight < self._given.usual_weight:
            _damp_backlog(coded, float(norms.read()[0]), weight / self._given.usual_weight)
        return Decoded(total, weight)

    def next_parameters(self, sums: list[Array], count: int) -> bytes:
        if self._allocation.whole_limbs:
            return b""
        (weights, _, squares, _), parts = self._split(sums)
        given, weight = self._given, _total_weight(weights)
        scales = self._next_scales(squares.read() / count, weight)
        entries = given.bases if weight < _TELLING_WEIGHT * given.usual_weight else self._next_bases(parts)
        return bytes(
            Parameters(given.turn + 1, max(weight, _WEIGHT_MEMORY * given.usual_weight), scales, entries)
        )

    def _next_scales(self, mean_squares: F64, weight: float) -> F64:
        given = self._given
        scales = given.scales * np.sqrt(np.maximum(mean_squares, 0))
        # A fall that missing weight explains is not followed: a heavy member would be cut off on its return.
        scales = np.maximum(scales, np.minimum(given.scales, scales * (given.usual_weight / weight)))
        # A part of zeros keeps its scale. In a first round it has none, and borrows the others'.
        known = scales > 0
        return np.where(
            known, scales, np.median(scales[known]) if self._first and known.any() else given.scales
        )

    def _next_bases(self, parts: list[Part]) -> list[Array]:
        sketches = [sketch for piece, _, own in self._pieces(parts) for sketch in piece.sketches(own)]
        return [bases.spanning(sketch, self._frame.seed, index) for index, sketch in enumerate(sketches)]

    def _split(self, words: list[Array]) -> tuple[list[Part], list[Part]]:
        """The totals and the parts, as views of the lanes."""
        parts = []
        for run, lane in zip(self._runs, words, strict=True):
            end = 0
            for length, digits in run:
                start, end = end, end + length * len(digits.steps)
                parts.append(Part(lane[start:end], digits))
        return parts[: len(self._totals)], parts[len(self._totals) :]

    def _pieces(self, parts: list[Part]) -> Iterator[tuple[Piece, list[F32], list[Part]]]:
        all_bases, all_parts = iter(self._bases), iter(parts)
        for piece in self._allocation.pieces:
            own_bases = list(islice(all_bases, len(piece.basis_shapes)))
            yield piece, own_bases, list(islice(all_parts, len(piece.part_lengths)))

    def _add(self, parts: list[Part], target: Array) -> None:
        for piece, own_bases, own_parts in self._pieces(parts):
            piece.add(target, self._given.turn, own_bases, own_parts)


def _first_parameters(seed: bytes, allocation: Allocation) -> Parameters:
    """The seed picks the turn and the bases, so that even a run of first rounds sends every direction."""
    entries = [bases.seeded(seed, index, shape) for index, shape in enumerate(allocation.basis_shapes)]
    return Parameters(int.from_bytes(seed[:4], "little"), 0.0, np.ones(len(allocation.part_lengths)), entries)


def _first_digits(allocation: Allocation, members: int) -> Digits:
    """Words for an unknown scale: the more precise the later rounds are, the wider."""
    if allocation.whole_limbs:
        return Digits.fixed(allocation.whole_limbs, 64, members)
    if not allocation.is_whole:
        return Digits.fixed(1, min(36 + members.bit_length(), 64), members)
    return Digits.fixed(1, 64, members) if allocation.bits <= 16 else Digits.fixed(2, 48, members)


def _digits_for(scale: float, bits: int, members: int) -> Digits:
    share = Lane(0, bits).share(members)
    return Digits.stepped(
        scale * _LEAST_LIMIT * (share / LEAST_SHARE) ** _HEADROOM_SHARE / share, bits, members
    )


def _weighted_exact(update: Values, weight: float, digits: Digits) -> F64:
    """The exact tensors have no residual, so what would be cut off is refused."""
    layout, weighted = update.layout, [np.zeros(0)]
    for entry, array in zip(layout.exact, update.arrays[len(layout.coded) :], strict=True):
        values = array.astype(np.float64).ravel()
        if not np.isfinite(values).all():
            raise UpdateError(f"the tensor {entry.name!r} holds NaN or infinity")
        if (np.abs(values) > digits.limit / weight).any():
            raise UpdateError(
                f"the tensor {entry.name!r} holds a value beyond {digits.limit / weight:.1e}, "
                "the most that this group can sum exactly at this `weight`"
            )
        weighted.append(weight * values)
    return np.concatenate(weighted)


def _coded_norm(update: Values) -> float:
    with np.errstate(over="ignore", under="ignore"):
        return math.sqrt(sum(float(block @ block) for _, block in update.blocks(0, update.layout.coded_size)))


def _total_weight(part: Part) -> float:
    weight = float(part.read()[0])
    if weight <= 0:
        raise MessageError("the members' weights do not add up to a positive number")
    return weight


def _damp_backlog(total: F64, norms: float, present: float) -> None:
    """Keep a round with little weight from magnifying what residuals gathered while the weight was large.

    This round's weighted updates add up to a norm of `norms` at most, so any excess is older. It may shrink
    to the share `present` of the usual weight, which is what it would have counted for at the time.
    """
    length = math.sqrt(total @ total)
    # The margin allows for rounding in `norms`, which is summed in float32.
    if length > 1.01 * norms > 0:
        total *= max(1.01 * norms / length, present)
