"""From a user's files to a simulation's clients. Under privacy, nobody's place depends on anybody else."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from hushgrad.analyses.column_statistics.moments import Moments, declared_recipe
from hushgrad.analyses.column_statistics.ranges import first_stage
from hushgrad.base.buffers import I64
from hushgrad.data import people as persons
from hushgrad.data.dataset import Dataset, Rows, image_classes, is_table, load_dataset
from hushgrad.data.from_table import from_table, site_names
from hushgrad.data.io.table import TableFile
from hushgrad.data.options import Reading, Roles
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.votes import carried
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.data.private_images import private_images
from hushgrad.data.reading import SiteRows, read_site
from hushgrad.data.schema.draft import draft, holds_plain_classes, with_public_values
from hushgrad.data.schema.schema import Description
from hushgrad.data.site_data import Encoded, Holding
from hushgrad.errors import DataError
from hushgrad.federation.agreement import Findings
from hushgrad.simulation.dealing import Partition, check_enough, dealt
from hushgrad.simulation.settings import Settings


@dataclass(frozen=True)
class Source:
    """The user's data. With no `paths` it is the built-in digits; with several, each file is a site.

    `public` is a table with the same columns, which the user says is not private.
    """

    paths: Sequence[Path]
    roles: Roles = field(default_factory=Roles)
    reading: Reading = field(default_factory=Reading)
    public: Path | None = None


@dataclass(frozen=True)
class Inputs:
    """What every method of a run shares.

    Attributes:
        exact: What a method without privacy knows of the data, as all of it is in one place here.
        free: What a private method knows at no cost.
        notes: How the data was used. They may be published.
        private_notes: More of the same, with exact counts.
    """

    name: str
    holding: Holding
    exact: Findings
    free: Findings
    notes: tuple[str, ...]
    description: Description | None = None
    private_notes: tuple[str, ...] = ()


def load_inputs(source: Source, settings: Settings) -> Inputs:
    path, roles = source.paths[0] if source.paths else None, source.roles
    if source.public and not settings.private:
        raise ValueError("`public` is for a private run, and this one has no epsilon")
    if not is_table(path):
        if len(source.paths) > 1 or source.public:
            raise ValueError("a file for each site, and `public`, are for tables, not for images")
        if settings.private:
            return _from_private_images(path, roles, settings)
        return from_dataset(load_dataset(path, roles, seed=settings.seed), settings)
    first = TableFile(source.paths[0])
    if not settings.private and len(source.paths) == 1:
        table = first.read(source.reading, roles.named)
        if holds_plain_classes(table, roles):
            return from_dataset(from_table(table, roles, settings.seed), settings)
    return _from_people(source, first, settings)


def from_dataset(data: Dataset, settings: Settings) -> Inputs:
    """Rows that are dealt out by their number, and whose recipe is fitted on them."""
    train, test = data.train, data.test
    if train.sites is None or test.sites is None:
        clients, names = dealt(train.labels, settings), data.site_names
        test_clients = dealt(
            test.labels, replace(settings, clients=min(len(clients), len(test)), dirichlet=None)
        )
    else:
        clients, test_clients, names = _by_site(train.sites, test.sites, data.site_names)
    known = Findings(recipe=data.recipe, people=len(train))
    holding = Holding(_encoded(train), _encoded(test), clients, test_clients, names)
    return Inputs(data.name, holding, known, Findings(recipe=data.recipe), data.notes)


def _encoded(rows: Rows) -> Encoded:
    return Encoded(rows.features, rows.labels)


def _by_site(train: I64, test: I64, names: Sequence[str]) -> tuple[Partition, Partition, tuple[str, ...]]:
    """A site with no training row is no client. It comes last, and is only scored."""
    present = np.unique(train)
    order = np.append(present, np.setdiff1d(np.arange(len(names)), present))
    places = np.argsort(order)
    clients, tested = (
        Partition.by_owner(places[train], len(present)),
        Partition.by_owner(places[test], len(names)),
    )
    return clients, tested, tuple(names[index] for index in order.tolist())


def _key(settings: Settings) -> bytes:
    return b"%d" % settings.seed


def _dealt_by_key(people: pl.Series, owners: I64, classes: I64, settings: Settings) -> Partition:
    """`owners` is each row's index in `people`, and `classes` each row's class."""
    if not isinstance(settings.clients, int):
        return Partition.by_person(owners, settings.seed)
    if settings.dirichlet is None:
        clients = persons.deal_evenly(people, _key(settings), settings.clients)
    else:
        groups = classes[np.unique(owners, return_index=True)[1]]
        clients = persons.deal_by_dirichlet(
            people, _key(settings), settings.clients, groups, settings.dirichlet
        )
    return Partition.by_owner(clients[owners], settings.clients)


def _from_private_images(folder: Path | None, roles: Roles, settings: Settings) -> Inputs:
    # A single row's report is so noisy that a linear model does best on the coarse shapes alone.
    coarse = settings.per_row and settings.model in (None, "linear")
    images = private_images(folder, image_classes(roles), _key(settings), "coarse" if coarse else "standard")
    sides = [(images.train_people, images.train), (images.test_people, images.test)]
    _check_sizes(len(images.train), len(images.test), settings)
    clients = [_dealt_by_key(people, np.arange(len(rows)), rows.labels, settings) for people, rows in sides]
    holding = Holding(_encoded(images.train), _encoded(images.test), clients[0], clients[1])
    exact, free = Findings(recipe=images.recipe, people=len(images.train)), Findings(recipe=images.recipe)
    return Inputs(images.name, holding, exact, free, images.notes, None, (_sizes(holding),))


def _from_people(source: Source, first: TableFile, settings: Settings) -> Inputs:
    """`first` is the first of the source's files, which is read twice."""
    paths, private = source.paths, settings.private
    description, dropped = draft(first, source.roles, source.reading, private=private)
    files = [first, *map(TableFile, paths[1:])]
    parts = [read_site(file, description, source.reading, source.roles.site) for file in files]
    rows, sites, names = _with_sites(parts, source, private)
    held_out = persons.in_test(rows.people, _key(settings))
    train, test = rows.of_people(~held_out), rows.of_people(held_out)
    _check_sizes(len(train.people), len(test.people), settings)
    if names:
        sides = [(train, sites[~held_out]), (test, sites[held_out])]
        clients = [Partition.by_owner(owners[side.persons], len(names)) for side, owners in sides]
    else:
        clients = [_dealt_by_key(side.people, side.persons, side.classes, settings) for side in (train, test)]
    holding = Holding(train, test, clients[0], clients[1], names)
    exact = (
        Findings(recipe=_fitted(description, train), people=len(train)) if settings.exposes else Findings()
    )
    free = _declared(description)
    if source.public:
        public = read_site(source.public, description, source.reading)
        description, free = with_public_values(description, public), _fitted(description, public)
    dropped += [f"Dropped (`drop`): {quoted(source.roles.drop)}."] * bool(source.roles.drop)
    notes = (*_described(description), *dropped, _origin(source, private, free))
    own = [
        f"{path.name}: " * (len(paths) > 1) + " ".join(each.notes)
        for path, each in zip(paths, parts, strict=True)
        if each.notes
    ]
    counts = (*own, _sizes(holding))
    name = ", ".join(path.name for path in paths)
    if not private:
        return Inputs(name, holding, exact, Findings(), (*notes, *counts), description)
    return Inputs(name, holding, exact, Findings(recipe=free), notes, description, counts)


