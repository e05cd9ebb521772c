"""What the `study` commands show: progress on standard error, and the rest on standard output."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from hushgrad.analyses.metrics.results import Comparison, Result
from hushgrad.cli.console import plain_console
from hushgrad.cli.wording import in_options
from hushgrad.data.reading import SiteRows
from hushgrad.data.schema.schema import Description
from hushgrad.report.wording import SCORE_NAMES, guarantee, readers, task_in_words
from hushgrad.study.folders import LOCAL_REPORT, MODEL, REPORT
from hushgrad.study.study_file import Study

_SCORES_OF = {"classes": ("auc", "accuracy"), "number": ("r2",), "time": ("concordance",)}
_LINES_IN_A_LOG = 10


class _Progress:
    """A bar. Away from a terminal, such as in a log, a line for each tenth of the study."""

    def __init__(self) -> None:
        self._console, self._tenth, self._told = plain_console(stderr=True), 0, ""
        self.bar = Progress(
            *(TextColumn("step"), BarColumn(), MofNCompleteColumn()),
            console=self._console,
            disable=not self._console.is_terminal,
            redirect_stdout=False,
            transient=True,
        )
        self._task = self.bar.add_task("", total=None)

    def advance(self, done: int, total: int) -> None:
        self.bar.update(self._task, completed=done, total=total or None)
        if self.bar.disable and total and (tenth := _LINES_IN_A_LOG * done // total) > self._tenth:
            self._tenth = tenth
            self.tell(f"Step {done} of {total}.")

    def tell(self, text: str) -> None:
        if text != self._told:
            self._console.print(in_options(text))
        self._told = text


@contextmanager
def progress(study: Study) -> Iterator[_Progress]:
    display = _Progress()
    budget = "NO epsilon" if study.epsilon is None else f"epsilon {study.epsilon:g}"
    display.tell(f"Study {study.digest[:16]}: {len(study.sites)} sites, {budget}.")
    try:
        with display.bar:
            yield display
    except KeyboardInterrupt:
        typer.echo("Stopped. Repeat the command to resume.", err=True)
        raise typer.Exit(130) from None


def print_lines(lines: Iterable[str]) -> None:
    plain_console(stderr=False).print(*map(in_options, lines), sep="\n")


def describe_study(study: Study) -> list[str]:
    description, privacy = study.description, study.lines.privacy
    quorum = [f"  A sum holds at least {study.group.quorum} sites."] if study.keepers else []
    return [
        f"Study {study.lines.title!r}, digest {study.digest}",
        f"{task_in_words(description)} The model is {study.lines.model}.",
        "\nParties. Compare these fingerprints, and the digest, by a route that you trust:",
        *(f"  {fingerprint}  {role}" for role, fingerprint in study.roles()),
        *quorum,
        "\nPrivacy:",
        *(f"  {line}" for line in guarantee(study.epsilon, privacy.delta, description)),
        "\nWhat would leave a site:",
        *(f"  {line}" for line in study.agreement.disclosures()),
        "\nWho could read it:",
        *(f"  {who}: {what}" for who, what in readers(study.epsilon, len(study.sites), bool(study.keepers))),
    ]


def describe_fit(description: Description, rows: SiteRows) -> list[str]:
    lines = [f"\nThe table fits: {len(rows):,} rows of {len(rows.people):,} people. These figures stay here."]
    if description.classes:
        counts = zip(
            description.classes, np.bincount(rows.classes, minlength=len(description.classes)), strict=True
        )
        shown = ", ".join(f"{count:,} {name!r}" for name, count in counts)
        lines.append(f"  {description.event or description.label!r}: {shown}")
    if description.task != "classes":
        lines.append(f"  {description.label!r}: {_numbers(rows.amounts)}")
    for name, feature in description.columns.items():
        if feature.kind == "number":
            lines.append(f"  {name!r}: {_numbers(rows.numbers[name])}")
        else:
            cells = rows.categories[name]
            filled = cells.filter(cells != "")
            lines.append(f"  {name!r}: {filled.n_unique():,} categories{_gaps(len(cells) - len(filled))}")
    return lines + [f"  {note}" for note in rows.notes if not note.startswith("Missing numbers")]


def _numbers(values: np.typing.NDArray[np.float64]) -> str:
    present = values[~np.isnan(values)]
    spread = f"numbers from {present.min():g} to {present.max():g}" if len(present) else "no numbers"
    return spread + _gaps(len(values) - len(present))


def _gaps(count: int) -> str:
    return f", {count:,} missing" if count else ""


def print_result(study: Study, result: Result, local: Comparison | None, out: Path, as_json: bool) -> None:
    estimates = result.scorecard.scores if result.scorecard else {}
    names = _SCORES_OF[study.description.task]
    if as_json:
        found = {name: estimates.get(name) for name in names}
        summary = {"digest": result.digest, "epsilon": result.epsilon, "delta": result.delta}
        summary |= {name: each.value if each else None for name, each in found.items()}
        intervals = {name: each and [each.low, each.high] for name, each in found.items()}
        more = {"intervals": intervals, "sites": result.clients, "rounds": result.rounds}
        print(json.dumps(summary | more | ({"local": msgspec.to_builtins(local)} if local else {})))
        return
    lines = [
        f"{SCORE_NAMES[name]} {each.value:.3f} (95% interval {each.low:.3f} to {each.high:.3f})"
        for name, each in estimates.items()
    ] or ["The test people are too few to give a score through the noise."]
    spent = (
        "No epsilon." if result.epsilon is None else f"Epsilon {result.epsilon:g}, delta {result.delta:g}."
    )
    lines += [spent, f"{MODEL} and {REPORT} are in {out}"]
    if local:
        lines.append(f"{LOCAL_REPORT}, own.safetensors and tuned.safetensors are for this site alone.")
    print_lines(lines)
