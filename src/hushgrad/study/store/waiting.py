"""Polling a store: often at first, since the next letter is usually close, and then less and less."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from hushgrad.base.checks import number_in
from hushgrad.errors import ChannelError

# A pause is this share of the wait so far, so polling adds no more than that share to any wait.
_PAUSE_SHARE = 0.2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0
# Once a wait has lasted this many seconds, and as often after that, a party repairs its files and speaks up.
REVIEW_SECONDS = 2.0
_NAMES_SHOWN = 8
_YEAR = 365 * 86400


class Display(Protocol):
    """How a party shows what is going on."""

    def advance(self, done: int, total: int) -> None:
        """So many of the study's exchanges are done."""

    def tell(self, text: str) -> None:
        """A sentence for the party's own staff, such as whom it waits for."""


@dataclass(frozen=True)
class Limits:
    """How many seconds to wait for a party that is needed, and for one that the study can do without."""

    timeout: float = 3600.0
    patience: float = 60.0

    def __post_init__(self) -> None:
        number_in("`timeout`", self.timeout, 0.1, _YEAR)
        number_in("`patience`", self.patience, 0, _YEAR)


class Wait:
    """One wait for other parties. `trouble` is what last went wrong, and `outage` why the store is down."""

    def __init__(self, tell: Callable[[str], None] = lambda _: None) -> None:
        self._start = self._reviewed = time.monotonic()
        self._tell, self._told, self.outage, self.trouble = tell, "", "", ""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def pause(self) -> None:
        time.sleep(min(max(_PAUSE_SHARE * self.seconds, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def review_is_due(self) -> bool:
        if due := time.monotonic() - self._reviewed >= REVIEW_SECONDS:
            self._reviewed = time.monotonic()
        return due

    @contextmanager
    def riding_out_outages(self) -> Iterator[None]:
        try:
            yield
        except ChannelError as error:
            self.outage = str(error)
            if self.review_is_due():
                self.tell("the store")
        else:
            self.outage = ""

    def tell(self, whom: str) -> None:
        if (text := f"Waiting for {self._with_trouble(whom)}.") != self._told:
            self._tell(text)
            self._told = text

    def timed_out(self, whom: str) -> TimeoutError:
        return TimeoutError(
            f"gave up after {self.seconds:,.0f} s of waiting for {self._with_trouble(whom)}. Nothing is "
            "lost: the same command goes on from here, and `timeout` sets the wait"
        )

    def _with_trouble(self, whom: str) -> str:
        return f"{whom} ({cause})" if (cause := self.outage or self.trouble) else whom


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + (f" and {more:,} more" if more > 0 else "")
