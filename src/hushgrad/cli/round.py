"""`hushgrad round`"""

from pathlib import Path
from typing import Annotated

import typer

from hushgrad.cli.options import Method, Output
from hushgrad.cli.outputs import check_output


def round(
    model: Annotated[Path, typer.Argument(help="The model's weights, as safetensors or npz.")],
    method: Annotated[Method, typer.Option(show_default=False)],
    output: Output,
    bits: Annotated[float | None, typer.Option(help="multilevel: the most bits a value.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="private, sqsgd: each report's epsilon.")] = None,
    clip: Annotated[float | None, typer.Option(help="private, sqsgd: the largest norm of an update.")] = None,
    levels: Annotated[int | None, typer.Option(help="sqsgd: the number of levels.")] = None,
    coordinates: Annotated[int | None, typer.Option(help="sqsgd: how many values are sampled.")] = None,
    frozen: Annotated[list[str] | None, typer.Option(help="A tensor or pattern that never travels.")] = None,
    exact: Annotated[list[str] | None, typer.Option(help="A tensor or pattern to send uncompressed.")] = None,
    tied: Annotated[list[str] | None, typer.Option(metavar="COPY=SOURCE", help="Send these once.")] = None,
) -> None:
    """Open a round: write the public file that every sender needs."""
    from hushgrad.base.files import write_atomically
    from hushgrad.codecs.registry import codec_named
    from hushgrad.model.tensor_files import read_tensors
    from hushgrad.protocol.round import Round

    check_output(output, [model])
    settings = {"bits": bits, "epsilon": epsilon, "clip": clip, "levels": levels, "coordinates": coordinates}
    codec = codec_named(
        method.value, **{name: value for name, value in settings.items() if value is not None}
    )
    if not all("=" in pair for pair in tied or ()):
        raise ValueError("--tied takes two tensors' names, as COPY=SOURCE")
    ties = dict(pair.split("=", 1) for pair in tied or ())
    round_ = Round.open(codec, read_tensors(model), frozen=frozen or (), exact=exact or (), tied=ties)
    write_atomically(output, bytes(round_))
    print(f"Wrote {output}: {codec} on {round_.layout.size:,} values")
