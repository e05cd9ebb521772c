"""`hushgrad train`: federated training on one machine, comparing methods."""

from pathlib import Path
from typing import Annotated, Any

import typer

import hushgrad as hg
from hushgrad.cli import table_options as table
from hushgrad.cli.shared_options import Method, in_panel
from hushgrad.cli.stopping import RESUME, if_stopped


@table.with_reading
def train(
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            help="A table (CSV, Parquet, Excel) or a folder of pictures, or one a site. Default: digits."
        ),
    ] = None,
    label: table.Label = None,
    event: table.Event = None,
    event_value: table.EventValue = None,
    entry: table.Entry = None,
    site: table.Site = None,
    person: table.Person = None,
    rows_are_people: table.RowsArePeople = False,
    pictures: table.Pictures = None,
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
        str | None, in_panel("Training", "linear, trees, mlp, lenet, cnn or MODULE:FACTORY.", "NAME")
    ] = None,
    rounds: Annotated[
        int | None, in_panel("Training", "The most rounds. Default: by model and method.", "N")
    ] = None,
    bits: Annotated[
        float | None,
        in_panel("Training", "Bits a value for multilevel (default 0.25), or secure with no epsilon.", "B"),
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
    subgroup: Annotated[
        list[str] | None,
        in_panel("Output", "Report the scores by this column too. May be repeated.", "COL"),
    ] = None,
    leave_one_site_out: Annotated[
        bool,
        in_panel(
            "Output",
            "With no epsilon, score each site by a model of the others.",
            None,
            "--leave-one-site-out",
        ),
    ] = False,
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
    category: table.Category = None,
    number: table.Number = None,
    schema: table.Schema = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Train a model across simulated clients, and compare methods by accuracy, bytes and privacy."""
    # Every option is a keyword of `hg.train`, so a new one needs only its line above.
    options = {name: value for name, value in locals().items() if name not in ("data", "as_json", "reading")}
    from hushgrad.cli.train_watcher import Terminal

    options |= {
        name: table.only(name, options[name]) for name in ("label", "site", "person", "event", "entry")
    }
    options |= {"method": list(map(str, method or ()))}
    options |= {"clients": int(clients) if clients and clients.isdecimal() else clients}
    terminal = Terminal(as_json)
    with if_stopped(RESUME if out else "With --out, a run can be resumed."), terminal.progress.bars:
        run = hg.train(data or None, watcher=terminal, **options, **reading)
    terminal.close(run.summaries, out)
