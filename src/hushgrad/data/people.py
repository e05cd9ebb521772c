"""Whose rows are whose, and where each person goes. Nobody's place depends on anybody else."""

import hashlib
import json
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.base.buffers import Array
from hushgrad.data.parsing.cells import as_text, category_key, is_missing, normalized
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.votes import QUORUM
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError

TEST_SHARE = 0.2
# A number in the spelling that `category_key` would give it. Most keys are.
_CANONICAL_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?$"
_ROWS_AT_ONCE = 8192
# Files that share this many times more rows than chance would give hold the same people.
_OVER_CHANCE = 10


def contents(rows: Rows) -> pl.Series:
    """For each row, a hash of all that an analysis can see of it. Stored studies depend on its every bit."""
    digests = (hashlib.blake2b(row, digest_size=16).hexdigest() for block in _blocks(rows) for row in block)
    return pl.Series(digests, dtype=pl.String)


def _blocks(rows: Rows) -> Iterator[list[bytes]]:
    """Each row as bytes: eight for each column in the order of their names, and then its image."""
    words = {name: _text_words(Coded.of(cells)) for name, cells in rows.categories.items()}
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        block = {name: each[span] for name, each in words.items()}
        for name, values in rows.numbers.items():
            # NaN and zero each have several bit patterns.
            block[name] = (
                np.where(np.isnan(values[span]), np.inf, values[span] + 0.0).astype("<f8").view("<u8")
            )
        table = np.stack([block[name] for name in sorted(block)], axis=1)
        cells = table.view(f"V{table[0].nbytes}").ravel().tolist()
        if rows.images is not None:
            cells = [row + image.tobytes() for row, image in zip(cells, rows.images[span], strict=True)]
        yield cells


def _text_words(cells: Coded) -> Array:
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in cells.values)
    return cells.spread(np.frombuffer(digests, "<u8"))


def fingerprint(rows: Rows, schema: Schema, held_out: Array) -> str:
    """A hash of what a study uses, whatever the order of the rows or the way in which their file was saved.

    Args:
        rows: A site's rows.
        schema: What they were read by.
        held_out: Each person's side of the split. In a simulation, a number for their side and client.
    """
    parts = {"who": rows.people.gather(rows.persons), "side": held_out.astype(np.int64)[rows.persons]}
    frame = pl.DataFrame(parts | {"cells": contents(rows)})
    lines = frame.select(pl.concat_str(pl.all(), separator="\n").sort().str.join("\n")).item()
    return hashlib.sha256(
        json.dumps([sorted(schema.columns), rows.excluded]).encode() + lines.encode()
    ).hexdigest()


def refuse_overlap(parts: Sequence[Rows]) -> None:
    """Raise DataError if files hold the same people, where each row is a person.

    Different people have the same row as often in two files as within one.
    """
    who = pl.concat([each.people for each in parts])
    sites = np.repeat(range(len(parts)), [len(each.people) for each in parts])
    cells = pl.DataFrame({"row": who.str.split(" ").list.first(), "site": sites})

    def pairs(*keys: str) -> float:
        counts = cells.group_by(*keys).len()["len"].to_numpy().astype(float)
        return float(counts @ (counts - 1)) / 2

    within, across = pairs("row", "site"), pairs("row") - pairs("row", "site")
    by_chance = (within + 1) * (len(who) * (len(who) - 1) / 2 / max(pairs("site"), 1) - 1)
    if across >= max(QUORUM, _OVER_CHANCE * by_chance):
        raise DataError(
            f"the files have {across:,.0f} rows in common, so people may count twice. Remove the copies, "
            "name the column that tells people apart with `person`, or set `rows_are_people`"
        )


def copies_numbered(texts: pl.Series, gap: str) -> pl.Series:
    """Each text, then `gap`, then how many times it came before."""
    # Counting within groups is slow for many groups, and most texts come once.
    again = texts.to_frame("text").with_row_index().filter(~pl.col("text").is_first_distinct())
    copies = again.select(pl.int_range(1, pl.len() + 1).over("text")).to_series()
    numbers = pl.zeros(len(texts), pl.Int64, eager=True).scatter(again["index"], copies)
    return pl.select(pl.concat_str(texts.alias("text"), numbers.alias("copy"), separator=gap)).to_series()


def spelled_alike(cells: Coded) -> Coded:
    """A column of keys, whatever their letter case or `07` for `7`, and with "" for a missing one."""
    text = as_text(cells.values).clone()
    others = (~text.str.contains(_CANONICAL_NUMBER)).arg_true()
    keys = Coded.of(text.gather(others)).map(_key)
    return Coded(text.scatter(others, keys.cells()), cells.codes)


def _key(text: pl.Series) -> pl.Series:
    return category_key(normalized(text)).set(is_missing(text, ()), "")


def held_out(people: pl.Series, key: bytes) -> NDArray[np.bool_]:
    """Whether each of `people`, given by their identities, is held out for testing."""
    return _uniforms(people, key, b"test") < TEST_SHARE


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
