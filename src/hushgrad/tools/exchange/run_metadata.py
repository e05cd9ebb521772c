"""How a run passes from one round to the next: in the metadata of what a merge writes."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from hushgrad.base.files import read_at_most, write_atomically
from hushgrad.base.markers import MARKER_BYTES, ROUND
from hushgrad.errors import DataError
from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.protocol.round import Round, Succession, read_round

METADATA_KEY = "hushgrad.run"
# In the metadata of a remainder: the round whose merge left it.
ROUND_KEY = "hushgrad.remainder"
# An npz file holds 64 KiB of metadata, and base64 adds a third.
_MOST_PARAMETERS = 1 << 14


class Origin(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The round that a model or a mean was merged from, and what the next round takes over."""

    round_id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    succession: Succession

    @property
    def brief(self) -> "Origin":
        """As much of it as metadata has room for. Without its parameters, a round only takes more bytes."""
        fits = len(self.succession.parameters) <= _MOST_PARAMETERS
        return self if fits else replace(self, succession=replace(self.succession, parameters=b""))

    @property
    def metadata(self) -> dict[str, str]:
        return {METADATA_KEY: msgspec.json.encode(self).decode()}


def beside(path: Path, suffix: str) -> Path:
    """The file in which the coordinator keeps more about a model, and which senders do not need."""
    resolved = path.resolve()
    return resolved.with_name(resolved.name + suffix)


def origin_of(merged: Checkpoint) -> Origin | None:
    if METADATA_KEY not in merged.metadata:
        return None
    return _decoded(merged.metadata[METADATA_KEY].encode(), merged.path)


def read_origin(path: Path) -> Origin:
    return _decoded(path.read_bytes(), path)


def save_rest(output: Path, origin: Origin, in_metadata: Origin) -> None:
    """Keep beside the output what its metadata lacks."""
    if origin != in_metadata:
        write_atomically(beside(output, ".run"), msgspec.json.encode(origin))


def carried_by(merged: Checkpoint) -> Succession | None:
    """The run that a model or a mean carries on, if a merge wrote it."""
    origin, rest = origin_of(merged), beside(merged.path, ".run")
    if origin and rest.is_file() and (whole := read_origin(rest)).round_id == origin.round_id:
        return whole.succession
    return origin.succession if origin else None


def following(path: Path) -> Succession:
    """The run after a round, or after the model or mean that was merged from it."""
    if path.is_dir() or not ROUND.matches(read_at_most(path, MARKER_BYTES)):
        if (succession := carried_by(Checkpoint(path))) is None:
            raise DataError(f"{path} is no round, and no merge wrote it, so it carries no run")
        return succession
    if (round_ := read_round(path)).group:
        raise DataError(
            f"a group's round does not say whose messages were summed; give `after` the file that was merged "
            f"from {path}, or if there is none, give the round to `give_up`"
        )
    return round_.succession()


def giving_up(round_: Round) -> Succession:
    """The run after a round whose sum was never read."""
    return round_.succession([False] * len(round_.last_summed))


def _decoded(data: bytes, path: Path) -> Origin:
    try:
        return msgspec.json.decode(data, type=Origin)
    except msgspec.DecodeError as error:
        raise DataError(
            f"the run that {path} records is damaged ({error}); start another with `new_run`"
        ) from None
