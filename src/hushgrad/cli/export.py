"""`hushgrad export`"""

from pathlib import Path
from typing import Annotated, Any

import typer

import hushgrad as hg
from hushgrad.cli.outputs import check_output
from hushgrad.cli.shared_options import Output
from hushgrad.cli.table_options import with_reading
from hushgrad.cli.wording import in_options


@with_reading
def export(
    saved: Annotated[Path, typer.Argument(metavar="MODEL", help="A model that 'train' or a study saved.")],
    output: Output,
    data: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A table that holds the model's categories. May be repeated."),
    ] = None,
    allow_unnamed: Annotated[
        bool, typer.Option("--allow-unnamed", help="Read the categories that no table holds as new ones.")
    ] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write a model of a table as ONNX, with its preprocessing inside."""
    model = hg.load_model(saved)
    check_output(output, [saved, *(data or ())])
    for note in model.export(output, data=data, allow_unnamed=allow_unnamed, **reading):
        typer.echo(in_options(note), err=True)
    print(f"Wrote {output}")
