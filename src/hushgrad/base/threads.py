"""Spreading large jobs over threads. Kernels are serial and release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many values a thread costs more than it saves.
_VALUES_PER_THREAD = 1 << 20
_DEFAULT_LIMIT = 8
_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Limit the cores that one call uses. Results never depend on it.

    Args:
        count: The most threads. None restores the default: `HUSHGRAD_THREADS`, or else the cores, up to 8.

    Raises:
        ValueError: `count` is not a positive whole number.

    Example:
        >>> import hushgrad as hg
        >>> hg.set_threads(1)
        >>> hg.set_threads(None)
    """
    global _chosen
    if count is not None and (not isinstance(count, int) or count < 1):
        raise ValueError(f"the number of threads must be a positive whole number, not {count!r}")
    _chosen = count


def thread_count(values: int) -> int:
    """How many threads a job over this many values gets."""
    useful = values // _VALUES_PER_THREAD
    return 1 if useful < 2 else min(useful, _core_count())


def _core_count() -> int:
    """The most cores that one call may use."""
    if _chosen:
        return _chosen
    if (setting := os.environ.get("HUSHGRAD_THREADS")) is not None:
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"HUSHGRAD_THREADS must be a positive whole number, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _DEFAULT_LIMIT)


def spans(values: int) -> list[tuple[int, int]]:
    """Cut `range(values)` into one span per thread."""
    count = thread_count(values)
    return list(pairwise(values * part // count for part in range(count + 1)))


def run_all(function: Callable[[Item], Result], items: Iterable[Item], values: int) -> list[Result]:
    """`[function(item) for item in items]`, on several threads if the job covers many `values`."""
    count = thread_count(values)
    if count == 1:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}

    def work() -> None:
        while True:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            results[index] = function(item)

    # A pool per call: one that outlived the call would be dead in a forked child. The caller works too, and
    # threads take their own items, since waking a thread for each would cost as much as a short item does.
    with ThreadPoolExecutor(count - 1) as pool:
        try:
            helpers = [pool.submit(work) for _ in range(min(count, len(waiting)) - 1)]
            work()
        finally:
            # Ctrl-C reaches only the caller, who must not wait for the helpers to do all that is left.
            waiting.clear()
    for helper in helpers:
        helper.result()
    return [results[index] for index in range(len(results))]
