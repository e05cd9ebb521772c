"""Arithmetic between a model's weights and its updates."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.errors import UpdateError
from hushgrad.model.weights.arrays import (
    FLOATS,
    HALVES,
    INTEGERS,
    OPAQUE,
    device_of,
    dtype_of,
    from_numpy,
    is_meta,
    is_sparse,
    is_torch,
    name_of,
    narrowed,
    readable,
    same_memory,
    unsupported,
)
from hushgrad.model.weights.containers import contain, flatten, is_module, prefix_fault
from hushgrad.model.weights.modules import Parts
from hushgrad.model.weights.second_moments import Moments
from hushgrad.model.weights.unsent import check_integer, is_placeholder, is_zero, unchanged

# In a state dict, this marks the tensors of a quantised layer.
_PACKED = "_packed_params"


def copy_weights(model: Any) -> Any:
    """A copy of all that training can change, in at least float32.

    A client takes one as the `base` of its update. A server keeps its weights as one, so that steps too small
    for bfloat16 or float16 add up. A module's frozen parameters are not copied.

    Args:
        model: A PyTorch module, an array, or lists, tuples and mappings of arrays, nested in any way.

    Returns:
        The weights in the same containers and array types. For a module, a state dict.

    Raises:
        UpdateError: `model` is none of those.

    Example:
        >>> import torch
        >>> import hushgrad as hg
        >>> model = torch.nn.Linear(3, 1, dtype=torch.bfloat16)
        >>> hg.copy_weights(model)["weight"].dtype
        torch.float32
    """
    container, tensors, tree = flatten(model)
    fixed = _fixed(model)

    def copied(name: str, tensor: Any) -> Any:
        dtype = dtype_of(tensor)
        is_counter = dtype in INTEGERS and not tensor.shape
        if is_meta(tensor) or not (is_counter or (dtype in FLOATS and name not in fixed)):
            return _untouched(tensor)
        if is_torch(tensor):
            return tensor.detach().float() if dtype in HALVES else tensor.detach().clone()
        array = readable(name, tensor)
        return from_numpy(array.astype(np.float32 if dtype in HALVES else array.dtype), device_of(tensor))

    return contain(container, {name: copied(name, tensor) for name, tensor in tensors.items()}, tree)


def subtract(trained: Any, base: Any) -> Any:
    """The update `trained - base`, in at least float32.

    Integers, and whatever did not change, such as a mask of -inf, give zeros.

    Args:
        trained: The weights after training: a PyTorch module, an array, or lists, tuples and mappings of
            arrays, nested in any way.
        base: The weights that training started from, as `copy_weights` gives them.

    Returns:
        The update, in the containers and array types of `base`.

    Raises:
        UpdateError: A tensor is on one side only or differs in shape; a tensor of integers was trained to
            floating-point values; or `base` is a view of `trained`, so that training changed both.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> hg.subtract({"bias": np.array([1.5, 2.0])}, {"bias": np.array([1.0, 2.0])})
        {'bias': array([0.5, 0. ])}
    """
    container, olds, tree = flatten(base)
    news = _matched(trained, olds, "the trained weights")
    floats = [name for name in olds if dtype_of(olds[name]) in FLOATS and dtype_of(news[name]) in FLOATS]
    shared = {name for name in floats if same_memory(news[name], olds[name])}
    fixed = _fixed(trained)
    frozen = fixed | {name for name in floats if _PACKED in name}
    _refuse_views([name for name in floats if _has_values(olds[name])], shared, frozen, news, olds)

    def change(name: str, old: Any) -> Any:
        if name in shared:
            return unchanged(old)
        # A parameter may have been frozen only after it was trained.
        found = _change(name, news[name], old)
        return unchanged(old) if name in fixed and is_zero(found) else found

    return contain(container, {name: change(name, old) for name, old in olds.items()}, tree)


def add(base: Any, update: Any) -> Any:
    """New weights `base + update` in the dtypes of `base`. Where the update is zero, every bit is kept.

    Frozen entries are those of `base` itself, not copies. A variance stops at zero.

    Args:
        base: The weights: a PyTorch module, an array, or lists, tuples and mappings of arrays, nested in any
            way. They are not changed.
        update: The change, such as `Receiver.mean()`, with the same names and shapes.

    Returns:
        The new weights, in the containers and array types of `base`. For a module, a state dict.

    Raises:
        UpdateError: A tensor is on one side only or differs in shape, or the update moves an entry that is
            not floating point.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> hg.add({"bias": np.array([1.0, 2.0])}, {"bias": np.array([0.5, 0.0])})
        {'bias': array([1.5, 2. ])}
    """
    return _add(base, update, None)


def accumulate(base: Any, update: Any, remainder: Mapping[str, Array]) -> tuple[Any, dict[str, Array]]:
    """`add`, for a server that must keep its weights in bfloat16 or float16.

    Returns the new weights, and by name what rounding them lost. That is the `remainder` of the next call,
    so that small steps add up. The first call takes an empty one.
    """
    lost = dict(remainder)
    return _add(base, update, lost), lost


def difference(new: Array, old: Array) -> Array:
    """`new - old` in at least float32. An infinity that stayed as it was gives zero."""
    with np.errstate(over="ignore", invalid="ignore"):
        change = np.asarray(np.subtract(new, old, dtype=_wide(new, old)))
        return np.where(new == old, 0, change) if np.isnan(change).any() else change


def moved(old: Array, change: Array) -> Array:
    """`old + change` in the dtype of `old`, which keeps its bits where the change is zero."""
    new = narrowed(np.add(old, change, dtype=_wide(old, change)), name_of(old.dtype))
    np.copyto(new, old, where=change == 0)
    return new


def _change(name: str, new: Any, old: Any) -> Any:
    dtype = dtype_of(old)
    if dtype in INTEGERS and dtype_of(new) in FLOATS:
        check_integer(name, dtype, difference(readable(name, new), readable(name, old)))
    if dtype not in FLOATS or (is_meta(new) and is_meta(old)):
        return unchanged(old)
    if dtype_of(new) not in FLOATS and dtype_of(new) not in INTEGERS:
        raise unsupported(name, new)
    if is_sparse(new) and is_sparse(old):
        return (new.to_sparse() - old.to_sparse()).detach()
    return from_numpy(difference(readable(name, new), readable(name, old)), device_of(old))


def _add(base: Any, update: Any, remainder: dict[str, Array] | None) -> Any:
    container, olds, tree = flatten(base)
    changes, fixed = _matched(update, olds, "the update"), _fixed(base)
    variances = Moments.of(olds).variances

    def added(name: str, tensor: Any, change: Any) -> Any:
        dtype = dtype_of(tensor)
        if dtype in INTEGERS:
            check_integer(name, dtype, change)
            return _untouched(tensor) if tensor.shape else copy_weights(tensor)
        inert = name in fixed or dtype not in FLOATS or is_meta(tensor) or is_sparse(tensor)
        if is_placeholder(change) or (inert and is_zero(change)):
            return _untouched(tensor)
        if dtype not in FLOATS:
            raise unsupported(name, tensor)
        old, step = readable(name, tensor), readable(name, change)
        if remainder and name in remainder:
            step = np.add(step, remainder[name], dtype=np.float32)
        if name in variances and (old >= 0).all():
            step = np.maximum(step, -old, dtype=_wide(step, old))
        new = moved(old, step)
        if remainder is not None and dtype in HALVES:
            remainder[name] = np.asarray(step - difference(new, old), np.float32)
        return from_numpy(new, device_of(tensor))

    return contain(container, {name: added(name, old, changes[name]) for name, old in olds.items()}, tree)


def _wide(*arrays: Array) -> type[np.floating[Any]]:
    return np.float64 if any(array.dtype == np.float64 for array in arrays) else np.float32


def _fixed(model: Any) -> frozenset[str]:
    return Parts.of(model).fixed if is_module(model) else frozenset()


def _has_values(tensor: Any) -> bool:
    return 0 not in tensor.shape and not is_meta(tensor)


def _untouched(entry: Any) -> Any:
    """The entry itself, or a module's parameter as its state dict would give it."""
    return entry.detach() if getattr(entry, "requires_grad", False) else entry


