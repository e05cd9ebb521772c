"""What the `study` commands show: progress on standard error, and the rest on standard output."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.cells import cell_len
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from hushgrad.analyses.analysis import LocalResults
from hushgrad.cli.console import plain_console
from hushgrad.cli.wording import in_options
from hushgrad.data.fit.listing import side_by_side
from hushgrad.report.page import REPORT
from hushgrad.report.protection import disclosures, guarantee, readers
from hushgrad.study.checking import Checked, forecasts
from hushgrad.study.results import Results
from hushgrad.study.study import Study

_LINES_IN_A_LOG = 10
_WIDEST = 36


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
def progress(
    study: Study, sites: int, if_stopped: str = "Repeat the command to resume."
) -> Iterator[_Progress]:
    display = _Progress()
    budget = "NO epsilon" if study.epsilon is None else f"epsilon {study.epsilon:g}"
    display.tell(f"Study {study.digest[:16]}: {sites} sites, {budget}.")
    try:
        with display.bar:
            yield display
    except KeyboardInterrupt:
        typer.echo(f"Stopped. {if_stopped}", err=True)
        raise typer.Exit(130) from None


def print_lines(lines: Iterable[str]) -> None:
    plain_console(stderr=False).print(*map(in_options, lines), sep="\n")


def describe_study(study: Study) -> list[str]:
    agreement = study.agreement
    parties = [f"{fingerprint}  {role}" for role, fingerprint in study.roles()]
    parties += [f"A sum holds at least {study.group.quorum} sites."] * bool(study.keepers)
    unnamed = [
        f"The file names none, so it can only be simulated. What follows is for {len(study.sites)} sites."
    ]
    return [
        f"Study {study.lines.title!r}, digest {study.digest}",
        *_part("Analyses:", [f"{each.name}: {each.purpose()}" for each in agreement.analyses]),
        *_part(
            "Parties. Compare these fingerprints, and the digest, by a route that you trust:",
            parties if study.names_parties else unnamed,
        ),
        *_part("Privacy:", guarantee(agreement)),
        *_part("What would leave a site:", disclosures(agreement)),
        *_part("Who could read it:", [f"{who}: {what}" for who, what in readers(agreement)]),
    ]


def describe_fit(study: Study, checked: Checked) -> list[str]:
    """Each column, with a mark if it does not fit, and then who is left out."""
    blamed, rows = {each.column for each in checked.fit.misfits}, checked.rows
    cells = [
        ("!" if name in blamed else "", repr(name)[1:-1], expected, found)
        for name, expected, found in side_by_side(checked.fit, study.schema)
    ]
    cells.insert(0, ("", "Column", "The study expects", "The table has"))
    widths = [min(max(cell_len(line[at]) for line in cells), _WIDEST) for at in (1, 2)]
    columns = [
        f"{mark:1} {_padded(name, widths[0])}  {_padded(expected, widths[1])}  {found}"
        for mark, name, expected, found in cells
    ]
    size = "" if rows is None else f": {len(rows):,} rows of {len(rows.people):,} people"
    verdict = "does not fit" if checked.refusal else "fits"
    notes = [note for note in checked.notes if not note.startswith(("Missing numbers", "Site map"))]
    return [
        *("", f"The table {verdict}{size}. These figures stay here.", *columns),
        *_part("How it was read, and who is left out:", notes),
    ]


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def describe_forecast(study: Study, people: int | None) -> list[str]:
    if study.epsilon is None:
        return []
    if people is None:
        return ["", "Give a table or `people` for a forecast of the noise."] * bool(forecasts(study, 1000))
    return _part(
        f"What the noise will do with {people:,} people in all (`people` sets that):",
        forecasts(study, people),
    )


def _part(heading: str, lines: Sequence[str]) -> list[str]:
    return ["", heading, *(f"  {line}" for line in lines)] * bool(lines)


def print_results(results: Results, local: LocalResults | None, out: Path, as_json: bool) -> None:
    local = local or LocalResults()
    for warning in local.warnings:
        typer.echo(f"Warning: {in_options(warning)}", err=True)
    if as_json:
        print(json.dumps(results.figures() | dict(local.figures)))
    else:
        print_lines(
            [*results.summary(), f"{', '.join(results.files)} and {REPORT} are in {out}", *local.advice]
        )
