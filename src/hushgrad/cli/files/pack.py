"""`hushgrad pack`"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushgrad.cli.files.bars import progress_bars
from hushgrad.cli.outputs import check_output
from hushgrad.cli.shared_options import Channel, IsUpdate, Method, Output, State, method_name

if TYPE_CHECKING:
    from hushgrad.protocol.sender import Sender
    from hushgrad.protocol.sender_terms import Terms


def pack(
    update: Annotated[Path, typer.Argument(help="An update, or with --base the trained weights.")],
    round_file: Annotated[Path, typer.Option("--round", help="The round to answer.", show_default=False)],
    output: Output,
    to: Annotated[Path | None, typer.Option(help="The coordinator's public key, NAME.pub.")] = None,
    base: Annotated[Path | None, typer.Option(help="The weights that training started from.")] = None,
    is_update: IsUpdate = False,
    per_person: Annotated[
        bool, typer.Option("--per-person", help="Each tensor has a leading axis of people.")
    ] = False,
    state: State = None,
    method: Annotated[Method | None, typer.Option(help="Refuse a round of any other method.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="Refuse a round that is less private.")] = None,
    budget: Annotated[
        float | None, typer.Option(help="The total epsilon over all rounds. Default: --epsilon.")
    ] = None,
    delta: Annotated[float, typer.Option(help="The total delta that goes with the budget.")] = 0.0,
    group: Annotated[Path | None, typer.Option(help="Send only into this group's secure sum.")] = None,
    identity: Annotated[Path | None, typer.Option(help="Sign with this secret key, NAME.key.")] = None,
    weight: Annotated[float, typer.Option(help="In a group: your weight, such as your rows.")] = 1.0,
    mask: Annotated[str, typer.Option(help="keystream or orthogonal.")] = "keystream",
    rule_channel: Channel = None,
    resend: Annotated[bool, typer.Option("--resend", help="Write the round's message again, free.")] = False,
    forget_residual: Annotated[
        bool, typer.Option("--forget-residual", help="Drop what earlier rounds left unsent.")
    ] = False,
) -> None:
    """Encode, mask and seal an update."""
    from hushgrad.protocol.key_state import sender_state
    from hushgrad.protocol.round import read_round
    from hushgrad.protocol.sender_terms import Terms
    from hushgrad.tools.exchange.packing import UpdateFile, pack_file
    from hushgrad.transport.masks import checked_mask

    check_output(output, [update, round_file, to, base, identity, group])
    round_ = read_round(round_file)
    terms = Terms(
        state=sender_state(state, identity if group else None),
        to=to,
        identity=identity,
        rule_channel=rule_channel,
        mask=checked_mask(mask),
        group=group,
        method=method and method_name(method, private=epsilon is not None or budget is not None),
        epsilon=epsilon,
        budget=budget,
        delta=delta,
    )
    sender = terms.sender_for(round_.codec)
    if weight != 1 and not round_.group:
        raise ValueError("--weight is for a group's members; here the coordinator gives merge its --weights")
    if sender.spent and not round_.codec.private and method is None:
        raise ValueError(
            f"the sender in {terms.state} has sent private reports, and this round gives no privacy; "
            f"to answer it all the same, pass --method {round_.codec.name}"
        )
    if not resend and sender.has_answered(round_):
        raise ValueError(
            f"the sender in {terms.state} has answered this round; --resend writes that message again, "
            "and another sender needs its own --state"
        )
    file = UpdateFile(path=update, base=base, per_person=per_person, is_update=is_update)
    with progress_bars() as progress:
        size = pack_file(
            file,
            round_,
            sender,
            output,
            progress,
            weight=weight,
            resend=resend,
            forget_residual=forget_residual,
        )
    unsent = "" if (share := sender.unsent) is None else f"; {share:.0%} is still unsent"
    sent = f"{size:,} bytes, {round_.codec}{unsent}"
    print(f"Wrote {output}: {sent}; {_privacy(sender, terms)}; state in {terms.state}")


def _privacy(sender: "Sender", terms: "Terms") -> str:
    if not sender.codec.private:
        return (
            "the receiver sees only the group's sum, with no epsilon"
            if terms.group
            else "not private from the receiver"
        )
    if math.isinf(spent := sender.spent):
        return "no epsilon holds, since this sender has also sent updates with no privacy"
    if not sender.delta:
        return f"epsilon spent so far: {spent:g}"
    return (
        f"the guarantee is the budget, epsilon {terms.budget or terms.epsilon:g} with delta {sender.delta:g} "
        f"(spent so far: {spent:g})"
    )
