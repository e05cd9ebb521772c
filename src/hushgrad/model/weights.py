"""Arithmetic between a model's weights and its updates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.errors import UpdateError
from hushgrad.model.arrays import FLOATS, device_of, from_numpy, name_of, narrowed
from hushgrad.model.layout import contain, name_tensors
from hushgrad.model.values import named_arrays


def subtract(trained: Any, base: Any) -> Any:
    """The update `trained - base`, in at least float32. Entries that are not floating point are zeros.

    Args:
        trained: The weights after training: an array, a list of arrays or a mapping of names to arrays.
        base: The weights that training started from, with the same names and shapes.

    Returns:
        The update, in the container and array type of `base`.

    Raises:
        UpdateError: A tensor is on one side only, differs in shape, or has a dtype that is not supported.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> hg.subtract({"bias": np.array([1.5, 2.0])}, {"bias": np.array([1.0, 2.0])})
        {'bias': array([0.5, 0. ])}
    """

    def difference(new: Array, old: Array) -> Array:
        if name_of(old.dtype) not in FLOATS:
            return np.zeros_like(old)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.subtract(new, old, dtype=_wide(new, old)))

    return _combine(difference, trained, base, "the trained weights")


def add(base: Any, update: Any) -> Any:
    """New weights `base + update` in the dtypes of `base`. Where the update is zero, every bit is kept.

    Args:
        base: The weights: an array, a list of arrays or a mapping of names to arrays. They are not changed.
        update: The change, such as `Receiver.mean()`, with the same names and shapes.

    Returns:
        The new weights, in the container and array type of `base`.

    Raises:
        UpdateError: A tensor is on one side only, differs in shape, or has a dtype that is not supported.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> hg.add({"bias": np.array([1.0, 2.0])}, {"bias": np.array([0.5, 0.0])})
        {'bias': array([1.5, 2. ])}
    """

    def moved(change: Array, old: Array) -> Array:
        if name_of(old.dtype) not in FLOATS:
            return old.copy()
        new = narrowed(np.add(old, change, dtype=_wide(old, change)), name_of(old.dtype))
        np.copyto(new, old, where=change == 0)
        return new

    return _combine(moved, update, base, "the update")


def _wide(*arrays: Array) -> type[np.floating[Any]]:
    return np.float64 if any(array.dtype == np.float64 for array in arrays) else np.float32


def _combine(operation: Callable[[Array, Array], Array], other: Any, base: Any, label: str) -> Any:
    container, tensors = name_tensors(base)
    bases, others = named_arrays(base), named_arrays(other)
    if unmatched := sorted(bases.keys() ^ others.keys()):
        holder = "the base" if unmatched[0] in bases else label
        raise UpdateError(f"the tensor {unmatched[0]!r} is only in {holder}")
    results = {}
    for name, old in bases.items():
        if others[name].shape != old.shape:
            raise UpdateError(
                f"the tensor {name!r} has shape {others[name].shape} in {label}, but {old.shape} in the base"
            )
        results[name] = from_numpy(operation(others[name], old), device_of(tensors[name]))
    return contain(container, results)
