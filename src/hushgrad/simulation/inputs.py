"""From a user's files to a simulation's clients."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from msgspec import structs

from hushgrad.analyses.follow_up import UNUSABLE
from hushgrad.base.buffers import I64, Array
from hushgrad.data.images.arrays import are_pictures, is_table, read_images
from hushgrad.data.images.embedding import encoder_of, pictures_in, with_arrays
from hushgrad.data.io.picture_folder import FILE, LABEL
from hushgrad.data.io.table import Table, TableSource, as_source, path_of
from hushgrad.data.options import Reading, Roles
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.numbers import NumberCells
from hushgrad.data.people import fingerprint
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.preprocess.statistics import Statistics, declared, fitted
from hushgrad.data.reading import by_person, cohort, open_table, parse, with_pictures
from hushgrad.data.rows import Rows
from hushgrad.data.schema.draft import Draft
from hushgrad.data.schema.schema import Schema
from hushgrad.data.site_data import SiteData
from hushgrad.errors import DataError
from hushgrad.simulation import dealing, pictures
from hushgrad.simulation.checked_files import checked_files, follow_up_of
from hushgrad.simulation.notes import counts_of, table_notes
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.sites import SITE, file_names, joined, site_cells, sites_of


@dataclass(frozen=True)
class Source:
    """The user's data. With no `files` it is the built-in digits; with several, each file is a site.

    `public` is a table with the same columns, which the user says is not private.
    """

    files: Sequence[Path | TableSource]
    roles: Roles = field(default_factory=Roles)
    reading: Reading = field(default_factory=Reading)
    public: Path | TableSource | None = None

    @property
    def paths(self) -> list[Path]:
        """Those of the `files` that are no frames."""
        return list(filter(None, map(path_of, self.files)))


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What every method of a run shares.

    Attributes:
        name: That of the files.
        data: The rows that have a label, and where each is.
        schema: The columns, outcomes included.
        label: The column to predict.
        event: If the label is a time, the column that says whether it ended in the event.
        entry: The time at which a row comes under observation, if that is not 0.
        exact: What a method without an epsilon knows of the training rows, if the run has such a method.
        free: What a private method knows at no cost, if it need not measure anything.
        reading: What a model remembers of how the table was read.
        notes: How the data was used. They may be published.
        private_notes: More of the same, with exact counts.
    """

    name: str
    data: SiteData
    schema: Schema
    label: str
    event: str | None = None
    entry: str | None = None
    exact: Statistics | None
    free: Statistics | None
    reading: Reading = field(default_factory=Reading)
    notes: tuple[str, ...] = ()
    private_notes: tuple[str, ...] = ()

    def fingerprint(self) -> str:
        """A hash of the rows, of each person's side and client, and of all that is known of the columns."""
        rows, places = self.data.rows, np.zeros(len(self.data.rows.people), np.int64)
        for side, clients in enumerate((self.data.training, self.data.test)):
            places[rows.persons[clients.order]] = (
                2 * np.repeat(np.arange(len(clients)), clients.sizes()) + side
            )
        # The decimal mark says how the file was saved, and nothing of its rows.
        known = [structs.replace(self.schema, decimal=None), self.label, self.event, self.free]
        known += [self.entry] if self.entry else []
        return hashlib.sha256(
            msgspec.json.encode([*known, fingerprint(rows, self.schema, places)])
        ).hexdigest()


def load_inputs(source: Source, settings: Settings) -> Inputs:
    """Read `source`, hold some people out, and deal the others to the clients that `settings` ask for."""
    if source.public and not settings.private:
        raise ValueError("`public` is for a private run, and this one has no epsilon")
    if len(source.paths) < len(source.files) or is_table(source.paths[0] if source.paths else None):
        return _from_tables(source, settings)
    if len(source.paths) > 1 or source.public:
        raise ValueError("a folder for each site, and `public`, are not for IDX images")
    return _from_images(source, settings)


def usable(rows: Rows, schema: Schema, label: str, event: str | None) -> Array:
    """Whether each row has a label, and for a time an event too."""
    known = classes_of(rows, schema, label, event) >= 0
    return known & (rows.numbers[label] >= (0 if event else -np.inf)) if label in rows.numbers else known


