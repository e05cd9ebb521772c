"""The rows that a site holds: who is trained on, who is only tested on, and which client has them."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from hushgrad.base.buffers import I64, Array
from hushgrad.data.rows import Rows

People = Literal["all", "training", "test"]


@dataclass(frozen=True)
class Partition:
    """Client `i` holds the rows `order[bounds[i]:bounds[i + 1]]`, which ascend."""

    order: I64
    bounds: I64

    @classmethod
    def of(cls, rows: I64, owners: I64, clients: int) -> Self:
        """`owners` has the client of each of `rows`. A client may own nothing."""
        # NumPy sorts small integers several times faster.
        order = np.argsort(owners.astype(np.min_scalar_type(clients)), kind="stable")
        return cls(rows[order], np.append(0, np.cumsum(np.bincount(owners, minlength=clients))))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def rows_of(self, client: int) -> I64:
        """A client past the last has none."""
        return (
            self.order[self.bounds[client] : self.bounds[client + 1]]
            if client < len(self)
            else self.order[:0]
        )

    def sizes(self) -> I64:
        return np.diff(self.bounds)


@dataclass(frozen=True)
class SiteData:
    """A real site is one client. A simulation's data holds all clients, and the `names` of sites."""

    rows: Rows
    training: Partition
    test: Partition
    names: tuple[str, ...] = ()

    @classmethod
    def of_one_site(cls, rows: Rows, held_out: Array, name: str) -> Self:
        """`held_out` says of each person whether they are only tested on."""
        sides = (np.flatnonzero(held_out[rows.persons] == side) for side in (False, True))
        training, test = (Partition(side, np.array([0, len(side)])) for side in sides)
        return cls(rows, training, test, (name,))

    def rows_of(self, client: int, people: People) -> I64:
        if people == "all":
            # No row is on both sides, and a stable sort merges two ascending runs in one pass.
            return np.sort(np.append(self.training.rows_of(client), self.test.rows_of(client)), kind="stable")
        return (self.test if people == "test" else self.training).rows_of(client)
