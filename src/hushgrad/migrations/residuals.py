"""Residuals of format version 1, which knew no run or route, and coded some tensors that are now exact."""

from dataclasses import replace

import numpy as np

from hushgrad.base.buffers import F32
from hushgrad.model.weights.layout import Layout

_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance")


def fits(owner: str, kind: str | None, layout: Layout) -> bool:
    """Whether a residual of version 1 is this model's. The first send of that model takes it over."""
    return any(owner == f"{kind} {each.fingerprint}" for each in (layout, _layout_then(layout)))


def still_coded(residual: F32, owner: str, layout: Layout) -> F32:
    """The part of such a residual whose tensors `layout` still codes."""
    if layout.fingerprint in owner:
        return residual
    earlier = _layout_then(layout)
    kept = [layout.by_name[entry.name].role == "coded" for entry in earlier.coded]
    return residual.compress(np.repeat(kept, np.diff(earlier.coded_bounds)))


def _layout_then(layout: Layout) -> Layout:
    """The same model as version 1 saw it, where only PyTorch's and Keras's named statistics were exact."""
    entries = layout.entries
    statistics = {entry.name for entry in entries if entry.name.removesuffix(":0").endswith(_STATISTICS)}
    if layout.container == "list":
        for mean, variance, counter in zip(entries, entries[1:], entries[2:], strict=False):
            if (counter.shape, counter.dtype, len(mean.shape)) == ((), "int64", 1):
                statistics |= {mean.name, variance.name} if mean.shape == variance.shape else set()
    coded = {entry.name for entry in layout.exact} - statistics
    return replace(layout, entries=tuple(replace(e, role="coded") if e.name in coded else e for e in entries))
