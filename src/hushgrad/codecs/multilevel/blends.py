"""Drafts whose sizes lie between those of two resolutions.

Equal magnitudes all change their level at the same step, so a plane's size can jump far past its budget. A
blend codes the start of the plane at the finer resolution, and the rest at the coarser.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from hushgrad.codecs.multilevel.ans import Sparse
from hushgrad.codecs.multilevel.classes import arrange
from hushgrad.codecs.multilevel.planes import Classes, Draft, Plane, Selection
from hushgrad.codecs.multilevel.vectors import spliced

_CLOSE = 0.998
"""A blend that takes this share of its bytes is good enough."""


def blend(plane: Plane, coarse: float, fine: float, most: float) -> Draft:
    """The best blend that takes at most `most` bytes."""
    head, tail, sizes = plane.select(fine), plane.select(coarse), plane.classes.grouping.sizes
    drafts = [_latest_cut(partial(_within_groups, plane, head, tail), range(sizes.max()), most)[1]]
    if sizes.size == 1 and tail.vectors.counts[0]:
        # Whole rows are the cheaper, so the search settles those first.
        split, ends = partial(_as_two_groups, plane, head, tail), [0, *plane.block.lengths.cumsum().tolist()]
        rows, draft = _latest_cut(lambda rows: split(rows, ends[rows]), range(plane.block.rows), most)
        drafts += [draft, _latest_cut(partial(split, rows), range(*ends[rows : rows + 2]), most)[1]]
    return max(filter(None, drafts), key=lambda draft: draft.gain, default=plane.empty())


def _latest_cut(draft_of: Callable[[int], Draft], cuts: range, most: float) -> tuple[int, Draft | None]:
    """About the latest cut whose draft fits, and that draft. The first cut is not tried."""
    best, low, high = None, cuts.start, cuts.stop
    while high - low > 1 and not (best and best.size >= _CLOSE * most):
        cut = (low + high) // 2
        draft = draft_of(cut)
        best, low, high = (draft, cut, high) if draft.size <= most else (best, low, cut)
    return low, best


def _within_groups(plane: Plane, head: Selection, tail: Selection, cut: int) -> Draft:
    """The largest group changes its resolution at position `cut`, and the others in proportion."""
    sizes = plane.classes.grouping.sizes
    vectors, leading = spliced(head.vectors, tail.vectors, cut * sizes // sizes.max())
    return plane.write(Selection(vectors, head.step, leading, tail.step), plane.classes)


def _as_two_groups(plane: Plane, head: Selection, tail: Selection, rows: int, cut: int) -> Draft:
    """The first `rows` form a group apart, which takes a header but has its own scale and models."""
    block = plane.block
    row_classes = (np.arange(block.rows) >= rows).astype(np.int32)
    classes = Classes.of(arrange(block, row_classes, np.zeros(block.width, np.int32), 0, 2), 0)
    (_, [count], positions, chosen), [leading] = spliced(head.vectors, tail.vectors, np.array([cut]))
    first = positions.searchsorted(first_size := classes.grouping.sizes[0])
    positions[first:] -= first_size
    vectors = Sparse(np.array([0, first]), np.array([first, count - first]), positions, chosen)
    return plane.write(Selection(vectors, head.step, np.array([first, leading - first]), tail.step), classes)
