"""Names for kinds of array, and large byte buffers."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]
F32: TypeAlias = NDArray[np.float32]
F64: TypeAlias = NDArray[np.float64]
I32: TypeAlias = NDArray[np.int32]
I64: TypeAlias = NDArray[np.int64]
Buffer: TypeAlias = bytes | bytearray | memoryview

# From this size on, NumPy asks the system for huge pages.
_HUGE_PAGES_FROM = 1 << 22


def allocate(size: int) -> memoryview:
    """Room for `size` bytes. NumPy asks for huge pages, which a large buffer fills several times faster."""
    return np.empty(size, np.uint8).data


def joined(parts: Sequence[Buffer]) -> Buffer:
    """`b"".join(parts)`, for a result that need not be `bytes`."""
    size = sum(map(len, parts))
    if size < _HUGE_PAGES_FROM:
        return b"".join(parts)
    return np.concatenate([np.frombuffer(part, np.uint8) for part in parts]).data


def raw_bytes(array: Array) -> memoryview:
    """The values of `array` in C order, without a copy where it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
