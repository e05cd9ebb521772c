"""`np.empty` and `np.zeros` for kernels. No length may be negative.

numba compiles NumPy's functions anew for each type, number of axes and set of options. These compile at once.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hushgrad.base.buffers import Array

_ALIGNMENT = 64


def _allocation(shape: Any, dtype: Any, zeroed: bool) -> Any:
    axes = len(shape) if isinstance(shape, types.BaseTuple) else 0
    kind = types.Array(dtype.dtype, axes or 1, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, arguments[0]) if axes else arguments[:1]
        strides = [context.get_constant(types.intp, kind.dtype.bitwidth // 8)]
        for length in reversed(lengths):
            strides.insert(0, builder.mul(strides[0], length))
        size, array = strides.pop(0), context.make_array(kind)(context, builder)
        memory = context.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)
        data = context.nrt.meminfo_data(builder, memory)
        if zeroed:
            cgutils.memset(builder, data, size, 0)
        data = builder.bitcast(data, array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=memory
        )
        return array._getvalue()

    return kind(types.UniTuple(types.intp, axes) if axes else types.intp, dtype), emit


empty: Callable[[Any, Any], Array] = intrinsic(
    lambda _, shape, dtype: _allocation(shape, dtype, zeroed=False)
)
zeros: Callable[[Any, Any], Array] = intrinsic(lambda _, shape, dtype: _allocation(shape, dtype, zeroed=True))
