"""Everyday changes to a site's file between two starts. Each is harmless or refused."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.study.checking import SiteTable
from hushgrad.study.party import Party
from support import seeding
from support.studies import FailingLink, Parties, patients


def cell_changed(frame, column, row, value):
    return frame.with_columns(frame[column].clone().scatter(row % len(frame), value))


HARMLESS = {
    "order of rows": lambda frame, seed: frame.sample(fraction=1, shuffle=True, seed=seed),
    "order of columns": lambda frame, _: frame.select(frame.columns[::-1]),
    "date of export": lambda frame, seed: frame.with_columns(exported=pl.lit(f"2027-01-{seed % 28 + 1:02}")),
    "an unused cell": lambda frame, seed: cell_changed(frame, "remark", seed, "seen again"),
    "row numbers": lambda frame, _: frame.with_columns(line=np.arange(len(frame))),
    "floats": lambda frame, _: frame.with_columns(pl.col("years").cast(float)),
    "letter case": lambda frame, _: frame.with_columns(pl.col("ward", "outcome").str.to_uppercase()),
}
HARMFUL = {
    "a corrected cell": lambda frame, seed: cell_changed(frame, "pressure", seed, 181 + seed),
    "a new row": lambda frame, seed: pl.concat([frame, cell_changed(frame.head(1), "years", 0, 91 + seed)]),
    "a copied row": lambda frame, _: pl.concat([frame, frame.tail(1)]),
    "fewer rows": lambda frame, seed: frame.head(len(frame) - 2 - seed % 30),
    "labels reversed": lambda frame, _: frame.with_columns(
        outcome=pl.col("outcome").str.to_lowercase().replace({"healthy": "unwell", "unwell": "healthy"})
    ),
}
SAVED = {
    "csv": lambda frame, path: frame.write_csv(path),
    "txt": lambda frame, path: frame.write_csv(path, separator=";", line_terminator="\r\n", include_bom=True),
    "parquet": lambda frame, path: frame.write_parquet(path),
    "xlsx": lambda frame, path: frame.write_excel(path),
}


@pytest.fixture(scope="module", params=[False, True], ids=["rows", "people"])
def begun(request, tmp_path_factory):
    """A study, one site's table, and the study's first two requests. Some of the rows are copies."""
    seeding.restart("changed tables")
    folder, tables = tmp_path_factory.mktemp("begun"), {}
    frame = pl.concat([patients(0, 100), patients(0, 100).head(20)]).with_columns(remark=pl.lit("none"))
    frame = frame.with_columns(patient=np.arange(120) // 2) if request.param else frame
    for name in ("north", "south"):
        frame.write_csv(tables.setdefault(name, folder / f"{name}.csv"))
    parties = Parties(folder, tables)
    study = parties.draft("--label", "outcome", "--drop", "remark", *("--person", "patient") * request.param)
    (link := FailingLink(parties, kill_at=[2])).run(restarts=False)
    return study, parties.key("north"), frame, link.requests


def sides(party):
    """The training rows and the test rows, as what the study sees of them."""
    data = party._data
    cells = list(zip(*data.rows.numbers.values(), *data.rows.categories.values(), strict=True))
    return [Counter(cells[row] for row in side.order) for side in (data.training, data.test)]


@settings(max_examples=30)
@given(
    harmless=st.lists(st.sampled_from(sorted(HARMLESS)), max_size=4),
    harmful=st.none() | st.sampled_from(sorted(HARMFUL)),
    form=st.sampled_from(sorted(SAVED)),
    seed=st.integers(0, 999),
)
def test_a_site_goes_on_with_the_same_sides_or_not_at_all(begun, harmless, harmful, form, seed):
    study, key, frame, (first, second) = begun
    with tempfile.TemporaryDirectory() as folder:

        def started(frame, form):
            SAVED[form](frame, path := Path(folder, f"table.{form}"))
            return Party(study, key, SiteTable(path), Path(folder, "state"))

        # Until its first answer, a site may correct its table as it likes.
        started(HARMFUL["fewer rows"](frame, seed), "csv")
        reply = (before := started(frame, "csv")).answer(first)
        for change in harmless:
            frame = HARMLESS[change](frame, seed)
        if harmful:
            with pytest.raises(hg.StateError, match="not the rows that this site began"):
                started(HARMFUL[harmful](frame, seed), form)
        after = started(frame, form)
        assert sides(after) == sides(before) and after.answer(first) == reply and after.answer(second)
