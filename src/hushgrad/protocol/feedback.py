"""Error feedback: what a lossy codec leaves out stays in a residual, and goes with the next update.

A residual belongs to one run, one route to a receiver and one model. A send works on a copy of it, so
nothing changes until the send is committed.
"""

from collections import deque
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
from msgspec.structs import replace

from hushgrad.base.buffers import F32, Buffer
from hushgrad.base.dense import sum_of_squares
from hushgrad.codecs.pending import Pending
from hushgrad.errors import StateError
from hushgrad.model.values import Values
from hushgrad.model.version_1 import layout_in_version_1, still_coded
from hushgrad.protocol.round import Round
from hushgrad.protocol.state import Part, Parts, Record, Residual, Store

# A state keeps the residuals of this many receivers and models, and drops the one unused for longest.
MAX_RESIDUALS = 4
# Updates that fall this many times within a few rounds follow a divergence. Schedules of rates fall more
# gently: over the last eight rounds of a cosine, by 25 times.
_FALL, _NORMS_KEPT = 100, 8
# A group's member also keeps its latest round and words, in case no sum held them.
_PARTS = ("residual", "round", "words")

# Fresh memory costs more in page faults than the pass that fills it, so the residual that a send replaces
# becomes the next send's copy. All senders share one spare, which is freed with the last of them.
_spares: WeakValueDictionary[str, deque[F32]] = WeakValueDictionary()


@dataclass
class Draft:
    """One send's residual. The codec leaves in `pending` what it did not send."""

    pending: F32
    facts: Residual
    replaced: F32
    words: Buffer | None = None


class ErrorFeedback:
    """The residuals of one sender. `member` is its index in its group, if it has one."""

    def __init__(self, store: Store, route: str, member: int | None = None) -> None:
        self._store, self._route, self._member = store, route, member
        self._spare = _spares.setdefault("shared", deque(maxlen=1))

    def take_in(self, record: Record, round_: Round, values: Values, weight: float) -> Draft:
        """Add an update to the residual that this round carries on."""
        carried = self._carried(record, round_)
        size, codec = round_.layout.coded_size, round_.codec
        residual = np.zeros(size, np.float32) if carried is None else self._read(carried, round_)
        pending = codec.take_in(values, residual, weight, self._room(size))
        norms = (*(carried.update_norms if carried else ()), *filter(None, [pending.update_norm]))
        if _follows_divergence(pending, norms):
            pending = codec.take_in(values, np.zeros(size, np.float32), weight, pending.values)
            norms = norms[-2:]
        facts = Residual(self._owner(round_), round_.run, round_.number, pending.norm, norms[-_NORMS_KEPT:])
        return Draft(pending.values, facts, residual)

    def keep(self, record: Record, round_: Round, draft: Draft) -> tuple[Record, Parts]:
        """What to commit so that the draft becomes the residual."""
        owner = draft.facts.owner
        others = [e for e in record.residuals if e.owner != owner and not _fits_from_version_1(e, round_)]
        record, parts = _keeping(record, [*others, draft.facts][-MAX_RESIDUALS:])
        parts[f"residual {owner}"] = draft.pending.view(np.uint8)
        if draft.words is not None:
            parts |= {f"round {owner}": bytes(round_), f"words {owner}": draft.words}
        return record, parts

    def recycle(self, draft: Draft) -> None:
        """Call this once the draft is committed."""
        self._spare.append(draft.replaced)

    def forget(self, record: Record) -> tuple[Record, Parts]:
        """What to commit to drop every residual."""
        return _keeping(record, [])

    def unsent(self, record: Record) -> float | None:
        """The share of the squared norm that the latest send left behind."""
        latest = next((each for each in reversed(record.residuals) if each.owner.endswith(self._route)), None)
        if latest is None:
            return None
        left = sum_of_squares(self._values(latest))
        return min(left / latest.pending_norm**2, 1.0) if latest.pending_norm else 0.0

    def _owner(self, round_: Round) -> str:
        return f"{round_.codec.residual_kind} {round_.layout.fingerprint} {self._route}"

    def _carried(self, record: Record, round_: Round) -> Residual | None:
        owner = self._owner(round_)
        # Version 1 recorded neither route nor run, so the first send of the same model takes it over.
        found = next(
            (e for e in record.residuals if e.owner == owner or _fits_from_version_1(e, round_)), None
        )
        return found if found and (found.run is None or round_.run.continues(found.run)) else None

    def _values(self, facts: Residual) -> F32:
        data = self._store.read(f"residual {facts.owner}")
        if data is None:
            raise StateError("the stored residual is missing; drop it with `forget_residual`")
        return data.view(np.float32)

    def _read(self, facts: Residual, round_: Round) -> F32:
        residual = self._values(facts)
        if facts.run is None and round_.layout.fingerprint not in facts.owner:
            residual = still_coded(residual, round_.layout)
        if residual.size != round_.layout.coded_size:
            raise StateError("the stored residual does not fit its model; drop it with `forget_residual`")
        if self._member is None or facts.run is None or facts.run.id != round_.run.id:
            return residual
        if not round_.last_summed[self._member] < facts.round_number < round_.number:
            return residual
        sent_in, words = (self._store.read(f"{part} {facts.owner}") for part in ("round", "words"))
        if sent_in is None or words is None:
            raise StateError("the record of what was last sent is missing; drop it with `forget_residual`")
        residual = residual.copy()
        Round.from_bytes(sent_in.data).take_back(words.data, residual)
        return residual

    def _room(self, size: int) -> F32:
        try:
            spare = self._spare.pop()
        except IndexError:
            return np.empty(size, np.float32)
        return spare if spare.size == size else np.empty(size, np.float32)


def _fits_from_version_1(facts: Residual, round_: Round) -> bool:
    return facts.run is None and any(
        facts.owner == f"{round_.codec.residual_kind} {layout.fingerprint}"
        for layout in (round_.layout, layout_in_version_1(round_.layout))
    )


def _follows_divergence(pending: Pending, norms: tuple[float, ...]) -> bool:
    """Whether two updates in a row are dwarfed by an earlier one, whose remains still outweigh them.

    The server has moved on from that update, and sending its remains would swamp hundreds of rounds.
    """
    if not pending.update_norm or len(norms) < 3:
        return False
    recent = max(norms[-2:])
    return max(norms) > _FALL * recent and pending.norm > 2 * recent


def _keeping(record: Record, residuals: list[Residual]) -> tuple[Record, dict[str, Part | None]]:
    dropped = {each.owner for each in record.residuals} - {each.owner for each in residuals}
    removed: dict[str, Part | None] = {f"{part} {owner}": None for owner in dropped for part in _PARTS}
    return replace(record, residuals=tuple(residuals)), removed
