"""Sharing `Multilevel`'s budget between the pieces of a model, so that the bits go where the error is."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushgrad.base.buffers import F32, F64, joined
from hushgrad.codecs.multilevel import MAX_BITS, MIN_BITS, Multilevel
from hushgrad.errors import MessageError
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.pieces import Piece, Source
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import LENGTH_BYTES, Payload

_BITS = struct.Struct("<d")
# A piece is surveyed at about this many values, in runs that each give one variance.
_SURVEYED, _RUN = 1 << 19, 256
# Primes, so that a stride falls in step with no usual row length.
_STRIDES = (1, 3, 7, 13, 31, 61)
# Against the largest variance, an error this many octaves smaller is beyond any budget.
_OCTAVES, _HALVINGS = 300, 40


@dataclass(frozen=True)
class Share(Multilevel):
    """`Multilevel` for one piece. The sender chooses `bits`, and the payload says what it chose."""

    def max_compressed(self, layout: Layout) -> int:
        return _BITS.size + Multilevel(self.bits).max_compressed(layout)

    def compress(self, values: F32, layout: Layout, orthogonal: OrthogonalMask | None) -> Payload:
        hidden, integers = Multilevel(self.bits).compress(values, layout, orthogonal)
        return Payload(joined([_BITS.pack(self.bits), hidden]), integers)

    def expand(
        self, payload: Payload, layout: Layout, orthogonal: OrthogonalMask | None, total: F64, weight: float
    ) -> None:
        hidden = memoryview(payload.hidden)
        if len(hidden) < _BITS.size or not MIN_BITS <= (bits := _BITS.unpack_from(hidden)[0]) <= self.bits:
            raise MessageError("the payload does not say how many bits its piece has")
        Multilevel(bits).expand(
            Payload(hidden[_BITS.size :], payload.integers), layout, orthogonal, total, weight
        )


class Shares:
    """Reverse water-filling: every piece is coded down to one error, as far as a sample can tell.

    `residuals` holds each piece's residual as a variance. What a piece leaves unused goes to the later ones.
    """

    def __init__(
        self, budget: int, pieces: Sequence[Piece], update: Source, residuals: Sequence[float]
    ) -> None:
        coded = [piece for piece in pieces if piece.layout.coded_size]
        self._sizes = np.array([piece.layout.size for piece in coded], np.float64)
        surveys = [_survey(piece, update, left) for piece, left in zip(coded, residuals, strict=False)]
        self._octaves = [octaves for octaves, _ in surveys]
        self._counts = [counts for _, counts in surveys]
        self._left = budget + LENGTH_BYTES - len(coded) * _BITS.size

    def codec_for(self, index: int) -> Share:
        if index >= self._sizes.size:
            return Share(MAX_BITS)  # exact tensors, which no budget limits
        high = max(octaves.max() for octaves in self._octaves[index:])
        low = high - _OCTAVES
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            fits = self._bits_at(middle, index) @ self._sizes[index:] <= 8 * self._left
            low, high = (low, middle) if fits else (middle, high)
        return Share(float(self._bits_at(high, index)[0]))

    def spend(self, payload: Payload) -> None:
        self._left -= LENGTH_BYTES + sum(map(len, payload)) - _BITS.size

    def _bits_at(self, error: float, first: int) -> F64:
        """The bits a value that bring each piece from `first` on down to a variance of `2 ** error`."""
        pairs = zip(self._octaves[first:], self._counts[first:], strict=True)
        bits = [np.maximum(octaves - error, 0) @ shares / 2 for octaves, shares in pairs]
        return np.clip(bits, MIN_BITS, MAX_BITS)


@np.errstate(all="ignore")
def _survey(piece: Piece, update: Source, residual: float) -> tuple[F64, F64]:
    """A histogram of the piece's variances: their logarithms, and the share of the values that has each."""
    stride = next((each for each in _STRIDES if piece.layout.size <= each * _SURVEYED), _STRIDES[-1])
    variances, sizes = [], []
    for each in piece.slices:
        squares = np.square(each.read(update, stride), dtype=np.float64)
        starts = np.arange(0, squares.size, _RUN)
        lengths = np.diff(starts, append=squares.size)
        variances.append(np.add.reduceat(squares, starts) / lengths)
        sizes.append(lengths * each.entry.size / squares.size)
    # A value that is not finite is refused later, by name.
    octaves = np.log2(np.nan_to_num(np.concatenate(variances), posinf=0) + residual + 1e-100)
    levels, which = np.unique(np.round(8 * octaves) / 8, return_inverse=True)
    return levels, np.bincount(which, np.concatenate(sizes)) / piece.layout.size