def _with_sites(
    parts: list[SiteRows], source: Source, private: bool
) -> tuple[SiteRows, I64, tuple[str, ...]]:
    """The rows, each person's site, and the sites' names, if there are sites."""
    if len(parts) > 1:
        paths = source.paths
        if len({path.resolve() for path in paths}) < len(paths):
            raise DataError("a file is named twice, so its people would count twice")
        distinct = len({path.stem for path in paths}) == len(paths)
        sites = np.repeat(np.arange(len(parts)), [len(each.people) for each in parts])
        return SiteRows.joined(parts), sites, tuple(path.stem if distinct else str(path) for path in paths)
    (rows,) = parts
    if source.roles.site is None:
        return rows, np.zeros(0, np.int64), ()
    # A person belongs to the site of their first row.
    names, sites = site_names(Coded(rows.sites.gather(rows.bounds[:-1])))
    if not private:
        return rows, sites, names
    # The number of sites is published, so no one person may decide it.
    advice = (
        f"a site of the column {source.roles.site!r} has too few people to be counted; merge it with another"
    )
    counted = np.array([carried(count, advice) for count in np.bincount(sites)])
    kept = counted[sites]
    return rows.of_people(kept), (counted.cumsum() - 1)[sites[kept]], tuple(np.array(names, object)[counted])


def _check_sizes(train: int, test: int, settings: Settings) -> None:
    if not (train and test):
        raise DataError("there are too few people to have some for training and some for testing")
    if isinstance(settings.clients, int):
        check_enough(settings.clients, train)


def _fitted(description: Description, rows: SiteRows) -> Recipe:
    """The recipe of rows that are not private."""
    stage = first_stage(with_public_values(description, rows))
    last = stage if isinstance(stage, Moments) else stage.next(stage.total(rows), 0.0)
    return last.next(last.total(rows), 0.0)


def _declared(description: Description) -> Recipe | None:
    try:
        return declared_recipe(description)
    except DataError:
        return None


def _sizes(holding: Holding) -> str:
    return f"Rows: {len(holding.train):,} for training, {len(holding.test):,} for testing."


def _described(description: Description) -> list[str]:
    label = {
        "classes": f"with the classes {quoted(description.classes)}",
        "number": "a number",
        "time": f"a time until the event in {description.event!r}",
    }[description.task]
    person = (
        f"The column {description.person!r} tells people apart."
        if description.person
        else "Each row is a person."
    )
    kinds = {"Numbers": "number", "Categories": "category"}
    groups = {
        title: [n for n, each in description.columns.items() if each.kind == kind]
        for title, kind in kinds.items()
    }
    lists = [f"{title}: {quoted(names, 60)}." for title, names in groups.items() if names]
    return [f"Label {description.label!r}, {label}.", person, *lists]


def _origin(source: Source, private: bool, free: Recipe | None) -> str:
    if not private:
        return "Scaling and categories come from the training rows."
    if source.public:
        return f"Scaling and categories come from {source.public.name}, which was named as public."
    if free:
        return "Ranges and categories come from the declared schema."
    return (
        "Under an epsilon, the scaling and categories that no schema declares come from noisy sums within it."
    )
