"""One array at a time: dtypes, and moving between NumPy and the frameworks."""

import sys
from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple, cast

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
HALVES = ("float16", "bfloat16")
INTEGERS = {"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"}
# NumPy has these only through ml_dtypes, and PyTorch hands them over only as integers of the same size.
ML_DTYPES = {
    "bfloat16": "int16",
    **{f"float8_{kind}": "int8" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
}
# All that can be held as an array. Beyond floats and integers, only a frozen tensor may have them.
DTYPES = {*FLOATS, *INTEGERS, *ML_DTYPES, "complex64", "complex128"}
# In place of a dtype, for a frozen entry that is no such array.
OPAQUE = "opaque"


class Foreign(NamedTuple):
    """Where an array lives that follows the array API standard, as JAX's do."""

    namespace: Any
    device: Any


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in ML_DTYPES:
        # This import takes longer than all the others together, so only models that need it pay for it.
        import ml_dtypes

        return cast(np.dtype[Any], np.dtype(getattr(ml_dtypes, name)))
    return np.dtype(name)


@cache
def name_of(dtype: Any) -> str:
    """The name of any framework's dtype."""
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def is_torch(tensor: object) -> bool:
    # Whoever holds a tensor has imported PyTorch already, so it is never imported here.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


def is_array(tensor: object) -> bool:
    return hasattr(tensor, "__array__") and hasattr(tensor, "dtype") and not isinstance(tensor, type)


def dtype_of(tensor: Any) -> str:
    """One of `DTYPES`, or else `OPAQUE`."""
    return name if is_array(tensor) and (name := name_of(tensor.dtype)) in DTYPES else OPAQUE


def unsupported(name: str, tensor: Any) -> UpdateError:
    """The refusal of an entry that would have to travel, and cannot."""
    if is_array(tensor):
        fault = f"has dtype {name_of(tensor.dtype)}, not one of {', '.join(FLOATS)}"
    else:
        fault = f"is a {type(tensor).__name__}, not an array"
    return UpdateError(f"{name!r} {fault}; if it does not change, list it in `frozen`")


def is_meta(tensor: Any) -> bool:
    """Whether this is a PyTorch tensor that has a shape but no values."""
    return is_torch(tensor) and tensor.is_meta


def is_sparse(tensor: Any) -> bool:
    return is_torch(tensor) and tensor.layout is not sys.modules["torch"].strided


def device_of(tensor: Any) -> Any:
    """What `from_numpy` needs to make an array of the same kind. None stands for NumPy."""
    if is_torch(tensor):
        return tensor.device
    if isinstance(tensor, np.ndarray | np.generic) or not hasattr(tensor, "__array_namespace__"):
        return None
    return Foreign(tensor.__array_namespace__(), getattr(tensor, "device", None))


def memory_key(tensor: Any) -> Hashable:
    """Equal for two entries only when they are the same values in the same memory, which can be written."""
    if is_torch(tensor):
        address = 0 if is_sparse(tensor) else tensor.data_ptr()
        place = (tensor.device, address, tensor.stride()) if address else None
    elif isinstance(tensor, np.ndarray) and tensor.size:
        place = (None, tensor.ctypes.data, tensor.strides)
    else:
        place = None
    return (place, tuple(tensor.shape), tensor.dtype) if place else object()


def same_memory(first: Any, second: Any) -> bool:
    """Whether two arrays are views of the same values, also where only one of them is PyTorch's."""
    if is_torch(first) != is_torch(second):
        first, second = (_host_view(tensor) for tensor in (first, second))
    return first is second or memory_key(first) == memory_key(second)


def _host_view(tensor: Any) -> Any:
    return to_numpy(tensor) if is_torch(tensor) and tensor.is_cpu and not is_sparse(tensor) else tensor


def to_numpy(tensor: Any) -> Array:
    """A NumPy view of `tensor`, or a copy where it lives on another device."""
    if not is_torch(tensor):
        array = np.asarray(tensor)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    if is_sparse(tensor):
        tensor = tensor.to_dense()
    if (dtype := name_of(tensor.dtype)) in ML_DTYPES:
        integers = tensor.detach().view(getattr(sys.modules["torch"], ML_DTYPES[dtype]))
        return np.asarray(integers.numpy(force=True).view(numpy_dtype(dtype)))
    return np.asarray(tensor.numpy(force=True))


def readable(name: str, tensor: Any) -> Array:
    """`to_numpy`, refusing by name an entry that has no values to read."""
    if dtype_of(tensor) == OPAQUE:
        raise unsupported(name, tensor)
    if is_meta(tensor):
        raise UpdateError(f"the tensor {name!r} is on the meta device, so it has no values")
    return to_numpy(tensor)


def from_numpy(array: Array, device: Any) -> Any:
    """The inverse of `to_numpy`, for the device that `device_of` gave."""
    if device is None:
        return array
    if isinstance(device, Foreign):
        return device.namespace.asarray(array, device=device.device)
    torch = sys.modules["torch"]
    if (dtype := name_of(array.dtype)) in ML_DTYPES:
        return torch.from_numpy(array.view(ML_DTYPES[dtype])).view(getattr(torch, dtype)).to(device)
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
