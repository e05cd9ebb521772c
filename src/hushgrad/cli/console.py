"""Printing to a terminal or a log."""

from rich.console import Console


def plain_console(stderr: bool) -> Console:
    """Names from users' files stay text."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
