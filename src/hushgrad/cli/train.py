"""`hushgrad train`: federated training on one machine, comparing methods."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushgrad.cli import table_options as table
from hushgrad.cli.options import Method
from hushgrad.cli.settings import settings_from
from hushgrad.cli.wording import in_options, option
from hushgrad.data.options import Reading, Roles

if TYPE_CHECKING:
    from hushgrad.training.task import Task


def _option(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


@table.with_reading
def train(
    data: Annotated[
        Path | None,
        typer.Argument(help="A table (CSV, Parquet, Excel) or a folder of IDX images. Default: digits."),
    ] = None,
    label: table.Label = None,
    site: table.Site = None,
    clients: Annotated[
        str | None, _option("Clients", "How many share the rows (default 10), or one for each.", "N|per-row")
    ] = None,
    dirichlet: Annotated[
        float | None, _option("Clients", "Share the classes unevenly: smaller is more uneven.", "ALPHA")
    ] = None,
    cohort: Annotated[
        int | None, _option("Clients", "The most clients that take part in a round.", "N")
    ] = None,
    method: Annotated[list[Method] | None, _option("Training", "Repeat it to compare methods.")] = None,
    model: Annotated[str | None, _option("Training", "linear, mlp, lenet or MODULE:FACTORY.", "NAME")] = None,
    rounds: Annotated[int | None, _option("Training", "Usually 100.", "N")] = None,
    bits: Annotated[
        float | None, _option("Training", "multilevel's bits a value (default 0.25).", "B")
    ] = None,
    compress_download: Annotated[
        bool, _option("Training", "Compress the model on its way down too.", None, "--compress-download")
    ] = False,
    local_steps: Annotated[int | None, _option("Training", "A client's SGD steps in a round.", "N")] = None,
    step_scale: Annotated[float, _option("Training", "Multiply the chosen step size by this.", "X")] = 1.0,
    seed: Annotated[
        int, _option("Training", "Fixes the split, the start and the batches, never the privacy draws.", "S")
    ] = 0,
    epsilon: Annotated[
        float | None, _option("Privacy", "Each client's total for the whole run.", "E")
    ] = None,
    epsilon_per_round: Annotated[float | None, _option("Privacy", "The cost of each report.", "E")] = None,
    delta: Annotated[float, _option("Privacy", "Lets many reports compose to a smaller total.", "D")] = 0.0,
    mask: Annotated[
        str | None, _option("Privacy", "What hides a message: keystream (default) or orthogonal.", "NAME")
    ] = None,
    out: Annotated[
        Path | None,
        _option("Output", "Keep models, a report and checkpoints here. Repeat a run to resume.", "DIR"),
    ] = None,
    as_json: Annotated[
        bool, _option("Output", "Print one JSON object for each method.", None, "--json")
    ] = False,
    drop: table.Drop = None,
    categories: table.Category = None,
    numbers: table.Number = None,
    schema: table.Schema = None,
    *,
    reading: Reading,
) -> None:
    """Train a model across simulated clients, and compare methods by accuracy, bytes and privacy."""
    arguments = dict(locals())
    from hushgrad.training.settings import Settings
    from hushgrad.transport.masks import checked_mask

    arguments |= {"label": table.only("label", label), "site": table.only("site", site)}
    arguments |= {"methods": list(map(str, method or ())), "clients": _clients(clients, arguments["site"])}
    arguments |= {"mask": checked_mask("keystream" if mask is None else mask), "demo": data is None}
    settings = settings_from(Settings, arguments).completed()
    from hushgrad.data.dataset import load_dataset
    from hushgrad.training.task import Task

    dataset = load_dataset(
        data, settings_from(Roles, arguments), reading, seed=seed, private=settings.private
    )
    if not method and (left_out := ", ".join(settings.unmaskable)):
        typer.echo(f"--mask {mask} needs integers, so {left_out} is left out.", err=True)
    _run(Task.of(replace(dataset, notes=tuple(map(in_options, dataset.notes))), settings), out, as_json)


def _clients(clients: str | None, site: str | None) -> int | str | None:
    if site is not None and clients is not None:
        raise ValueError("give --clients or --site, not both")
    if clients is None or clients == "per-row":
        return clients if site is None else "per-site"
    if not clients.isdecimal():
        raise ValueError(f"--clients takes a whole number or per-row, not {clients!r}")
    return int(clients)


def _run(task: "Task", out: Path | None, as_json: bool) -> None:
    from hushgrad.cli.train_display import ProgressBars, plain_console, print_table
    from hushgrad.training.experiment import Experiment

    experiment, summaries = Experiment(task, out, option), []
    progress, console = ProgressBars(), plain_console(stderr=as_json)
    try:
        with experiment.claimed():
            console.print(*task.data.notes, sep="\n")
            with progress.bars:
                for summary in experiment.run(progress):
                    summaries.append(summary)
                    if as_json:
                        print(json.dumps(summary), flush=True)
    except KeyboardInterrupt:
        advice = "Repeat the command to resume." if out else "With --out, a run can be resumed."
        typer.echo(f"Stopped. {advice}", err=True)
        raise typer.Exit(130) from None
    if not as_json:
        print_table(summaries)
    if out:
        console.print(f"The models and report.html are in {out}")
