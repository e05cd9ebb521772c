"""Takes rows down the trees of a forest."""

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.jit import kernel

# So many rows go down a level together. They do not wait for each other, so the processor overlaps them.
_TOGETHER = 128


def effects_of(weights: Weights, inputs: Array) -> F64:
    """For each row, the sum of the values of its leaves. The weights must have been checked."""
    leaves, own = weights["column"] < 0, np.arange(len(weights["column"]))
    # A leaf leads to itself.
    children = np.stack([np.where(leaves, own, weights[side]) for side in ("right", "left")], axis=1)
    # Copies, since each layout and each array that is read-only would compile a kernel of its own.
    copies = {
        name: np.array(weights[name], order="C") for name in ("threshold", "missing_left", "sets", "value")
    }
    effects = np.zeros((len(inputs), weights["value"].shape[1]))
    _walk(
        np.asfortranarray(inputs, np.float64).T,
        weights["roots"].astype(np.uint32),
        _depths(weights["roots"], children),
        weights["column"].clip(0).astype(np.uint32),
        children.astype(np.uint32),
        copies["threshold"],
        copies["missing_left"],
        np.where(leaves, -1, weights["set"]),
        copies["sets"],
        copies["value"],
        effects,
    )
    return effects


def _depths(roots: Array, children: Array) -> I64:
    depths, nodes, trees = np.zeros(len(roots), np.int64), roots, np.arange(len(roots))
    while (inner := children[nodes, 0] != nodes).any():
        depths[trees[inner]] += 1
        nodes, trees = children[nodes[inner]].ravel(), trees[inner].repeat(2)
    return depths


@kernel(cost=lambda cells, _, depths, *__: 800 * cells.shape[1] * int((depths + 1).sum()))
def _walk(
    cells: Array,
    roots: Array,
    depths: Array,
    column: Array,
    children: Array,
    threshold: Array,
    missing_left: Array,
    set_of: Array,
    sets: Array,
    value: Array,
    effects: Array,
) -> None:
    nodes, last = np.empty(_TOGETHER, np.uint32), sets.shape[1] - 1
    for first in range(0, len(effects), _TOGETHER):
        count = min(_TOGETHER, len(effects) - first)
        for tree in range(len(roots)):
            nodes[:count] = roots[tree]
            for _ in range(depths[tree]):
                for place in range(count):
                    node = nodes[place]
                    cell = cells[column[node], np.uint64(first + place)]
                    left = (cell <= threshold[node]) | ((cell != cell) & missing_left[node])
                    if set_of[node] >= 0:
                        # A damaged tree may take a number for a category.
                        left = sets[set_of[node], int(cell) if 0 <= cell < last else last]
                    nodes[place] = children[node, np.uint8(left)]
            for effect in range(value.shape[1]):
                for place in range(count):
                    effects[first + place, effect] += value[nodes[place], effect]
