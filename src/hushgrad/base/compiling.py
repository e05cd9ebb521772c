"""Word that a kernel is being compiled, for a program that would otherwise seem to hang. Needs no numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_waiting: list[Callable[[], None]] = []


@contextmanager
def on_first_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` once, if a kernel has to be compiled within the block."""
    _waiting.append(callback)
    try:
        yield
    finally:
        with suppress(ValueError):
            _waiting.remove(callback)


def announce_compile() -> None:
    """numba compiles under a global lock, so no two threads call this at once."""
    while _waiting:
        _waiting.pop()()
