"""Which training rows each client holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.data.dataset import Rows
from hushgrad.training.settings import Settings


@dataclass(frozen=True)
class Partition:
    """Client `i` holds the rows `order[bounds[i]:bounds[i + 1]]`, at least one."""

    order: I64
    bounds: I64

    @classmethod
    def by_owner(cls, owners: I64) -> Self:
        counts = np.bincount(owners)
        return cls(np.argsort(owners, kind="stable"), np.append(0, np.cumsum(counts[counts > 0])))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def rows_of(self, client: int) -> I64:
        return self.order[self.bounds[client] : self.bounds[client + 1]]


def partition(rows: Rows, settings: Settings) -> Partition:
    if rows.sites is not None:
        return Partition.by_owner(rows.sites)
    clients = settings.clients if isinstance(settings.clients, int) else len(rows)
    if clients > len(rows):
        raise ValueError(f"{clients:,} clients cannot share {len(rows):,} training rows; lower `clients`")
    random = np.random.default_rng([settings.seed, 1])
    shuffled = random.permutation(len(rows))
    owners = np.empty(len(rows), np.int64)
    owners[shuffled] = np.arange(len(rows)) % clients
    if settings.dirichlet is not None:
        # The first row dealt to each client stays, so that none ends up empty.
        rest = shuffled[clients:]
        owners[rest] = _skewed_owners(rows.labels[rest], clients, settings.dirichlet, random)
    return Partition.by_owner(owners)


def _skewed_owners(labels: I64, clients: int, concentration: float, random: np.random.Generator) -> I64:
    """Each class is shared out in proportions of its own, drawn from a Dirichlet distribution."""
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        shares = random.dirichlet(np.full(clients, concentration))
        owners[members] = random.choice(clients, len(members), p=shares)
    return owners
