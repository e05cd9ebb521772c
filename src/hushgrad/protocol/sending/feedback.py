"""Error feedback in a round in pieces. One piece of the residual is in memory at a time."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from hushgrad.base.buffers import F32
from hushgrad.base.dense import sum_of_squares
from hushgrad.model.weights.values import Values
from hushgrad.protocol.round import Round
from hushgrad.protocol.sending.residuals import Draft, ErrorFeedback, Known, add_update
from hushgrad.protocol.state import Memory, Parts, Record, ResidualPiece, Staged, Store, piece_of


class PieceFeedback:
    """One send. Call `take_in` and then `stage` for each piece in order, and `keep` at the end."""

    def __init__(
        self, feedback: ErrorFeedback, store: Store, record: Record, round_: Round, known: Known
    ) -> None:
        self._feedback, self._store, self._round = feedback, store, round_
        carried = feedback.carried(record, round_, known)
        self._facts = feedback.next_facts(carried, round_)
        sizes = [piece.layout.coded_size for piece in round_.pieces]
        same_cuts = carried is not None and sizes == [each.size for each in carried.pieces]
        self._earlier = (
            carried.pieces if carried and same_cuts else [ResidualPiece(n, 0.0, ()) for n in sizes]
        )
        zeros = np.zeros(max(sizes), np.float32)
        self._residuals = (
            _recut(feedback.read(carried, round_), sizes) if carried else (zeros[:n] for n in sizes)
        )
        # Fresh memory costs more than the pass that fills it. A store on disk has no further use for this.
        self._room = None if isinstance(store, Memory) else np.empty_like(zeros)
        self._parts: dict[str, Staged] = {}

    @property
    def variances(self) -> list[float]:
        """Of each piece of the residual that is carried on, as far as that is recorded."""
        return [each.norm**2 / max(each.size, 1) for each in self._earlier]

    def take_in(self, values: Values, weight: float) -> Draft:
        residual, norms = next(self._residuals), self._earlier[len(self._facts.pieces)].update_norms
        out = np.empty_like(residual) if self._room is None else self._room[: residual.size]
        pending, norms = add_update(self._round.codec, values, weight, residual, norms, out)
        return Draft(pending, replace(self._facts, pending_norm=pending.norm, update_norms=norms), residual)

    def stage(self, draft: Draft) -> None:
        facts, residual = self._facts, draft.pending.values
        words = {} if draft.words is None else {"words": draft.words}
        for kind, data in {"residual": residual.view(np.uint8), **words}.items():
            part = piece_of(f"{kind} {facts.owner}", len(facts.pieces))
            self._parts[part] = self._store.stage(part, data)
        left = ResidualPiece(residual.size, math.sqrt(sum_of_squares(residual)), draft.facts.update_norms)
        waiting = math.hypot(facts.pending_norm, draft.facts.pending_norm)
        self._facts = replace(facts, pending_norm=waiting, pieces=(*facts.pieces, left))

    def keep(self, record: Record) -> tuple[Record, Parts]:
        """What to commit so that the staged pieces become the residual."""
        record, parts = self._feedback.replacing(record, self._round, self._facts)
        return record, parts | self._parts


def _recut(stretches: Iterator[F32], sizes: Iterable[int]) -> Iterator[F32]:
    """The same values in stretches of other sizes, since an earlier round may have had other pieces."""
    held = np.zeros(0, np.float32)
    for size in sizes:
        while held.size < size:
            held = np.concatenate([held, next(stretches)]) if held.size else next(stretches)
        yield held[:size]
        held = held[size:]
