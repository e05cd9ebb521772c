"""A `Forest` as ONNX's ensembles of trees, which compare and add in double precision as it does.

Every test is "at most", and a set of categories becomes a column of 0 and 1. ONNX has a test of membership,
but with large sets onnxruntime 1.21 then runs for minutes.
"""

from typing import Any

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.base.buffers import Array
from hushgrad.data.preprocess.columns import Column, NumberColumn
from hushgrad.export.graph import Graph, Tensor

# Trees share an ensemble until they have about so many sets, which bounds the memory that a row takes.
_SETS_AT_ONCE = 256


def forest_effects(graph: Graph, weights: Weights, values: Tensor, columns: tuple[Column, ...]) -> Tensor:
    """For each row, the sum of the values of its leaves."""
    roots, is_leaf = weights["roots"], weights["column"] < 0
    trees = np.searchsorted(roots, np.arange(len(is_leaf)), "right") - 1
    has_set = ~is_leaf & (weights["set"] >= 0)
    batches = np.where(is_leaf[roots], -1, (has_set.cumsum() - has_set)[roots] // _SETS_AT_ONCE)[trees]
    zeros = graph.cast(graph("Less", graph("Gather", values, [0], axis=1), -np.inf), np.float64)
    effects = [graph("Add", zeros, float(each)) for each in weights["value"][batches < 0].sum(axis=0)]
    for batch in np.unique(batches[batches >= 0]):
        inputs, tested = _with_sets(graph, weights, values, columns, has_set & (batches == batch))
        # A leaf of an ensemble has one value, so each effect gets its own, of the trees that change it.
        for at, leaves in enumerate(weights["value"].T):
            if (used := np.isin(trees, trees[is_leaf & (batches == batch) & (leaves != 0)])).any():
                summed = graph("TreeEnsemble", inputs, **_ensemble(weights, tested, leaves, used))
                effects[at] = graph("Add", effects[at], summed)
    return graph("Concat", *effects, axis=1)


def _with_sets(
    graph: Graph, weights: Weights, values: Tensor, columns: tuple[Column, ...], nodes: Array
) -> tuple[Tensor, Array]:
    """`values`, then for each set of `nodes` whether a row is outside it; and each node's input."""
    parts, tested, width = [values], weights["column"].copy(), len(columns)
    for at in np.unique(tested[nodes]).tolist():
        if isinstance(column := columns[at], NumberColumn):
            raise ValueError(f"a tree takes the number {column.name!r} for a category")
        own = nodes & (weights["column"] == at)
        chosen = weights["sets"][weights["set"][own], : column.width + 1]
        sets, places = np.unique(chosen, axis=0, return_inverse=True)
        index = graph.cast(graph("Gather", values, at, axis=1), np.int64)
        parts.append(graph("Gather", graph.cast(graph("Identity", ~sets.T), np.float64), index))
        tested[own], width = width + places.ravel(), width + len(sets)
    return graph("Concat", *parts, axis=1), tested


def _ensemble(weights: Weights, tested: Array, leaves: Array, used: Array) -> dict[str, Any]:
    """Leaves have a list of their own, with unused ones first.

    Up to 1.23, onnxruntime gives wrong values if a leaf can have the number of a node that branches.
    """
    is_leaf = tested < 0
    nodes, ends = np.flatnonzero(used & ~is_leaf), np.flatnonzero(used & is_leaf)
    places = np.zeros(len(used), np.int64)
    places[nodes], places[ends] = np.arange(len(nodes)), len(nodes) + np.arange(len(ends))
    left, right = weights["left"][nodes], weights["right"][nodes]
    return {
        "n_targets": 1,
        "tree_roots": places[weights["roots"][used[weights["roots"]]]].tolist(),
        "nodes_featureids": tested[nodes].tolist(),
        "nodes_modes": np.zeros(len(nodes), np.uint8),
        "nodes_splits": np.where(weights["set"][nodes] >= 0, 0.5, weights["threshold"][nodes]),
        "nodes_missing_value_tracks_true": weights["missing_left"][nodes].astype(int).tolist(),
        "nodes_truenodeids": places[left].tolist(),
        "nodes_trueleafs": is_leaf[left].astype(int).tolist(),
        "nodes_falsenodeids": places[right].tolist(),
        "nodes_falseleafs": is_leaf[right].astype(int).tolist(),
        "leaf_targetids": [0] * (len(nodes) + len(ends)),
        "leaf_weights": np.append(np.zeros(len(nodes)), leaves[ends]),
    }
