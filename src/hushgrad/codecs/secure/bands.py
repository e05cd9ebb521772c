"""Which frequencies of a factor are sent.

Where neighbouring inputs are alike, as pixels are, a factor's rows are smooth. A few bands of their cosine
transform then hold nearly all of their energy, and the words of the others pay for a higher rank.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hushgrad.base.buffers import F64, Array
from hushgrad.base.lazy_scipy import dct, idct

_LEAST_WIDTH, _MOST_BANDS = 4, 256
# Shorter rows have too few bands to tell smoothness from chance.
_LEAST_LENGTH = 128
# Rows are smooth if a quarter of their bands hold this share of their energy. In noise they hold a half.
_SMOOTH_SHARE = 0.8
# A band is sent while its words hold this share of the mean energy of a word. Chosen on MNIST
# (benchmarks/compression/bits_mnist.py), where 0.6 and 1.1 do as well and 0.4 does worse.
_WORTHWHILE = 0.75
# A direction with less than this share of the mean direction's energy is mostly rounding.
_EMPTY_DIRECTION = 0.15
# Sending more than this share of the words does not repay the transform.
_MOST_SENT = 0.75
_STRENGTHS_PER_OCTAVE = 4
# The weakest bands are sent again after this many rounds, or up to twice as many, so not all at once.
_LONGEST_REST = 20


def band_count(length: int) -> int:
    return -(-length // _width(length))


@dataclass(frozen=True, eq=False)
class Bands:
    """Rows of `length` are sent in the bands whose strength is not negative, or with no strengths whole."""

    length: int
    strengths: Array = field(default_factory=lambda: np.zeros(0, np.int8))

    @cached_property
    def words(self) -> int:
        """For each row."""
        return int(self._sent.sum()) if self.strengths.size else self.length

    def narrowed(self, rows: Array) -> Array:
        """What is sent of `rows`."""
        if not self.strengths.size:
            return rows
        return np.asarray(dct(rows, norm="ortho")[:, self._sent])

    def widened(self, words: Array) -> Array:
        """The rows that `narrowed` rows stand for."""
        if not self.strengths.size:
            return words
        spectra = np.zeros((len(words), self.length), words.dtype)
        spectra[:, self._sent] = words
        return np.asarray(idct(spectra, norm="ortho"))

    def following(self, summed: F64) -> "Bands":
        """The next round's bands, after these `summed` rows."""
        if self.length < _LEAST_LENGTH or not summed.any():
            return self
        rows = summed / np.abs(summed).max()
        energies = np.square(dct(rows, norm="ortho")).sum(axis=0)
        bands = np.arange(self.length) // _width(self.length)
        means = np.bincount(bands, energies) / np.bincount(bands)
        if not (self.strengths.size or _is_smooth(means)) or _has_rank_to_spare(rows):
            return Bands(self.length)
        worthwhile = _WORTHWHILE * energies.sum() / self.words
        found = _STRENGTHS_PER_OCTAVE * np.log2(np.maximum(means / worthwhile, 1e-30))
        if self.strengths.size:
            # What waits grows stronger, until it is sent again.
            found = np.where(self.strengths < 0, self.strengths + 1, (self.strengths + found) / 2)
        rests = _LONGEST_REST + np.arange(found.size) % _LONGEST_REST
        chosen = Bands(self.length, np.floor(found).clip(-rests, 127).astype(np.int8))
        return chosen if 0 < chosen.words <= _MOST_SENT * self.length else Bands(self.length)

    @cached_property
    def _sent(self) -> Array:
        return np.repeat(self.strengths >= 0, _width(self.length))[: self.length]


def _width(length: int) -> int:
    return max(-(-length // _MOST_BANDS), _LEAST_WIDTH)


def _is_smooth(means: F64) -> bool:
    return bool(np.sort(means)[-(means.size // 4) :].sum() >= _SMOOTH_SHARE * means.sum())


def _has_rank_to_spare(rows: F64) -> bool:
    """If most directions are empty, dropping bands would only make them wait."""
    energies = np.linalg.eigvalsh(rows @ rows.T)
    return bool(np.median(energies) < _EMPTY_DIRECTION * energies.mean())
