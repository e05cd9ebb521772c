"""Adds trees to a forest, and branches to its last tree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.trees.binning import Binning
from hushgrad.analyses.trees.forest import SET_WIDTH
from hushgrad.base.buffers import F64, Array

_LEAF = {"column": -1, "left": -1, "right": -1, "threshold": 0, "missing_left": False, "set": -1}


class Branch(NamedTuple):
    """A leaf's split. `left` says which of the column's bins go left, and `values` has the two children's."""

    node: int
    column: int
    left: Array
    values: F64


def planted(weights: Weights, value: F64) -> Weights:
    """With one more tree, of a single leaf."""
    roots = np.append(weights["roots"], np.int32(len(weights["column"])))
    return _with_leaves(weights, value[None]) | {"roots": roots}


def branched(weights: Weights, binning: Binning, branches: Sequence[Branch]) -> Weights:
    """The new leaves come last, in the order of the branches and left before right."""
    first, sets = len(weights["column"]), {each.tobytes(): at for at, each in enumerate(weights["sets"])}
    grown = _with_leaves(weights, np.concatenate([each.values for each in branches]))
    for index, (node, column, left, _) in enumerate(branches):
        grown["column"][node], grown["value"][node] = column, 0
        grown["left"][node], grown["right"][node] = first + 2 * index, first + 2 * index + 1
        if binning.numeric[column]:
            grown["threshold"][node] = np.append(binning.edges[column], np.inf)[left[:-1].sum() - 1]
            grown["missing_left"][node] = left[-1]
        else:
            members = np.append(left, np.full(SET_WIDTH - len(left), left[-1]))
            grown["set"][node] = sets.setdefault(members.tobytes(), len(sets))
    return grown | {"sets": np.frombuffer(b"".join(sets), bool).reshape(-1, SET_WIDTH).copy()}


def bins_going_left(weights: Weights, binning: Binning, node: int) -> Array:
    """What `branched` was given for this node."""
    column = weights["column"][node]
    if weights["set"][node] >= 0:
        return np.resize(weights["sets"][weights["set"][node]], binning.sizes[column])
    cells = binning.examples(column)
    below = cells <= weights["threshold"][node]
    return np.asarray(np.where(np.isnan(cells), weights["missing_left"][node], below))


def _with_leaves(weights: Weights, values: F64) -> Weights:
    more = {name: np.full(len(values), blank, weights[name].dtype) for name, blank in _LEAF.items()}
    return weights | {
        name: np.concatenate([weights[name], each]) for name, each in (more | {"value": values}).items()
    }
