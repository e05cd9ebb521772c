"""A sum of decision trees, as flat arrays. Every model of trees is stored and applied in this form."""

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.prediction.architecture import Architecture
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.columns import MAX_WIDTH
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows

TREES = "trees"
# A set has a place for each of a column's categories, and one for those that it does not list.
SET_WIDTH = MAX_WIDTH + 1


class Forest(Architecture):
    """Its inputs are `Preprocessor.values`. Its weights are these arrays, most with an entry for each node.

    - `roots`: each tree's first node.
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
        effects = np.zeros((len(inputs), weights["value"].shape[1]))
        for root in weights["roots"]:
            nodes = np.full(len(inputs), root)
            while len(moving := np.flatnonzero(weights["column"][nodes] >= 0)):
                at = nodes[moving]
                cells, sets = inputs[moving, weights["column"][at]], weights["set"][at]
                left = np.where(
                    np.isnan(cells), weights["missing_left"][at], cells <= weights["threshold"][at]
                )
                left[sets >= 0] = weights["sets"][sets[sets >= 0], cells[sets >= 0].astype(int)]
                nodes[moving] = np.where(left, weights["left"][at], weights["right"][at])
            effects += weights["value"][nodes]
        return np.asarray(effects.repeat(self._intervals, axis=1) + weights["bias"])

    def checked(self, weights: Weights) -> Weights:
        theirs, own = ({n: (a.shape[1:], a.dtype) for n, a in each.items()} for each in (weights, self.start))
        if theirs != own:
            raise ValueError("the weights are not those of trees")
        return weights

    def shifted(self, weights: Weights, shift: F64) -> Weights:
        return weights | {"bias": weights["bias"] + shift}
