"""Opening a round for a model on disk."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from hushgrad.codecs.base import Codec
from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.model.checkpoints.pretrained import layout_of
from hushgrad.model.weights.pieces import PIECE_VALUES, Watched
from hushgrad.protocol.round import Round, Succession, read_round
from hushgrad.tools.exchange import run_metadata as runs
from hushgrad.tools.exchange.progress import Progress
from hushgrad.transport.group import Group


def open_round(
    path: Path,
    codec: Codec,
    progress: Progress,
    *,
    frozen: Iterable[str],
    exact: Iterable[str],
    tied: Mapping[str, str],
    group: Group | None,
    piece_values: int | None,
    after: Path | None,
    give_up: Path | None,
    new_run: bool,
) -> Round:
    """A round in the run that the model carries, unless one of the last three settings names another.

    A model that carries none gives a standalone round, so a loop that never keeps a run keeps its residuals.
    """
    if bool(after) + bool(give_up) + new_run > 1:
        raise ValueError("give only one of `after`, `give_up` and `new_run`")
    model = Checkpoint(path)
    layout = layout_of(model, frozen, exact, tied)
    if piece_values is None and layout.size > 2 * PIECE_VALUES and not codec.private:
        piece_values = PIECE_VALUES
    if give_up:
        last: Succession | None = runs.giving_up(read_round(give_up))
    else:
        last = runs.following(after) if after else None if new_run else runs.carried_by(model)
    return Round.open(
        codec,
        layout,
        group=group,
        run=os.urandom(16).hex() if new_run else None,
        after=last,
        weights=Watched(model, progress("Reading the model", layout.size)),
        piece_values=piece_values,
    )
