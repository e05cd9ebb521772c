"""The sum of people's clipped contributions: all that a private round reads of a site's data."""

import logging
from contextlib import suppress
from typing import Any

import numpy as np

from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.jit import kernel
from hushgrad.errors import UpdateError
from hushgrad.model.gradients.per_person import Lookups, Outer, Part, PerPerson, match_batch
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import Values
from hushgrad.privacy.draws import poisson_sample

MAX_PEOPLE = 2**28
# People are added in float64 this many at a time, in any order, and those sums with compensation.
_CHUNK = 1024
# So a sum errs by under (_CHUNK + 512) * 2**-53 of `MAX_PEOPLE` clips, where 512 is ample for the products,
# the rotation and the scaling. Two neighbours' errors make 9.2e-5 clips. A norm errs by under 2.4e-7.
ROUNDING_MARGIN = 1e-4


class ClippedSum:
    """`total` is in units of the clip, so each of the `people` has moved it by at most 1.

    Those whose contribution is `not_finite` are among the `people`, and count as zero.
    """

    def __init__(self, layout: Layout, clip: float) -> None:
        self.people, self.not_finite = 0, 0
        self._bounds, self._clip = layout.bounds.tolist(), float(clip)
        self._chunk, self._in_chunk = np.zeros(layout.size), 0
        self._earlier: tuple[F64, F64] | None = None  # the sum of full chunks, and what its rounding lost

    @property
    def total(self) -> F64:
        return self._chunk if self._earlier is None else self._earlier[0] + (self._chunk - self._earlier[1])

    def add(self, people: int, parts: list[Part]) -> None:
        """Add a batch, as `match_batch` returns it."""
        _check_size(self.people + people)
        # No value may raise or warn, since that would tell on the person who holds it.
        with np.errstate(all="ignore"):
            for start in range(0, people, _CHUNK):
                self._make_room(min(people - start, _CHUNK))
                self._add_clipped([_floats(part[start : start + _CHUNK]) for part in parts])
        self.people += people

    def _make_room(self, people: int) -> None:
        if self._in_chunk + people > _CHUNK:
            self._earlier = self._earlier or (np.zeros_like(self._chunk), np.zeros_like(self._chunk))
            _accumulate(self._chunk, *self._earlier)
            self._chunk[:], self._in_chunk = 0, 0
        self._in_chunk += people

    def _add_clipped(self, parts: list[Part]) -> None:
        squares = np.sum([_squared_norms(part) for part in parts], axis=0)
        finite, factors = np.isfinite(squares), _factors(squares, self._clip)
        self.not_finite += int((~finite).sum())
        for part, start, end in zip(parts, self._bounds, self._bounds[1:], strict=False):
            total = self._chunk[start:end]
            if isinstance(part, Outer):
                kept = part if finite.all() else part[finite]
                total += ((kept.left.T * factors[finite]) @ kept.right).ravel()
            elif isinstance(part, Lookups):
                _add_lookups(part.rows, part.values, factors, total.reshape(part.shape[1:]))
            else:
                _add_scaled(part, factors, total)


def clipped_sum(update: Any, layout: Layout, clip: float, sampling: float) -> ClippedSum:
    """Sample the people of an update, clip each and add them up. An ordinary update is one person's."""
    summed = ClippedSum(layout, clip)
    people = update.people if isinstance(update, PerPerson) else None
    if people is None and sampling < 1:
        raise UpdateError(
            "with `sampling` under 1 the sender draws the people, so it needs "
            "PerPerson(number_of_people, function) or person_gradients(...)"
        )
    if isinstance(update, PerPerson):
        _check_size(people or 0)
        drawn = None if people is None else poisson_sample(people, sampling)
        for batch in update.batches(drawn):
            summed.add(*match_batch(batch, layout))
        if drawn is not None and summed.people != len(drawn):
            raise UpdateError(
                "the function of a PerPerson must return exactly one entry for each drawn index"
            )
    else:
        summed.add(1, [array.reshape(1, array.size) for array in Values.of(update, layout).arrays])
    if summed.not_finite:
        _tell_operator(everyone=summed.not_finite == summed.people)
    return summed