def classes_of(rows: Rows, schema: Schema, label: str, event: str | None) -> I64:
    """Each row's class, or whether it had the event. With a label that is a number, all rows are alike."""
    values = schema.columns[event or label].values
    return rows.levels(event or label, values) if values else np.zeros(len(rows), np.int64)


def with_public_values(schema: Schema, public: Statistics, outcomes: Sequence[str | None]) -> Schema:
    """`schema`, with the features' scales and categories that it lacks."""
    columns = dict(schema.columns)
    for name, found in public.columns.items():
        if isinstance(found, NumberColumn) and name not in outcomes:
            columns[name] = structs.replace(columns[name], mean=found.centre, deviation=found.scale)
        elif isinstance(found, CategoryColumn):
            columns[name] = structs.replace(columns[name], values=tuple(found.categories))
    return structs.replace(schema, columns=columns)


def _from_images(source: Source, settings: Settings) -> Inputs:
    private = settings.private
    table, images, tested = read_images(source.paths[0] if source.paths else None, private)
    schema, backbone = pictures.image_schema(table, source.roles), source.reading.backbone
    rows = parse(table, schema, () if private else [LABEL])
    if (private or backbone) and are_pictures(images) and not pictures.takes_pixels(settings.model, backbone):
        schema = structs.replace(schema, pictures=pictures_in(FILE, backbone))
    encoder = encoder_of(schema.pictures, backbone)
    rows = by_person(
        with_arrays(rows, FILE, images, encoder) if encoder else replace(rows, images=images), schema
    )
    if not (kept := usable(rows, schema, LABEL, None)).all():
        rows, tested = rows.take(np.flatnonzero(kept)), None if tested is None else tested[kept]
    classes = classes_of(rows, schema, LABEL, None)
    tested = dealing.split(rows, classes, settings) if tested is None else tested
    dealing.check_split(tested)
    data = dealing.dealt(rows, tested, classes, settings, by_key=private)
    free, exact = pictures.free_statistics(schema, rows) if private else None, None
    if settings.exposes or not private:
        exact = fitted(schema, rows.take(np.flatnonzero(~tested)))
        exact = structs.replace(exact, pixels=free.pixels) if free else exact
    notes = (
        f"Images of {'x'.join(map(str, images.shape[1:]))}, "
        f"in the classes {quoted(schema.columns[LABEL].values)}.",
        pictures.described(schema, private),
    )
    counts = counts_of(data, int((~kept).sum()))
    return Inputs(
        name=table.file,
        data=data,
        schema=schema,
        label=LABEL,
        exact=exact,
        free=free,
        notes=notes if private else (*notes, *counts),
        private_notes=counts if private else (),
    )


