"""`hushgrad predict`"""

from pathlib import Path
from typing import Annotated, Any

import typer

import hushgrad as hg
from hushgrad.base.files import write_atomically
from hushgrad.cli.console import print_data
from hushgrad.cli.outputs import check_output
from hushgrad.cli.table_options import with_reading
from hushgrad.cli.wording import in_options


@with_reading
def predict(
    saved: Annotated[Path, typer.Argument(metavar="MODEL", help="A model that 'train' or a study saved.")],
    data: Annotated[Path, typer.Argument(help="A table of new rows, or a picture or a folder of them.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The CSV file to write, instead of standard output.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Copy this column to the output. May be repeated.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="MODULE:FACTORY", help="Your own model's code, as given to 'train'.")
    ] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Apply a saved model to new rows, and write each row's class, number or risks as CSV."""
    trained = hg.load_model(saved, model=model)
    if out:
        check_output(out, [data, saved])
    found = trained.apply(data, keep=keep or (), **reading)
    if out:
        write_atomically(out, found.to_csv().encode())
    else:
        print_data(found.to_csv())
    for note in found.notes:
        typer.echo(in_options(note), err=True)
