"""Whose rows are whose, and where each person goes. Nobody's place depends on anybody else."""

import hashlib
import re
from collections.abc import Collection

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.data.io.table import Table
from hushgrad.data.parsing.cells import as_text, category_key, is_missing, name_key, normalized
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.schema.inference import IDENTIFIER
from hushgrad.data.split import TEST_SHARE

_PERSON = re.compile(
    r"(?i)^((patient|person|subject|participant|customer|client|user)"
    r"([\W_]?(id|no|nr|nbr|num|number|key|code))?"
    r"|(member|account)[\W_]?(id|no|nr|num|number)|id|mrn|ssn|pid|uid|u?subjid|e-?mail)$"
)
# Yes and no in a column called "patient" say something of a person, and do not name one.
_FLAG_VALUES = 2
# A number in the spelling that `category_key` would give it. Most cells of a table of measurements are.
_CANONICAL_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?$"


def names_people(name: str) -> bool:
    return bool(_PERSON.match(name))


def is_identifier(name: str) -> bool:
    """Whether a column's name says that it identifies a row, or something that rows belong to."""
    return bool(IDENTIFIER.search(name)) or names_people(name)


def repeating_identifiers(table: Table, other_uses: Collection[str] = ()) -> list[str]:
    """The columns, apart from `other_uses`, that are named like an identifier and hold some value twice."""
    found = []
    for name in table.columns:
        if name not in other_uses and is_identifier(name):
            keys = _canonical(table.columns[name])
            present = keys.values != ""
            if _FLAG_VALUES < keys.values.filter(present).n_unique() < keys.count(present):
                found.append(name)
    return found


def identities(table: Table, person: str | None) -> pl.Series:
    """For each row, a text that stands for its person and that no other person's rows can change.

    It is the cell of the column `person`; rows where that is empty count as one person. With no such
    column it is the whole row, whatever the order of the columns, their letter case or `63.0` for `63`.
    Copies of a row are numbered, so that they are as many people.
    """
    if person is not None:
        return _canonical(table.columns[person]).cells()
    names = sorted(table.columns, key=name_key)
    cells = pl.DataFrame({str(at): _canonical(table.columns[name]).cells() for at, name in enumerate(names)})
    return copies_numbered(cells.select(pl.concat_str(pl.all(), separator="\x1f")).to_series(), "\x1e")


def copies_numbered(texts: pl.Series, gap: str) -> pl.Series:
    """Each text, then `gap`, then how many times it came before."""
    # Counting within groups is slow for many groups, and most texts come once.
    again = texts.to_frame("text").with_row_index().filter(~pl.col("text").is_first_distinct())
    copies = again.select(pl.int_range(1, pl.len() + 1).over("text")).to_series()
    numbers = pl.zeros(len(texts), pl.Int64, eager=True).scatter(again["index"], copies)
    return pl.select(pl.concat_str(texts.alias("text"), numbers.alias("copy"), separator=gap)).to_series()


def _canonical(cells: Coded) -> Coded:
    text = as_text(cells.values).clone()
    others = (~text.str.contains(_CANONICAL_NUMBER)).arg_true()
    keys = Coded.of(text.gather(others)).map(_key)
    return Coded(text.scatter(others, keys.cells()), cells.codes)


def _key(text: pl.Series) -> pl.Series:
    return category_key(normalized(text)).set(is_missing(text, ()), "")


def in_test(people: pl.Series, key: bytes, share: float = TEST_SHARE) -> NDArray[np.bool_]:
    """Whether each of `people`, given by their `identities`, is held out for testing."""
    return _uniforms(people, key, b"test") < share


def deal_evenly(people: pl.Series, key: bytes, clients: int) -> NDArray[np.int64]:
    """Each person's client. Clients get the same number of people on average, and one may get none."""
    return (_uniforms(people, key, b"client") * clients).astype(np.int64)


def deal_by_dirichlet(
    people: pl.Series, key: bytes, clients: int, groups: NDArray[np.int64], concentration: float
) -> NDArray[np.int64]:
    """Each person's client, when each of the `groups` (usually classes) is shared out unevenly.

    A group's proportions come from a Dirichlet distribution, seeded by the key and the group's number.
    """
    draws, owners = _uniforms(people, key, b"client"), np.empty(len(people), np.int64)
    for group in np.unique(groups):
        random = np.random.default_rng(list(hashlib.sha256(b"%d:" % group + key).digest()))
        bounds = random.dirichlet(np.full(clients, concentration)).cumsum()[:-1]
        owners[groups == group] = np.searchsorted(bounds, draws[groups == group], side="right")
    return owners


def _uniforms(people: pl.Series, key: bytes, purpose: bytes) -> NDArray[np.float64]:
    """A keyed hash of each person, as a number in [0, 1). Each purpose gets independent numbers."""
    settings = hashlib.blake2b(digest_size=8, key=hashlib.sha256(key).digest(), person=purpose)
    digests = bytearray()
    for text in people.cast(pl.Binary):
        hasher = settings.copy()
        hasher.update(text)
        digests += hasher.digest()
    # A float64 holds 53 bits exactly.
    return np.asarray((np.frombuffer(digests, "<u8") >> np.uint64(11)) / 2.0**53)
