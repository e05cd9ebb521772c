"""Integer vectors with projected scales, within a budget of bits.

The sender works in this order. The receiver undoes steps 6 to 3. See docs/reference/formats/multilevel.md.

1. `blocks`: the flat update, shape `(size,)`, is cut into *blocks*. A block is a matrix `(m, n)`, or rows of
   up to 256 values from the tensors that are too small to count as matrices.
2. `rate_model`, `ranks`: the energy (sum of squares) of each row `(m,)` and column `(n,)` predicts bits and
   error at any quantisation *step*. With the strongest components that `subspace` finds, that gives each
   matrix a rank `r`, and the whole model a first step.
3. `low_rank`: a matrix's factors `(r, m + n)` are coded, and their product `(m, n)` is subtracted from it.
4. `classes`: a *plane* is an array to be quantised: a block's factors, or what remains of the block. Its rows
   and columns get one of 16 *classes* each. A value's *group* follows from the sum of its two classes, so
   values of like magnitude share a group.
5. `groups`, `selection`, `planes`: each group becomes a sparse vector of integers (quantisation levels), with
   one scale.
6. `vectors`, `ans`: the vectors' zero runs and magnitudes are entropy coded.

`encoder` runs these steps, and `rate_control` adjusts the step until the bytes fit. Steps are searched on a
logarithmic scale, the *resolution*: `step = 2 ** (-resolution / 4)`. `safeguard` checks the result, and has
`bisection` find the step by trial where the forecasts were wrong. `blends` fills a budget that no single step
fits. `decoder` is the receiver's side.
"""

from dataclasses import dataclass

from hushgrad.base.buffers import F32, F64
from hushgrad.base.checks import number_in
from hushgrad.base.framing import join_parts, split_parts
from hushgrad.base.jit import interruptible
from hushgrad.codecs.compressor import Compressor
from hushgrad.codecs.multilevel import safeguard
from hushgrad.codecs.multilevel.blocks import cut_into_blocks
from hushgrad.codecs.multilevel.decoder import add_blocks
from hushgrad.codecs.pending import Pending
from hushgrad.errors import MessageError
from hushgrad.model.weights.layout import Layout
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import LENGTH_BYTES, Payload

MIN_BITS, MAX_BITS = 0.01, 8
LEAST_BUDGET = 40
"""In bytes: the headers of one block, and a few integers."""


@dataclass(frozen=True)
class Multilevel(Compressor):
    """Compresses an update to a budget of bits, spent where they lower the squared error most.

    It is biased, so a `Sender` adds what was left out to its next update. It gives no privacy.

    Args:
        bits: The most bits that a payload spends per value, from 0.01 to 8. A budget below 40 bytes is
            raised to 40. BatchNorm statistics travel exactly: they come out of the budget until they take
            half of it, and beyond that they are extra.

    Raises:
        ValueError: If `bits` is not a number in that range.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> update = np.random.default_rng(0).standard_normal((100, 80), dtype=np.float32)
        >>> codec = hg.Multilevel(bits=2)
        >>> round_ = hg.Round.open(codec, like=update)
        >>> payload = codec.encode(update, round_)
        >>> len(payload) <= 2 * update.size / 8
        True
        >>> round(float(np.mean((codec.decode(payload, round_) - update) ** 2)), 1)
        0.1
    """

    bits: float
    name = "multilevel"

    def __post_init__(self) -> None:
        object.__setattr__(self, "bits", number_in("bits", self.bits, MIN_BITS, MAX_BITS))

    def max_compressed(self, layout: Layout) -> int:
        budget = int(self.bits * layout.size / 8)
        return max(budget - min(layout.exact_bytes, budget // 2), LEAST_BUDGET) - LENGTH_BYTES

    def write(self, pending: Pending, layout: Layout, orthogonal: OrthogonalMask | None) -> Payload:
        return self.compress(pending.values, layout, orthogonal)

    @interruptible()
    def compress(self, values: F32, layout: Layout, orthogonal: OrthogonalMask | None) -> Payload:
        """@private"""
        budget = self.max_compressed(layout)
        blocks, width = cut_into_blocks(layout, budget), _length_bytes(budget)
        sent = safeguard.encode(values, blocks, budget, 2 * width * len(blocks), orthogonal)
        hidden, integers, *_ = zip(*sent, strict=True)
        return Payload(join_parts(hidden, width), join_parts(integers, width))

    @interruptible()
    def expand(
        self, payload: Payload, layout: Layout, orthogonal: OrthogonalMask | None, total: F64, weight: float
    ) -> None:
        budget = self.max_compressed(layout)
        blocks = cut_into_blocks(layout, budget)
        hidden, integers = (split_parts(part, _length_bytes(budget), len(blocks)) for part in payload)
        if not len(hidden) == len(integers) == len(blocks):
            raise MessageError("the payload is cut short")
        add_blocks(total, blocks, list(zip(hidden, integers, strict=True)), orthogonal, weight)


def _length_bytes(budget: int) -> int:
    return -(-budget.bit_length() // 8)
