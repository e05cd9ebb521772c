"""`hushgrad train`: federated training on one machine, comparing methods."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushgrad.base.named_values import settings_from
from hushgrad.cli import table_options as table
from hushgrad.cli.shared_options import Method, in_panel
from hushgrad.cli.wording import in_options, option
from hushgrad.data.options import Reading, Roles

if TYPE_CHECKING:
    from hushgrad.simulation.experiment import Experiment


@table.with_reading
def train(
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            help="A table (CSV, Parquet, Excel), one a site, or a folder of IDX images. Default: digits."
        ),
    ] = None,
    label: table.Label = None,
    event: table.Event = None,
    event_value: table.EventValue = None,
    entry: table.Entry = None,
    site: table.Site = None,
    person: table.Person = None,
    rows_are_people: table.RowsArePeople = False,
    clients: Annotated[
        str | None, in_panel("Clients", "How many share the rows (default 10), or one for each.", "N|per-row")
    ] = None,
    dirichlet: Annotated[
        float | None, in_panel("Clients", "Share the classes unevenly: smaller is more uneven.", "ALPHA")
    ] = None,
    cohort: Annotated[
        int | None, in_panel("Clients", "The most clients that take part in a round.", "N")
    ] = None,
    method: Annotated[list[Method] | None, in_panel("Training", "Repeat it to compare methods.")] = None,
    model: Annotated[
        str | None, in_panel("Training", "linear, mlp, lenet, cnn or MODULE:FACTORY.", "NAME")
    ] = None,
    rounds: Annotated[int | None, in_panel("Training", "Usually 100.", "N")] = None,
    bits: Annotated[
        float | None, in_panel("Training", "Bits a value for multilevel and secure (default 0.25).", "B")
    ] = None,
    compress_download: Annotated[
        bool, in_panel("Training", "Compress the model on its way down too.", None, "--compress-download")
    ] = False,
    local_steps: Annotated[int | None, in_panel("Training", "A client's SGD steps in a round.", "N")] = None,
    step_scale: Annotated[float, in_panel("Training", "Multiply the chosen step size by this.", "X")] = 1.0,
    seed: Annotated[
        int, in_panel("Training", "Fixes the split, the start and the batches, never the privacy draws.", "S")
    ] = 0,
    epsilon: Annotated[
        float | None,
        in_panel("Privacy", "The run's total: for each person under secure, else each client.", "E"),
    ] = None,
    epsilon_per_round: Annotated[float | None, in_panel("Privacy", "The cost of each report.", "E")] = None,
    delta: Annotated[
        float | None, in_panel("Privacy", "The delta that goes with epsilon: 1e-6 under secure, else 0.", "D")
    ] = None,
    public: Annotated[
        Path | None,
        in_panel("Privacy", "A table that is not private, to take scales and categories from.", "FILE"),
    ] = None,
    mask: Annotated[
        str | None, in_panel("Privacy", "What hides a message: keystream (default) or orthogonal.", "NAME")
    ] = None,
    times: Annotated[
        list[float] | None,
        in_panel("Output", "With --event, a time by which to give risks. May be repeated.", "T"),
    ] = None,
    out: Annotated[
        Path | None,
        in_panel("Output", "Keep models, a report and checkpoints here. Repeat a run to resume.", "DIR"),
    ] = None,
    as_json: Annotated[
        bool, in_panel("Output", "Print one JSON object for each method.", None, "--json")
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
    from hushgrad.simulation.settings import Settings
    from hushgrad.transport.masks import checked_mask

    paths = data or []
    arguments |= {
        name: table.only(name, arguments[name]) for name in ("label", "site", "person", "event", "entry")
    }
    arguments |= {
        "methods": list(map(str, method or ())),
        "clients": _clients(clients, arguments["site"], paths),
    }
    arguments |= {"mask": checked_mask("keystream" if mask is None else mask), "demo": not paths}
    settings = settings_from(Settings, arguments)
    if delta == 0 and "secure-dp" in settings.completed().methods:
        raise ValueError(
            "secure adds Gaussian noise, which needs a --delta above 0; --method private needs none"
        )
    from hushgrad.simulation.experiment import Experiment
    from hushgrad.simulation.inputs import Source

    source = Source(paths, settings_from(Roles, arguments), reading, public)
    experiment = Experiment(source, settings, out, option, in_options)
    if not method and settings.unmaskable:
        typer.echo(f"--mask {mask} needs integers, so plain is left out.", err=True)
    _run(experiment, out, as_json)


def _clients(clients: str | None, site: str | None, paths: list[Path]) -> int | str | None:
    if len(paths) > 1:
        if site is not None or clients is not None:
            raise ValueError("with several files each is a site, so --clients and --site do not apply")
        return "per-site"
    if site is not None and clients is not None:
        raise ValueError("give --clients or --site, not both")
    if clients is None or clients == "per-row":
        return clients if site is None else "per-site"
    if not clients.isdecimal():
        raise ValueError(f"--clients takes a whole number or per-row, not {clients!r}")
    return int(clients)


def _run(experiment: "Experiment", out: Path | None, as_json: bool) -> None:
    from hushgrad.cli.console import plain_console
    from hushgrad.cli.train_display import ProgressBars, print_tables

    summaries, progress, console = [], ProgressBars(), plain_console(stderr=as_json)
    try:
        with experiment.claimed():
            console.print(*experiment.notes, *map(in_options, experiment.inputs.private_notes), sep="\n")
            for warning in experiment.warnings():
                typer.echo(in_options(warning), err=True)
            with progress.bars:
                for summary in experiment.run(progress):
                    summaries.append(summary)
                    for warning in summary["warnings"]:
                        typer.echo(f"Warning: {warning}", err=True)
                    if as_json:
                        print(json.dumps(summary), flush=True)
    except KeyboardInterrupt:
        advice = "Repeat the command to resume." if out else "With --out, a run can be resumed."
        typer.echo(f"Stopped. {advice}", err=True)
        raise typer.Exit(130) from None
    if not as_json:
        print_tables(summaries)
    if out:
        console.print(f"The models and report.html are in {out}")
