"""What the `study` commands show: progress on standard error, and the rest on standard output."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn

from hushgrad.cli.screen import passing_bars, plain_console
from hushgrad.cli.stopping import RESUME, if_stopped
from hushgrad.cli.wording import in_options
from hushgrad.report.page import REPORT

if TYPE_CHECKING:
    from hushgrad.api.results import StudyResults
    from hushgrad.api.study import Study

_LINES_IN_A_LOG = 10


class _Progress:
    """A bar. Away from a terminal, such as in a log, a line for each tenth of the study."""

    def __init__(self) -> None:
        self._tenth, self._told = 0, ""
        self.bar = passing_bars(TextColumn("step"), BarColumn(), MofNCompleteColumn())
        self._task = self.bar.add_task("", total=None)

    def advance(self, done: int, total: int) -> None:
        self.bar.update(self._task, completed=done, total=total or None)
        if self.bar.disable and total and (tenth := _LINES_IN_A_LOG * done // total) > self._tenth:
            self._tenth = tenth
            self.tell(f"Step {done} of {total}.")

    def tell(self, text: str) -> None:
        if text != self._told:
            self.bar.console.print(in_options(text))
        self._told = text


@contextmanager
def progress(study: "Study", sites: int, advice: str = RESUME) -> Iterator[_Progress]:
    display = _Progress()
    budget = "NO epsilon" if study.epsilon is None else f"epsilon {study.epsilon:g}"
    display.tell(f"Study {study.digest[:16]}: {sites} sites, {budget}.")
    with if_stopped(advice), display.bar:
        yield display


def print_lines(lines: Iterable[str]) -> None:
    plain_console(stderr=False).print(*map(in_options, lines), sep="\n")


def print_results(results: "StudyResults", out: Path, as_json: bool, advice: Sequence[str] = ()) -> None:
    for warning in results.warnings:
        typer.echo(f"Warning: {in_options(warning)}", err=True)
    if as_json:
        print(json.dumps(results.figures()))
    else:
        print_lines([str(results), f"{', '.join(results.files)} and {REPORT} are in {out}", *advice])
