"""`hushgrad predict`"""

from pathlib import Path
from typing import Annotated

import typer

from hushgrad.cli.console import print_data
from hushgrad.cli.outputs import check_output
from hushgrad.cli.table_options import with_reading
from hushgrad.cli.wording import in_options
from hushgrad.data.options import Reading


@with_reading
def predict(
    saved: Annotated[Path, typer.Argument(metavar="MODEL", help="A model that 'train --out' saved.")],
    data: Annotated[Path, typer.Argument(help="A table of new rows, or IDX images.")],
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
    reading: Reading,
) -> None:
    """Apply a saved model to new rows, and write each row's class, number or risks as CSV."""
    from hushgrad.analyses.prediction.model_file import load_model
    from hushgrad.analyses.prediction.predicting import predict_file
    from hushgrad.base.files import write_atomically

    trained = load_model(saved)
    if out:
        check_output(out, [data, saved])
    table, notes = predict_file(trained, data, reading, keep or (), model)
    if out:
        write_atomically(out, table.encode())
    else:
        print_data(table)
    for note in notes:
        typer.echo(in_options(note), err=True)
