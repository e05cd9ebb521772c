"""Who is followed, from when and until when, and the histograms that count it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hushgrad.analyses.counting.grouping import Groups
from hushgrad.analyses.counting.histograms import Encoding, Histogram, Histograms, rows_per_person
from hushgrad.analyses.follow_up import CENSORED, UNUSABLE, FollowUp, Spells
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.data.rows import Rows


class Followed(NamedTuple):
    """A row with a `weight` of 0 is not followed. A person's weights add up to 1, unless all are 0.

    A row that is `joined` continues an earlier one, whose time and status include it.
    """

    entry: F64
    time: F64
    status: I64
    group: I64
    weight: F64
    joined: Array


@dataclass(frozen=True)
class Cohort:
    follow_up: FollowUp
    groups: Groups

    @property
    def statuses(self) -> int:
        """How many ways there are to leave: censored, the event, and perhaps a competing one."""
        return 3 if self.follow_up.competing else 2

    @property
    def delayed(self) -> bool:
        return self.follow_up.entry is not None

    def followed(self, rows: Rows) -> Followed:
        """Each person is followed from their earliest entry. Rows that start together share their weight.

        A mean over all of a person's rows would be biased, since how many they have depends on their outcome.
        """
        spells, group = self.follow_up.spells(rows), self.groups.indices(rows)
        usable = (spells.status != UNUSABLE) & (group >= 0)
        earliest = np.full(len(rows.people), np.inf)
        np.minimum.at(earliest, rows.persons[usable], spells.entry[usable])
        first = usable & (spells.entry == earliest[rows.persons])
        weight = first / np.bincount(rows.persons, first).clip(1)[rows.persons]
        time, status, joined = spells.time.copy(), spells.status.clip(0), np.zeros(len(rows), bool)
        if (usable & ~first).any():
            starts, ends, continuing = _chains(
                spells, group, rows.persons, np.flatnonzero(usable), weight == 1
            )
            time[starts], status[starts], joined[continuing] = time[ends], status[ends], True
        return Followed(spells.entry, time, status, group.clip(0), weight, joined)

    def life_table(self, edges: F64, encoding: Encoding | None = None) -> Histograms:
        """Exits by group and status, with a last series for those left out; then late entries by group."""
        cells, series = len(edges) + 1, len(self.groups) * self.statuses

        def exits(rows: Rows) -> list[Entry]:
            each = self.followed(rows)
            place = (each.group * self.statuses + each.status) * cells + np.searchsorted(edges, each.time)
            left_out = np.bincount(rows.persons, each.weight)[rows.persons] == 0
            return [Entry(place, each.weight * rows_per_person(rows)), Entry(series * cells, 1.0 * left_out)]

        def entries(rows: Rows) -> list[Entry]:
            each = self.followed(rows)
            cell = np.searchsorted(edges, each.entry)
            if encoding is None:
                # Whoever has an event is at risk of it, even where a cell is too wide to show that.
                cell = np.minimum(cell, np.searchsorted(edges, each.time) - (each.status != CENSORED))
            late = each.weight * rows_per_person(rows) * (each.entry > 0)
            return [Entry(each.group * cells + cell.clip(0), late)]

        histograms = [Histogram(series + 1, cells, exits, encoding)]
        return Histograms(histograms + [Histogram(len(self.groups), cells, entries, encoding)] * self.delayed)


def _chains(spells: Spells, group: I64, persons: I64, usable: I64, alone: Array) -> tuple[I64, I64, I64]:
    """Follow-up that is split over rows, each starting where the last was censored, in the same group.

    Gives the first and last row of each chain that starts at a row that is `alone`, and all but its first.
    """
    order = usable[np.lexsort((spells.entry[usable], persons[usable]))]
    before, after = order[:-1], order[1:]
    continues = (persons[before] == persons[after]) & (group[before] == group[after])
    continues &= (spells.status[before] == CENSORED) & (spells.time[before] == spells.entry[after])
    opens, closes = np.append(True, ~continues), np.append(~continues, True)
    kept = alone[order[opens]]
    return order[opens][kept], order[closes][kept], order[~opens & kept[opens.cumsum() - 1]]
