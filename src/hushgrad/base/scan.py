"""Finding the float32 bit patterns whose magnitudes lie in a range, eight values at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from hushgrad.base.buffers import Array
from hushgrad.base.casts import i64, u32, u64
from hushgrad.base.jit import kernel
from hushgrad.base.simd import Lanes

MAGNITUDE = 0x7FFFFFFF
"""All bits of a float32 but its sign."""
LANES = 8
_ONES = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(LANES) & 1), kind="stable").astype("u4", "C")
"""For each byte, the positions of its set bits."""


def _emit_step(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    run, table, out = (
        context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(3)
    )
    first, found, floor, span = arguments[3:]
    lanes = Lanes(builder, LANES)
    magnitudes = builder.and_(lanes.load(builder.gep(run.data, [first])), lanes.splat(floor.type(MAGNITUDE)))
    inside = builder.icmp_unsigned("<=", builder.sub(magnitudes, lanes.splat(floor)), lanes.splat(span))
    byte = builder.zext(builder.bitcast(inside, ir.IntType(LANES)), first.type)
    offsets = lanes.load(builder.gep(table.data, [builder.mul(byte, first.type(LANES))]))
    indices = builder.add(offsets, lanes.splat(builder.trunc(first, floor.type)))
    lanes.store(indices, builder.gep(out.data, [found]))
    return builder.add(found, builder.ctpop(byte))


@intrinsic  # type: ignore[untyped-decorator]
def _step(_: Any, run: Any, table: Any, out: Any, first: Any, found: Any, floor: Any, span: Any) -> Any:
    """Test `run[first:][:8]`, write eight indices at `found`, and move `found` past those that passed."""
    if all(array.layout == "C" and array.dtype.bitwidth == 32 for array in (run, table, out)):
        return types.intp(run, table, out, types.intp, types.intp, types.uint32, types.uint32), _emit_step
    return None


@kernel
def indices_within(run: Array, low: int, high: int, out: NDArray[np.uint32]) -> int:
    """Start `out`, as long as `run`, with the indices of magnitudes from `low` to `high`. Count them."""
    floor, span, tail, found = u32(low), u32(high - low), run.size - run.size % LANES, i64(0)
    for first in range(0, tail, LANES):
        found = _step(run, _ONES, out, first, found, floor, span)
    for index in range(tail, run.size):
        out[u64(found)] = index
        found += u32(u32(run[index] & MAGNITUDE) - floor) <= span
    return int(found)
