"""Error feedback: what a lossy codec leaves out stays in a residual, and goes with the next update."""

import numpy as np

from hushgrad.base.buffers import F32
from hushgrad.errors import StateError
from hushgrad.protocol.round import Round
from hushgrad.protocol.state import MemoryStore


def residual_for(state: MemoryStore, round_: Round) -> F32 | None:
    """The residual that this round's codec updates in place, or None if it keeps none."""
    if round_.codec.residual_kind is None:
        return None
    if state.residual is None:
        return np.zeros(round_.layout.coded_size, np.float32)
    if state.ledger.residual_owner != _owner(round_) or state.residual.size != round_.layout.coded_size:
        raise StateError(
            "the residual is from another model or another kind of method; drop it with "
            "`forget_residual`, which keeps the ledger"
        )
    return state.residual


def keep_residual(state: MemoryStore, round_: Round, residual: F32 | None) -> None:
    if residual is not None:
        state.residual, state.ledger.residual_owner = residual, _owner(round_)


def _owner(round_: Round) -> str:
    return f"{round_.codec.residual_kind} {round_.layout.fingerprint}"