def _matched(other: Any, base: Mapping[str, Any], label: str) -> Mapping[str, Any]:
    """The entries of `other`, which must have the names and shapes of `base`."""
    _, others, _ = flatten(other)
    if unmatched := sorted(base.keys() ^ others.keys()):
        holder = "the base" if unmatched[0] in base else label
        fault = prefix_fault({label: others, "the base": base})
        raise UpdateError(fault or f"the tensor {unmatched[0]!r} is only in {holder}")
    for name, old in base.items():
        # A round that was read from bytes does not know a frozen sparse tensor's shape.
        if dtype_of(old) == OPAQUE or (is_sparse(old) and is_placeholder(others[name])):
            continue
        if dtype_of(others[name]) == OPAQUE:
            raise unsupported(name, others[name])
        if (shape := tuple(others[name].shape)) != tuple(old.shape):
            raise UpdateError(
                f"the tensor {name!r} has shape {shape} in {label}, but {tuple(old.shape)} in the base"
            )
    return others


def _refuse_views(floats: list[str], shared: set[str], frozen: Set[str], *sides: Mapping[str, Any]) -> None:
    """Frozen tensors may be shared on purpose. A tensor with a gradient may not, nor may all of them."""
    views = [name for name in floats if name in shared]
    wanting = [name for name in views if any(getattr(side[name], "requires_grad", False) for side in sides)]
    trained = [name for name in wanting if name not in frozen]
    if trained or (views and views == floats):
        raise UpdateError(
            f"{(trained or views)[0]!r} is the same memory in the trained weights and in the base, so "
            "the update would be zero; take the base with hushgrad.copy_weights before training"
        )
