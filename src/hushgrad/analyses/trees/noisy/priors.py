"""What tables are expected to look like, as shapes with a variance each: a Gaussian process on the cells."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from hushgrad.analyses.trees.findings import Table
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.columns import Column, NumberColumn

# All constants here were chosen with benchmarks/analyses/trees.py.
# The expected variance of all columns' effects together, and the most of one's.
_ALL_COLUMNS, _ONE_COLUMN = 2.5, 0.25
# Beside a random walk over a number's bins: a straight line, and a part of each bin's own.
_LINE, _OWN = 1.0, 0.035
_MOST_SHAPES = 32
_PAIRS, _GROUPS = 30, 5
# A pair's expected variance, over the product of the spreads of its columns' effects.
_INTERACTION = 0.09


class Prior(NamedTuple):
    """A table, and the variance that the coefficient of each of its shapes is expected to have."""

    table: Table
    variances: F64


class Axis(NamedTuple):
    """One column's bins. `places` puts a number's in order, and `covariance` is that of their effects."""

    column: int
    shares: F64
    places: F64 | None
    covariance: F64

    @classmethod
    def of(cls, index: int, column: Column, edges: F64, shares: Array) -> "Axis":
        """A number's bins are placed halfway between their ranks and their values."""
        shares = shares / shares.sum(dtype=np.float64)
        if not isinstance(column, NumberColumn):
            return cls(index, shares.astype(np.float64), None, np.eye(len(shares)))
        ends = np.arcsinh((edges - column.centre) / column.scale)
        ends = np.concatenate([ends[:1] - 0.5, ends, ends[-1:] + 0.5]) if len(ends) else np.zeros(2)
        present = shares[:-1] / shares[:-1].sum()
        places = (ends[1:] + ends[:-1]) / 4 + 1.75 * (present.cumsum() - present / 2)
        covariance = np.eye(len(shares))
        walk = -abs(places[:, None] - places) / 2 + _LINE * np.outer(places, places)
        covariance[:-1, :-1] = _centred(walk, present) + _OWN * np.eye(len(places))
        return cls(index, shares.astype(np.float64), places, covariance)


def constant() -> Prior:
    return Prior(Table(columns=(), groups=[], shapes=np.ones((1, 1), np.float32)), np.ones(1))


def single(axis: Axis, columns: int) -> Prior:
    covariance = min(_ALL_COLUMNS / columns, _ONE_COLUMN) * _centred(axis.covariance, axis.shares)
    most = len(axis.shares) if axis.places is None else _MOST_SHAPES
    return _prior((axis.column,), [np.arange(len(axis.shares))], axis.shares, covariance, most)


def pairs(axes: list[Axis], effects: list[F64]) -> list[Prior]:
    """Those whose columns have the largest `effects`, by bin. Each is expected to resemble their product."""
    spreads = np.sqrt(
        [axis.shares @ (each**2).mean(axis=1) for axis, each in zip(axes, effects, strict=True)]
    )
    strong = [at for at in np.argsort(-spreads, kind="stable")[: _PAIRS + 1].tolist() if spreads[at] > 0]
    chosen = sorted(combinations(strong, 2), key=lambda pair: -spreads[pair[0]] * spreads[pair[1]])[:_PAIRS]
    coarse = {at: _coarse(axes[at], effects[at]) for at in {at for pair in chosen for at in pair}}
    priors = []
    for pair in chosen:
        groups, shares, covariances = zip(*(coarse[at] for at in pair), strict=True)
        covariance = _INTERACTION * spreads[list(pair)].prod() * np.kron(*covariances)
        priors.append(_prior(pair, list(groups), np.kron(*shares), covariance, _MOST_SHAPES))
    return priors


def _centred(covariance: F64, shares: F64) -> F64:
    """That of the effects less their mean."""
    less_mean = np.eye(len(shares)) - shares
    return np.asarray(less_mean @ covariance @ less_mean.T)


def _prior(columns: tuple[int, ...], groups: list[Array], shares: F64, covariance: F64, most: int) -> Prior:
    roots = np.sqrt(shares)
    variances, vectors = np.linalg.eigh(roots[:, None] * covariance * roots)
    kept = np.flatnonzero(variances > 1e-9)[::-1][:most]
    shapes = (vectors[:, kept] / roots[:, None]).astype(np.float32)
    table = Table(columns=columns, groups=[each.astype(np.uint8) for each in groups], shapes=shapes)
    return Prior(table, variances[kept])


def _coarse(axis: Axis, effects: F64) -> tuple[Array, F64, F64]:
    """A few groups of bins with like effects, their shares, and a covariance whose mean variance is 1."""
    chief = np.linalg.svd(effects * np.sqrt(axis.shares)[:, None], full_matrices=False).Vh[0]
    effect, groups = effects @ chief, np.zeros(len(effects), int)
    if axis.places is None:
        order = np.argsort(effect, kind="stable")
        groups[order] = _runs(effect[order], axis.shares[order])
    else:
        # With a little of the number itself, since it may matter in a pair where it does not alone.
        places = axis.places - np.average(axis.places, weights=axis.shares[:-1])
        tilt = np.copysign(0.15 * np.sqrt(axis.shares @ effect**2), axis.shares[:-1] * effect[:-1] @ places)
        groups[:-1] = _runs(effect[:-1] + tilt * places, axis.shares[:-1])
        gaps_are_common = axis.shares[-1] > 0.02
        groups[-1] = groups.max() + 1 if gaps_are_common else groups[abs(effect[:-1] - effect[-1]).argmin()]
    shares = np.bincount(groups, axis.shares).astype(np.float64)
    means = np.eye(len(shares))[groups].T * axis.shares / shares[:, None]
    parts = [_centred(means @ each @ means.T, shares) for each in (axis.covariance, effects @ effects.T)]
    return groups, shares, np.mean([each / (shares @ each.diagonal()).clip(1e-12) for each in parts], axis=0)


def _runs(values: F64, shares: F64) -> Array:
    """Each bin's run, from cutting one at a time where the two sides differ most and neither is small."""
    weights, sums = (np.append(0, each.cumsum()) for each in (shares, shares * values))
    cuts = np.array([0, len(values)])
    while len(cuts) <= _GROUPS and len(free := np.setdiff1d(np.arange(len(values)), cuts)):
        start, end = (cuts[cuts.searchsorted(free) - back] for back in (1, 0))
        left, right = weights[free] - weights[start], weights[end] - weights[free]
        gaps = (sums[free] - sums[start]) / left - (sums[end] - sums[free]) / right
        cuts = np.union1d(cuts, free[np.argmax((left * right / (left + right)) ** 1.5 * gaps**2)])
    return cuts.searchsorted(np.arange(len(values)), "right") - 1
