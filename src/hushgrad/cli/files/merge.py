"""`hushgrad merge`"""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hushgrad.cli.files.bars import progress_bars
from hushgrad.cli.outputs import check_output
from hushgrad.cli.shared_options import Channel, IsUpdate, Output
from hushgrad.cli.wording import in_options
from hushgrad.errors import MessageError


def merge(
    round_file: Annotated[Path, typer.Argument(metavar="ROUND", help="The file that 'round' wrote.")],
    messages: Annotated[
        list[Path], typer.Argument(metavar="MESSAGE...", help="The files that 'pack' wrote.")
    ],
    output: Output,
    key: Annotated[Path | None, typer.Option(help="The coordinator's secret key, NAME.key.")] = None,
    weights: Annotated[str | None, typer.Option(help="One weight a message, in order: 1200,800.")] = None,
    base: Annotated[Path | None, typer.Option(help="Write these model weights plus the mean.")] = None,
    is_update: IsUpdate = False,
    sender: Annotated[
        list[Path] | None, typer.Option(help="Admit only these sites: NAME.pub. Repeat it.")
    ] = None,
    rule_channel: Channel = None,
    min_messages: Annotated[int, typer.Option(min=1, help="With fewer accepted, write nothing.")] = 1,
    request: Annotated[bool, typer.Option("--request", help="Write the request to keepers instead.")] = False,
    answer: Annotated[list[Path] | None, typer.Option(help="A keeper's answer to that request.")] = None,
) -> None:
    """Average a round's messages, naming each one that is refused."""
    import hushgrad as hg
    from hushgrad.base.files import write_atomically
    from hushgrad.model.checkpoints.checkpoint import Checkpoint
    from hushgrad.protocol.round import read_round
    from hushgrad.tools.exchange.base_model import checked_base, is_base
    from hushgrad.tools.exchange.merging import Merge

    answers, model = answer or [], Checkpoint(base) if base else None
    if request or not (model and model.copies_to_folder(output)):
        inputs = [round_file, *messages, *answers, key, *(sender or ()), base if request else None]
        check_output(output, inputs, of_tensors=not request)
    _require_files([*messages, *answers])
    round_ = read_round(round_file)
    if round_.group and weights:
        raise ValueError("a group's receiver sees no --weights: each member gives pack its own --weight")
    if round_.group and round_.group.keepers and not (request or answers):
        raise ValueError(
            "this group has keepers: write their request with --request, then give each --answer"
        )
    receiver = hg.Receiver(
        round_,
        hg.SecretKey.load(key) if key else None,
        rule_channel,
        [hg.PublicKey.load(path) for path in sender] if sender else None,
        keep_rules=True,
    )
    with progress_bars() as progress:
        if not (model or request) and is_base(output, round_, progress):
            raise ValueError(
                f"{output} is the round's model, which the mean alone would replace; to add the mean to it, "
                "give it as --base too"
            )
        checked = checked_base(model, round_, progress) if model else None
        for path, weight in zip(messages, _weights(weights, len(messages)), strict=True):
            _naming_refusal(partial(receiver.add, weight=weight), path)
        if receiver.count < min_messages:
            raise MessageError(f"{receiver.count} messages were accepted, fewer than {min_messages}")
        for path in answers:
            _naming_refusal(receiver.unlock, path)
        if request:
            write_atomically(output, receiver.request())
        elif checked:
            Merge(round_, receiver, output, progress).write_model(checked, is_update)
        else:
            Merge(round_, receiver, output, progress).write_mean()
    if not request:
        # Only now: had anything above failed, the same messages could have been merged again.
        receiver.remove_rules()
    missing = (
        f"; missing: {round_.group.name(*receiver.missing)}" if round_.group and receiver.missing else ""
    )
    print(f"Wrote {output} from {receiver.count} of {len(messages)} messages{missing}")


def _require_files(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_dir() or not path.exists():
            raise ValueError(f"there is no file {path}, so nothing was merged")


def _naming_refusal(take_in: Callable[[Path], None], path: Path) -> None:
    try:
        take_in(path)
    except MessageError as error:
        print(f"refused {path}: {in_options(str(error))}", file=sys.stderr)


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
