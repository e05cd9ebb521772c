"""Each tensor as a scale times the vector in {-1, 0, 1} with the best cosine to it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F32, F64
from hushgrad.base.threads import run_all
from hushgrad.codecs.compressor import Compressor
from hushgrad.codecs.pending import Addition, Pending
from hushgrad.codecs.ternary.cuts import quantise
from hushgrad.codecs.ternary.entropy import BLOCK_TRITS, max_trit_bytes, read_packed, read_trits, write_trits
from hushgrad.codecs.ternary.rounding import add_trits
from hushgrad.codecs.ternary.trits import pack_trits
from hushgrad.errors import MessageError
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import Values
from hushgrad.transport.orthogonal import OrthogonalMask, padded
from hushgrad.transport.payload import Payload

_SCALE_BYTES = 4


@dataclass(frozen=True, kw_only=True)
class _Rounded(Pending):
    """Its `values` are already what the trits miss."""

    trits: NDArray[np.int8]
    scales: F32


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

    def take_in(self, values: Values, residual: F32, weight: float, out: F32) -> _Rounded:
        """@private Each tensor is rounded as soon as it is added up, while it is still in the cache."""
        addition = Addition(values, residual, weight, out)
        trits, scales = quantise(addition, values.layout.coded_bounds)
        return _Rounded(out, *addition.checked_norms(), trits=trits, scales=scales)

    def write(self, pending: Pending, layout: Layout, orthogonal: OrthogonalMask | None) -> Payload:
        assert isinstance(pending, _Rounded)  # `take_in` made it
        trits = orthogonal.apply_each(pending.trits, layout.coded_bounds) if orthogonal else pending.trits
        return Payload(pending.scales.tobytes(), write_trits(trits))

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
            blocks = [pack_trits(trits[start : start + BLOCK_TRITS]) for start in range(0, size, BLOCK_TRITS)]
        else:
            blocks = read_packed(payload.integers, size)
        weighted = scales.astype(np.float64) * weight

        def add_block(index: int) -> None:
            add_trits(total, bounds, weighted, index * BLOCK_TRITS, blocks[index])

        run_all(add_block, range(len(blocks)), size)
