"""16-bit floats as float32. NumPy's and ml_dtypes' own casts are several times slower."""

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import F32, Array
from hushgrad.base.casts import f32, i32, u32
from hushgrad.base.jit import kernel
from hushgrad.model.weights.arrays import name_of


def as_float32(values: Array) -> F32:
    """A contiguous copy of a vector of any float dtype."""
    if (widen := _KERNELS.get(name_of(values.dtype))) is None:
        return np.ascontiguousarray(values, np.float32)
    wide = np.empty(values.size, np.uint32)
    widen(np.require(values.view(np.uint16), requirements=["C", "A"]), wide)
    return wide.view(np.float32)


@kernel
def _from_bfloat16(halves: NDArray[np.uint16], wide: NDArray[np.uint32]) -> None:
    for index in range(halves.size):
        wide[index] = u32(halves[index]) << 16


@kernel
def _from_float16(halves: NDArray[np.uint16], wide: NDArray[np.uint32]) -> None:
    """The exponent's bias goes from 15 to 127. Infinity and NaN keep an exponent of all ones."""
    for index in range(halves.size):
        magnitude, sign = i32(halves[index] & 0x7FFF), u32(halves[index] & 0x8000)
        normal = u32(u32(magnitude << 13) + u32(255 - 31 << 23 if magnitude >= 0x7C00 else 127 - 15 << 23))
        subnormal = f32(f32(magnitude) * f32(2.0**-24)).view(np.uint32)
        wide[index] = u32(sign << 16) | (normal if magnitude >= 0x400 else subnormal)


_KERNELS = {"bfloat16": _from_bfloat16, "float16": _from_float16}
