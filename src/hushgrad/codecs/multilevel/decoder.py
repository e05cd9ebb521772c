"""The receiver's side: adding what the blocks' bytes stand for."""

from collections.abc import Sequence

from hushgrad.base.buffers import F32, F64, Buffer
from hushgrad.base.threads import run_all
from hushgrad.codecs.multilevel import low_rank
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.planes import GroupMask, read_plane
from hushgrad.codecs.multilevel.vectors import Reader
from hushgrad.transport.orthogonal import OrthogonalMask


def add_blocks(
    total: F32 | F64,
    blocks: list[Block],
    coded: Sequence[tuple[Buffer, Buffer]],
    orthogonal: OrthogonalMask | None,
    weight: float,
) -> None:
    """Add `weight` times each block's hidden and integer bytes. Any bytes decode, to finite values."""

    def add(index: int) -> None:
        block, (hidden, integers) = blocks[index], coded[index]
        reader = Reader(hidden)
        low_rank.add_back(total, block, reader, weight)
        if integers:
            mask = GroupMask(orthogonal, index) if orthogonal else None
            read_plane(reader, Reader(integers), block, mask).add_to(total, weight)

    run_all(add, range(len(blocks)), total.size)
