"""`hushgrad plan`"""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushgrad.base.named_values import settings_from
from hushgrad.cli.wording import in_options
from hushgrad.codecs.registry import METHODS

if TYPE_CHECKING:
    from hushgrad.tools.plan import Forecast, Run

_KEY = (
    "Epsilon is a client's total; for secure-dp, which is secure with an epsilon, a person's. "
    "Noise is relative to the signal, when clients agree and fill the clipping norm; real signals are "
    "weaker. For ternary and multilevel it is the loss on Gaussian values, which later rounds make up."
)


def plan(
    model: Annotated[Path | None, typer.Argument(help="Weights, as safetensors or npz.")] = None,
    size: Annotated[int | None, typer.Option(help="The number of values, instead of a model file.")] = None,
    clients: Annotated[int, typer.Option(help="How many clients there are.")] = 10,
    people: Annotated[
        int | None, typer.Option(min=1, max=10**12, help="How many people all the clients hold together.")
    ] = None,
    per_row: Annotated[bool, typer.Option("--per-row", help="Each client holds a single row.")] = False,
    images: Annotated[
        bool, typer.Option("--images", help="The rows are images, so no budget goes on a table's columns.")
    ] = False,
    linear: Annotated[
        bool, typer.Option("--linear", help="A table's linear model, which secure fits in a few rounds.")
    ] = False,
    rounds: Annotated[int | None, typer.Option(help="How many rounds to train.")] = None,
    epsilon: Annotated[
        float, typer.Option("--epsilon", "--budget", help="The run's total, for each person or client.")
    ] = 8.0,
    delta: Annotated[float, typer.Option(help="Lets many small reports cost less than their sum.")] = 0.0,
    cohort: Annotated[int | None, typer.Option(help="The most clients in a round.")] = None,
    bits: Annotated[float | None, typer.Option(help="Bits a value for multilevel and secure.")] = None,
    frozen: Annotated[list[str] | None, typer.Option(help="A name or pattern of untrained tensors.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Forecast each method's bytes, noise and total epsilon. Rounds, cohorts and bits default as in train."""
    arguments = dict(locals())
    from hushgrad.model.checkpoints.tensor_files import read_tensors
    from hushgrad.model.weights.layout import Layout
    from hushgrad.tools.plan import Run, advice, flat_layout, forecast
    from hushgrad.tools.schedule import ScheduleSettings

    if model is not None and size is None:
        layout = Layout.of(read_tensors(model), frozen or ())
    elif model is None and size is not None and not frozen:
        layout = flat_layout(size)
    else:
        raise ValueError("give either a model file (with any --frozen tensors) or --size")
    settings = settings_from(ScheduleSettings, arguments)
    run = Run(
        layout, clients, replace(settings, clients="per-row") if per_row else settings, people, not images
    )
    if linear and not (images or bits):
        from hushgrad.analyses.linear.forecast import sums_of

        run = replace(run, sums=sums_of(layout.size, rounds))
    rows = {name: forecast(run, name) for name in METHODS}
    sentences = list(map(in_options, advice(run)))
    if as_json:
        private = rows["private"]
        setup = {"size": layout.size, "clients": clients, "rounds": private.rounds, "cohort": private.cohort}
        print(json.dumps(setup | {"methods": [asdict(row) for row in rows.values()], "advice": sentences}))
    else:
        _show(run, list(rows.values()), sentences)


def _show(run: "Run", rows: "list[Forecast]", sentences: list[str]) -> None:
    from rich import box
    from rich.filesize import decimal
    from rich.table import Table

    from hushgrad.cli.screen import wrapping_console
    from hushgrad.tools.plan import rough

    table = Table("Method", box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for heading in ("Rounds", "Message, at most", "All uploads", "Round's noise", "Run's noise", "Epsilon"):
        table.add_column(heading, justify="right", no_wrap=heading == "Rounds")
    for row in rows:
        sizes = ["refused" if n is None else decimal(n) for n in (row.message_bytes, row.upload_bytes)]
        noises = ["-" if n is None else rough(n) for n in (row.noise_per_round, row.noise_per_run)]
        privacy = f"{row.epsilon:,.8g}" if row.epsilon else "-" if row.refusal else "no privacy"
        privacy += f", delta {row.delta:g}" if row.delta else ""
        table.add_row(row.method, f"{row.rounds:,}", *sizes, *noises, privacy)
    console = wrapping_console()
    schedule = run.schedule()
    console.print(
        f"Values: {run.layout.size:,}. Clients: {run.clients:,}. Private: {len(schedule.cohort(0)):,} a "
        f"round, reports a client {schedule.rounds_per_client:,}, epsilon a report {schedule.epsilon:.4g}."
    )
    console.print(table)
    refusals = [
        in_options(f"{row.method}: {row.refusal}.") for row in rows if row.refusal and row.method != "private"
    ]
    console.print(*refusals, _KEY, *sentences, sep="\n\n")
