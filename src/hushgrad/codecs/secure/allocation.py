"""How a payload's bytes are shared out before any sum is known. Every party works this out alike."""

import math
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from hushgrad.codecs.secure.bands import Bands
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
    """The pieces, and the `budget` of bytes that their parts' words and squares share.

    A model so small that each value can have `whole_limbs` limbs needs no steps. For others that is 0.
    """

    pieces: tuple[Piece, ...]
    budget: int
    least_bits: int  # of words that give a member seven levels
    most_rank: int  # on average over the matrices' values
    exact_limbs: int
    whole_limbs: int = 0

    @property
    def part_lengths(self) -> list[int]:
        return [length for piece in self.pieces for length in piece.part_lengths]

    @property
    def factors(self) -> list[Factors]:
        return [piece for piece in self.pieces if isinstance(piece, Factors)]

    @property
    def basis_shapes(self) -> list[tuple[int, int]]:
        return [shape for piece in self.pieces for shape in piece.basis_shapes]

    @property
    def is_whole(self) -> bool:
        return all(isinstance(piece, Comb) and piece.period == 1 for piece in self.pieces)

    @property
    def is_quick(self) -> bool:
        """Whether the products cost no more than they would with every matrix at `most_rank`."""
        return sum((piece.rank - self.most_rank) * piece.size for piece in self.factors) <= 0

    def factored(self) -> "Allocation":
        """What plans vary. Where there are factors at all, they replace the combs of small matrices too."""
        return self._replace(pieces=tuple(map(_factored, self.pieces))) if self.factors else self

    def widths(self) -> list[int]:
        """Each part's: the widest words that fit, and one bit more for the first parts."""
        lengths = self.part_lengths
        bits, spare = divmod(self._word_bits(len(lengths)), max(sum(lengths), 1))
        if bits >= (most := 64 if self.is_whole else self.least_bits + _USEFUL_EXTRA_BITS):
            return [most] * len(lengths)
        return [bits + (end <= spare) for end in accumulate(lengths)]

    def fits(self, bits: int) -> bool:
        """Whether every word can have so many bits."""
        lengths = self.part_lengths
        return bits * sum(lengths) <= self._word_bits(len(lengths))

    def _word_bits(self, parts: int) -> int:
        return 8 * (self.budget - LIMB_BYTES * parts)


@lru_cache(maxsize=8)
def allocate(shapes: tuple[Shape, ...], exact_size: int, bits: float, members: int) -> Allocation:
    """Fit the coded tensors, of these `shapes`, and `exact_size` exact values into `bits` a value."""
    size = sum(map(math.prod, shapes))
    budget = max(int(bits * (size + exact_size) / 8), LEAST_PAYLOAD) - _RESERVED_BYTES
    if (limbs := min(budget // (LIMB_BYTES * (size + exact_size)), MOST_LIMBS)) >= LEAST_LIMBS:
        return Allocation((Comb(0, size, 1),), budget, 64, 0, limbs, limbs)
    # Exact values get more limbs while they take under an eighth of the budget.
    exact_limbs = min(max(budget // 8 // (LIMB_BYTES * max(exact_size, 1)), LEAST_LIMBS), MOST_LIMBS)
    # Taking at most 4 bits a value leaves a budget of 32 precise enough to match the plain mean.
    budget -= min(exact_size * exact_limbs * LIMB_BYTES, budget // 2, (size + exact_size) // 2)
    tensors = [shape for shape in shapes if math.prod(shape)]
    if LIMB_BYTES * len(tensors) > budget // 4:  # too many for each to report a square of its own
        tensors = [(size,)]
    least_bits = (LEAST_SHARE * members).bit_length() + 1
    most_rank, sizes = max(int(_RANK_PER_BIT * bits), _RANK_ANYWAY), list(map(math.prod, tensors))

    def at(level: int) -> Allocation:
        placed = zip(accumulate(sizes, initial=0), tensors, strict=False)
        pieces = tuple(piece for start, shape in placed for piece in _pieces(start, shape, level, most_rank))
        return Allocation(pieces, budget, least_bits, most_rank, exact_limbs)

    return densest(at, _LEVELS_PER_RANK * (math.isqrt(max(sizes, default=0)) + 1), least_bits)


def densest(at: Callable[[int], Allocation], levels: int, bits: int) -> Allocation:
    """The allocation of the highest level that fits its budget with words of `bits`, or one bit less."""
    found = at(highest(levels, lambda level: at(level).fits(bits)))
    # Low ranks are far apart. Where one leaves much of the budget over, three levels may reach the next.
    if found.factors and (found.fits(bits + 2) or not found.fits(bits)):
        return at(highest(levels, lambda level: at(level).fits(bits - 1)))
    return found


def highest(levels: int, allowed: Callable[[int], bool]) -> int:
    """The highest level below `levels` that is allowed, or else 0."""
    return max(bisect_right(range(levels), False, key=lambda level: not allowed(level)) - 1, 0)


def _pieces(start: int, shape: Shape, level: int, most_rank: int) -> list[Piece]:
    """At one level all matrices have one rank. A vector gets four times the words of a square matrix."""
    size = math.prod(shape)
    rows = next((length for length in shape if length > 1), 1)
    columns = size // rows
    words = max(level * (rows + columns if columns > 1 else 8 * math.isqrt(size)) // _LEVELS_PER_RANK, 1)
    if columns > 1 and level >= _LEVELS_PER_RANK and words * _DENSE_PERIOD < size:
        return [Factors(start, Bands(rows), Bands(columns), min(level // _LEVELS_PER_RANK, most_rank))]
    period = -(-size // words)
    stretch = period * _MOST_COMB_WORDS
    if size <= stretch and columns > 1:
        return [Comb(start, size, period, rows)]
    return [Comb(start + at, min(stretch, size - at), period) for at in range(0, size, stretch)]


def _factored(piece: Piece) -> Piece:
    """A comb keeps even the strongest directions waiting. Factors of no more bytes send those at once."""
    if isinstance(piece, Factors) or piece.period == 1 or piece.rows == 1:
        return piece
    columns = piece.size // piece.rows
    # At a bit a word or more, the words that are taken off pay for the second part's square.
    rank = (piece.size // piece.period - 8 * LIMB_BYTES) // (piece.rows + columns)
    return Factors(piece.start, Bands(piece.rows), Bands(columns), rank) if rank > 0 else piece
