"""Each tensor as a scale times the vector in {-1, 0, 1} with the best cosine to it."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from hushgrad.base.buffers import F32, F64, I64
from hushgrad.base.threads import run_all, spans, thread_count
from hushgrad.codecs.compressor import Compressor
from hushgrad.codecs.ternary import cosine
from hushgrad.codecs.ternary.entropy import max_trit_bytes, read_trits, write_trits
from hushgrad.codecs.ternary.rounding import add_trits, take_trits
from hushgrad.errors import MessageError
from hushgrad.model.layout import Layout
from hushgrad.transport.orthogonal import OrthogonalMask, padded
from hushgrad.transport.payload import Payload

_SCALE_BYTES = 4


@dataclass(frozen=True)
class Ternary(Compressor):
    """Compresses each tensor to one scale times values in {-1, 0, 1}: at most 1.6 bits a value.

    Of all such vectors it sends the one with the largest cosine to the tensor, which has the least squared
    error. It is biased, so a `Sender` adds what was left out to its next update. It gives no privacy.
    It takes no arguments, so making one raises nothing.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> update = np.array([5, -1, 3, -4, 0], dtype=np.float32)
        >>> codec = hg.Ternary()
        >>> round_ = hg.Round.open(codec, like=update)
        >>> codec.decode(codec.encode(update, round_), round_).tolist()
        [4.0, 0.0, 4.0, -4.0, 0.0]
    """

    name = "ternary"

    def max_compressed(self, layout: Layout) -> int:
        return _SCALE_BYTES * len(layout.coded) + max_trit_bytes(layout.coded_size + len(layout.coded))

    def compress(self, values: F32, layout: Layout, orthogonal: OrthogonalMask | None) -> Payload:
        bounds, size = layout.coded_bounds, values.size
        cuts, scales = best_cuts(values, bounds)
        trits = np.empty(size, np.int8)
        run_all(lambda span: take_trits(values, bounds, cuts, scales, span, trits), spans(size), size)
        return Payload(
            scales.tobytes(), write_trits(orthogonal.apply_each(trits, bounds) if orthogonal else trits)
        )

    def expand(
        self, payload: Payload, layout: Layout, orthogonal: OrthogonalMask | None, total: F64, weight: float
    ) -> None:
        bounds, size = layout.coded_bounds, total.size
        if len(payload.hidden) != _SCALE_BYTES * len(layout.coded):
            raise MessageError("the payload does not hold one scale per tensor")
        scales = np.frombuffer(payload.hidden, np.float32)
        if not np.isfinite(scales).all():
            raise MessageError("the payload holds a scale that is not finite")
        if orthogonal:
            masked = read_trits(payload.integers, sum(padded(entry.size) for entry in layout.coded))
            trits = orthogonal.undo_each(masked, bounds)
        else:
            trits = read_trits(payload.integers, size)
        weighted = scales.astype(np.float64) * weight
        run_all(lambda span: add_trits(total, bounds, weighted, span, trits), spans(size), size)


def best_cuts(values: F32, bounds: I64) -> tuple[F32, F32]:
    """For each tensor, the least magnitude that keeps its sign, and the projected scale."""
    patterns = values.view(np.uint32)
    cuts, scales = np.empty((2, bounds.size - 1), np.float32)

    def cut_small(first: int, end: int) -> None:
        cosine.best_cuts_of_small(patterns, bounds[first : end + 1], cuts[first:end], scales[first:end])

    def cut_large(tensor: int, shared: bool) -> None:
        cuts[tensor], scales[tensor] = _best_cut(patterns[bounds[tensor] : bounds[tensor + 1]], shared)

    if values.size <= cosine.PIECE:
        cut_small(0, cuts.size)
        return cuts, scales
    jobs, sizes = [], np.diff(bounds)
    for tensor in np.flatnonzero(sizes > cosine.PIECE).tolist():
        # A tensor past one thread's share is split between all of them.
        if sizes[tensor] * thread_count(values.size) > values.size:
            cut_large(tensor, shared=True)
        else:
            jobs.append(partial(cut_large, tensor, shared=False))
    firsts = np.searchsorted(bounds[:-1], range(0, values.size, cosine.PIECE)).tolist()
    jobs += [partial(cut_small, *batch) for batch in pairwise(sorted({*firsts, cuts.size}))]
    run_all(lambda job: job(), jobs, values.size)
    return cuts, scales


def _best_cut(patterns: cosine.Patterns, shared: bool) -> tuple[float, float]:
    histograms = np.zeros((-(-patterns.size // cosine.PIECE), cosine.FULL_BINS), np.uint64)

    def count(row: int) -> None:
        piece = patterns[row * cosine.PIECE :][: cosine.PIECE]
        cosine.fill_histogram(piece, cosine.FULL_TOP, cosine.FULL_SHIFT, histograms[row])

    run_all(count, range(len(histograms)), patterns.size if shared else 0)
    return cosine.best_cut(patterns, cosine.FULL_TOP, cosine.FULL_SHIFT, histograms)
