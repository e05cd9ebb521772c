"""Tables whose rows are not what they seem: a person's baseline and visits, or pieces of their follow-up."""

import re
from collections.abc import Sequence

import numpy as np

from hushgrad.data.fit.evidence import count_people, persons_in
from hushgrad.data.io.table import Table
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.numbers import NumberCells
from hushgrad.data.parsing.votes import QUORUM
from hushgrad.errors import DataError

_REDCAP = ("redcap_event_name", "redcap_repeat_instrument", "Event Name", "Repeat Instrument")
_START = re.compile(r"(?i)(t(ime)?[\W_]?)?(start|entry|begin|0)([\W_]?(time|days?|age))?")
_NEARLY_ALL = 0.95


def refuse_visit_rows(
    table: Table, person: str | None, names: Sequence[str], outcomes: Sequence[str]
) -> None:
    """Refuse a table that has some of `names` only in a person's first row, and an outcome in later ones."""
    table = table if table.included is None else table.filter(table.included)
    from_redcap = any(map(table.named, _REDCAP))
    # REDCap's first column is the record's key.
    person = person or (next(iter(table.columns)) if from_redcap else None)
    if person is None or (persons := persons_in(table, person)).max(initial=-1) + 1 == len(table):
        return
    first = np.zeros(len(table), bool)
    first[np.unique(persons, return_index=True)[1]] = True
    wanted = [table.categories(name).filled() for name in outcomes] or [np.ones(len(table), bool)]
    visited = np.isin(persons, persons[~first])
    baseline = []
    for name in (name for name in names if name not in outcomes):
        filled = table.categories(name).filled()
        known = np.isin(persons, persons[first & filled & visited])
        lost = max(count_people(persons, known & ~filled & rows) for rows in wanted)
        once = count_people(persons, filled & ~first) <= (1 - _NEARLY_ALL) * lost
        baseline += [name] * bool(once and lost >= max(QUORUM, count_people(persons, first) / 10))
    if baseline:
        layout = (
            "is laid out as REDCap exports a longitudinal project" if from_redcap else "is in a long layout"
        )
        raise DataError(
            f"{table.file} {layout}: a baseline row for each person, with {quoted(baseline, 5)}, and then "
            "visit rows in which those are empty. Export one row for each person, or copy the baseline "
            "values into each visit's row"
        )


def refuse_starts(table: Table, names: Sequence[str], time: str) -> None:
    """Refuse a feature that comes before `time`, and is called a start or repeats the row above's time."""
    stops = NumberCells.of(table, time).values(".")
    for name in names:
        starts = NumberCells.of(table, name).values(".")
        known, later = ~np.isnan(starts + stops), starts[1:] > 0
        if known.sum() < QUORUM or (starts < stops)[known].mean() < _NEARLY_ALL:
            continue
        chained = later.sum() >= QUORUM and (starts[1:] == stops[:-1])[later].mean() >= _NEARLY_ALL
        if chained or _START.fullmatch(name):
            raise DataError(
                f"{quoted([name])} seems to be when each row's follow-up starts. Name it with `entry`, or "
                "if it is no such thing, with `number` or `drop`"
            )
