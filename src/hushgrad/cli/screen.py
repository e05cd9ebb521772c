"""Rich's console and progress bars, for the commands that draw. The others do not import it."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.progress import Progress, ProgressColumn
from rich.segment import Segment

from hushgrad.cli.console import as_text


def plain_console(stderr: bool) -> Console:
    """Names from users' files stay text."""
    return _PlainConsole(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def wrapping_console() -> Console:
    """For tables and paragraphs on standard output, fitted to its width."""
    return Console(color_system=None, markup=False, emoji=False, highlight=False)


def passing_bars(*columns: ProgressColumn) -> Progress:
    """On standard error, if that is a terminal, until they stop. The guard on what is printed stays."""
    console = plain_console(stderr=True)
    return Progress(
        *columns,
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
        transient=True,
    )


class _PlainConsole(Console):
    def render(self, *arguments: Any, **options: Any) -> Iterator[Segment]:
        for part in super().render(*arguments, **options):
            yield part if part.control else Segment(as_text(part.text), part.style)
