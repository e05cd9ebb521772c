"""The sum of people's clipped contributions: all that a private round reads of a site's data."""

from itertools import pairwise
from typing import Any

import numpy as np

from hushgrad.base.buffers import F64, Array
from hushgrad.base.jit import kernel
from hushgrad.errors import UpdateError
from hushgrad.model.layout import Layout
from hushgrad.model.people import Outer, PerPerson, match_batch
from hushgrad.model.values import Values
from hushgrad.privacy.draws import poisson_sample

MAX_PEOPLE = 2**28
# People are added in float64 this many at a time, and those sums with compensation.
_CHUNK = 1024
# So a sum errs by under (_CHUNK + 512) * 2**-53 of `MAX_PEOPLE` clips, where 512 is ample for the products,
# the rotation and the scaling. Two neighbours' errors make 9.2e-5 clips. A norm errs by under 2.4e-7.
ROUNDING_MARGIN = 1e-4


class ClippedSum:
    """`total` is in units of the clip, so each of the `people` has moved it by at most 1."""

    def __init__(self, layout: Layout, clip: float) -> None:
        self.total, self.people = np.zeros(layout.size), 0
        self._spans = [slice(*ends) for ends in pairwise(layout.bounds.tolist())]
        self._clip = clip
        self._lost: F64 | float = 0.0

    def add(self, people: int, parts: list[Array | Outer]) -> None:
        """Add a batch, as `match_batch` returns it."""
        _check_size(self.people + people)
        # No value may raise or warn, since that would tell on the person who holds it.
        with np.errstate(all="ignore"):
            for start in range(0, people, _CHUNK):
                size = min(_CHUNK, people - start)
                chunk = self._clipped(size, [_floats(part, slice(start, start + size)) for part in parts])
                self._accumulate(chunk)
                self.people += size

    def _clipped(self, people: int, parts: list[Array | Outer]) -> F64:
        squares, chunk = np.zeros(people), np.zeros(self.total.size)
        for part in parts:
            squares += (
                _squares(part.left) * _squares(part.right) if isinstance(part, Outer) else _squares(part)
            )
        # NaN and infinity both give the factor 0, and the kernels skip such a person.
        factors = np.fmax(1 / np.maximum(np.sqrt(squares), self._clip), 0.0)
        kept = np.sign(factors)
        for part, span in zip(parts, self._spans, strict=True):
            if isinstance(part, Outer):
                left, right = _scaled(part.left, factors), _scaled(part.right, kept)
                np.dot(left.T, right, out=chunk[span].reshape(left.shape[1], right.shape[1]))
            else:
                _add_scaled(part, factors, chunk[span])
        return chunk

    def _accumulate(self, chunk: F64) -> None:
        """Kahan's sum, whose error does not grow with the number of chunks."""
        if self.people:
            chunk -= self._lost
            total = self.total + chunk
            self._lost, chunk = (total - self.total) - chunk, total
        self.total = chunk


def clipped_sum(update: Any, layout: Layout, clip: float, sampling: float) -> ClippedSum:
    """Sample the people of an update, clip each and add them up. An ordinary update is one person's."""
    summed = ClippedSum(layout, clip)
    people = update.people if isinstance(update, PerPerson) else None
    if people is None and sampling < 1:
        raise UpdateError(
            "with `sampling` under 1 the sender draws the people, so it needs "
            "PerPerson(number_of_people, function) or person_gradients(...)"
        )
    if not isinstance(update, PerPerson):
        summed.add(1, [array.reshape(1, array.size) for array in Values.of(update, layout).arrays])
        return summed
    _check_size(people or 0)
    drawn = None if people is None else poisson_sample(people, sampling)
    for batch in update.batches(drawn):
        summed.add(*match_batch(batch, layout))
    if drawn is not None and summed.people != len(drawn):
        raise UpdateError("the function of a PerPerson must return exactly one entry for each drawn index")
    return summed


def _check_size(people: int) -> None:
    if people > MAX_PEOPLE:
        raise UpdateError(f"a site can have at most {MAX_PEOPLE:,} people")


def _floats(part: Array | Outer, people: slice) -> Array | Outer:
    if isinstance(part, Outer):
        # Products of float32 factors, and of their squares, neither overflow nor vanish in float64.
        return Outer(*(np.ascontiguousarray(factor[people], np.float32) for factor in part))
    return np.ascontiguousarray(part[people], np.float64 if part.dtype == np.float64 else np.float32)


@kernel(fastmath={"reassoc", "contract"})
def _squares(rows: Array) -> F64:
    squares = np.empty(len(rows))
    for person in range(len(rows)):
        total = 0.0
        for index in range(rows.shape[1]):
            total += np.float64(rows[person, index]) ** 2
        squares[person] = total
    return squares


@kernel
def _add_scaled(rows: Array, factors: F64, total: F64) -> None:
    for person in range(len(rows)):
        factor = factors[person]
        if factor:
            for index in range(total.size):
                total[index] += factor * rows[person, index]


@kernel
def _scaled(rows: Array, factors: F64) -> F64:
    scaled = np.empty(rows.shape)
    for person in range(len(rows)):
        factor = factors[person]
        for index in range(rows.shape[1]):
            scaled[person, index] = factor * rows[person, index] if factor else 0.0
    return scaled
