"""A `Forest` as ONNX's ensembles of trees, which compare and add in double precision as it does."""

from typing import Any

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.base.buffers import Array
from hushgrad.data.preprocess.columns import Column, NumberColumn
from hushgrad.export.graph import Graph, Tensor

_AT_MOST, _MEMBER = 0, 6


def forest_effects(graph: Graph, weights: Weights, values: Tensor, columns: tuple[Column, ...]) -> Tensor:
    """A leaf of an ensemble has one value, so each effect gets an ensemble of the trees that change it."""
    owners = np.searchsorted(weights["roots"], np.arange(len(weights["column"])), "right") - 1
    effects = []
    for leaves in np.where(weights["column"][:, None] < 0, weights["value"], 0.0).T:
        roots = weights["roots"][np.unique(owners[leaves != 0])]
        stumps = weights["column"][roots] < 0
        if stumps.all():
            effect = graph.cast(graph("Less", graph("Gather", values, [0], axis=1), -np.inf), np.float64)
        else:
            used = np.isin(owners, owners[roots[~stumps]])
            effect = graph("TreeEnsemble", values, **_ensemble(weights, leaves, used, columns))
        effects.append(graph("Add", effect, float(leaves[roots[stumps]].sum())))
    return graph("Concat", *effects, axis=1)


def _ensemble(weights: Weights, leaves: Array, used: Array, columns: tuple[Column, ...]) -> dict[str, Any]:
    """It numbers the nodes that branch and the leaves separately."""
    is_leaf = weights["column"] < 0
    nodes, ends = np.flatnonzero(used & ~is_leaf), np.flatnonzero(used & is_leaf)
    places = np.zeros(len(used), np.int64)
    places[nodes], places[ends] = np.arange(len(nodes)), np.arange(len(ends))
    tested, sets, left, right = (weights[name][nodes] for name in ("column", "set", "left", "right"))
    members: list[float] = []
    for at in np.flatnonzero(sets >= 0):
        if isinstance(column := columns[tested[at]], NumberColumn):
            raise ValueError(f"a tree takes the number {column.name!r} for a category")
        chosen = weights["sets"][sets[at], : column.width + 1]
        # A short list is quicker to search, but it must not be empty.
        if not chosen.any() or len(chosen) / 2 < chosen.sum() < len(chosen):
            chosen, left[at], right[at] = ~chosen, right[at], left[at]
        members += [*np.flatnonzero(chosen), np.nan]
    return {
        "n_targets": 1,
        "tree_roots": places[weights["roots"][used[weights["roots"]]]].tolist(),
        "nodes_featureids": tested.tolist(),
        "nodes_modes": np.where(sets >= 0, _MEMBER, _AT_MOST).astype(np.uint8),
        "nodes_splits": np.where(sets >= 0, 0.0, weights["threshold"][nodes]),
        "nodes_missing_value_tracks_true": (weights["missing_left"][nodes] & (sets < 0)).astype(int).tolist(),
        "nodes_truenodeids": places[left].tolist(),
        "nodes_trueleafs": is_leaf[left].astype(int).tolist(),
        "nodes_falsenodeids": places[right].tolist(),
        "nodes_falseleafs": is_leaf[right].astype(int).tolist(),
        "membership_values": np.array(members, float) if members else None,
        "leaf_targetids": [0] * len(ends),
        "leaf_weights": leaves[ends],
    }
