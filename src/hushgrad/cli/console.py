"""Printing to a terminal or a log. Text from a file or another party stays text, whoever prints it."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO

from hushgrad.base.files import naming

# What a terminal obeys, less the tab and the line feed, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def as_text(text: str) -> str:
    """Control characters are spelt out, as in \\x1b."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def settle_encodings() -> None:
    """A pipe or a file gets UTF-8 whatever the locale. What a terminal cannot show is spelt out."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def print_data(text: str) -> None:
    """For a program to read: only a terminal gets it `as_text`."""
    if isinstance(sys.stdout, _Guarded) and not sys.stdout.stream.isatty():
        sys.stdout.write_exactly(text)
    else:
        sys.stdout.write(text)


@contextmanager
def guarded_output() -> Iterator[None]:
    """Whatever is printed within is printed `as_text`. Only progress bars, on standard error, may draw."""
    output, errors = _Guarded(sys.stdout, "standard output"), _GuardedErrors(sys.stderr, "standard error")
    with redirect_stdout(output), redirect_stderr(errors):
        yield


class _Guarded(io.TextIOBase):
    """It is no terminal to those who ask, so that they send it no styles."""

    encoding = "utf-8"

    def __init__(self, stream: IO[str], name: str) -> None:
        self.stream, self._name = stream, name

    def write(self, text: str) -> int:
        self.write_exactly(as_text(text))
        return len(text)

    def write_exactly(self, text: str) -> None:
        with naming(self._name):
            self.stream.write(text)
            self.stream.flush()


class _GuardedErrors(_Guarded):
    """Rich draws on the stream behind it."""

    @property
    def rich_proxied_file(self) -> IO[str]:
        return self.stream

    def fileno(self) -> int:
        return self.stream.fileno()
