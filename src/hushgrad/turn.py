"""The orthogonal mask's transform: an integer vector becomes one exactly orthogonal to it."""

from dataclasses import dataclass, field

import numpy as np

from hushgrad.arrays import Array
from hushgrad.errors import MessageError
from hushgrad.kernels.pairs import shuffle_and_turn, unshuffle
from hushgrad.streams import public_bytes

_RUN = 1 << 17


def padded(size: int) -> int:
    """The length of a vector once turned."""
    return size + size % 2


@dataclass(frozen=True)
class Turn:
    """Pairs up positions at random, and turns each pair (a, b) into (b, -a) or (-b, a)."""

    rule: bytes = field(repr=False)

    def apply(self, vector: Array, index: int) -> Array:
        """Turn the signed integers of tensor number `index`. One zero pads an odd count."""
        turned = np.zeros(padded(vector.size), vector.dtype)
        turned[: vector.size] = vector
        return self._turn(turned, index, 1)

    def undo(self, vector: Array, index: int, size: int) -> Array:
        """The `size` integers that `apply` was given."""
        if vector.size != padded(size):
            raise MessageError("a masked vector has the wrong length")
        restored = self._turn(vector.copy(), index, -1)
        if restored[size:].any():
            raise MessageError("a masked vector's padding is not zero")
        return restored[:size]

    def _turn(self, vector: Array, index: int, direction: int) -> Array:
        def draws(start: int) -> Array:
            count = min(_RUN, vector.size - start)
            return public_bytes(self.rule, b"pairs %d %d" % (index, start), 8 * count).view("<u8")

        # Drawing each run twice costs less than holding a permutation as large as the model.
        starts = range(0, vector.size, _RUN)
        for start in starts:
            latest = draws(start)
            shuffle_and_turn(vector, start, latest, direction)
        for start in reversed(starts):
            unshuffle(vector, start, latest if start == starts[-1] else draws(start))
        return vector
