"""A time to an event, as survival curves, Cox's model and predictions all read it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hushgrad.base.buffers import F64, I64
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema

UNUSABLE, CENSORED, EVENT, COMPETING = -1, 0, 1, 2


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
