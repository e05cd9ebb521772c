"""Which rows each client holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.simulation.settings import Settings


@dataclass(frozen=True)
class Partition:
    """Client `i` holds the rows `order[bounds[i]:bounds[i + 1]]`, which ascend."""

    order: I64
    bounds: I64

    @classmethod
    def by_owner(cls, owners: I64, clients: int) -> Self:
        """A client may own nothing."""
        counts = np.bincount(owners, minlength=clients)
        # NumPy sorts small integers several times faster.
        order = np.argsort(owners.astype(np.min_scalar_type(clients)), kind="stable")
        return cls(order, np.append(0, np.cumsum(counts)))

    @classmethod
    def by_person(cls, persons: I64, seed: int) -> Self:
        """Each person is a client. Their order is random, and owes nothing to what their rows hold."""
        people = int(persons.max(initial=-1)) + 1
        return cls.by_owner(np.argsort(_random(seed).permutation(people))[persons], people)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def rows_of(self, client: int) -> I64:
        return self.order[self.bounds[client] : self.bounds[client + 1]]

    def sizes(self) -> I64:
        return np.diff(self.bounds)


def dealt(labels: I64, settings: Settings) -> Partition:
    """Rows dealt out by their number, so that every client gets one. It is not for private rows."""
    clients = settings.clients if isinstance(settings.clients, int) else len(labels)
    check_enough(clients, len(labels))
    random = _random(settings.seed)
    shuffled = random.permutation(len(labels))
    owners = np.empty(len(labels), np.int64)
    owners[shuffled] = np.arange(len(labels)) % clients
    if settings.dirichlet is not None:
        # The first row dealt to each client stays, so that none ends up empty.
        rest = shuffled[clients:]
        owners[rest] = _skewed_owners(labels[rest], clients, settings.dirichlet, random)
    return Partition.by_owner(owners, clients)


def check_enough(clients: int, rows: int) -> None:
    if clients > rows:
        raise ValueError(f"{clients:,} clients cannot share {rows:,} training rows; lower `clients`")


def _random(seed: int) -> np.random.Generator:
    # The 1 keeps these draws apart from those that split the rows under the same seed.
    return np.random.default_rng([seed, 1])


def _skewed_owners(labels: I64, clients: int, concentration: float, random: np.random.Generator) -> I64:
    """Each class is shared out in proportions of its own, drawn from a Dirichlet distribution."""
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        shares = random.dirichlet(np.full(clients, concentration))
        owners[members] = random.choice(clients, len(members), p=shares)
    return owners
