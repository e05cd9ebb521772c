"""`hushgrad merge`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hushgrad.cli.options import Channel, Output
from hushgrad.cli.outputs import check_output


def merge(
    round_file: Annotated[Path, typer.Argument(metavar="ROUND")],
    messages: Annotated[list[Path], typer.Argument(metavar="MESSAGE...")],
    output: Output,
    key: Annotated[Path | None, typer.Option(help="The receiver's secret key, NAME.key.")] = None,
    weights: Annotated[str | None, typer.Option(help="One weight a message, in order: 1200,800.")] = None,
    base: Annotated[Path | None, typer.Option(help="Write these model weights plus the mean.")] = None,
    sender: Annotated[list[Path] | None, typer.Option(help="Admit only senders listed so: NAME.pub.")] = None,
    rule_channel: Channel = None,
    min_messages: Annotated[int, typer.Option(min=1, help="With fewer accepted, write nothing.")] = 1,
) -> None:
    """Average a round's messages, naming each one that is refused."""
    import hushgrad as hg
    from hushgrad.base.files import read_at_most
    from hushgrad.model.tensor_files import read_tensors, write_tensors
    from hushgrad.model.values import named_arrays
    from hushgrad.protocol.round import read_round
    from hushgrad.transport.envelope import MAX_OVERHEAD

    check_output(output, [round_file, *messages, key, *(sender or ())])
    round_ = read_round(round_file)
    receiver = hg.Receiver(
        round_,
        hg.SecretKey.load(key) if key else None,
        rule_channel,
        [hg.PublicKey.load(path) for path in sender] if sender else None,
        keep_rules=True,
    )
    for path, weight in zip(messages, _weights(weights, len(messages)), strict=True):
        try:
            receiver.add(read_at_most(path, round_.max_payload + MAX_OVERHEAD + 1), weight)
        except (hg.MessageError, OSError) as error:
            print(f"refused {path}: {error}", file=sys.stderr)
    if receiver.count < min_messages:
        raise hg.MessageError(f"{receiver.count} messages were accepted, fewer than {min_messages}")
    mean = named_arrays(receiver.mean())
    write_tensors(output, hg.add(read_tensors(base), mean) if base else mean)
    # Only now: had anything above failed, the same messages could have been merged again.
    receiver.remove_rules()
    print(f"Wrote {output} from {receiver.count} of {len(messages)} messages")


def _weights(text: str | None, count: int) -> list[float]:
    if text is None:
        return [1.0] * count
    try:
        weights = [float(word) for word in text.split(",")]
    except ValueError:
        raise ValueError(f"--weights takes numbers with commas between them, not {text!r}") from None
    if len(weights) != count:
        raise ValueError(f"--weights lists {len(weights)} weights for {count} messages")
    return weights
