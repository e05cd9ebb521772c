"""From users' updates to flat values, and back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hushgrad.base.buffers import F32, F64, Array
from hushgrad.base.dense_passes import within
from hushgrad.base.threads import run_all, spans
from hushgrad.errors import UpdateError
from hushgrad.model.weights.arrays import (
    FLOATS,
    INTEGERS,
    dtype_of,
    from_numpy,
    memory_key,
    narrowed,
    readable,
    unsupported,
)
from hushgrad.model.weights.containers import flatten, is_module, prefix_fault
from hushgrad.model.weights.halves import as_float32
from hushgrad.model.weights.layout import Entry, Layout
from hushgrad.model.weights.unsent import check_integer, is_zero, placeholder, unchanged

MAX_MAGNITUDE = 1e36
# Other dtypes become float32 a piece at a time, which stays in cache and needs no copy of the model.
_CONVERTED_VALUES = 1 << 17


@dataclass(frozen=True)
class Values:
    """The tensors of an update that travel, in wire order. They are the user's: never write to them."""

    layout: Layout
    arrays: list[Array]

    @classmethod
    def of(cls, update: Any, layout: Layout) -> Self:
        """Match `update` to `layout` by name. Entries that do not travel may be left out."""
        _, tensors, _ = flatten(update)
        if extra := [name for name in tensors if name not in layout.by_name]:
            fault = prefix_fault({"the update": tensors, "the round's model": layout.by_name})
            raise UpdateError(fault or f"the update has a tensor {extra[0]!r} that the round's model lacks")
        for entry in layout.with_role("integer"):
            check_integer(entry.name, entry.dtype, tensors.get(entry.name))
        tensors = _untied(tensors, layout)
        return cls(layout, [_array(entry, tensors) for entry in layout.sent])

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, F32]]:
        """Contiguous float32 pieces that cover `start:stop` of the flat update, each with its offset."""
        stop = self.layout.size if stop is None else stop
        first = int(self.layout.bounds.searchsorted(start, "right")) - 1
        offset = int(self.layout.bounds[first])
        for array in self.arrays[first:]:
            if offset >= stop:
                return
            end = offset + array.size
            if max(start, offset) < min(stop, end):
                yield from _pieces(array, offset, max(start - offset, 0), min(stop, end) - offset)
            offset = end

    def check(self) -> None:
        """Refuse NaN, infinite and enormous values, naming the tensor."""
        run_all(self._check_span, spans(self.layout.size), self.layout.size)

    def _check_span(self, span: tuple[int, int]) -> None:
        for offset, block in self.blocks(*span):
            if not within(block, MAX_MAGNITUDE):
                index = int(np.searchsorted(self.layout.bounds, offset, "right")) - 1
                finite = np.isfinite(self.arrays[index]).all()
                fault = f"a value beyond {MAX_MAGNITUDE:g}" if finite else "NaN or infinity"
                raise UpdateError(f"the tensor {self.layout.sent[index].name!r} holds {fault}")


def check_constants(update: Any, layout: Layout) -> None:
    """Refuse an update that moves a buffer which the round took for a constant: the change would be lost."""
    if not layout.constants or is_module(update):
        return
    tensors = flatten(update)[1]
    for name in layout.constants:
        if name in tensors and not is_zero(tensors[name]):
            raise UpdateError(
                f"training changed the buffer {name!r}, which the round takes for a constant; "
                "open the round with it in `exact` to send it, or in `frozen` to leave it out"
            )


def _pieces(array: Array, offset: int, start: int, stop: int) -> Iterator[tuple[int, F32]]:
    if array.dtype == np.float32 and array.flags.c_contiguous:
        yield offset + start, array.ravel()[start:stop]
        return
    for first in range(start, stop, _CONVERTED_VALUES):
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            piece = flat_slice(array, first, min(first + _CONVERTED_VALUES, stop))
            converted = as_float32(piece)
        yield offset + first, converted


def flat_slice(array: Array, start: int, stop: int) -> Array:
    """`array.ravel()[start:stop]`, copying only the rows that it touches."""
    if array.flags.c_contiguous or array.ndim == 1:
        return array.reshape(-1)[start:stop]
    width = array.size // len(array)
    first, last = start // width, (stop - 1) // width
    start, stop = start - first * width, stop - first * width
    if first == last:
        return flat_slice(array[first], start, stop)
    return array[first : last + 1].reshape(-1)[start:stop]


def _array(entry: Entry, tensors: Mapping[str, Any]) -> Array:
    if entry.name not in tensors:
        raise UpdateError(f"the update lacks the tensor {entry.name!r}")
    if (dtype := dtype_of(tensors[entry.name])) in INTEGERS:
        raise UpdateError(f"the tensor {entry.name!r} is {dtype}, but {entry.dtype} in the round's model")
    if dtype not in FLOATS:
        raise unsupported(entry.name, tensors[entry.name])
    array = readable(entry.name, tensors[entry.name])
    if array.shape != entry.shape:
        raise UpdateError(
            f"the tensor {entry.name!r} has shape {array.shape}, but {entry.shape} in the round's model"
        )
    return array


def _untied(tensors: Mapping[str, Any], layout: Layout) -> Mapping[str, Any]:
    """Let any copy stand for its source, and refuse copies that differ: only one of them would be sent."""
    tensors = dict(tensors)
    for copy in layout.tied:
        if copy.name not in tensors:
            continue
        source = layout.by_name[copy.holder]
        tensors.setdefault(source.name, tensors[copy.name])
        first, second = _array(source, tensors), _array(copy, tensors)
        if memory_key(first) != memory_key(second) and not np.array_equal(first, second, equal_nan=True):
            raise UpdateError(
                f"{copy.name!r} and {source.name!r} are tied (one array in the round's model), "
                "but differ in the update"
            )
    return tensors


def named_arrays(update: Any) -> dict[str, Array]:
    """Every entry of an update as a NumPy array, by name."""
    _, tensors, _ = flatten(update)
    return {name: readable(name, tensor) for name, tensor in tensors.items()}


def restore(flat: F64, layout: Layout, factor: float = 1.0) -> Any:
    """`flat * factor` in the model's names, shapes, dtypes and array type. Unsent entries are zeros."""
    places = {entry.name: start for entry, start in zip(layout.sent, layout.bounds.tolist(), strict=False)}

    def tensor(entry: Entry) -> Any:
        if entry.name in layout.opaque:
            return unchanged(layout.opaque[entry.name])
        # A tied copy gets memory of its own, which safetensors requires.
        start, device = places.get(entry.holder), layout.devices.get(entry.name)
        if start is None:
            return placeholder(entry.shape, entry.dtype, device)
        array = narrowed(flat[start : start + entry.size], entry.dtype, factor)
        return from_numpy(array.reshape(entry.shape), device)

    return layout.contain({entry.name: tensor(entry) for entry in layout.entries})
