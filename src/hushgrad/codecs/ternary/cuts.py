"""Quantising every tensor, in batches that threads share and that stay in the cache between passes."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F32, I64
from hushgrad.base.threads import run_all, spans, thread_count
from hushgrad.codecs.pending import Addition
from hushgrad.codecs.ternary import cosine
from hushgrad.codecs.ternary.magnitude_counts import (
    FULL_BINS,
    PIECE,
    SIGNED_BINS,
    SMALL,
    add_and_count,
    merge_signs,
)
from hushgrad.codecs.ternary.rounding import take_trits


def quantise(addition: Addition, bounds: I64) -> tuple[NDArray[np.int8], F32]:
    """Carry out the addition, and give the trits and each tensor's scale. Its `out` keeps what they miss."""
    values = addition.out
    trits, scales = np.empty(values.size, np.int8), np.empty(bounds.size - 1, np.float32)
    if not values.size:
        return trits, scales

    def quantise_batch(batch: slice, shared: bool = False) -> None:
        part = bounds[batch.start : batch.stop + 1]
        start, size = int(part[0]), int(part[-1] - part[0])
        cuts, scales[batch] = _best_cuts(addition, part, shared)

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
    large = np.flatnonzero(np.diff(bounds) > SMALL)
    runs = np.searchsorted(bounds[:-1], range(0, bounds[-1], PIECE))
    edges = np.unique([*large, *large + 1, *runs, bounds.size - 1]).tolist()
    return list(map(slice, edges, edges[1:]))


def _best_cuts(addition: Addition, bounds: I64, shared: bool) -> tuple[F32, F32]:
    """For each tensor of a batch, the least magnitude that keeps its sign, and the projected scale."""
    patterns, (cuts, scales) = addition.out.view(np.uint32), np.empty((2, bounds.size - 1), np.float32)
    start, stop = int(bounds[0]), int(bounds[-1])
    if bounds[1] - start <= SMALL:
        addition.add((start, stop))
        cosine.best_cuts_of_small(patterns, bounds, cuts, scales)
        return cuts, scales
    histograms = np.zeros((-(-(stop - start) // PIECE), FULL_BINS), np.uint64)

    def count(row: int) -> None:
        first, signed = start + row * PIECE, np.zeros(SIGNED_BINS, np.uint64)
        addition.add((first, min(first + PIECE, stop)), partial(add_and_count, signed))
        merge_signs(signed, histograms[row])

    run_all(count, range(len(histograms)), (stop - start) * shared)
    cuts[0], scales[0] = cosine.best_cut_of_large(patterns[start:stop], histograms)
    return cuts, scales
