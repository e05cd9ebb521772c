"""The model that a round was opened from."""

from pathlib import Path

from hushgrad.errors import DataError, UpdateError
from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.model.checkpoints.from_files import Matched
from hushgrad.model.weights.pieces import Watched
from hushgrad.protocol.round import Round
from hushgrad.tools.exchange.progress import Progress
from hushgrad.tools.exchange.run_metadata import origin_of


def checked_base(model: Checkpoint, round_: Round, progress: Progress) -> Matched:
    """Refuse any other model: a step from it, or added to it, would be wrong."""
    base, origin = Matched(model, round_.layout), origin_of(model)
    # A step too small to change a weight leaves the digest as it was.
    if origin and origin.round_id == round_.id.hex():
        raise UpdateError(
            f"the base {model.path} already holds this round's mean; open the next round from it"
        )
    try:
        round_.check_weights(Watched(base, progress("Checking the base", round_.layout.size)))
    except UpdateError:
        raise UpdateError(
            f"the base {model.path} is not the model that the round was opened from; one of the two files "
            "is from another round"
        ) from None
    return base


def is_base(path: Path, round_: Round, progress: Progress) -> bool:
    """Whether a file holds the weights that the round records."""
    if not (round_.model and path.is_file()):
        return False
    try:
        checked_base(Checkpoint(path), round_, progress)
    except (DataError, UpdateError):
        return False
    return True
