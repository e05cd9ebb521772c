"""Timing helpers. Every figure is a ratio of two times taken in one run."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """One comparison. A `headline` goes into the chart."""

    work: str
    ours_seconds: float
    peer: str
    peer_seconds: float
    headline: bool = False

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.ours_seconds


def best_seconds(function: Callable[[], object], repeats: int = 5) -> float:
    """The least wall time of `repeats` calls, after one that warms up."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def best_rows(measure: Callable[[], Iterable[Row]], passes: int = 3) -> list[Row]:
    """Each side's least time over several passes, so that a busy moment counts against neither."""
    return [
        rows[0]._replace(
            ours_seconds=min(row.ours_seconds for row in rows),
            peer_seconds=min(row.peer_seconds for row in rows),
        )
        for rows in zip(*(list(measure()) for _ in range(passes)), strict=True)
    ]