def _from_tables(source: Source, settings: Settings) -> Inputs:
    private, roles, files = settings.private, source.roles, list(map(as_source, source.files))
    if roles.label is None and not any(path.is_dir() for path in source.paths[:1]):
        table = files[0].read(source.reading, roles.named, private=private)
        raise DataError(f"say which column to predict with `label`. {table.describe_columns()}")
    names = file_names(files)
    drafted, tables = checked_files(files, roles, source.reading, private)
    schema, label, event, _, entry = drafted
    assert label is not None  # the roles name one
    encoder = pictures.encoder_for(schema, settings.model, source.reading.backbone)
    if encoder and source.public:
        raise ValueError("`public` is for tables, not for pictures")
    if schema.columns.keys() <= {label, event, entry} and not encoder:
        raise DataError(" ".join([f"{files[0].name} has no column to learn from.", *drafted.notes]))
    free = declared(schema) if private else None
    if source.public:
        public = parse(open_table(source.public, schema, source.reading, private=False), schema)
        public = by_person(public, schema)
        free = fitted(schema, public.take(np.flatnonzero(usable(public, schema, label, event))), [label])
        schema, free = with_public_values(schema, free, [label]), structs.replace(free, people=None)
    strict = [] if private else strict_columns(tables[0], schema, roles, event or label)
    # A person's pictures must all be on one side, whatever their folders say.
    divided = not schema.person and all(each.divided for each in tables)
    parts = [
        _labelled(each, schema, drafted, strict, None if names else roles.site, divided) for each in tables
    ]
    included = (len(each) if each.included is None else int(each.included.sum()) for each in tables)
    unlabelled = sum(included) - sum(map(len, parts))
    if encoder:
        parts = [with_pictures(*each, schema, encoder) for each in zip(parts, tables, strict=True)]
    if names:
        rows = joined([by_person(each, schema) for each in parts], names, schema, roles)
    elif private or schema.person:
        rows = by_person(parts[0], schema)
    else:
        # Nobody is placed by a hash here, and hashing would double the time to read.
        rows = replace(parts[0], people=pl.Series(parts[0].persons).cast(pl.String))
    rows, sites, names = sites_of(rows, names, private)
    classes = classes_of(rows, schema, label, event)[rows.firsts]
    rows, tested = pictures.own_split(rows)
    dealing.check_split(tested := dealing.split(rows, classes, settings) if tested is None else tested)
    if encoder:
        schema = schema if encoder.encode else pictures.for_pixels(schema, [label, event, entry])
        free = pictures.free_statistics(schema, rows) if private else None
    if names and not settings.per_row:
        data = dealing.at_sites(rows, tested, sites, names, keep_empty=private or len(files) > 1)
    else:
        data = dealing.dealt(rows, tested, classes, settings, by_key=private)
    exact = None
    if settings.exposes or not private:
        exact = refusing_words(fitted(schema, rows.take(np.sort(data.training.order)), [label]), strict)
    schema, reading = remembered(tables[0], schema, source.reading)
    origin, drafted = source.public.name if source.public else None, drafted._replace(schema=schema)
    notes = table_notes(drafted, roles, origin, private=private, free=bool(free), divided=divided)
    counts = (*rows.notes, *counts_of(data, unlabelled))
    return Inputs(
        name=", ".join(file.name for file in files),
        data=data,
        schema=schema,
        label=label,
        event=event,
        entry=entry,
        exact=exact,
        free=free,
        reading=reading,
        notes=notes if private else (*notes, *counts),
        private_notes=counts if private else (),
    )


def strict_columns(table: Table, schema: Schema, roles: Roles, outcome: str) -> list[str]:
    """Where rows are not private, a class must be listed, and a word among numbers takes `number`."""
    lenient = {table.find(name, "number") for name in roles.numbers}
    return [name for name in (*schema.units, outcome) if name not in lenient]


def _labelled(
    table: Table, schema: Schema, drafted: Draft, strict: list[str], site: str | None, divided: bool
) -> Rows:
    label, site = str(drafted.label), site and table.find(site, "site")
    if not table.private:
        table = table.filter(table.categories(label).filled())
    rows = parse(table, schema, strict)
    rows = pictures.with_sides(rows, table) if divided else rows
    if site:
        rows = replace(rows, categories={**rows.categories, SITE: site_cells(table.columns[site])})
    if follow_up := follow_up_of(drafted):
        return cohort(rows, table, schema, follow_up.spells(rows).status != UNUSABLE)
    return cohort(rows, table, schema, usable(rows, schema, label, None))


def refusing_words(statistics: Statistics, strict: Sequence[str]) -> Statistics:
    """A model refuses a word among new rows' numbers where its training did."""
    columns = {
        name: structs.replace(each, text_is_missing=False)
        if isinstance(each, NumberColumn) and name in strict
        else each
        for name, each in statistics.columns.items()
    }
    return structs.replace(statistics, columns=columns)


def remembered(table: Table, schema: Schema, reading: Reading) -> tuple[Schema, Reading]:
    """How to read new rows. They may show another decimal mark, unless the user overruled this table's."""
    if table.private:
        return schema, replace(reading, decimal=None)
    leads = [NumberCells.of(table, name, unit).numbers.comma_lead for name, unit in schema.units.items()]
    shown = {mark for mark, sign in ((".", -1), (",", 1)) if any((lead == sign).any() for lead in leads)}
    usual = schema.decimal or (min(shown) if len(shown) == 1 else None)
    overruled = reading.decimal if shown - {reading.decimal} else None
    # A mark that the user named holds for any new table, and one that was found only for a table like this.
    separator = reading.separator if reading.decimal else table.separator
    return structs.replace(schema, decimal=usual), replace(reading, decimal=overruled, separator=separator)
