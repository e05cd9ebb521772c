"""A site's part of a round: histograms of its rows' gradients and curvatures, in some of a tree's leaves."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.query import Query
from hushgrad.analyses.trees.binning import KEPT, TOGETHER, Binning
from hushgrad.analyses.trees.building import bins_going_left
from hushgrad.analyses.trees.forest import OF_NODES
from hushgrad.analyses.trees.objective import Objective
from hushgrad.base.buffers import F64, Array
from hushgrad.base.jit import kernel
from hushgrad.data.rows import Rows


@dataclass
class _Progress:
    """What a site has worked out for a forest's finished trees.

    Attributes:
        terms: For each row: its weight, and then its gradients and its curvatures, times that weight.
        extras: The sums that follow the histograms.
    """

    targets: Array
    effects: F64
    terms: F64
    extras: F64
    bias: bytes = b""


_progress: WeakKeyDictionary[Rows, dict[bytes, _Progress]] = WeakKeyDictionary()


class Histograms(Query):
    """For each node, column and bin: the number of people, and their summed gradients and curvatures.

    The sum of squared gradients follows, and for a time each interval's gradient and curvature.

    Args:
        weights: A checked forest.
        nodes: Leaves of its last tree, which then does not count in the gradients. With none, the
            histograms are of all rows, for a new tree.
    """

    norm = 1.0

    def __init__(
        self,
        objective: Objective,
        binning: Binning,
        weights: Weights,
        nodes: Sequence[int],
        columns: Sequence[int],
    ) -> None:
        self._objective, self._binning, self._weights, self._nodes = objective, binning, weights, nodes
        self._bounds = np.append(weights["roots"], len(weights["column"]))
        self._finished = len(weights["roots"]) - bool(nodes)
        if not columns or not all(0 <= column < len(binning.sizes) for column in columns):
            raise ValueError("the histograms must be of some of the model's columns")
        if not all(self._finished >= 0 and self._bounds[-2] <= node < self._bounds[-1] for node in nodes):
            raise ValueError("the histograms must be of nodes of the last tree")
        self._columns = np.array(columns, np.uint32)
        self._shape = max(len(nodes), 1), int(binning.sizes[self._columns].sum()), 1 + 2 * objective.width

    @property
    def size(self) -> int:
        return math.prod(self._shape) + 1 + 2 * self._objective.baseline

    def read(self, total: F64) -> tuple[F64, float, F64]:
        """The histograms by node, bin and term; the squared gradients; and the intervals' two sums."""
        end = math.prod(self._shape)
        return total[:end].reshape(self._shape), float(total[end]), total[end + 1 :].reshape(2, -1)

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        """No noise is added to these sums, so nothing but a check needs each person's part."""
        for own in np.split(np.arange(len(rows)), rows.firsts[1:]) if len(rows) else ():
            yield self.total(rows.take(own), site)[None]

    def total(self, rows: Rows, site: int) -> F64:
        codes, histograms = self._binning.codes(rows), np.zeros(self._shape)
        progress, sizes = self._caught_up(rows, codes), self._binning.sizes[self._columns]
        if self._nodes:
            places = np.full(self._bounds[-1] - self._bounds[-2], -1, np.int32)
            places[np.array(self._nodes) - self._bounds[-2]] = np.arange(len(self._nodes))
            slots = places[self._leaves(codes, self._finished)]
        else:
            slots = np.zeros(len(rows), np.int32)
        starts = (sizes.cumsum() - sizes).astype(np.uint32)
        chosen = np.flatnonzero(slots >= 0)
        _accumulate(codes, progress.terms, chosen, slots, self._columns, starts, histograms)
        return np.append(histograms, progress.extras)

    def _caught_up(self, rows: Rows, codes: Array) -> _Progress:
        """From the last round's work where that fits this forest, and else from the start."""
        kept, objective, bias = _progress.setdefault(rows, {}), self._objective, self._weights["bias"]
        done = next((count for count, key in self._keys.items() if key in kept), 0)
        if (progress := kept.pop(self._keys.get(done, b""), None)) is None:
            terms = np.empty((len(rows), self._shape[2]))
            terms[:, 0] = rows.weights
            effects = np.zeros((len(rows), objective.width))
            progress = _Progress(objective.targets(rows), effects, terms, np.zeros(0))
        for tree in range(done, self._finished):
            values = objective.effects(self._weights["value"][self._bounds[tree] : self._bounds[tree + 1]])
            progress.effects += values.take(self._leaves(codes, tree), axis=0)
        if done < self._finished or progress.bias != bias.tobytes():
            self._differentiate(progress, bias)
        if len(kept) >= KEPT:
            del kept[next(iter(kept))]
        kept[self._keys[self._finished]] = progress
        return progress

    def _differentiate(self, progress: _Progress, bias: F64) -> None:
        objective, weights = self._objective, progress.terms[:, 0]
        gradients, curvatures = objective.derivatives(progress.effects, bias, progress.targets)
        np.multiply(gradients, weights[:, None], out=progress.terms[:, 1 : 1 + objective.width])
        np.multiply(curvatures, weights[:, None], out=progress.terms[:, 1 + objective.width :])
        extras = [np.einsum("ij,ij", gradients, progress.terms[:, 1 : 1 + objective.width])]
        if objective.baseline:
            extras += [
                weights @ each for each in objective.by_output(progress.effects, bias, progress.targets)
            ]
        progress.extras, progress.bias = np.hstack(extras), bias.tobytes()

    @cached_property
    def _keys(self) -> dict[int, bytes]:
        """Digests of the finished trees, and of all but the last of them."""
        weights, keys = self._weights, {}
        for count in (self._finished, max(self._finished - 1, 0)):
            end = self._bounds[count]
            digest = hashlib.sha256(self._binning.digest + f"{self._objective.task!r}{end}".encode())
            for name in OF_NODES:
                digest.update(weights[name][:end].tobytes())
            digest.update(weights["sets"][: weights["set"][:end].max(initial=-1) + 1].tobytes())
            keys[count] = digest.digest()
        return keys

    def _leaves(self, codes: Array, tree: int) -> Array:
        """Each row's leaf, counted from the tree's root."""
        if tree not in self._routes:
            self._routes[tree] = self._route(*self._bounds[tree : tree + 2])
        leaves = np.zeros(len(codes), np.uint32)
        _descend(codes, *self._routes[tree], leaves)
        return leaves

    @cached_property
    def _routes(self) -> dict[int, tuple[Array, Array, int]]:
        return {}

    def _route(self, root: int, end: int) -> tuple[Array, Array, int]:
        """Each node's column, the node that each of its bins leads to, and the tree's depth."""
        weights, depths = self._weights, np.zeros(end - root, int)
        following = np.arange(end - root, dtype=np.uint32)[:, None].repeat(256, axis=1)
        for node in np.flatnonzero(weights["column"][root:end] >= 0).tolist():
            left = bins_going_left(weights, self._binning, root + node)
            children = [weights[side][root + node] - root for side in ("left", "right")]
            following[node, : len(left)], depths[children] = np.where(left, *children), depths[node] + 1
        return weights["column"][root:end].clip(0).astype(np.uint32), following, int(depths.max())


