"""The orthogonal mask's transform: an integer vector becomes one exactly orthogonal to it."""

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from hushgrad.arrays import I64, Array
from hushgrad.errors import MessageError
from hushgrad.kernels.pairs import shuffle_and_turn, unshuffle
from hushgrad.streams import public_bytes
from hushgrad.threads import run_all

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

    def apply_each(self, integers: Array, bounds: I64) -> Array:
        """`apply` to each tensor of a flat vector, one after another."""
        places = _turned_bounds(bounds)
        turned = np.zeros(places[-1], integers.dtype)

        def turn(index: int) -> None:
            source, target = integers[bounds[index] : bounds[index + 1]], turned[places[index] :]
            target[: source.size] = source
            self._turn(target[: padded(source.size)], index, 1)

        run_all(turn, range(bounds.size - 1), integers.size)
        return turned

    def undo_each(self, turned: Array, bounds: I64) -> Array:
        """The inverse of `apply_each`."""
        places = _turned_bounds(bounds)
        integers = np.empty(bounds[-1], turned.dtype)

        def undo(index: int) -> None:
            target = integers[bounds[index] : bounds[index + 1]]
            target[:] = self.undo(turned[places[index] : places[index + 1]], index, target.size)

        run_all(undo, range(bounds.size - 1), integers.size)
        return integers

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


def _turned_bounds(bounds: I64) -> list[int]:
    return list(accumulate(map(padded, np.diff(bounds).tolist()), initial=0))
