"""The ranks, periods and bands that the receiver chose for a round, and their bytes."""

from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.codecs.secure.allocation import Allocation
from hushgrad.codecs.secure.bands import Bands, band_count
from hushgrad.codecs.secure.parts import Comb, Factors, Piece

MISFIT = "the round's parameters do not fit its model, group and `bits`"
# Parameters with no plan never start like this, since their usual weight would be negative.
_MARKER = b"secure plan\xff"
# A piece's period or rank, its favour, and whether each of its factors is sent in bands.
_ENTRY = np.dtype([("number", "<u4"), ("favour", "i1"), ("banded", "u1", 2)])


class Plan(NamedTuple):
    """`favours` tell the receiver how it came to each piece's share. Members have no use for them."""

    allocation: Allocation
    favours: Array

    def __bytes__(self) -> bytes:
        pieces = zip(self.allocation.pieces, self.favours, strict=True)
        entries = np.array([_entry(piece, favour) for piece, favour in pieces], _ENTRY)
        strengths = [
            bands.strengths for piece in self.allocation.factors for bands in (piece.left, piece.right)
        ]
        return b"".join([_MARKER, entries.tobytes(), *(each.tobytes() for each in strengths)])


def split_plan(data: bytes, first: Allocation) -> tuple[Plan | None, bytes]:
    """The plan that `data` starts with, if it has one, and the rest.

    Raises:
        ValueError: The plan would cost a member more bytes or more work than its `bits` allow.
    """
    if not data.startswith(_MARKER):
        return None, data
    at = len(_MARKER)

    def read(count: int, dtype: np.dtype) -> Array:
        nonlocal at
        start, at = at, at + count * dtype.itemsize
        if at > len(data):
            raise ValueError(MISFIT)
        return np.frombuffer(data, dtype, count, start)

    def read_bands(length: int, banded: int) -> Bands:
        return Bands(length, read(band_count(length) if banded else 0, np.dtype(np.int8)))

    entries = read(len(first.pieces), _ENTRY)
    pieces: list[Piece] = []
    for piece, (number, _, banded) in zip(first.factored().pieces, entries.tolist(), strict=True):
        if not 1 <= number <= (piece.size if isinstance(piece, Comb) else min(piece.rows, piece.columns)):
            raise ValueError(MISFIT)
        if isinstance(piece, Comb):
            pieces.append(piece._replace(period=number))
        else:
            left, right = map(read_bands, (piece.rows, piece.columns), banded)
            pieces.append(Factors(piece.start, left, right, number))
    allocation = first._replace(pieces=tuple(pieces))
    usable = all(allocation.part_lengths) and allocation.fits(first.least_bits - 1) and allocation.is_quick
    if first.is_whole or not usable:
        raise ValueError(MISFIT)
    return Plan(allocation, entries["favour"]), data[at:]


def _entry(piece: Piece, favour: int) -> tuple[int, int, tuple[bool, bool]]:
    if isinstance(piece, Comb):
        return piece.period, favour, (False, False)
    return piece.rank, favour, (piece.left.strengths.size > 0, piece.right.strengths.size > 0)
