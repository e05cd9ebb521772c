"""Each tensor as a scale times the vector in {-1, 0, 1} with the best cosine to it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hushgrad.arrays import F32, F64, I64
from hushgrad.codecs.base import Payload
from hushgrad.codecs.compressor import Compressor
from hushgrad.codecs.entropy import max_trit_bytes, read_trits, write_trits
from hushgrad.errors import MessageError
from hushgrad.kernels import cosine
from hushgrad.kernels.ternary import add_trits, take_trits
from hushgrad.layout import Layout
from hushgrad.threads import run_all, spans
from hushgrad.turn import Turn, padded

_SCALE_BYTES = 4


@dataclass(frozen=True)
class Ternary(Compressor):
    """The exact cosine optimum and its projected scale, per tensor. At most 1.6 bits a value."""

    name = "ternary"

    def max_compressed(self, layout: Layout) -> int:
        return _SCALE_BYTES * len(layout.coded) + max_trit_bytes(layout.coded_size + len(layout.coded))

    def compress(self, values: F32, layout: Layout, turn: Turn | None) -> Payload:
        bounds, size = layout.coded_bounds, values.size
        cuts, scales = best_cuts(values, bounds)
        trits = np.empty(size, np.int8)
        run_all(lambda span: take_trits(values, bounds, cuts, scales, span, trits), spans(size), size)
        return Payload(scales.tobytes(), write_trits(turn.apply_each(trits, bounds) if turn else trits))

    def expand(self, payload: Payload, layout: Layout, turn: Turn | None, total: F64, weight: float) -> None:
        bounds, size = layout.coded_bounds, total.size
        if len(payload.hidden) != _SCALE_BYTES * len(layout.coded):
            raise MessageError("the payload does not hold one scale per tensor")
        scales = np.frombuffer(payload.hidden, np.float32)
        if not np.isfinite(scales).all():
            raise MessageError("the payload holds a scale that is not finite")
        if turn:
            turned = read_trits(payload.integers, sum(padded(entry.size) for entry in layout.coded))
            trits = turn.undo_each(turned, bounds)
        else:
            trits = read_trits(payload.integers, size)
        weighted = scales.astype(np.float64) * weight
        run_all(lambda span: add_trits(total, bounds, weighted, span, trits), spans(size), size)


def best_cuts(values: F32, bounds: I64) -> tuple[F32, F32]:
    """For each tensor, the least magnitude that keeps its sign, and the projected scale."""
    patterns = values.view(np.uint32)
    cuts, scales = np.empty((2, bounds.size - 1), np.float32)
    _cut_small(patterns, bounds, cuts, scales)
    if values.size > cosine.PIECE:
        _cut_large(patterns, bounds, cuts, scales)
    return cuts, scales


def _cut_small(patterns: cosine.Patterns, bounds: I64, cuts: F32, scales: F32) -> None:
    def cut(batch: tuple[int, int]) -> None:
        first, end = batch
        cosine.best_cuts_of_small(patterns, bounds[first : end + 1], cuts[first:end], scales[first:end])

    firsts = np.searchsorted(bounds[:-1], range(0, patterns.size, cosine.PIECE)).tolist()
    run_all(cut, pairwise(sorted({*firsts, cuts.size})), patterns.size)


def _cut_large(patterns: cosine.Patterns, bounds: I64, cuts: F32, scales: F32) -> None:
    """Large tensors are counted piece by piece, so that threads can share even a single one."""
    large = np.flatnonzero(np.diff(bounds) > cosine.PIECE).tolist()
    parts = {tensor: patterns[bounds[tensor] : bounds[tensor + 1]] for tensor in large}
    histograms = {
        tensor: np.zeros((-(-part.size // cosine.PIECE), cosine.FULL_BINS), np.uint64)
        for tensor, part in parts.items()
    }
    binning = (cosine.FULL_TOP, cosine.FULL_SHIFT)

    def count(job: tuple[int, int]) -> None:
        tensor, row = job
        piece = parts[tensor][row * cosine.PIECE :][: cosine.PIECE]
        cosine.fill_histogram(piece, *binning, histograms[tensor][row])

    def cut(tensor: int) -> None:
        cuts[tensor], scales[tensor] = cosine.best_cut(parts[tensor], *binning, histograms[tensor])

    size = sum(part.size for part in parts.values())
    run_all(count, [(tensor, row) for tensor in large for row in range(len(histograms[tensor]))], size)
    run_all(cut, large, size)
