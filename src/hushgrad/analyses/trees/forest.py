"""A sum of decision trees, as flat arrays. Every model of trees is stored and applied in this form."""

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.prediction.architecture import Architecture
from hushgrad.analyses.trees.walking import effects_of
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.columns import MAX_WIDTH
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows

TREES = "trees"
# A set has a place for each of a column's categories, and one for those that it does not list.
SET_WIDTH = MAX_WIDTH + 1
# The arrays that have an entry for each node.
OF_NODES = ("column", "left", "right", "threshold", "missing_left", "set", "value")
# No sum of such values overflows.
_LARGEST_VALUE = 1e30


class Forest(Architecture):
    """Its inputs are `Preprocessor.values`. Its weights are these arrays, most with an entry for each node.

    - `roots`: each tree's first node. Its others follow, before the next tree's.
    - `column`: the input that a node tests, or -1 at a leaf.
    - `left`, `right`: its children, which come after it.
    - `threshold`: a number up to this goes left. A missing one does if `missing_left`.
    - `set`: for a category, the row of `sets` that says which of them go left. For a number, -1.
    - `value`: a leaf's effects. Each is added to a run of `intervals` outputs.
    - `bias`: what each output starts from.
    """

    name = TREES

    def __init__(self, columns: int, outputs: int, intervals: int) -> None:
        self._columns, self._intervals = columns, intervals
        self.start = {name: np.zeros(0, np.int32) for name in ("roots", "column", "left", "right", "set")}
        self.start |= {"threshold": np.zeros(0), "missing_left": np.zeros(0, bool)}
        self.start |= {"sets": np.zeros((0, SET_WIDTH), bool), "value": np.zeros((0, outputs // intervals))}
        self.start |= {"bias": np.zeros(outputs)}

    def inputs(self, preprocessor: Preprocessor, rows: Rows) -> Array:
        return preprocessor.values(rows)

    def outputs(self, weights: Weights, inputs: Array) -> F64:
        return np.asarray(effects_of(weights, inputs).repeat(self._intervals, axis=1) + weights["bias"])

    def checked(self, weights: Weights) -> Weights:
        forms = [
            {name: (array.ndim, array.shape[1:], array.dtype) for name, array in each.items()}
            for each in (weights, self.start)
        ]
        if forms[0] != forms[1] or len(weights["bias"]) != len(self.start["bias"]):
            raise ValueError("the weights are not those of trees")
        column, sets = weights["column"], weights["set"]
        if any(len(weights[name]) != len(column) for name in OF_NODES):
            raise ValueError("the trees' arrays differ in length")
        if (column >= self._columns).any() or (sets[column >= 0] >= len(weights["sets"])).any():
            raise ValueError("a tree tests a column or a set that there is not")
        if not all((abs(weights[name]) <= _LARGEST_VALUE).all() for name in ("value", "bias")):
            raise ValueError("a tree's values must be finite")
        _check_branching(weights)
        return weights

    def shifted(self, weights: Weights, shift: F64) -> Weights:
        return weights | {"bias": weights["bias"] + shift}


def _check_branching(weights: Weights) -> None:
    """Each tree is a run of nodes, of which all but the first have one parent, earlier in that run."""
    roots, nodes = weights["roots"].astype(np.int64), len(weights["column"])
    if (np.diff(roots, prepend=-1, append=nodes) <= 0).any():
        raise ValueError("the trees' roots must rise, and be among the nodes")
    parents = np.flatnonzero(weights["column"] >= 0)
    children = np.stack([weights["left"][parents], weights["right"][parents]])
    if (
        not np.array_equal(np.sort(np.append(roots, children)), np.arange(nodes))
        or (children <= parents).any()
        or (roots.searchsorted(children, "right") != roots.searchsorted(parents, "right")).any()
    ):
        raise ValueError("the nodes do not form trees")
