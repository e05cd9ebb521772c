"""Public steps. A part's scale, from the last round's summed squares, sets its step."""

import numpy as np

from hushgrad.base.buffers import F64
from hushgrad.codecs.secure.allocation import LEAST_SHARE, Allocation
from hushgrad.codecs.secure.digits import Digits
from hushgrad.codecs.secure.lanes import Lane

# The limit of the narrowest words, in scales: 2.8 deviations of a Gaussian. Fitted on MNIST, where 1.3 and
# 1.9 do equally well and 0.8 does worse.
_LEAST_LIMIT = 1.6
# Of the bits that a word has beyond the fewest, this share is room for a scale that rises. The rest refine
# the step. At 32 bits that keeps a squared error of 1e-8 over about as large a fall as a rise.
_HEADROOM_SHARE = 0.35
# A first round's factors need only show the next bases, so they make do with 2**-18 to 2**17.
_FIRST_FACTOR_BITS = 36


def first_digits(allocation: Allocation, members: int) -> Digits:
    """Words for an unknown scale: the more precise the later rounds are, the wider."""
    if allocation.whole_limbs:
        return Digits.fixed(allocation.whole_limbs, 64, members)
    if not allocation.is_whole:
        return Digits.fixed(1, _FIRST_FACTOR_BITS + members.bit_length(), members)
    return (
        Digits.fixed(1, 64, members)
        if min(allocation.widths(), default=64) <= 16
        else Digits.fixed(2, 48, members)
    )


def digits_for(scale: float, bits: int, members: int) -> Digits:
    share = Lane(0, bits).share(members)
    limit = scale * _LEAST_LIMIT * (share / LEAST_SHARE) ** _HEADROOM_SHARE
    return Digits.stepped(limit / share, bits, members)


def next_scales(scales: F64, mean_squares: F64, missing: float, *, first: bool) -> F64:
    """`mean_squares` are relative to `scales`, and `missing` is the usual total weight over this round's."""
    found = scales * np.sqrt(np.maximum(mean_squares, 0))
    # A fall that missing weight explains is not followed: a heavy member would be cut off on its return.
    found = np.maximum(found, np.minimum(scales, found * missing))
    # An idle part keeps its scale. In a first round it has none, and borrows the others'.
    known = found > 0
    return np.where(known, found, np.median(found[known]) if first and known.any() else scales)


def inherited(scales: F64, before: Allocation, after: Allocation) -> F64:
    """The scales for the parts of `after`. Both factors start from that of a comb which they replace."""
    pairs = zip(before.pieces, after.pieces, strict=True)
    return np.repeat(
        scales,
        [len(new.part_lengths) // len(old.part_lengths) for old, new in pairs for _ in old.part_lengths],
    )
