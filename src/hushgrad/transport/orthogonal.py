"""The orthogonal mask's transform: an integer vector becomes one exactly orthogonal to it."""

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from hushgrad.base.buffers import I64, Array
from hushgrad.base.streams import public_bytes
from hushgrad.base.threads import run_all
from hushgrad.errors import MessageError
from hushgrad.transport.shuffle import shuffle_and_swap, unshuffle

# The draws for this many positions come from one stream. It is part of the format.
_RUN = 1 << 17


def padded(size: int) -> int:
    """The length of a vector once masked."""
    return size + size % 2


@dataclass(frozen=True)
class OrthogonalMask:
    """Pairs up positions at random, and maps each pair (a, b) to (b, -a) or (-b, a)."""

    rule: bytes = field(repr=False)

    def apply(self, vector: Array, index: int) -> Array:
        """Mask the signed integers of tensor number `index`. One zero pads an odd count."""
        masked = np.zeros(padded(vector.size), vector.dtype)
        masked[: vector.size] = vector
        return self._swap_pairs(masked, index, 1)

    def undo(self, vector: Array, index: int, size: int) -> Array:
        """The `size` integers that `apply` was given."""
        if vector.size != padded(size):
            raise MessageError("a masked vector has the wrong length")
        restored = self._swap_pairs(vector.copy(), index, -1)
        if restored[size:].any():
            raise MessageError("a masked vector's padding is not zero")
        return restored[:size]

    def apply_each(self, integers: Array, bounds: I64) -> Array:
        """`apply` to each tensor of a flat vector, one after another."""
        starts = _masked_bounds(bounds)
        masked = np.zeros(starts[-1], integers.dtype)

        def apply(index: int) -> None:
            source, target = integers[bounds[index] : bounds[index + 1]], masked[starts[index] :]
            target[: source.size] = source
            self._swap_pairs(target[: padded(source.size)], index, 1)

        run_all(apply, range(bounds.size - 1), integers.size)
        return masked

    def undo_each(self, masked: Array, bounds: I64) -> Array:
        """The inverse of `apply_each`."""
        starts = _masked_bounds(bounds)
        integers = np.empty(bounds[-1], masked.dtype)

        def undo(index: int) -> None:
            target = integers[bounds[index] : bounds[index + 1]]
            target[:] = self.undo(masked[starts[index] : starts[index + 1]], index, target.size)

        run_all(undo, range(bounds.size - 1), integers.size)
        return integers

    def _swap_pairs(self, vector: Array, index: int, direction: int) -> Array:
        def draws(start: int) -> Array:
            count = min(_RUN, vector.size - start)
            return public_bytes(self.rule, b"pairs %d %d" % (index, start), 8 * count).view("<u8")

        # Drawing each run twice costs less than holding a permutation as large as the model.
        starts = range(0, vector.size, _RUN)
        for start in starts:
            latest = draws(start)
            shuffle_and_swap(vector, start, latest, direction)
        for start in reversed(starts):
            unshuffle(vector, start, latest if start == starts[-1] else draws(start))
        return vector


def _masked_bounds(bounds: I64) -> list[int]:
    return list(accumulate(map(padded, np.diff(bounds).tolist()), initial=0))
