"""A time to an event, as survival curves, Cox's model and predictions all read it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F64, I64, Array
from hushgrad.data.fit.evidence import count_people
from hushgrad.data.fit.misfit import Misfit
from hushgrad.data.options import FILL_IN
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.votes import QUORUM
from hushgrad.data.rows import Rows
from hushgrad.data.schema.events import says_censored
from hushgrad.data.schema.schema import Schema

UNUSABLE, CENSORED, EVENT, COMPETING = -1, 0, 1, 2
_NEARLY_ALL = 0.9
# Programs count dates from some day in the past, so all of them are large and about equal.
_LEAST_DATE, _DATES_WITHIN = 10_000, 0.6


class Spells(NamedTuple):
    """Each row is at risk after `entry` and up to `time`. Both are 0 where the status is `UNUSABLE`."""

    entry: F64
    time: F64
    status: I64


@dataclass(frozen=True)
class FollowUp:
    """The first of the event column's `values` means censored, one is the event, and the others compete."""

    time: str
    event: str
    values: tuple[str, ...]
    event_value: str
    entry: str | None = None

    @classmethod
    def of(
        cls, schema: Schema, time: str, event: str, event_value: str | None, entry: str | None
    ) -> "FollowUp":
        """By default the event is the second value. Raises ValueError if the columns do not fit."""
        schema.column(time, "the time", "number")
        if entry is not None:
            schema.column(entry, "the time of entry", "number")
        values = schema.levels(event, "the event")
        if event_value is None and says_censored(event, values):
            raise ValueError(
                f"the name of column {event!r} suggests that it marks those who had no event. Say which of "
                f"{quoted(values)} is the event, with event_value, and list the other one first in its values"
            )
        if event_value not in (None, *values[1:]):
            raise ValueError(
                f"event_value is {event_value!r}, which must be among the values of {event!r}, and not the "
                "first of them: that one means censored"
            )
        return cls(time, event, values, values[1] if event_value is None else event_value, entry)

    @property
    def competing(self) -> tuple[str, ...]:
        return tuple(value for value in self.values[1:] if value != self.event_value)

    def in_words(self) -> str:
        """Which value is the event is always said."""
        parts = [f"{self.values[0]!r} is censored"]
        parts += [f"{value!r} is a competing event" for value in self.competing]
        parts += [f"follow-up starts at {self.entry!r}"] * (self.entry is not None)
        return f"the time {self.time!r} until {self.event!r} is {self.event_value!r} ({'; '.join(parts)})"

    def spells(self, rows: Rows) -> Spells:
        """A row is unusable if a part is missing, its time is negative, or it ends by its entry."""
        statuses = [EVENT if value == self.event_value else COMPETING for value in self.values[1:]]
        status = np.array([CENSORED, *statuses, UNUSABLE])[rows.levels(self.event, self.values)]
        time = rows.numbers[self.time]
        entry = np.zeros(len(rows)) if self.entry is None else rows.numbers[self.entry]
        usable = (status != UNUSABLE) & (entry >= 0) & ((time > entry) | ((time == 0) & (entry == 0)))
        return Spells(
            np.where(usable, entry, 0.0), np.where(usable, time, 0.0), np.where(usable, status, UNUSABLE)
        )

    def misfits(self, rows: Rows) -> Iterator[Misfit]:
        """The ways of recording follow-up that would be misread. Each takes five people to show."""
        levels, time = rows.levels(self.event, self.values), rows.numbers[self.time]

        def most(some: Array, among: Array) -> bool:
            count = count_people(rows.persons, some & among)
            return count >= QUORUM and count >= _NEARLY_ALL * count_people(rows.persons, among)

        if most(~(time > 0), levels == 0) and not most(~(time > 0), levels > 0):
            yield Misfit(
                self.time,
                "is empty or 0 for those who are censored, so they would be left out",
                "Give them the time until they were last seen",
                source=f"coalesce(nullif({{}}, 0), {FILL_IN})",
            )
        blank = (levels < 0) & (time >= 0)
        if count_people(rows.persons, blank) >= QUORUM + count_people(rows.persons, levels == 0) and most(
            levels > 0, levels >= 0
        ):
            yield Misfit(
                self.event,
                f"is empty for {count_people(rows.persons, blank):,} people, and hardly anyone is censored",
                "If an empty cell means censored, say so",
                source="coalesce({}, '" + self.values[0].replace("'", "''") + "')",
            )
        for name in filter(None, (self.time, self.entry)):
            values = rows.numbers[name]
            counted = self.entry is None and (values > max(_LEAST_DATE, _DATES_WITHIN * _nearly_most(values)))
            if most(_is_compact_date(values) | counted, ~np.isnan(values)):
                yield Misfit(
                    name,
                    f"holds dates, such as {np.nanmedian(values):.0f}, and should hold lengths of time",
                    "Count the days from the date on which follow-up starts",
                    source=f"days_between({FILL_IN}, {{}})",
                )
        if self.entry is None and _in_pieces(rows, time, levels):
            yield Misfit(
                self.time,
                "cuts each person's follow-up into start and stop rows",
                "Name the column of starts as the entry (`entry`), or keep each person's last row",
            )


def _nearly_most(values: F64) -> float:
    return float(np.nanquantile(values, _NEARLY_ALL)) if (~np.isnan(values)).any() else 0.0


def _is_compact_date(values: F64) -> Array:
    """As in 20190314."""
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    return np.asarray(
        (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    )


def _in_pieces(rows: Rows, time: F64, levels: I64) -> bool:
    """Whether people's rows end at different times, with an event only ever in the last.

    Rows that run side by side, as for two eyes, end together if neither has the event.
    """
    known = np.flatnonzero((levels >= 0) & ~np.isnan(time))
    order = known[np.lexsort((time[known], rows.persons[known]))]
    pairs = rows.persons[order[1:]] == rows.persons[order[:-1]]
    early, late = order[:-1][pairs], order[1:][pairs]
    ended = np.unique(rows.persons[late[levels[late] > 0]])
    odd = np.unique(rows.persons[early[(levels[early] > 0) | (time[early] == time[late])]])
    return len(ended) >= QUORUM and len(odd) <= (1 - _NEARLY_ALL) / 2 * len(ended)
