"""Quantising every tensor, in batches that threads share and that stay in the cache between passes."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F32, I64
from hushgrad.base.threads import run_all, spans, thread_count
from hushgrad.codecs.ternary import cosine
from hushgrad.codecs.ternary.cosine import FULL_BINS, FULL_SHIFT, FULL_TOP, PIECE, SMALL, Patterns
from hushgrad.codecs.ternary.rounding import take_trits


def quantise(values: F32, bounds: I64) -> tuple[NDArray[np.int8], F32]:
    """The trits and each tensor's projected scale. `values` keeps what they miss."""
    trits, scales = np.empty(values.size, np.int8), np.empty(bounds.size - 1, np.float32)

    def quantise_batch(batch: slice, shared: bool = False) -> None:
        part = bounds[batch.start : batch.stop + 1]
        start, size = int(part[0]), int(part[-1] - part[0])
        cuts, scales[batch] = best_cuts(values, part, shared)

        def take(span: tuple[int, int]) -> None:
            take_trits(values, part, cuts, scales[batch], (start + span[0], start + span[1]), trits)

        run_all(take, spans(size) if shared else [(0, size)], size * shared)

    batches = []
    for batch in _batches(bounds):
        # A tensor past one thread's share is split between all of them.
        if (bounds[batch.stop] - bounds[batch.start]) * thread_count(values.size) > values.size:
            quantise_batch(batch, shared=True)
        else:
            batches.append(batch)
    run_all(quantise_batch, batches, values.size)
    return trits, scales


def _batches(bounds: I64) -> list[slice]:
    """Each large tensor alone, and the small ones between them in runs of about `PIECE` values."""
    if bounds[-1] <= SMALL:
        return [slice(0, bounds.size - 1)]
    large = np.flatnonzero(np.diff(bounds) > SMALL)
    runs = np.searchsorted(bounds[:-1], range(0, bounds[-1], PIECE))
    edges = np.unique([*large, *large + 1, *runs, bounds.size - 1]).tolist()
    return list(map(slice, edges, edges[1:]))


def best_cuts(values: F32, bounds: I64, shared: bool) -> tuple[F32, F32]:
    """For each tensor of a batch, the least magnitude that keeps its sign, and the projected scale."""
    patterns, (cuts, scales) = values.view(np.uint32), np.empty((2, bounds.size - 1), np.float32)
    if bounds[1] - bounds[0] > SMALL:
        cuts[0], scales[0] = _best_cut_of_large(patterns[bounds[0] : bounds[1]], shared)
    else:
        cosine.best_cuts_of_small(patterns, bounds, cuts, scales)
    return cuts, scales


def _best_cut_of_large(patterns: Patterns, shared: bool) -> tuple[float, float]:
    histograms = np.zeros((-(-patterns.size // PIECE), FULL_BINS), np.uint64)

    def count(row: int) -> None:
        cosine.fill_full_histogram(patterns[row * PIECE :][:PIECE], histograms[row])

    run_all(count, range(len(histograms)), patterns.size * shared)
    return cosine.best_cut(patterns, FULL_TOP, FULL_SHIFT, histograms)
