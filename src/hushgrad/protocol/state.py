"""What a sender or a keeper remembers between rounds, and `Memory`, the simplest place to keep it."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Annotated, Self, TypeAlias

import msgspec
import numpy as np

from hushgrad.base.buffers import Buffer, Bytes
from hushgrad.privacy.ledger import Ledger, Run

# Something bulky, such as a message or a residual. In a commit, None removes one.
Part: TypeAlias = Buffer | Bytes
# What a store's `stage` gives: the part itself, or the name of the file that now holds it.
Staged: TypeAlias = Part | str
Parts: TypeAlias = Mapping[str, Staged | None]
_Norm = Annotated[float, msgspec.Meta(ge=0)]


def as_array(part: Part) -> Bytes:
    return part if isinstance(part, np.ndarray) else np.frombuffer(part, np.uint8)


def piece_of(part: str, index: int | None) -> str:
    """The name of a piece of a part, or of the whole. A commit that names a part drops its earlier pieces."""
    return part if index is None else f"{part} #{index}"


def is_replaced(name: str, parts: Parts) -> bool:
    return name in parts or name.partition(" #")[0] in parts


class ResidualPiece(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The facts about one piece of a residual."""

    size: Annotated[int, msgspec.Meta(ge=0)]
    norm: _Norm
    update_norms: tuple[_Norm, ...]


class Residual(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The facts about one residual. Its values are the part "residual " + `owner`."""

    owner: str  # the kind of method, the model's layout, and the route to the receiver
    run: Run | None = None  # None in a state of version 1, which knew no runs
    round_number: int = 0
    pending_norm: _Norm = 0.0  # of all that was waiting at the last send
    update_norms: tuple[_Norm, ...] = ()  # of the latest updates that were not zero
    pieces: tuple[ResidualPiece, ...] = ()  # where the values are kept in pieces
    # The models' digests in the first and the latest round that had this number.
    models: tuple[str | None, str | None] = (None, None)


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All of a state but its parts. `route` and `label` describe the latest message."""

    ledger: Ledger = Ledger()
    residuals: tuple[Residual, ...] = ()  # the latest last
    route: str | None = None
    label: str | None = None


class Memory:
    """A `state` that ends with the process, for simulations and tests.

    The budget that it guards starts again with every new `Memory`, and so does a group member's record of
    the rounds that it has answered. Wherever real data is at stake, give a folder instead.

    Example:
        >>> import hushgrad as hg
        >>> key = hg.SecretKey.generate()
        >>> hg.Sender(hg.Private(epsilon=1, clip=1), to=key.public_key, budget=8, state=hg.Memory()).spent
        0.0
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state: tuple[Record, dict[str, Part]] = Record(), {}

    def locked(self) -> AbstractContextManager[object]:
        """@private Hold this around any of the five calls below, which a folder's store has too."""
        return self._lock

    def load(self) -> Record:
        """@private"""
        return self._state[0]

    def read(self, part: str) -> Bytes | None:
        """@private A part of the state that was last loaded. Callers do not write to it."""
        data = self._state[1].get(part)
        return None if data is None else as_array(data)

    def stage(self, part: str, data: Part) -> Staged:
        """@private Put a part aside for a commit, so that a store on disk need not hold it in memory."""
        return data

    def tidy(self) -> None:
        """@private Drop what was staged and never committed."""

    def commit(self, record: Record, parts: Parts) -> None:
        """@private Replace the record and these parts: all of them, or after any interruption none."""
        kept = {name: data for name, data in self._state[1].items() if not is_replaced(name, parts)}
        given = {name: data for name, data in parts.items() if not isinstance(data, str | None)}
        # One assignment, so that Ctrl-C cannot land between two.
        self._state = record, kept | given

    def export(self) -> dict[str, Bytes]:
        """A copy of the state as named byte arrays, for a simulation's checkpoint."""
        with self._lock:
            record, parts = self._state
            named = {"record": msgspec.json.encode(record), **parts}
            return {name: as_array(data).copy() for name, data in named.items()}

    @classmethod
    def restore(cls, exported: Mapping[str, Bytes]) -> Self:
        """The state that `export` gave.

        Args:
            exported: The named arrays, which are copied.
        """
        memory, parts = cls(), {name: array.copy() for name, array in exported.items()}
        memory.commit(msgspec.json.decode(parts.pop("record").data, type=Record), parts)
        return memory
