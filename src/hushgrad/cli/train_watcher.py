"""When `train` prints what, and to which stream."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from hushgrad.cli.screen import plain_console
from hushgrad.cli.train_display import ProgressBars, print_tables
from hushgrad.cli.wording import in_options
from hushgrad.simulation.experiment import Experiment, Watcher
from hushgrad.simulation.simulation import Simulation


class Terminal(Watcher):
    """With `as_json`, standard output gets a line of JSON for each method, and nothing else."""

    def __init__(self, as_json: bool) -> None:
        self.progress, self._console, self._as_json = ProgressBars(), plain_console(stderr=as_json), as_json

    def reword(self, text: str) -> str:
        return in_options(text)

    def starting(self, experiment: Experiment) -> None:
        self._console.print(*experiment.notes, *map(in_options, experiment.inputs.private_notes), sep="\n")

    def warn(self, text: str) -> None:
        typer.echo(in_options(text), err=True)

    def step(self, simulation: Simulation) -> None:
        self.progress(simulation)

    def finished(self, summary: dict[str, Any]) -> None:
        if self._as_json:
            print(json.dumps(summary), flush=True)

    def close(self, summaries: Sequence[dict[str, Any]], out: Path | None) -> None:
        if not self._as_json:
            print_tables(summaries)
        if out:
            self._console.print(f"The models and report.html are in {out}")
