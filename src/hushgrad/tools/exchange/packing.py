"""Answering a round from an update on disk."""

from dataclasses import dataclass
from pathlib import Path

from hushgrad.base.files import atomic_file
from hushgrad.errors import UpdateError
from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.model.checkpoints.from_files import Difference, Matched, check_unsent, label_of, people_in
from hushgrad.model.gradients.per_person import PerPerson
from hushgrad.model.weights.pieces import Source, Watched
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender
from hushgrad.tools.exchange.base_model import checked_base
from hushgrad.tools.exchange.progress import Progress


@dataclass(frozen=True, kw_only=True)
class UpdateFile:
    """A change to the weights; with a `base`, trained weights; or, `per_person`, a change for each person.

    `is_update` vouches for a change that looks like the model.
    """

    path: Path
    base: Path | None = None
    per_person: bool = False
    is_update: bool = False

    def __post_init__(self) -> None:
        if self.base and (self.per_person or self.is_update):
            raise ValueError("`base` is for trained weights, and cannot go with `per_person` or `is_update`")

    def read(self, file: Checkpoint, round_: Round, progress: Progress) -> Source | PerPerson:
        layout = round_.layout
        base = checked_base(Checkpoint(self.base), round_, progress) if self.base else None
        if self.per_person:
            if not (round_.codec.private and round_.group):
                raise UpdateError("`per_person` needs a round of a secure sum with an epsilon")
            return people_in(file, layout)
        update: Source = Matched(file, layout)
        if not (base or self.is_update) and round_.model and round_.model.resembles(update, layout):
            raise UpdateError(
                f"{self.path} looks like the model's weights, and sending it would double them; name the "
                "weights before training with `base`, or if it is a change, say so with `is_update`"
            )
        check_unsent(file, base.checkpoint if base else None, layout)
        return Watched(Difference(update, base) if base else update, progress("Packing", layout.size))


def pack_file(
    update: UpdateFile,
    round_: Round,
    sender: Sender,
    output: Path,
    progress: Progress,
    *,
    weight: float,
    resend: bool,
    forget_residual: bool,
) -> int:
    """Write the message, and return its size. It leaves the sender's state only once that is committed."""
    file = Checkpoint(update.path)
    label = label_of(file, sampled=bool(round_.pieces))
    # Opening the output first means that a bad path costs no budget.
    with atomic_file(output) as opened:
        message = None
        if not resend:
            values = update.read(file, round_, progress)
            if forget_residual:
                sender.forget_residual()
            message = sender.answer(
                values, round_, weight, label=label, known="base" if update.base else "model"
            )
        return sum(map(opened.write, [message] if message else sender.stored_message(round_, label)))
