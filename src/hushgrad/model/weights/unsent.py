"""Entries that do not travel: the zeros that stand for them in an update, and changes that would be lost."""

import math
import mmap
import sys
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from hushgrad.errors import UpdateError
from hushgrad.model.weights.arrays import (
    FLOATS,
    OPAQUE,
    Foreign,
    device_of,
    dtype_of,
    from_numpy,
    is_meta,
    is_sparse,
    is_torch,
    numpy_dtype,
    to_numpy,
)

# Below this size, a mapping of its own costs more than the bytes that it saves.
_MAPPED_FROM = 1 << 16
# The system may refuse to promise more at once. Beyond it, zeros are a read-only view of one zero.
_MAPPED_TO = 1 << 32
_placeholders: WeakValueDictionary[int, Any] = WeakValueDictionary()


def placeholder(shape: tuple[int, ...], dtype: str, device: Any) -> Any:
    """Zeros for an entry that did not travel. Large ones take no memory unless they are written to."""
    kind = numpy_dtype("float32" if dtype == OPAQUE else dtype)
    size = math.prod(shape) * kind.itemsize
    # JAX would copy the zeros, and it takes NumPy's wherever it takes its own.
    device = None if isinstance(device, Foreign) else device
    if size < _MAPPED_FROM:
        zeros = from_numpy(np.zeros(shape, kind), device)
    elif size <= _MAPPED_TO and (device is None or device.type == "cpu"):
        # The system lends such pages only on a write. `np.zeros` may clear memory that the process holds.
        zeros = from_numpy(np.ndarray(shape, kind, mmap.mmap(-1, size, access=mmap.ACCESS_COPY)), device)
    else:
        zero = from_numpy(np.zeros((), kind), device)
        zeros = np.broadcast_to(zero, shape) if device is None else zero.expand(shape)
    _placeholders[id(zeros)] = zeros
    return zeros


def unchanged(entry: Any) -> Any:
    """What stands in an update for an entry of the weights that did not change."""
    if is_sparse(entry):
        return sys.modules["torch"].zeros_like(entry)
    if (dtype := dtype_of(entry)) == OPAQUE:
        return entry
    return placeholder(tuple(entry.shape), dtype, device_of(entry))


def is_placeholder(tensor: Any) -> bool:
    """Whether `tensor` stands for an entry that did not travel, rather than for a change that was zero."""
    return id(tensor) in _placeholders and is_zero(tensor)


def is_zero(tensor: Any) -> bool:
    """Whether an entry of an update holds no change. One without values holds none."""
    if dtype_of(tensor) == OPAQUE or is_meta(tensor):
        return True
    if is_sparse(tensor):
        tensor = tensor.to_sparse().coalesce().values()
    strides = tensor.stride() if is_torch(tensor) else getattr(tensor, "strides", ())
    if strides and not any(strides) and 0 not in tensor.shape:
        tensor = tensor[(0,) * tensor.ndim]
    array = to_numpy(tensor)
    # Counting bytes is quick for every dtype, but takes -0.0 for a change.
    return (
        array.flags.c_contiguous and not np.count_nonzero(array.reshape(-1).view(np.uint8))
    ) or not array.any()


def check_integer(name: str, dtype: str, change: Any) -> None:
    """Refuse a floating-point change to a tensor of integers, which no round carries."""
    if dtype_of(change) not in FLOATS or is_zero(change):
        return
    # A batch counter that was cast along with the rest of a state dict loses nothing that matters.
    if not change.shape and float(to_numpy(change)).is_integer():
        return
    raise UpdateError(
        f"the tensor {name!r} starts as {dtype} but was trained to floating-point values, and integers never "
        "travel; give it a floating-point dtype from the start"
    )
