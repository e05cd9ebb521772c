"""Finds a column that tells whose row it is: by its name, or in any language by how its values behave."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from hushgrad.base.buffers import I64
from hushgrad.data.io.picture_folder import SUBFOLDER
from hushgrad.data.io.table import Table
from hushgrad.data.parsing.cells import DATE, quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.people import spelled_alike
from hushgrad.data.preprocess.columns import MAX_CATEGORIES
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError

IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]"
    r"|^(index|row ?(number)?|unnamed: 0|__index_level_0__)$)|[a-z]I[dD]$"
)
_PERSON = re.compile(
    r"(?i)^((patient|person|subject|participant|customer|client|user)"
    r"([\W_]?(id|no|nr|nbr|num|number|key|code))?"
    r"|(member|account)[\W_]?(id|no|nr|num|number)|id|mrn|ssn|pid|uid|u?subjid|e-?mail)$"
)
# A key into a list of codes, as in OMOP's race_concept_id.
_CODE = re.compile(r"(?i)(concept|type|status|category|class)[\W_]?id$")
# Yes and no in a column called "patient" say something of a person, and do not name one.
_FLAG_VALUES = 2
# Behaviour shows only in so many values that repeat. benchmarks/tables/person_keys.py tries these.
_REPEATING = 20
# A table may be sorted by a measurement such as an age, which seldom takes this many values evenly.
_MANY = 100
_NEARLY_ALL = 0.95
# So many columns are compared with a possible key, on so many of its values.
_WITNESSES, _PAIRS = 50, 2000
# A witness agrees within a key's values by luck less than once in 2^30 times.
_BITS = 30
# Where few values repeat, agreeing on sex is too little: a census's sampling weights do so too.
_BITS_IF_RARE = 3
# With more rows to a value, one column that follows from it is a grouping, as a continent is of countries.
_FEW_ROWS = 20
_COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])$"


def is_identifier(name: str) -> bool:
    """Whether a column's name says that it identifies a row, or something that rows belong to."""
    return bool(IDENTIFIER.search(name) or _PERSON.match(name))


def could_be_code(name: str) -> bool:
    """Whether an identifier may be that of a group, such as a shop, as opposed to a person."""
    return not _PERSON.match(name)


def check_people(table: Table, schema: Schema, site: str | None = None) -> None:
    """Refuse to take each row for a person while a key repeats. The column `site` is no key."""
    if schema.person or schema.rows_are_people:
        return
    if table.listing:
        return _check_subfolders(table)
    named = repeating_identifiers(table, [*schema.columns, site])
    if keys := [name for name in named if not _holds_codes(table, name)] or behaving_as_keys(table, [site]):
        raise DataError(
            f"values repeat in {quoted(keys)} of {table.file}, so a person may have several rows. Name "
            "the column that tells people apart with `person`, or pass `rows_are_people`"
        )


def _check_subfolders(table: Table) -> None:
    if (name := table.named(SUBFOLDER)) and table.columns[name].cells().is_duplicated().any():
        raise DataError(
            f"the classes of {table.file} have subfolders, so a person may have several pictures. If each "
            f"subfolder is a person, pass `person={SUBFOLDER}`; if each picture is, `rows_are_people`. If "
            f"{table.file} holds a folder for each site, name those folders instead"
        )


def _holds_codes(table: Table, name: str) -> bool:
    """Codes are few beside the rows, and their rows are scattered. Anything else may be a person's key."""
    keys = spelled_alike(table.columns[name]).cells()
    few = (count := keys.n_unique()) <= _REPEATING and count**2 <= 2 * len(keys)
    return could_be_code(name) and bool(_CODE.search(name) or (few and len(keys.rle()) > 2 * count))


def named_as_people(table: Table, other_uses: Collection[str]) -> list[str]:
    """An identifier with few values, unless named after people, is something like a shop: a category."""
    repeating = repeating_identifiers(table, other_uses)
    named = [name for name in repeating if _PERSON.match(name)]
    return named or [name for name in repeating if table.columns[name].values.n_unique() > MAX_CATEGORIES]


def repeating_identifiers(table: Table, other_uses: Collection[str | None] = ()) -> list[str]:
    """The columns, apart from `other_uses`, that are named like an identifier and hold some value twice."""
    found = []
    for name in table.columns:
        if name not in other_uses and is_identifier(name):
            keys = spelled_alike(table.columns[name])
            present = keys.values != ""
            if _FLAG_VALUES < keys.values.filter(present).n_unique() < keys.count(present):
                found.append(name)
    return found


