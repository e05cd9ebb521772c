"""The pass in which `SqSGD` adds a clipped update to its residual."""

from hushgrad.base.buffers import F32
from hushgrad.base.dense import MAX_RESIDUAL
from hushgrad.base.jit import kernel


@kernel
def carry(residual: F32, offset: int, values: F32, factor: float) -> None:
    """Add `factor * values` at `offset`, saturating. The factor may lie outside float32's range."""
    target = residual[offset : offset + values.size]
    for index in range(values.size):
        total = target[index] + factor * values[index]
        total = total if total < MAX_RESIDUAL else MAX_RESIDUAL
        target[index] = total if total > -MAX_RESIDUAL else -MAX_RESIDUAL
