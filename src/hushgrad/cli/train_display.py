"""What `train` shows in a terminal: progress on standard error, then a table."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Table

from hushgrad.training.federation import Federation
from hushgrad.training.page.contents import WEAK_EPSILON


def plain_console(stderr: bool) -> Console:
    """Names from users' files stay text."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class ProgressBars:
    """One bar a method. Away from a terminal, such as in a log, a line for every fourth score."""

    def __init__(self) -> None:
        self._console = plain_console(stderr=True)
        columns = [TextColumn("{task.description:10}"), BarColumn(), MofNCompleteColumn()]
        self.bars = Progress(
            *columns,
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.fields[score]}"),
            console=self._console,
            disable=not self._console.is_terminal,
            redirect_stdout=False,
            transient=True,
        )
        self._tasks: dict[str, TaskID] = {}

    def __call__(self, federation: Federation) -> None:
        setup, done = federation.setup, federation.tally.rounds
        method, rounds = setup.codec.name, setup.schedule.rounds
        if method not in self._tasks:
            self._console.print(_opening_line(federation))
            self._tasks[method] = self.bars.add_task(method, total=rounds, completed=done, score="")
            return
        # A crash discards the rounds after the last checkpoint, so a private run shows nothing of them.
        score = "" if setup.codec.private else f"accuracy {federation.history[-1].accuracy:.1%}"
        self.bars.update(self._tasks[method], completed=done, score=score)
        if self.bars.disable and federation.history[-1].round == done and len(federation.history) % 4 == 1:
            self._console.print(f"{method}: round {done} of {rounds} {score}".rstrip())


def _opening_line(federation: Federation) -> str:
    setup, schedule, done = federation.setup, federation.setup.schedule, federation.tally.rounds
    line = f"{setup.codec.name}: rounds {schedule.rounds:,}, clients {schedule.clients:,}"
    if schedule.cohorts > 1:
        line += f" ({len(schedule.cohort(0)):,} a round)"
    if setup.codec.private:
        line += f", reports a client {schedule.rounds_per_client:,}, epsilon a report {schedule.epsilon:.4g}"
    if done:
        line += "; already finished" if federation.finished else f"; resuming after round {done:,}"
    return line


def print_table(summaries: Sequence[dict[str, Any]]) -> None:
    console = Console(markup=False, highlight=False)
    table = Table("method", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for heading in ("accuracy", "AUC", "upload", "smaller", "download", "epsilon", "updates/s"):
        table.add_column(heading, justify="right", no_wrap=True)
    for line in summaries:
        table.add_row(
            line["method"],
            f"{line['accuracy']:.1%}",
            "-" if line["auc"] is None else f"{line['auc']:.3f}",
            decimal(line["upload_bytes"]),
            f"{line['float32_bytes'] / line['upload_bytes']:,.1f}x",
            decimal(line["download_bytes"]),
            "-" if line["epsilon"] is None else f"{line['epsilon']:,.6g}",
            f"{line['updates_per_second']:,.0f}",
        )
    console.print(
        "", table, "", "Bytes are real, for all clients; smaller compares the upload with float32.", sep="\n"
    )
    if any(line["epsilon"] is not None for line in summaries):
        console.print("Epsilon is the largest total of any client; - means no privacy from the server.")
    if any((line["epsilon"] or 0) > WEAK_EPSILON for line in summaries):
        console.print(
            f"A total above about {WEAK_EPSILON} is no meaningful guarantee.\n"
            "A small one needs many clients: try --clients per-row --epsilon 8."
        )
