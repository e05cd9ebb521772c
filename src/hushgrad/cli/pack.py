"""`hushgrad pack`"""

from pathlib import Path
from typing import Annotated

import typer

from hushgrad.cli.options import Channel, Method, Output
from hushgrad.cli.outputs import check_output


def pack(
    update: Annotated[Path, typer.Argument(help="An update, or with --base the trained weights.")],
    round_file: Annotated[Path, typer.Option("--round", help="The round to answer.", show_default=False)],
    output: Output,
    to: Annotated[Path | None, typer.Option(help="The receiver's public key, NAME.pub.")] = None,
    base: Annotated[Path | None, typer.Option(help="The weights that training started from.")] = None,
    state: Annotated[
        Path | None, typer.Option(help="The folder for this sender's ledger and residual. Default: per user.")
    ] = None,
    method: Annotated[Method | None, typer.Option(help="Refuse a round of any other method.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="Refuse a round that is less private.")] = None,
    budget: Annotated[
        float | None, typer.Option(help="The total epsilon over all rounds. Default: one report's.")
    ] = None,
    delta: Annotated[float, typer.Option(help="Above 0, more reports fit the budget.")] = 0.0,
    mask: Annotated[str, typer.Option(help="keystream or orthogonal.")] = "keystream",
    rule_channel: Channel = None,
    identity: Annotated[Path | None, typer.Option(help="Sign with this secret key, NAME.key.")] = None,
    resend: Annotated[bool, typer.Option("--resend", help="Write the round's message again, free.")] = False,
    forget_residual: Annotated[
        bool, typer.Option("--forget-residual", help="Drop another model's residual. The ledger stays.")
    ] = False,
) -> None:
    """Encode, mask and seal an update."""
    import hushgrad as hg
    from hushgrad.base.files import atomic_file
    from hushgrad.model.tensor_files import read_tensors
    from hushgrad.protocol.round import read_round
    from hushgrad.protocol.terms import Terms
    from hushgrad.transport.masks import checked_mask

    check_output(output, [update, round_file, to, base, identity])
    round_ = read_round(round_file)
    # One folder per user, wherever the command runs: a change of directory must not start a new ledger.
    folder = state or Path(typer.get_app_dir("hushgrad")) / "sender"
    sender = Terms(
        state=folder,
        to=to,
        identity=identity,
        rule_channel=rule_channel,
        mask=checked_mask(mask),
        method=method,
        epsilon=epsilon,
        budget=budget,
        delta=delta,
    ).sender_for(round_.codec)
    if sender.spent and not round_.codec.private and method is None:
        raise ValueError(
            f"the sender in {folder} has sent private reports, and this round gives no privacy; "
            f"to answer it all the same, pass --method {round_.codec.name}"
        )
    if not resend and sender.has_answered(round_):
        raise ValueError(
            f"the sender in {folder} has answered this round; --resend writes that message again, "
            "and another sender needs its own --state"
        )
    # Opening the output first means that a bad path costs no budget.
    with atomic_file(output) as file:
        if resend:
            message = sender.resend(round_)
        else:
            tensors = read_tensors(update)
            tensors = hg.subtract(tensors, read_tensors(base)) if base else tensors
            if forget_residual:
                sender.forget_residual()
            message = sender.send(tensors, round_)
        file.write(message)
    privacy = f"epsilon spent so far: {sender.spent:g}" if sender.spent else "not private from the receiver"
    print(f"Wrote {output}: {len(message):,} bytes, {round_.codec}; {privacy}; state in {folder}")
