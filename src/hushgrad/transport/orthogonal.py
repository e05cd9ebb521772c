"""The orthogonal mask's transform: an integer vector becomes one exactly orthogonal to it."""

from dataclasses import dataclass, field

import numpy as np

from hushgrad.base.buffers import I64, Array
from hushgrad.base.streams import public_bytes
from hushgrad.base.threads import run_all
from hushgrad.errors import MessageError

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
        tensors = np.split(integers, bounds[1:-1])
        masked = run_all(lambda at: self.apply(tensors[at], at), range(len(tensors)), integers.size)
        return np.concatenate(masked)

    def undo_each(self, masked: Array, bounds: I64) -> Array:
        """The inverse of `apply_each`."""
        sizes = np.diff(bounds).tolist()
        tensors = np.split(masked, np.cumsum([padded(size) for size in sizes])[:-1])
        restored = run_all(lambda at: self.undo(tensors[at], at, sizes[at]), range(len(sizes)), masked.size)
        return np.concatenate(restored)

    def _swap_pairs(self, vector: Array, index: int, direction: int) -> Array:
        from hushgrad.transport.shuffle import shuffle_and_swap, unshuffle  # loads numba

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
