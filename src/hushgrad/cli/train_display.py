"""What `train` shows in a terminal: progress on standard error, then tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Table

from hushgrad.analyses.metrics.scores import shown_score
from hushgrad.cli.screen import passing_bars, wrapping_console
from hushgrad.report.protection import WEAK_EPSILON, hidden
from hushgrad.simulation.simulation import MOST_COMPARED, Simulation

_SCORES = {"accuracy": "accuracy", "auc": "AUC", "r2": "R2", "concordance": "concordance"}
_SCORES |= {"average_precision": "avg. precision"}


class ProgressBars:
    """One bar a method. Away from a terminal, such as in a log, a line for every fourth score."""

    def __init__(self) -> None:
        self.bars = passing_bars(
            *(TextColumn("{task.description:10}"), BarColumn(), MofNCompleteColumn()),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.fields[score]}"),
        )
        self._console = self.bars.console
        self._tasks: dict[str, TaskID] = {}
        self._points = 0

    def __call__(self, simulation: Simulation) -> None:
        method, rounds = simulation.name, simulation.agreement.schedule.rounds
        done, history = simulation.rounds_done, simulation.history
        if method not in self._tasks:
            self._console.print(_opening_line(simulation))
            self._tasks[method] = self.bars.add_task(method, total=rounds, completed=done, score="")
        elif history:
            # A private run has no scores on the way, since a crash discards rounds that must stay unseen.
            first = next(iter(_shown(history[-1].scores)), None)
            score = f"{_SCORES[first]} {shown_score(history[-1].scores, first)}" if first else ""
            self.bars.update(self._tasks[method], completed=done, score=score)
            if self.bars.disable and len(history) != self._points and len(history) % 4 == 1:
                self._console.print(f"{method}: round {done} of {rounds} {score}".rstrip())
        self._points = len(history)


def _shown(scores: Mapping[str, Any]) -> list[str]:
    """Of two classes one may be rare, and then the accuracy says little but how rare it is."""
    left_out = "accuracy" if "average_precision" in scores else None
    return [name for name in _SCORES if name in scores and name != left_out]


def _opening_line(simulation: Simulation) -> str:
    agreement, schedule, done = simulation.agreement, simulation.agreement.schedule, simulation.rounds_done
    line = f"{simulation.name}: rounds {schedule.rounds:,}, clients {schedule.clients:,}"
    if schedule.cohorts > 1:
        line += f" ({len(schedule.cohort(0)):,} a round)"
    if agreement.context.local:
        line += f", reports a client {schedule.rounds_per_client:,}, epsilon a report {schedule.epsilon:.4g}"
    elif agreement.context.private:
        line += f", epsilon a person {schedule.budget:g}, delta {agreement.delta:g}"
    if done:
        line += (
            "; already finished" if simulation.coordinator.finished else f"; resuming after round {done:,}"
        )
    return line


def print_tables(summaries: Sequence[dict[str, Any]]) -> None:
    console = wrapping_console()
    console.print("", _results(summaries), "", sep="\n")
    if cases := dict.fromkeys(repr(line["case"]) for line in summaries if "case" in line):
        console.print(f"Average precision is that of {' or '.join(cases)}.")
    console.print("Bytes are real, for all clients; smaller compares the upload with float32.")
    protection = _table("method")
    protection.add_column("what is hidden, and from whom")
    for line in summaries:
        protection.add_row(line["method"], hidden(line["method"], line["epsilon"], bool(line["left_out"])))
    console.print("", protection, sep="\n")
    for line in summaries:
        if line["sites"]:
            _print_sites(console, line)
        if line["left_out"]:
            _print_left_out(console, line)
    if any(line["epsilon"] is not None for line in summaries):
        console.print(
            "\nEpsilon is the total for each person under secure, and otherwise each client.\n"
            "It does not cover the exact scores shown here. Those in report.html are noisy."
        )
    if any((line["epsilon"] or 0) > WEAK_EPSILON for line in summaries):
        console.print(
            f"A total above about {WEAK_EPSILON} is no meaningful guarantee.\n"
            "For a small one, use --method secure --epsilon 3, or many clients:\n"
            "--clients per-row --epsilon 8."
        )


def _table(first: str, *figures: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _results(summaries: Sequence[dict[str, Any]]) -> Table:
    scores = _shown(summaries[0])
    with_delta = any(line["delta"] for line in summaries)
    last = "delta" if with_delta else "updates/s"
    table = _table(
        "method", *(_SCORES[name] for name in scores), "upload", "smaller", "download", "epsilon", last
    )
    for line in summaries:
        delta = "-" if line["delta"] is None else f"{line['delta']:g}"
        table.add_row(
            line["method"],
            *(shown_score(line, name) for name in scores),
            decimal(line["upload_bytes"]),
            f"{line['float32_bytes'] / line['upload_bytes']:,.1f}x",
            decimal(line["download_bytes"]),
            "-" if line["epsilon"] is None else f"{line['epsilon']:,.6g}",
            delta if with_delta else f"{line['updates_per_second']:,.0f}",
        )
    return table


def _print_sites(console: Console, line: dict[str, Any]) -> None:
    name = next(name for name in _shown(line) if name != "accuracy")
    table = _table("site", "training rows", "test rows", "own model", "joint", "tuned", "use")
    for site in sorted(line["sites"], key=lambda site: -site["train_rows"])[:MOST_COMPARED]:
        scores = (shown_score(each, name) for each in (site["own"], site, site["tuned"]))
        table.add_row(site["name"], f"{site['train_rows']:,}", f"{site['test_rows']:,}", *scores, site["use"])
    console.print(f"\n{line['method']}: {_SCORES[name]} on each site's own test rows", table, sep="\n")
    console.print(
        f"On all test rows: {shown_score(line, name)}, and {shown_score(line['pooled'], name)} by pooled "
        "training."
    )


def _print_left_out(console: Console, line: dict[str, Any]) -> None:
    names = _shown(line)
    table = _table("site left out", *map(_SCORES.__getitem__, names))
    for site, scores in line["left_out"].items():
        table.add_row(site, *(shown_score(scores, name) for name in names))
    console.print(f"\n{line['method']}: each site's rows, under a model of the other sites", table, sep="\n")
