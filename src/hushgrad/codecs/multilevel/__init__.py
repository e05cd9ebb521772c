"""Integer vectors with projected scales, within a budget of bits."""

from dataclasses import dataclass

from hushgrad.base.buffers import F32, F64
from hushgrad.base.checks import number_in
from hushgrad.base.framing import join_parts, split_parts
from hushgrad.base.threads import run_all
from hushgrad.codecs.compressor import Compressor
from hushgrad.codecs.multilevel import low_rank
from hushgrad.codecs.multilevel.blocks import cut_into_blocks
from hushgrad.codecs.multilevel.encoder import Encoder
from hushgrad.codecs.multilevel.planes import Mask, read_plane
from hushgrad.codecs.multilevel.vectors import Reader
from hushgrad.errors import MessageError
from hushgrad.model.layout import Layout
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import LENGTH_BYTES, Payload

MIN_BITS, MAX_BITS = 0.01, 8
LEAST_BUDGET = 40


@dataclass(frozen=True)
class Multilevel(Compressor):
    """Spends at most `bits` a value, where they lower the error most.

    A budget below 40 bytes is raised to 40. BatchNorm statistics travel exactly: they come out of the
    budget until they take half of it, and beyond that they are extra.
    """

    bits: float
    name = "multilevel"

    def __post_init__(self) -> None:
        object.__setattr__(self, "bits", number_in("bits", self.bits, MIN_BITS, MAX_BITS))

    def max_compressed(self, layout: Layout) -> int:
        budget = int(self.bits * layout.size / 8)
        return max(budget - min(layout.exact_bytes, budget // 2), LEAST_BUDGET) - LENGTH_BYTES

    def compress(self, values: F32, layout: Layout, orthogonal: OrthogonalMask | None) -> Payload:
        budget = self.max_compressed(layout)
        blocks, width = cut_into_blocks(layout, budget), _length_bytes(budget)
        encoder = Encoder(values, blocks, budget - 2 * width * len(blocks), orthogonal)
        hidden, integers = zip(*encoder.encode(), strict=True)
        return Payload(join_parts(hidden, width), join_parts(integers, width))

    def expand(
        self, payload: Payload, layout: Layout, orthogonal: OrthogonalMask | None, total: F64, weight: float
    ) -> None:
        budget = self.max_compressed(layout)
        blocks = cut_into_blocks(layout, budget)
        hidden, integers = (split_parts(part, _length_bytes(budget), len(blocks)) for part in payload)
        if not len(hidden) == len(integers) == len(blocks):
            raise MessageError("the payload is cut short")

        # Any bytes in a block decode to finite values, so nothing is refused once adding has begun.
        def add(index: int) -> None:
            block, reader = blocks[index], Reader(hidden[index])
            low_rank.add_back(total, block, reader, weight)
            if integers[index]:
                mask = Mask(orthogonal, index) if orthogonal else None
                read_plane(reader, Reader(integers[index]), block, mask).add_to(total, weight)

        run_all(add, range(len(blocks)), total.size)


def _length_bytes(budget: int) -> int:
    return -(-budget.bit_length() // 8)
