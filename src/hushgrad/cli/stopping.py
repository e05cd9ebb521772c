"""How a long command ends on Ctrl-C."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

INTERRUPTED = 130
RESUME = "Repeat the command to resume."


@contextmanager
def if_stopped(advice: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(f"Stopped. {advice}", err=True)
        raise typer.Exit(INTERRUPTED) from None
