"""`hushgrad plan`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from hushgrad.tools.plan import Forecast, Run

_KEY = (
    "Noise is relative to the signal, when clients agree and fill the clipping norm; real signals are "
    "weaker. For ternary and multilevel it is the loss on Gaussian values, which later rounds make up."
)


def plan(
    model: Annotated[Path | None, typer.Argument(help="Weights, as safetensors or npz.")] = None,
    size: Annotated[int | None, typer.Option(help="The number of values, instead of a model file.")] = None,
    clients: Annotated[int, typer.Option(help="How many clients there are.")] = 10,
    rounds: Annotated[int, typer.Option(help="How many rounds to train.")] = 100,
    epsilon: Annotated[
        float, typer.Option("--epsilon", "--budget", help="Each client's total for the whole run.")
    ] = 8.0,
    delta: Annotated[float, typer.Option(help="Lets many small reports cost less than their sum.")] = 0.0,
    cohort: Annotated[int | None, typer.Option(help="Clients in each round.", show_default="all")] = None,
    bits: Annotated[float, typer.Option(help="Bits a value for multilevel.")] = 1.0,
    frozen: Annotated[list[str] | None, typer.Option(help="A name or pattern of untrained tensors.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Forecast each method's bytes, noise and total epsilon, before any training."""
    from hushgrad.model.layout import Layout
    from hushgrad.model.tensor_files import read_tensors
    from hushgrad.tools.plan import Run, advice, flat_layout, forecasts

    if model is not None and size is None:
        layout = Layout.of(read_tensors(model), frozen or ())
    elif model is None and size is not None and not frozen:
        layout = flat_layout(size)
    else:
        raise ValueError("give either a model file (with any --frozen tensors) or --size")
    run = Run(layout, clients, rounds, clients if cohort is None else cohort, epsilon, delta, bits)
    rows, sentences = forecasts(run), advice(run)
    if as_json:
        setup = {"size": layout.size, "clients": clients, "rounds": rounds, "cohort": run.cohort}
        print(json.dumps(setup | {"methods": [asdict(row) for row in rows], "advice": sentences}))
    else:
        _show(run, rows, sentences)


def _show(run: "Run", rows: "list[Forecast]", sentences: list[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.filesize import decimal
    from rich.table import Column, Table

    from hushgrad.tools.plan import rough

    headings = ["Message, at most", "All uploads", "Noise in a round", "Noise over the run", "Total epsilon"]
    table = Table("Method", *(Column(heading, justify="right") for heading in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        if row.message_bytes is None or row.upload_bytes is None:
            table.add_row(row.method, "refused")
            continue
        noises = [
            "-" if noise is None else rough(noise) for noise in (row.noise_per_round, row.noise_per_run)
        ]
        privacy = "no privacy" if row.epsilon is None else f"{row.epsilon:,.8g}"
        table.add_row(row.method, decimal(row.message_bytes), decimal(row.upload_bytes), *noises, privacy)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(
        f"Values: {run.layout.size:,}. Clients: {run.clients:,} ({run.cohort:,} a round). "
        f"Rounds: {run.rounds:,}. Private reports a client: {run.reports_per_client:,}, "
        f"at epsilon {run.report_epsilon:.4g} each."
    )
    console.print(table)
    refusals = [f"{row.method}: {row.refusal}." for row in rows if row.refusal and row.method != "private"]
    console.print(*refusals, _KEY, *sentences, sep="\n\n")
