"""Asking for memory ahead of its use, where the processor would guess wrongly or too late."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from hushgrad.base.buffers import Array
from hushgrad.base.jit import kernel
from hushgrad.base.simd import emit_prefetch

LINE = 16
"""The 32-bit values in a line of the cache, which is what one hint fetches."""
STRETCH, _AHEAD = 256, 4096
"""A pass in order takes this many values between hints, which reach this many values ahead."""


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """A hint to load the entry at a flat `index` of a contiguous array. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        emit_prefetch(builder, builder.gep(data, [arguments[1]]))

    return types.void(array, types.intp), emit


@kernel(inline="always")
def prefetch_after(array: Array, first: int) -> None:
    """The hints for a pass that is about to read a `STRETCH` from `first`."""
    for line in range(0, STRETCH, LINE):
        prefetch(array, first + _AHEAD + line)
