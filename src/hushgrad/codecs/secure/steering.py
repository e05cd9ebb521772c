"""The receiver's choice of the next plan: words move to where the last sum's words held the most energy."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F32, F64, Array
from hushgrad.codecs.secure import bases
from hushgrad.codecs.secure.allocation import Allocation, densest, highest
from hushgrad.codecs.secure.parts import Comb, Factors, Part, Piece
from hushgrad.codecs.secure.plans import Plan

# A favour of 2 doubles a piece's share. The limit keeps any tensor from starving, whatever its scale.
_FAVOURS_PER_OCTAVE, _MOST_FAVOUR = 2, 6
# Levels scale all shares alike, from 2**-8 to 2**8 times the first round's.
_LEVELS_PER_OCTAVE, _OCTAVES = 64, 16
# In octaves. Like pieces would all grow at one level, and leave much of the budget over just below it.
_STAGGER = 0.25
# A comb whose period changes loses its order, so long periods keep only this many binary digits.
_PERIOD_DIGITS = 4


class Seen(NamedTuple):
    """What a sum showed of a piece. `piece` has the next bands, and `sketches` span the next bases."""

    piece: Piece
    words: int
    energy: float
    sketches: tuple[F64, ...] = ()


def observe(piece: Piece, own_bases: Sequence[F32], parts: Sequence[Part]) -> Seen:
    words = sum(piece.part_lengths)
    if isinstance(piece, Comb):
        return Seen(piece, words, _energy(parts[0].read()))
    (p, q), (y, z) = own_bases, piece.read(parts)
    banded = piece._replace(left=piece.left.following(y), right=piece.right.following(z))
    # These are `Q M'` and `P M`, so a run is one long subspace iteration.
    return Seen(banded, words, _energy(y) + _energy(z), (y, z + (p @ y.T) @ q))


def next_plan(first: Allocation, last: Plan | None, seen: Sequence[Seen]) -> Plan:
    favours, originals = _next_favours(last, seen), first.factored().pieces
    stagger = np.linspace(_STAGGER, 0, len(seen))
    octaves = (favours / _FAVOURS_PER_OCTAVE + stagger - _OCTAVES / 2).tolist()

    def at(level: int, factors_level: int, latest: Sequence[Piece]) -> Allocation:
        pieces = []
        for original, piece, own in zip(originals, latest, octaves, strict=True):
            common = level if isinstance(original, Comb) else min(level, factors_level)
            pieces.append(_scaled(original, piece, 2 ** (own + common / _LEVELS_PER_OCTAVE)))
        return first._replace(pieces=tuple(pieces))

    levels = _LEVELS_PER_OCTAVE * _OCTAVES
    quick = highest(levels, lambda level: at(level, level, originals).is_quick)
    # Bands buy rank, which is no use where the time of the products limits it.
    latest = (
        originals if at(quick, quick, originals).fits(first.least_bits) else [each.piece for each in seen]
    )
    return Plan(densest(lambda level: at(level, quick, latest), levels, first.least_bits), favours)


def next_bases(plan: Plan, seen: Sequence[Seen], seed: bytes) -> list[Array]:
    """The entries of each basis. A piece that was a comb has no sketches, and gets random ones."""
    entries: list[Array] = []
    for piece, each in zip(plan.allocation.pieces, seen, strict=True):
        for side, (rank, length) in enumerate(piece.basis_shapes):
            sketch = each.sketches[side] if each.sketches else np.zeros((1, length))
            entries.append(bases.spanning(sketch, rank, seed, len(entries)))
    return entries


def _next_favours(last: Plan | None, seen: Sequence[Seen]) -> Array:
    """Favours change only where a word holds twice or half the usual energy, so even shares stay even."""
    before = last.favours.astype(int) if last else np.zeros(len(seen), int)
    words, energies = np.array([(each.words, each.energy) for each in seen]).T
    if not energies.any():
        return before.clip(-_MOST_FAVOUR, _MOST_FAVOUR)
    densities = energies / words
    octaves = np.log2(np.maximum(densities / densities.max(), 2.0**-30))
    moves = np.trunc(octaves - np.average(octaves, weights=words)).astype(int)
    # Later, residuals take some rounds to answer a move, and a large one would overshoot.
    favours: Array = before + (moves.clip(-1, 1) if last else moves)
    return favours.clip(-_MOST_FAVOUR, _MOST_FAVOUR)


def _scaled(original: Piece, latest: Piece, share: float) -> Piece:
    """The piece with `share` times the rank, or the words, that it had in the first round."""
    if isinstance(original, Factors):
        most = max(min(original.rows, original.columns) // 2, original.rank)
        banded = latest if isinstance(latest, Factors) else original
        return banded._replace(rank=min(max(int(share * original.rank), 1), most))
    if original.period == 1:  # small, and often a bias, which counts for more than its energy says
        return original
    period = math.ceil(original.period / share)
    unit = 1 << max(period.bit_length() - _PERIOD_DIGITS, 0)
    return original._replace(period=min(-(-period // unit) * unit, original.size))


def _energy(values: F64) -> float:
    return float(np.vdot(values, values))
