"""Who is tested on, and which client holds whom. Under privacy, nobody's place depends on anybody else."""

import numpy as np
import polars as pl

from hushgrad.base.buffers import I64, Array
from hushgrad.data import people
from hushgrad.data.rows import Rows
from hushgrad.data.site_data import Partition, SiteData
from hushgrad.errors import DataError
from hushgrad.simulation.settings import Settings


def split(rows: Rows, classes: I64, settings: Settings) -> Array:
    """Whether each person is held out. Without privacy, a fifth of each of their `classes` is."""
    if settings.private:
        return people.held_out(rows.people, _key(settings))
    return stratified(classes, settings.seed)


def stratified(classes: I64, seed: int) -> Array:
    order = np.random.default_rng([seed, 0]).permutation(len(classes))
    # NumPy sorts small integers several times faster.
    order = order[
        np.argsort(classes.astype(np.min_scalar_type(classes.max(initial=0)))[order], kind="stable")
    ]
    counts, tested = np.bincount(classes), np.zeros(len(classes), bool)
    for start, count in zip(counts.cumsum() - counts, counts, strict=True):
        # Every class keeps someone for training.
        tested[order[start : start + max(round(count * people.TEST_SHARE), int(count > 1))]] = True
    return tested


def dealt(rows: Rows, tested: Array, classes: I64, settings: Settings, *, by_key: bool) -> SiteData:
    """Deal out each side's people: by a keyed hash, or else by their number, so that no client is empty."""
    sides = [np.flatnonzero(tested == side) for side in (False, True)]
    counts = [settings.clients if isinstance(settings.clients, int) else len(side) for side in sides]
    if counts[0] > len(sides[0]):
        raise ValueError(
            f"{counts[0]:,} clients cannot share {len(sides[0]):,} training rows; lower `clients`"
        )
    owners = np.empty(len(tested), np.int64)
    for at, side in enumerate(sides):
        if by_key and isinstance(settings.clients, int):
            owners[side] = _by_key(rows.people.gather(side), classes[side], counts[at], settings)
        else:
            counts[at] = min(counts[at], len(side))
            owners[side] = _by_number(
                classes[side], counts[at], None if at else settings.dirichlet, settings.seed
            )
    return held(rows, tested, owners, counts)


def at_sites(rows: Rows, tested: Array, sites: I64, names: list[str], *, keep_empty: bool) -> SiteData:
    """Each site is a client. Unless `keep_empty`, one with nobody to train on comes last, to be scored."""
    training = np.arange(len(names)) if keep_empty else np.unique(sites[~tested])
    order = np.append(training, np.setdiff1d(np.arange(len(names)), training))
    counts = [len(training), len(names)]
    return held(rows, tested, np.argsort(order)[sites], counts, tuple(names[index] for index in order))


def held(rows: Rows, tested: Array, owners: I64, counts: list[int], names: tuple[str, ...] = ()) -> SiteData:
    """`owners` has each person's client, and `counts` the number of clients on each side."""
    sides = [np.flatnonzero(tested[rows.persons] == side) for side in (False, True)]
    training, test = (
        Partition.of(side, owners[rows.persons[side]], counts[at]) for at, side in enumerate(sides)
    )
    return SiteData(rows, training, test, names)


def check_split(tested: Array) -> None:
    if tested.all() or not tested.any():
        raise DataError("there are too few people to have some for training and some for testing")


def _key(settings: Settings) -> bytes:
    return b"%d" % settings.seed


def _by_key(who: pl.Series, classes: I64, clients: int, settings: Settings) -> I64:
    if settings.dirichlet is None:
        return people.deal_evenly(who, _key(settings), clients)
    return people.deal_by_dirichlet(who, _key(settings), clients, classes, settings.dirichlet)


def _by_number(classes: I64, clients: int, concentration: float | None, seed: int) -> I64:
    # The 1 keeps these draws apart from those that split the people under the same seed.
    random = np.random.default_rng([seed, 1])
    shuffled, owners = random.permutation(len(classes)), np.empty(len(classes), np.int64)
    owners[shuffled] = np.arange(len(classes)) % clients
    if concentration is not None:
        # The first person dealt to each client stays, so that none ends up empty.
        rest = shuffled[clients:]
        for label in np.unique(classes[rest]):
            members = rest[classes[rest] == label]
            shares = random.dirichlet(np.full(clients, concentration))
            owners[members] = random.choice(clients, len(members), p=shares)
    return owners
