"""Error feedback: what a lossy codec leaves out stays in a residual, and goes with the next update.

A send works on a copy of the residual, one piece at a time, so nothing changes until it is committed.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from hushgrad.base.buffers import F32, Buffer
from hushgrad.base.dense_passes import sum_of_squares
from hushgrad.codecs.pending import Pending
from hushgrad.model.weights.values import Values
from hushgrad.protocol.round import Round
from hushgrad.protocol.sending.residuals import Known, Residuals
from hushgrad.protocol.state import Parts, Record, ResidualPiece, Staged, piece_of

# Updates that fall this many times within a few rounds follow a divergence. Schedules of rates fall more
# gently: over the last eight rounds of a cosine, by 25 times.
_FALL, _NORMS_KEPT = 100, 8


class Feedback:
    """One send. Call `take_in` and then `stage` for each piece in order, and `commit` at the end."""

    def __init__(self, residuals: Residuals, record: Record, round_: Round, known: Known) -> None:
        self._residuals, self._round = residuals, round_
        carried = residuals.carried(record, round_, known)
        self._facts = residuals.next_facts(carried, round_)
        sizes = [each.layout.coded_size for each in round_.pieces or [round_]]
        earlier = (carried.pieces or [ResidualPiece(sizes[0], 0.0, carried.update_norms)]) if carried else []
        same_cuts = sizes == [each.size for each in earlier]
        self._earlier = earlier if same_cuts else [ResidualPiece(size, 0.0, ()) for size in sizes]
        zeros = (np.zeros(size, np.float32) for size in sizes)
        self._stretches = _recut(residuals.read(carried, round_), sizes) if carried else zeros
        self._index = 0
        self._parts: dict[str, Staged] = {}

    @property
    def variances(self) -> list[float]:
        """Of each piece of the residual that is carried on, as far as that is recorded."""
        return [each.norm**2 / max(each.size, 1) for each in self._earlier]

    def take_in(self, values: Values, weight: float) -> Pending:
        """What is waiting to be sent: the next piece of the residual, plus that of the update."""
        self._replaced, take_in = next(self._stretches), self._round.codec.take_in
        pending = take_in(values, self._replaced, weight, self._residuals.room(self._replaced.size))
        norms = (*self._earlier[self._index].update_norms, *filter(None, [pending.update_norm]))
        if _follows_divergence(pending, norms):
            pending = take_in(values, np.zeros_like(self._replaced), weight, pending.values)
            norms = norms[-2:]
        self._norms = norms[-_NORMS_KEPT:]
        return pending

    def stage(self, pending: Pending, words: Buffer | None) -> None:
        """Put aside what the codec has left of `pending`, and a member's unmasked words."""
        facts, left = self._facts, pending.values
        if self._round.pieces:
            piece = ResidualPiece(left.size, math.sqrt(sum_of_squares(left)), self._norms)
            facts = replace(facts, pieces=(*facts.pieces, piece))
        else:
            facts = replace(facts, update_norms=self._norms)
        self._facts = replace(facts, pending_norm=math.hypot(facts.pending_norm, pending.norm))
        for kind, data in {"residual": left.view(np.uint8), "words": words}.items():
            if data is not None:
                part = piece_of(f"{kind} {facts.owner}", self._index if self._round.pieces else None)
                self._parts[part] = self._residuals.store.stage(part, data)
        if isinstance(self._parts[part], str):  # the values are now on disk
            self._residuals.recycle(left)
        self._index += 1

    def commit(self, record: Record, parts: Parts) -> None:
        """Make the staged pieces the residual, together with these other changes."""
        record, dropped = self._residuals.replacing(record, self._round, self._facts)
        self._residuals.store.commit(record, {**dropped, **self._parts, **parts})
        self._residuals.recycle(self._replaced)


def _follows_divergence(pending: Pending, norms: tuple[float, ...]) -> bool:
    """Whether two updates in a row are dwarfed by an earlier one, whose remains still outweigh them.

    The server has moved on from that update, and sending its remains would swamp hundreds of rounds.
    """
    if not pending.update_norm or len(norms) < 3:
        return False
    recent = max(norms[-2:])
    return max(norms) > _FALL * recent and pending.norm > 2 * recent


def _recut(stretches: Iterator[F32], sizes: Iterable[int]) -> Iterator[F32]:
    """The same values in stretches of other sizes, since an earlier round may have had other pieces."""
    rest = np.zeros(0, np.float32)
    for size in sizes:
        held = [rest] if rest.size or not size else []
        while sum(map(len, held)) < size:
            held.append(next(stretches))
        stretch, rest = np.split(held[0] if len(held) == 1 else np.concatenate(held), [size])
        yield stretch
