"""A model as both sides of a download hold it: NumPy arrays, by the names of the layout's stored entries."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.errors import UpdateError
from hushgrad.model.weights.arithmetic import difference, moved
from hushgrad.model.weights.arrays import OPAQUE, from_numpy, is_meta, readable
from hushgrad.model.weights.containers import flatten
from hushgrad.model.weights.layout import Entry, Layout
from hushgrad.model.weights.values import Values


def hold(weights: Any, layout: Layout) -> tuple[Layout, dict[str, Array]]:
    """A layout in which frozen tensors without values are opaque too, and a copy of all the others."""
    _, tensors, _ = flatten(weights)
    apart = {
        entry.name: tensor
        for entry, tensor in zip(layout.entries, tensors.values(), strict=True)
        if entry.dtype == OPAQUE or (entry.role in ("frozen", "integer") and is_meta(tensor))
    }
    entries = (Entry(e.name, (), OPAQUE, "frozen") if e.name in apart else e for e in layout.entries)
    layout = replace(layout, entries=tuple(entries), opaque=apart)
    arrays = {entry.name: readable(entry.name, tensors[entry.name]).copy() for entry in layout.stored}
    for entry in layout.sent:
        # A mask may hold -inf. NaN fails any comparison.
        with np.errstate(invalid="ignore"):
            if not (arrays[entry.name] < np.inf).all():
                raise UpdateError(f"the tensor {entry.name!r} holds NaN or infinity")
    return layout, arrays


def release(arrays: Mapping[str, Array], layout: Layout) -> Any:
    """A copy of the weights in the model's own form. Opaque entries are None where it was never seen."""
    return layout.contain(
        {
            entry.name: layout.opaque.get(entry.name)
            if entry.dtype == OPAQUE
            else from_numpy(arrays[entry.holder].copy(), layout.devices.get(entry.name))
            for entry in layout.entries
        }
    )


def change_towards(weights: Any, arrays: Mapping[str, Array], layout: Layout) -> dict[str, Array]:
    """The update that takes `arrays` to `weights`."""
    return {name: difference(new, arrays[name]) for name, new in _sent(weights, layout).items()}


def changed(arrays: dict[str, Array], change: Any, layout: Layout) -> dict[str, Array]:
    """`arrays` after an update. The bits must never differ: stored downloads are checked by hash."""
    return arrays | {name: moved(arrays[name], step) for name, step in _sent(change, layout).items()}


def _sent(tensors: Any, layout: Layout) -> dict[str, Array]:
    return dict(zip((entry.name for entry in layout.sent), Values.of(tensors, layout).arrays, strict=True))