def _tell_operator(everyone: bool) -> None:
    """A log, since a warning can be made an exception. It has no count, which would show the sample."""
    with suppress(Exception):  # from a handler or a filter
        logging.getLogger("hushgrad").warning(
            "%s NaN or infinity, and counted as zero in this round. The receiver is not told. Look for "
            "missing values in this site's data.",
            "Every person's contribution held" if everyone else "Some people's contributions held",
        )


def _check_size(people: int) -> None:
    if people > MAX_PEOPLE:
        raise UpdateError(f"a site can have at most {MAX_PEOPLE:,} people")


def _floats(part: Part) -> Part:
    if isinstance(part, Lookups):
        merged = Lookups(
            np.ascontiguousarray(part.rows, np.int64),
            np.array(np.atleast_3d(part.values), np.float64, order="C"),
            part.height,
        )
        _merge_repeats(merged.rows, np.zeros(part.height, np.int64), merged.values)
        return merged
    if isinstance(part, Outer):
        # Products of float32 factors, and of their squares, neither overflow nor vanish in float64.
        left, right = (np.asarray(each, np.float32).astype(np.float64) for each in (part.left, part.right))
        return Outer(left, right)
    return np.ascontiguousarray(part, np.float64 if part.dtype == np.float64 else np.float32)


def _factors(squares: F64, clip: float) -> F64:
    """What brings each person to at most 1. NaN and infinity give 0."""
    return np.where(np.isfinite(squares), 1 / np.maximum(np.sqrt(squares), clip), 0.0)


def _squared_norms(part: Part) -> F64:
    if isinstance(part, Lookups):
        return _squared_norms(part.values.reshape(len(part), -1))
    if isinstance(part, Outer):
        return _squared_norms(part.left) * _squared_norms(part.right)
    squares = np.zeros(len(part))
    _add_squares(part, squares)
    return squares


# Uncompiled, the squares add in another order. That is for at most 2**22 values in a process, so whether one
# more person brings on the compiled kernel moves a sum by under 2**22 * 2**-52 clips.
@kernel(cost=lambda rows, _: 250 * rows.size, fastmath={"reassoc", "contract"})
def _add_squares(rows: Array, squares: F64) -> None:
    for person in range(len(rows)):
        total = 0.0
        for index in range(rows.shape[1]):
            total += np.float64(rows[person, index]) ** 2
        squares[person] += total


@kernel
def _accumulate(chunk: F64, total: F64, lost: F64) -> None:
    """Kahan's sum, whose error does not grow with the number of chunks."""
    for index in range(total.size):
        term = chunk[index] - lost[index]
        after = total[index] + term
        lost[index], total[index] = (after - total[index]) - term, after


@kernel(cost=lambda rows, *_: 170 * rows.size)
def _add_scaled(rows: Array, factors: F64, total: F64) -> None:
    """Whoever has the factor 0 is left out, finite or not."""
    for person in range(len(rows)):
        factor = factors[person]
        if factor:
            for index in range(total.size):
                total[index] += factor * rows[person, index]


@kernel(cost=lambda _, __, values: 250 * values.size)
def _merge_repeats(rows: I64, latest: I64, values: F64) -> None:
    """Move all of a person's values for one row into the last, so that their norm is that of the table."""
    for person in range(len(rows)):
        for turn in range(rows.shape[1]):
            row = rows[person, turn]
            # The latest turn at this row may have been someone else's.
            last, latest[row] = latest[row], turn
            if last < turn and rows[person, last] == row:
                for index in range(values.shape[2]):
                    values[person, turn, index] += values[person, last, index]
                    values[person, last, index] = 0.0


@kernel(cost=lambda _, values, *__: 450 * values.size)
def _add_lookups(rows: I64, values: F64, factors: F64, total: F64) -> None:
    for person in range(len(rows)):
        if factors[person]:
            for turn in range(rows.shape[1]):
                for index in range(values.shape[2]):
                    total[rows[person, turn], index] += factors[person] * values[person, turn, index]
