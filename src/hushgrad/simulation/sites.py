"""A simulation's sites: its files, or the values of a column."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from hushgrad.base.buffers import I64
from hushgrad.data.io.table import TableSource, path_of, refuse_repeats
from hushgrad.data.options import Roles
from hushgrad.data.parsing.cells import folded, normalized
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.votes import carried
from hushgrad.data.people import refuse_overlap
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema

# Until `sites_of`, rows carry their site as a category of this name, which no column of a file can have.
SITE = " site"


def file_names(files: Sequence[TableSource]) -> list[str]:
    """The sites' names, if each file is one."""
    refuse_repeats(files)
    distinct = len({file.stem for file in files}) == len(files)
    return [file.stem if distinct else str(path_of(file)) for file in files] if len(files) > 1 else []


def site_cells(column: Coded) -> pl.Series:
    """Each row's site, in one spelling. A site may well be called NA."""
    cells = column.text().map(lambda values: normalized(values).replace("", "(no site)"))
    spellings = cells.values.unique().sort()
    names = spellings.filter(folded(spellings).is_first_distinct())
    return names.gather(cells.spread(indices_in(folded(cells.values), folded(names).to_list(), 0)))


def joined(parts: Sequence[Rows], names: Sequence[str], schema: Schema, roles: Roles) -> Rows:
    """The rows of several files. A person who is in more than one counts once."""
    rows = Rows.joined(parts)
    sites = pl.Series(names).gather(np.repeat(range(len(parts)), list(map(len, parts))))
    notes = [f"{name}: {' '.join(each.notes)}" for name, each in zip(names, parts, strict=True) if each.notes]
    who = rows.people.gather(rows.persons)
    if not (schema.person or roles.rows_are_people):
        refuse_overlap(parts)
    merged = replace(rows, categories={**rows.categories, SITE: sites}).grouped(
        who if schema.person else who + sites
    )
    if again := len(rows.people) - len(merged.people):
        notes.append(
            f"Keys in {schema.person!r} that an earlier file has too: {again:,}. Each is one person, at the "
            "first site. If sites number their people separately, give the keys a prefix."
        )
    return replace(merged, notes=tuple(notes))


def sites_of(rows: Rows, files: list[str], private: bool) -> tuple[Rows, I64, list[str]]:
    """The rows, each person's site, which is that of their first row, and the names of any sites."""
    categories = dict(rows.categories)
    if (cells := categories.pop(SITE, None)) is None:
        return rows, np.zeros(0, np.int64), []
    rows, cells = replace(rows, categories=categories), cells.gather(rows.firsts)
    names = files or cells.unique().sort().to_list()
    sites = indices_in(cells, names, 0)
    if files or not private:
        return rows, sites, names
    # The number of sites is published, so no one person may decide it.
    advice = "a value of the column `site` has too few people to be counted; merge it with another"
    counted = np.array([carried(count, advice) for count in np.bincount(sites)], bool)
    kept = counted[sites]
    named = [name for name, counts in zip(names, counted, strict=True) if counts]
    return rows.take(np.flatnonzero(kept[rows.persons])), (counted.cumsum() - 1)[sites[kept]], named