@kernel
def _descend(codes: Array, column: Array, following: Array, depth: int, nodes: Array) -> None:
    for first in range(0, len(codes), TOGETHER):
        some, own = codes[first : first + TOGETHER], nodes[first : first + TOGETHER]
        for _ in range(depth):
            for row in range(len(some)):
                own[row] = following[own[row], some[row, column[own[row]]]]


@kernel
def _accumulate(
    codes: Array, terms: F64, chosen: Array, slots: Array, columns: Array, starts: Array, histograms: F64
) -> None:
    width = np.uint64(terms.shape[1])
    flat, stride = histograms.reshape(-1), np.uint64(histograms.shape[1])
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for index in range(len(chosen)):
        row = np.uint64(chosen[index])
        first = np.uint64(slots[row]) * stride
        weight, gradient, curvature = terms[row, 0], terms[row, 1], terms[row, 2]
        if width == three:  # the usual case, which is twice as fast when spelt out
            for place in range(len(columns)):
                at = (first + starts[place] + codes[row, columns[place]]) * three
                flat[at] += weight
                flat[at + one] += gradient
                flat[at + two] += curvature
            continue
        for place in range(len(columns)):
            at = (first + starts[place] + codes[row, columns[place]]) * width
            for term in range(width):
                flat[at + term] += terms[row, term]
