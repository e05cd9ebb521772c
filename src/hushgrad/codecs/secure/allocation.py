"""How a payload's bytes are shared out. Every party works this out alike."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from hushgrad.codecs.secure.parts import Comb, Factors, Piece

Shape = tuple[int, ...]

LEAST_PAYLOAD = 999
LIMB_BYTES = 8
# Two limbs hold 2**-53 to 2**53 in a group of 1,000, and six hold every float32 times any likely weight.
LEAST_LIMBS, MOST_LIMBS = 2, 6
# The protocol's 12, the weight, the update's norm, and the rest of the last byte in two lanes.
_RESERVED_BYTES = 12 + 2 * LEAST_LIMBS * LIMB_BYTES + 2
# A member gets seven levels or more. With fewer, rounding loses about as much as the extra words bring.
LEAST_SHARE = 3
# Where some values wait, rounding any finer than this changes nothing.
_USEFUL_EXTRA_BITS = 8
_MOST_COMB_WORDS = 1 << 16
# A comb this dense keeps no value waiting long, and needs neither bases nor products.
_DENSE_PERIOD = 3
# The products cost 8 operations a value for each unit of rank, so the rank is tied to the bits.
_RANK_PER_BIT, _RANK_ANYWAY = 56, 16
_LEVELS_PER_RANK = 1 << 10


class Allocation(NamedTuple):
    """The first `wider` parts have words of `bits + 1`, and the others of `bits`.

    A model so small that each value can have `whole_limbs` limbs needs no steps. For others that is 0.
    """

    pieces: tuple[Piece, ...]
    bits: int
    wider: int
    exact_limbs: int
    whole_limbs: int = 0

    @property
    def part_lengths(self) -> list[int]:
        return _part_lengths(self.pieces)

    @property
    def basis_shapes(self) -> list[tuple[int, int]]:
        return [shape for piece in self.pieces for shape in piece.basis_shapes]

    @property
    def is_whole(self) -> bool:
        return _is_whole(self.pieces)


@lru_cache(maxsize=8)
def allocate(shapes: tuple[Shape, ...], exact_size: int, bits: float, members: int) -> Allocation:
    """Fit the coded tensors, of these `shapes`, and `exact_size` exact values into `bits` a value."""
    size = sum(map(math.prod, shapes))
    budget = max(int(bits * (size + exact_size) / 8), LEAST_PAYLOAD) - _RESERVED_BYTES
    if (limbs := min(budget // (LIMB_BYTES * (size + exact_size)), MOST_LIMBS)) >= LEAST_LIMBS:
        return Allocation((Comb(0, size, 1),), 64, 0, limbs, limbs)
    # Exact values get more limbs while they take under an eighth of the budget.
    exact_limbs = min(max(budget // 8 // (LIMB_BYTES * max(exact_size, 1)), LEAST_LIMBS), MOST_LIMBS)
    # Taking at most 4 bits a value leaves a budget of 32 precise enough to match the plain mean.
    budget -= min(exact_size * exact_limbs * LIMB_BYTES, budget // 2, (size + exact_size) // 2)
    tensors = [shape for shape in shapes if math.prod(shape)]
    if LIMB_BYTES * len(tensors) > budget // 4:  # too many for each to report a square of its own
        tensors = [(size,)]
    least_bits = (LEAST_SHARE * members).bit_length() + 1
    most_rank = max(int(_RANK_PER_BIT * bits), _RANK_ANYWAY)
    pieces = _densest(tensors, budget, least_bits, most_rank)
    # Low ranks are far apart. Where one leaves much of the budget over, three levels may reach the next.
    has_factors = any(isinstance(piece, Factors) for piece in pieces)
    if has_factors and _widths(_part_lengths(pieces), budget, 64)[0] > least_bits + 1:
        pieces = _densest(tensors, budget, least_bits - 1, most_rank)
    most_bits = 64 if _is_whole(pieces) else least_bits + _USEFUL_EXTRA_BITS
    return Allocation(pieces, *_widths(_part_lengths(pieces), budget, most_bits), exact_limbs)


def _densest(tensors: Sequence[Shape], budget: int, bits: int, most_rank: int) -> tuple[Piece, ...]:
    """The pieces of the highest level that fits the budget, with words of `bits`."""
    sizes = list(map(math.prod, tensors))

    def pieces_at(level: int) -> tuple[Piece, ...]:
        placed = zip(accumulate(sizes, initial=0), tensors, strict=False)
        return tuple(piece for start, shape in placed for piece in _pieces(start, shape, level, most_rank))

    def cost(level: int) -> int:
        return sum(8 * LIMB_BYTES + bits * length for length in _part_lengths(pieces_at(level)))

    levels = range(_LEVELS_PER_RANK * (math.isqrt(max(sizes, default=0)) + 1))
    return pieces_at(max(bisect_right(levels, 8 * budget, key=cost) - 1, 0))


def _pieces(start: int, shape: Shape, level: int, most_rank: int) -> list[Piece]:
    """At one level all matrices have one rank. A vector gets four times the words of a square matrix."""
    size = math.prod(shape)
    rows = next((length for length in shape if length > 1), 1)
    columns = size // rows
    words = max(level * (rows + columns if columns > 1 else 8 * math.isqrt(size)) // _LEVELS_PER_RANK, 1)
    if columns > 1 and level >= _LEVELS_PER_RANK and words * _DENSE_PERIOD < size:
        return [Factors(start, rows, columns, min(level // _LEVELS_PER_RANK, most_rank))]
    period = -(-size // words)
    stretch = period * _MOST_COMB_WORDS
    return [Comb(start + at, min(stretch, size - at), period) for at in range(0, size, stretch)]


def _widths(lengths: Sequence[int], budget: int, most_bits: int) -> tuple[int, int]:
    """The widest words that fit, and how many parts can have one bit more."""
    bits, spare = divmod(8 * (budget - LIMB_BYTES * len(lengths)), max(sum(lengths), 1))
    return (most_bits, 0) if bits >= most_bits else (bits, bisect_right(list(accumulate(lengths)), spare))


def _part_lengths(pieces: Sequence[Piece]) -> list[int]:
    return [length for piece in pieces for length in piece.part_lengths]


def _is_whole(pieces: Sequence[Piece]) -> bool:
    return all(isinstance(piece, Comb) and piece.period == 1 for piece in pieces)
