"""`hushgrad round`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushgrad.cli.files.bars import progress_bars
from hushgrad.cli.outputs import check_output
from hushgrad.cli.shared_options import Method, Output, method_name

if TYPE_CHECKING:
    from hushgrad.protocol.round import Round


def round(
    model: Annotated[Path, typer.Argument(help="The model: safetensors, npz, or a checkpoint's folder.")],
    method: Annotated[Method, typer.Option(help="How updates travel.", show_default=False)],
    output: Output,
    bits: Annotated[float | None, typer.Option(help="multilevel, secure: the most bits a value.")] = None,
    epsilon: Annotated[
        float | None, typer.Option(help="private, sqsgd: each report's epsilon. secure: the whole run's.")
    ] = None,
    delta: Annotated[float | None, typer.Option(help="secure: the whole run's delta. Default: 1e-6.")] = None,
    rounds: Annotated[int | None, typer.Option(help="secure: how many rounds share the epsilon.")] = None,
    clip: Annotated[float | None, typer.Option(help="With an epsilon: the largest norm of a change.")] = None,
    sampling: Annotated[float | None, typer.Option(help="secure: the share of people in a round.")] = None,
    levels: Annotated[int | None, typer.Option(help="sqsgd: the number of levels.")] = None,
    coordinates: Annotated[int | None, typer.Option(help="sqsgd: how many values are sampled.")] = None,
    group: Annotated[Path | None, typer.Option(help="secure: the group's file.")] = None,
    frozen: Annotated[list[str] | None, typer.Option(help="A tensor or pattern that never travels.")] = None,
    exact: Annotated[list[str] | None, typer.Option(help="A tensor or pattern to send uncompressed.")] = None,
    tied: Annotated[list[str] | None, typer.Option(metavar="COPY=SOURCE", help="Send these once.")] = None,
    after: Annotated[Path | None, typer.Option(help="Continue the run of this round or mean.")] = None,
    give_up: Annotated[Path | None, typer.Option(help="Continue after this round, unmerged.")] = None,
    new_run: Annotated[bool, typer.Option("--new-run", help="Make sites drop their residuals.")] = False,
    piece_values: Annotated[int | None, typer.Option(help="Work in pieces of so many values.")] = None,
) -> None:
    """Open a round: write the public file that every site needs."""
    from hushgrad.base.files import write_atomically
    from hushgrad.codecs.registry import codec_named
    from hushgrad.tools.exchange.new_round import open_round
    from hushgrad.transport.group import Group

    check_output(output, [model, group])
    privacy = {"epsilon": epsilon, "delta": delta, "rounds": rounds, "clip": clip, "sampling": sampling}
    settings = {"bits": bits, "levels": levels, "coordinates": coordinates, **privacy}
    codec = codec_named(
        method_name(method, private=epsilon is not None),
        **{name: value for name, value in settings.items() if value is not None},
    )
    if not all("=" in pair for pair in tied or ()):
        raise ValueError("--tied takes two tensors' names, as COPY=SOURCE")
    with progress_bars() as progress:
        round_ = open_round(
            model,
            codec,
            progress,
            frozen=frozen or (),
            exact=exact or (),
            tied=dict(pair.split("=", 1) for pair in tied or ()),
            group=Group.load(group) if group else None,
            piece_values=piece_values,
            after=after,
            give_up=give_up,
            new_run=new_run,
        )
    write_atomically(output, bytes(round_))
    pieces = f" in {len(round_.pieces):,} pieces" if round_.pieces else ""
    print(f"Wrote {output}: {codec} on {round_.layout.size:,} values{pieces}")
    print(_place_in_run(round_))


def _place_in_run(round_: "Round") -> str:
    if round_.number:
        return f"It continues the run {round_.run.id!r}, as round {round_.number + 1:,}."
    if not round_.run.standalone:
        return f"It starts the run {round_.run.id!r}."
    return (
        f"It starts the run {round_.run.id!r}, since no merge wrote this model. "
        "A series of such rounds counts as one run, unless --new-run ends it."
    )
