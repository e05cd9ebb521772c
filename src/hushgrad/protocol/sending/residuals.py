"""The residuals in a sender's state. Each belongs to one run, one route to a receiver and one model."""

from collections import deque
from collections.abc import Iterator
from typing import Literal, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from msgspec.structs import replace

from hushgrad.base.buffers import F32, Bytes
from hushgrad.base.dense_passes import sum_of_squares
from hushgrad.errors import StateError
from hushgrad.migrations import residuals as version_1
from hushgrad.protocol.round import Round
from hushgrad.protocol.state import Parts, Record, Residual, Staged, piece_of
from hushgrad.protocol.state_folder import Store

# A state keeps the residuals of this many receivers and models, and drops the one unused for longest.
MAX_RESIDUALS = 4
# A group's member also keeps its latest round and words, in case no sum held them.
_PARTS = ("residual", "round", "words")
_MISFIT = "the stored residual does not fit its model; drop it with `forget_residual`"

# What a sender knows of the weights that a round records. They may be any arrays of the right shapes; or a
# model, though perhaps the same one in every round; or the very base that the update is a change from.
Known: TypeAlias = Literal["shapes", "model", "base"]

# Fresh memory costs more in page faults than the pass that fills it, so the residual that a send replaces
# becomes the next send's copy. All senders share one spare, which is freed with the last of them.
_spares: WeakValueDictionary[str, deque[F32]] = WeakValueDictionary()


class Residuals:
    """The residuals of one sender. `member` is its index in its group, if it has one."""

    def __init__(self, store: Store, route: str, member: int | None = None) -> None:
        self.store, self._route, self._member = store, route, member
        self._spare = _spares.setdefault("shared", deque(maxlen=1))

    def next_facts(self, carried: Residual | None, round_: Round) -> Residual:
        """The facts about this round's residual, before any norm is known."""
        model = round_.model.sha256 if round_.model else None
        first = carried.models[0] if carried and carried.round_number == round_.number else None
        return Residual(self._owner(round_), round_.run, round_.number, models=(first or model, model))

    def replacing(self, record: Record, round_: Round, facts: Residual) -> tuple[Record, Parts]:
        """What to commit, beside the values and the words, so that `facts` describe the residual."""
        owner = facts.owner
        others = [each for each in record.residuals if not self._is_for(each, round_)]
        record, parts = _keeping(record, [*others, facts][-MAX_RESIDUALS:])
        sent_in = None if self._member is None else bytes(round_)
        return record, parts | {f"residual {owner}": None, f"words {owner}": None, f"round {owner}": sent_in}

    def forget(self, record: Record) -> None:
        self.store.commit(*_keeping(record, []))

    def unsent(self, record: Record) -> float | None:
        """The share of the squared norm that the latest send left behind."""
        latest = next((each for each in reversed(record.residuals) if each.owner.endswith(self._route)), None)
        if latest is None:
            return None
        if latest.pieces:
            left = sum(each.norm**2 for each in latest.pieces)
        else:
            left = sum_of_squares(self._part("residual", latest).view(np.float32))
        return min(left / latest.pending_norm**2, 1.0) if latest.pending_norm else 0.0

    def _owner(self, round_: Round) -> str:
        return f"{round_.codec.residual_kind} {round_.layout.fingerprint} {self._route}"

    def _is_for(self, facts: Residual, round_: Round) -> bool:
        if facts.run is None:
            return version_1.fits(facts.owner, round_.codec.residual_kind, round_.layout)
        return facts.owner == self._owner(round_)

    def carried(self, record: Record, round_: Round, known: Known) -> Residual | None:
        """The residual that this round carries on."""
        found = next((each for each in record.residuals if self._is_for(each, round_)), None)
        if found is None or found.run is None:
            return found
        return found if round_.run.continues(found.run) and not _starts_over(round_, found, known) else None

    def read(self, facts: Residual, round_: Round) -> Iterator[F32]:
        """The residual in the stretches that it is kept in, with what no sum held taken back."""
        if facts.pieces and sum(each.size for each in facts.pieces) != round_.layout.coded_size:
            raise StateError(_MISFIT)
        sent_in = self._sent_in_vain(facts, round_)
        for index in range(len(facts.pieces)) or [None]:
            residual = self._part("residual", facts, index).view(np.float32)
            if facts.run is None:
                residual = version_1.still_coded(residual, facts.owner, round_.layout)
            if residual.size != (round_.layout.coded_size if index is None else facts.pieces[index].size):
                raise StateError(_MISFIT)
            if sent_in:
                residual = residual.copy()
                sent_in.piece(index or 0).take_back(self._part("words", facts, index).data, residual)
            yield residual

    def _sent_in_vain(self, facts: Residual, round_: Round) -> Round | None:
        """The round that this member last answered, if no sum held its message."""
        if self._member is None or facts.run is None or facts.run.id != round_.run.id:
            return None
        if not round_.last_summed[self._member] < facts.round_number < round_.number:
            return None
        return Round.from_bytes(self._part("round", facts).data)

    def _part(self, kind: str, facts: Residual, piece: int | None = None) -> Bytes:
        data = self.store.read(piece_of(f"{kind} {facts.owner}", piece))
        if data is None:
            what = "the stored residual" if kind == "residual" else "the record of what was last sent"
            raise StateError(f"{what} is missing; drop it with `forget_residual`")
        return data

    def recycle(self, values: F32) -> None:
        """Offer for `room` an array that no state holds."""
        self._spare.append(values)

    def room(self, size: int) -> F32:
        try:
            spare = self._spare.pop()
        except IndexError:
            return np.empty(size, np.float32)
        return spare if spare.size == size else np.empty(size, np.float32)


def _starts_over(round_: Round, facts: Residual, known: Known) -> bool:
    """Whether the run has gone back to an earlier model, which owes nothing to later updates.

    Standalone rounds all have the number 0, so only their weights can show it.
    """
    if round_.number != facts.round_number:
        return round_.number < facts.round_number
    first, last = facts.models
    back_at_first = round_.model is not None and round_.model.sha256 == first
    return back_at_first and (known == "base" or (known == "model" and last != first))


def _keeping(record: Record, residuals: list[Residual]) -> tuple[Record, dict[str, Staged | None]]:
    dropped = {each.owner for each in record.residuals} - {each.owner for each in residuals}
    removed: dict[str, Staged | None] = {f"{part} {owner}": None for owner in dropped for part in _PARTS}
    return replace(record, residuals=tuple(residuals)), removed