def behaving_as_keys(table: Table, other_uses: Collection[str | None] = ()) -> list[str]:
    """The columns with many values whose rows sit together or agree on other columns, most values first."""
    found, doubtful, compared = {}, {}, np.zeros(len(table), bool)
    own = [name for name in table.columns if name not in table.computed]
    for name in own:
        if (
            name in other_uses
            or not _could_be_key(table.columns[name])
            or (groups := _groups(table, name)) is None
        ):
            continue
        if _sit_together(groups):
            found[name] = len(groups)
        else:
            doubtful[name] = _Repeats.of(groups)
            compared[doubtful[name].ends] = True
    # Making cells uniform is slow, so only the rows that are compared have it done.
    some, places = table.filter(compared), compared.cumsum() - 1
    codes = cache(lambda name: _codes(some.categories(name)))

    def witnesses(key: str) -> Iterator[tuple[str, I64]]:
        for name in islice((other for other in own if other != key), _WITNESSES):
            yield name, codes(name)[places[doubtful[key].ends]]

    found |= {name: each.values for name, each in doubtful.items() if _agree(table, each, witnesses(name))}
    return sorted(filter(found.__contains__, own), key=lambda name: -found[name])


class _Repeats(NamedTuple):
    """A possible key's counts, and in `ends` the first rows and the last rows of some values that repeat."""

    values: int
    repeating: int
    rows: int
    ends: I64

    @classmethod
    def of(cls, groups: pl.DataFrame) -> "_Repeats":
        repeating = groups.filter(pl.col("count") > 1)
        ends = repeating.gather_every(len(repeating) // _PAIRS + 1).select("first", "last").to_numpy().T
        return cls(len(groups), len(repeating), int(groups["count"].sum()), ends)


def _could_be_key(cells: Coded) -> bool:
    """Fractions are measurements. So are numbers below 100, such as ages, unless they count from 1."""
    if len(cells.values) < _REPEATING:
        return False
    point, comma, _ = Coded(cells.values.head(_PAIRS)).numbers
    numbers = np.where(np.isnan(point), comma, point)
    numbers = numbers[np.isfinite(numbers)]
    small = len(numbers) >= _REPEATING and numbers.min() > 1 and numbers.max() < _MANY
    return not small and bool((numbers % 1 > 0).sum() < (1 - _NEARLY_ALL) * len(point))


def _codes(cells: Coded) -> I64:
    """The same number for the same value, and -1 for a missing one."""
    return cells.spread(
        np.where(cells.values == "", -1, cells.values.rank("dense").to_numpy().astype(np.int64))
    )


def _groups(table: Table, name: str) -> pl.DataFrame | None:
    """Each `value` in order, with its `first` and `last` row and its `count`, if they could be people's."""
    cells = table.categories(name)
    if 2 * cells.values.head(_PAIRS).str.contains(f"{DATE}|{_COMPACT_DATE}").sum() > min(
        len(cells.values), _PAIRS
    ):
        return None
    row, value = pl.col("index"), pl.col("value")
    rows = spelled_alike(cells).cells().to_frame("value").with_row_index().filter(value != "")
    groups = (
        rows.group_by(value).agg(first=row.min(), last=row.max(), count=pl.len()).cast({pl.UInt32: pl.Int64})
    )
    if (groups["count"] > 1).sum() < _REPEATING or len(groups) ** 2 < len(rows):
        return None
    return groups.sort(value.cast(pl.Float64, strict=False), value)


def _sit_together(groups: pl.DataFrame) -> bool:
    first, last, counts = groups.select("first", "last", "count").to_numpy().T
    repeats = counts > 1
    if (last - first + 1 == counts)[repeats].mean() < _NEARLY_ALL:
        return False
    rising = [(np.diff(order) > 0).mean() for order in (first, groups.sort("value")["first"].to_numpy())]
    if all(0.2 < share < 0.8 for share in rising):
        return True
    # Sorting puts the rows of any column together. But a measurement has common values and rare ones,
    # and a value is about as common as the next.
    if (counts == np.median(counts)).mean() >= _NEARLY_ALL:
        return bool(np.median(counts) > 1)
    sizes = np.log(counts) - np.log(counts).mean()
    even = sizes[1:] @ sizes[:-1] < 0.3 * (sizes @ sizes) and counts.max() <= _FEW_ROWS * np.median(counts)
    return bool(even and len(counts) >= _MANY and repeats.mean() > 0.7)


def _agree(table: Table, key: _Repeats, witnesses: Iterable[tuple[str, I64]]) -> bool:
    """Whether a value's first and last rows agree on columns on which neighbouring values' rows do not."""
    bits, varying = [], False
    for name, codes in witnesses:
        early, late = codes[:, (codes >= 0).all(axis=0)]
        if len(early) < _REPEATING or (early == late).mean() < _NEARLY_ALL:
            varying |= bool((early != late).any())
        # A column with as many values is the same one in other words, as a code's label is.
        elif table.categories(name).values.replace("", None).drop_nulls().n_unique() != key.values:
            shares = np.unique_counts(early).counts / len(early)
            chance = max((early[1:] == late[:-1]).mean(), shares @ shares)
            bits += [-np.log2(chance)] if chance < 0.75 and -len(early) * np.log2(chance) > _BITS else []
    enough = len(bits) >= (2 if key.rows > _FEW_ROWS * key.values else 1)
    telling = 2 * key.repeating > key.values or sum(bits) > _BITS_IF_RARE
    # Where no privacy is at stake, mere copies of rows do not make a measurement into a key.
    return bool(enough and telling and (table.private or varying))
