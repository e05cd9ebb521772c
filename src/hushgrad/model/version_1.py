"""Carrying on a residual of format version 1, which coded some tensors that now travel exactly."""

from dataclasses import replace

import numpy as np

from hushgrad.base.buffers import F32
from hushgrad.model.weights.layout import Layout

_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance")


def layout_in_version_1(layout: Layout) -> Layout:
    """The same model as version 1 saw it, where only PyTorch's and Keras's named statistics were exact."""
    entries = layout.entries
    statistics = {entry.name for entry in entries if entry.name.removesuffix(":0").endswith(_STATISTICS)}
    if layout.container == "list":
        for mean, variance, counter in zip(entries, entries[1:], entries[2:], strict=False):
            if (counter.shape, counter.dtype, len(mean.shape)) == ((), "int64", 1):
                statistics |= {mean.name, variance.name} if mean.shape == variance.shape else set()
    coded = {entry.name for entry in layout.exact} - statistics
    return replace(layout, entries=tuple(replace(e, role="coded") if e.name in coded else e for e in entries))


def still_coded(residual: F32, layout: Layout) -> F32:
    """The part of a version-1 residual whose tensors `layout` still codes."""
    earlier = layout_in_version_1(layout)
    kept = [layout.by_name[entry.name].role == "coded" for entry in earlier.coded]
    return residual.compress(np.repeat(kept, np.diff(earlier.coded_bounds)))
