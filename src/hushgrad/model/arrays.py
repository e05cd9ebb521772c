"""One array at a time: dtypes, and moving between NumPy and PyTorch."""

import sys
from collections.abc import Hashable
from functools import cache
from typing import Any, cast

import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.errors import UpdateError

# Each float dtype with its largest finite value.
FLOATS = {
    "float16": 65504.0,
    "bfloat16": (2 - 2.0**-7) * 2.0**127,
    "float32": (2 - 2.0**-23) * 2.0**127,
    "float64": sys.float_info.max,
}
DTYPES = {*FLOATS, "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        # This import takes longer than all the others together, so only bfloat16 models pay for it.
        import ml_dtypes

        return cast(np.dtype[Any], np.dtype(ml_dtypes.bfloat16))
    return np.dtype(name)


@cache
def name_of(dtype: Any) -> str:
    """The name of a NumPy or PyTorch dtype."""
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def is_torch(tensor: object) -> bool:
    # Whoever holds a tensor has imported PyTorch already, so it is never imported here.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


def is_array(tensor: object) -> bool:
    return isinstance(tensor, np.ndarray | np.generic) or is_torch(tensor)


def dtype_name(name: str, tensor: Any) -> str:
    """The dtype of the entry called `name`, refusing what is no array or has a dtype not supported."""
    if not is_array(tensor):
        raise UpdateError(f"{name!r} is a {type(tensor).__name__}, not a NumPy array or a PyTorch tensor")
    found = name_of(tensor.dtype)
    if found not in DTYPES:
        raise UpdateError(f"{name!r} has dtype {found}; supported are {', '.join(FLOATS)}, integers and bool")
    return found


def device_of(tensor: Any) -> Any:
    """The PyTorch device, or None for NumPy."""
    return tensor.device if is_torch(tensor) else None


def memory_key(tensor: Any) -> Hashable:
    """Equal for two entries only when they are the same values in the same memory."""
    if is_torch(tensor):
        address = 0 if tensor.is_sparse else tensor.data_ptr()
        place = (tensor.device, address, tensor.stride()) if address else None
    elif isinstance(tensor, np.ndarray) and tensor.size:
        place = (None, tensor.ctypes.data, tensor.strides)
    else:
        place = None
    return (place, tuple(tensor.shape), tensor.dtype) if place else object()


def to_numpy(tensor: Any) -> Array:
    """A NumPy view of `tensor`, or a copy where it lives on another device."""
    if isinstance(tensor, np.ndarray | np.generic):
        return np.asarray(tensor, None if tensor.dtype.isnative else tensor.dtype.newbyteorder())
    torch = sys.modules["torch"]
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    if tensor.dtype is torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16).numpy(force=True).view(numpy_dtype("bfloat16")))
    return np.asarray(tensor.numpy(force=True))


def from_numpy(array: Array, device: Any) -> Any:
    """The inverse of `to_numpy`, for the device that `device_of` gave."""
    if device is None:
        return array
    torch = sys.modules["torch"]
    if name_of(array.dtype) == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)


def narrowed(wide: Array, dtype: str, factor: float = 1.0) -> Array:
    """`wide * factor` in a float `dtype`. Values too large for it saturate, so none becomes infinite."""
    narrow = np.empty(wide.shape, numpy_dtype(dtype))
    try:
        with np.errstate(over="raise", under="ignore"):
            np.multiply(wide, factor, out=narrow, casting="unsafe")
    except FloatingPointError:
        narrow[...] = np.clip(wide * factor, -FLOATS[dtype], FLOATS[dtype])
    if dtype == "bfloat16":
        # Its rounding overflows without a signal. The bits just below infinity's are the largest value.
        bits = narrow.view(np.uint16)
        bits -= (bits & 0x7FFF) == 0x7F80
    return narrow
