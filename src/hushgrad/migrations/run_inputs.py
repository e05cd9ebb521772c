"""The inputs of a `train` folder of format 1 or 2. Its ledgers are for the rows as they were dealt then."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from msgspec import structs

from hushgrad.base.buffers import Array
from hushgrad.data.images.arrays import is_table, read_images
from hushgrad.data.io.picture_folder import LABEL
from hushgrad.data.io.table import Table, TableSource, as_source
from hushgrad.data.options import Roles
from hushgrad.data.parsing.numbers import NumberCells
from hushgrad.data.people import TEST_SHARE, copies_numbered, held_out
from hushgrad.data.person_keys import IDENTIFIER, named_as_people
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.preprocess.pixels import Pixels
from hushgrad.data.preprocess.statistics import Statistics, declared, declared_column
from hushgrad.data.reading import open_table
from hushgrad.data.rows import Rows
from hushgrad.data.schema.column_kinds import Sample
from hushgrad.data.schema.draft import Draft, draft_tables, resolve_roles
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.data.schema.schema_file import read_schema
from hushgrad.migrations.run_fingerprints import of_cells, of_features
from hushgrad.migrations.run_statistics import fitted_then, trimmed_then
from hushgrad.migrations.splits import identities_then, parse_then
from hushgrad.simulation import dealing
from hushgrad.simulation import inputs as today
from hushgrad.simulation.inputs import Inputs, Source, classes_of, usable
from hushgrad.simulation.pictures import image_schema
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.sites import SITE, file_names, site_cells, sites_of

_NOTES = ("The rows are divided and scaled as by the earlier release that began this run.",)
_SLICE = (
    "Scaling came from {:,} more rows, set aside as public. Epsilon covers neither those nor the test rows."
)


class _SampleThen(Sample):
    refuses_layouts = reads_later_rows = False

    def column(self, name: str, role: str | None) -> ColumnSchema | str:
        # In a public slice, row numbers have gaps.
        steps = NumberCells.of(self.table, name).values(".") - self.table.lines
        counts = not (role or self.table.private) and len(steps) > 20 and (steps == steps[0].round()).all()
        return "a row number" if counts else super().column(name, role)

    def is_identifier(self, name: str) -> bool:
        return super().is_identifier(name) if self.table.private else bool(IDENTIFIER.search(name))

    def may_publish(self, unit: str) -> bool:
        return True

    def holds_codes(self, name: str) -> bool:
        return False

    def holds_grades(self, name: str, advice: str) -> bool:
        return False

    def has_leading_zeros(self, name: str, advice: str) -> bool:
        return False

    def says_censored(self, name: str, values: Sequence[str]) -> bool:
        return False


def inputs_then(version: int, source: Source, settings: Settings) -> tuple[Inputs, str]:
    """The inputs that a stored run had, and the fingerprint that its record holds as "the data"."""
    path, roles, private = source.paths[0] if source.paths else None, source.roles, settings.private
    if len(source.paths) == len(source.files) and not is_table(path):
        table, images, tested = read_images(path, private)
        if private and version == 2:
            return _private_images(table, images, tested, roles, settings)
        return _by_row_number(version, table, source, settings, images, tested)
    files = list(map(as_source, source.files))
    table = files[0].read(source.reading, roles.named, private=private)
    if version == 1:
        roles = replace(roles, categories=(*roles.categories, roles.label or "last"))
        return _by_row_number(version, table, replace(source, roles=roles), settings)
    if not (private or roles.person or roles.rows_are_people):
        used = [name for name, role in resolve_roles(table, roles)[0].items() if role != "drop"]
        roles = replace(roles, person=next(iter(named_as_people(table, used)), None))
    schema, label, event, *_ = _draft(table, roles)
    if not (private or files[1:] or schema.person or event) and schema.columns[str(label)].values:
        return _by_row_number(version, table, source, settings)
    schema = structs.replace(schema, rows_are_people=roles.rows_are_people or not (private or schema.person))
    return _by_person(files, schema, str(label), event, source, settings)


def _draft(table: Table, roles: Roles) -> Draft:
    return draft_tables([table], replace(roles, rows_are_people=True), read_schema(roles), _SampleThen)


def _by_row_number(
    version: int,
    table: Table,
    source: Source,
    settings: Settings,
    images: Array | None = None,
    tested: Array | None = None,
) -> tuple[Inputs, str]:
    """Every run of release 0.1, and those of 0.2 on classes without privacy."""
    roles, private = source.roles, settings.private
    label = LABEL if images is not None else table.find(str(roles.label), "label")
    table, listed = replace(table, private=False), read_schema(replace(roles, label=label)).columns
    table = table if private else table.filter(table.categories(label).filled())
    has_columns, public = bool(listed.keys() - {label}), np.zeros(len(table), bool)
    if private:
        tested, public = _blind_split(
            len(table), tested, not (has_columns and label in listed), settings.seed
        )
    seen = table.filter(public) if public.any() else table
    schema = _draft(seen, roles).schema if images is None else image_schema(seen, roles)
    schema, reading = (
        today.remembered(seen, schema, table.reading) if images is None else (schema, source.reading)
    )
    rows = replace(parse_then(table, schema), people=pl.Series(table.lines).cast(pl.String), images=images)
    classes = classes_of(rows, schema, label, None)
    tested = dealing.stratified(classes, settings.seed) if tested is None else tested
    known = trimmed_then(schema, rows.take(np.flatnonzero(public if public.any() else ~tested)))
    stated = {name: declared_column(name, each) for name, each in schema.columns.items()}
    known = structs.replace(
        known, columns={name: stated[name] or each for name, each in known.columns.items()}
    )
    known = today.refusing_words(known, today.strict_columns(table, schema, roles, label))
    kept = np.flatnonzero(~public & (~tested | table.categories(label).filled()))
    if roles.site:
        cells = site_cells(table.columns[table.find(roles.site, "site")])
        names = cells.unique().sort().to_list()
        sites = indices_in(cells, names, 0)[kept]
        data = dealing.at_sites(rows.take(kept), tested[kept], sites, names, keep_empty=False)
    else:
        data = dealing.dealt(rows.take(kept), tested[kept], classes[kept], settings, by_key=False)
    inputs = Inputs(
        name=table.file,
        data=data,
        schema=schema,
        label=label,
        exact=structs.replace(known, people=len(data.training.order)),
        free=structs.replace(known, people=None),
        reading=reading,
        notes=(*_NOTES, _SLICE.format(public.sum())) if public.any() else _NOTES,
    )
    return inputs, of_features(version, inputs, has_columns)


def _blind_split(count: int, tested: Array | None, sliced: bool, seed: int) -> tuple[Array, Array]:
    """The test rows, and 0.1's public slice: 2% of the others, from 200 to 1,000 but at most a quarter."""
    rows = np.arange(count)
    if tested is None:
        tested = np.isin(
            rows, np.random.default_rng([seed, 0]).permutation(count)[: round(count * TEST_SHARE)]
        )
    others = np.random.default_rng([seed, 1]).permutation(rows[~tested])
    return tested, np.isin(rows, others[: sliced * min(max(len(others) // 50, 200), 1000, len(others) // 4)])


def _private_images(
    table: Table, images: Array, tested: Array | None, roles: Roles, settings: Settings
) -> tuple[Inputs, str]:
    schema = image_schema(table, roles)
    pairs = zip(table.columns[LABEL].values, images, strict=True)
    people = copies_numbered(
        pl.Series([hashlib.sha256(b"%d " % y + x.tobytes()).hexdigest() for y, x in pairs]), " "
    )
    rows = replace(parse_then(table, schema), people=people, images=images)
    tested = held_out(people, b"%d" % settings.seed) if tested is None else tested
    kept = np.flatnonzero((classes := classes_of(rows, schema, LABEL, None)) >= 0)
    data = dealing.dealt(rows.take(kept), tested[kept], classes[kept], settings, by_key=True)
    coarse = settings.per_row and settings.model in (None, "linear")
    pixels = Pixels(list(images.shape[1:]), transform="coarse" if coarse else "standard")
    free = structs.replace(declared(schema) or Statistics(columns={}), pixels=pixels)
    exact = structs.replace(free, people=len(data.training.order))
    inputs = Inputs(
        name=table.file, data=data, schema=schema, label=LABEL, exact=exact, free=free, notes=_NOTES
    )
    return inputs, of_features(2, inputs)


def _by_person(
    files: list[TableSource],
    schema: Schema,
    label: str,
    event: str | None,
    source: Source,
    settings: Settings,
) -> tuple[Inputs, str]:
    """Release 0.2's other runs on tables. A person in two files counted twice."""

    def read(file: TableSource, site: str | None, name: str | None = None) -> Rows:
        table = open_table(file, schema, source.reading)
        rows = parse_then(table, schema)
        cells = {each: table.categories(each).cells() for each in rows.categories}
        if name or site:
            at = table.categories(table.find(site, "site")) if site and not name else None
            cells[SITE] = pl.repeat(name, len(table), eager=True) if at is None else site_cells(at)
        rows = replace(rows, categories=cells).grouped(identities_then(table, schema.person))
        return rows.take(np.flatnonzero(usable(rows, schema, label, event)))

    names = file_names(files)
    parts = [read(file, source.roles.site, name) for file, name in zip(files, names or [""], strict=True)]
    rows, sites, names = sites_of(Rows.joined(parts), names, settings.private)
    tested, classes = held_out(rows.people, b"%d" % settings.seed), classes_of(rows, schema, label, event)
    if names:
        data = dealing.at_sites(rows, tested, sites, names, keep_empty=True)
    else:
        data = dealing.dealt(rows, tested, classes[rows.firsts], settings, by_key=True)
    training, free = rows.take(np.sort(data.training.order)), declared(schema) if settings.private else None
    exact = structs.replace(fitted_then(schema, training, label, event), people=len(training))
    if source.public:
        free = fitted_then(schema, read(as_source(source.public), None), label, event)
        schema = today.with_public_values(schema, free, [label])
    inputs = Inputs(
        name=", ".join(file.name for file in files),
        data=data,
        schema=schema,
        label=label,
        event=event,
        exact=exact if settings.exposes else None,
        free=free,
        notes=_NOTES,
    )
    return inputs, of_cells(inputs)
