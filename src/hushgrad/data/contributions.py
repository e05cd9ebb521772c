"""Each person's part of a sum, as a vector of bounded norm."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

# Values in a batch of people's vectors: 16 MB.
_BATCH_VALUES = 2**21


@dataclass(frozen=True)
class Entry:
    """For each row, a value and its index in a block of the vector."""

    indices: NDArray[np.int64] | int
    values: NDArray[np.float64] | float = 1.0


class OfPeople(Protocol):
    """Rows with each person's next to each other. `persons` numbers the people from 0."""

    @property
    def persons(self) -> NDArray[np.int64]: ...


Rows = TypeVar("Rows", bound=OfPeople)


class Stage(Generic[Rows]):
    """A vector is made of blocks, and a row's entries in each block have a norm of at most 1.

    A person's vector is the mean of their rows' vectors, so its norm is at most `norm`.
    """

    @property
    def widths(self) -> Sequence[int]:
        """The length of each block."""
        raise NotImplementedError

    def entries(self, rows: Rows) -> Iterator[Sequence[Entry]]:
        """Each block's entries, in order."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        return sum(self.widths)

    @property
    def norm(self) -> float:
        return math.sqrt(len(self.widths))

    def total(self, rows: Rows) -> NDArray[np.float64]:
        """The sum of all people's vectors, without ever making them."""
        total = np.zeros(self.size)
        for indices, values in self._weighted(rows):
            total += np.bincount(indices, values, self.size)
        return total

    def batches(self, rows: Rows) -> Iterator[NDArray[np.float64]]:
        """All people's vectors, as arrays of shape (people, size)."""
        people, step = int(rows.persons.max(initial=-1)) + 1, max(_BATCH_VALUES // self.size, 1)
        bounds = np.searchsorted(rows.persons, np.arange(people + 1))
        entries = list(self._weighted(rows))
        for first in range(0, people, step):
            last = min(first + step, people)
            batch, span = np.zeros((last - first, self.size)), slice(bounds[first], bounds[last])
            for indices, values in entries:
                np.add.at(batch, (rows.persons[span] - first, indices[span]), values[span])
            yield batch

    def blocks(self, total: NDArray[np.float64]) -> list[NDArray[np.float64]]:
        if total.shape != (self.size,) or not np.isfinite(total).all():
            raise ValueError(f"the sum must be {self.size:,} finite numbers")
        return np.split(total, np.cumsum(self.widths)[:-1])

    def _weighted(self, rows: Rows) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float64]]]:
        weights = 1 / np.bincount(rows.persons)[rows.persons]
        starts = np.cumsum([0, *self.widths[:-1]])
        for start, block in zip(starts, self.entries(rows), strict=True):
            for entry in block:
                yield np.broadcast_to(start + entry.indices, len(weights)), entry.values * weights
