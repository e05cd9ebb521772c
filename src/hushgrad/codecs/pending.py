"""The first step of error feedback: the residual plus an update is what is waiting to be sent."""

import math
from typing import NamedTuple

from hushgrad.base.buffers import F32
from hushgrad.base.dense import MAX_RESIDUAL, add_saturating
from hushgrad.base.threads import run_all, spans
from hushgrad.errors import UpdateError
from hushgrad.model.values import MAX_MAGNITUDE, Values


class Pending(NamedTuple):
    """The coded tensors' values, which a codec reduces in place to what it did not send."""

    values: F32
    norm: float
    update_norm: float  # of the weighted update alone


def accumulate(values: Values, residual: F32, weight: float, out: F32) -> Pending:
    """Check an update and write `residual + weight * update` to `out`, in one pass."""
    layout = values.layout

    def add_span(span: tuple[int, int]) -> list[tuple[float, float]]:
        return [
            add_saturating(residual[offset:], block, weight, out[offset:])
            for offset, block in values.blocks(*span)
        ]

    squares = [pair for part in run_all(add_span, spans(out.size), out.size) for pair in part]
    update_norm, norm = (math.sqrt(sum(pair[which] for pair in squares)) for which in (0, 1))
    # A norm within the limit shows that every value is. Only otherwise is a second pass needed.
    if not update_norm <= MAX_MAGNITUDE:
        values.check()
    elif layout.exact:
        Values(layout.exact_part, values.arrays[len(layout.coded) :]).check()
    if weight > 1 and weight * update_norm > MAX_RESIDUAL:
        raise UpdateError(f"the update times its weight has a norm beyond {MAX_RESIDUAL:g}")
    return Pending(out, norm, weight * update_norm)
