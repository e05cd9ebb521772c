"""The first step of error feedback: the residual plus an update is what is waiting to be sent."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hushgrad.base.buffers import F32
from hushgrad.base.dense_passes import MAX_RESIDUAL, add_saturating
from hushgrad.base.threads import run_all, spans
from hushgrad.errors import UpdateError
from hushgrad.model.weights.values import MAX_MAGNITUDE, Values

# Works as `add_saturating` does.
AddKernel = Callable[[F32, F32, float, F32], tuple[float, float]]


@dataclass(frozen=True)
class Pending:
    """The coded tensors' values, which a codec reduces in place to what it did not send."""

    values: F32
    norm: float = 0.0
    update_norm: float = 0.0  # of the weighted update alone


class Addition:
    """Writes `residual + weight * update` to `out` span by span, and checks the update in the same pass."""

    def __init__(self, update: Values, residual: F32, weight: float, out: F32) -> None:
        self._update, self._residual, self._weight, self.out = update, residual, weight, out
        self._squares: list[tuple[float, float]] = []

    def add(self, span: tuple[int, int], kernel: AddKernel = add_saturating) -> None:
        """Threads may add different spans at once."""
        for offset, block in self._update.blocks(*span):
            self._squares.append(kernel(self._residual[offset:], block, self._weight, self.out[offset:]))

    def checked_norms(self) -> tuple[float, float]:
        """Once every span is added: the norms of `out` and of the weighted update."""
        update, layout = self._update, self._update.layout
        update_norm, norm = (math.sqrt(math.fsum(pair[which] for pair in self._squares)) for which in (0, 1))
        # A norm within the limit shows that every value is. Only otherwise is a second pass needed.
        if not update_norm <= MAX_MAGNITUDE:
            update.check()
        elif layout.exact:
            Values(layout.exact_part, update.arrays[len(layout.coded) :]).check()
        if self._weight > 1 and self._weight * update_norm > MAX_RESIDUAL:
            raise UpdateError(f"the update times its weight has a norm beyond {MAX_RESIDUAL:g}")
        return norm, self._weight * update_norm


def accumulate(update: Values, residual: F32, weight: float, out: F32) -> Pending:
    addition = Addition(update, residual, weight, out)
    run_all(addition.add, spans(out.size), out.size)
    return Pending(out, *addition.checked_norms())
