"""Estimates and standard errors from all the noisy steps together.

The estimate is the mean of the points visited, plus a Newton step by the mean score. Its variance is the
sandwich of sampling and noise, between a cautious estimate of the information, which is noisy too. The
constants were chosen with benchmarks/analyses/regression_coverage.py.
"""

import math
from collections.abc import Callable

import numpy as np

from hushgrad.analyses.regression.conclusion import WaldEstimate
from hushgrad.analyses.regression.model import Model, variances_along
from hushgrad.analyses.regression.noisy.findings import NoisyFit, Probe, Release
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.statistics import Statistics

# The deviation of a wide normal prior, for one level or one standard deviation. It keeps a direction that
# the noise hides from swamping the others.
PRIOR = 5.0
# A coefficient whose standard error is more than this share of the prior's is withheld.
_WIDEST = 1 / 3
_MARGIN, _WEAK_MARGIN = 1.0, 2.0
_CURVATURE = 0.3


def with_eigenvalues(matrix: F64, change: Callable[[F64], F64]) -> F64:
    values, vectors = np.linalg.eigh(matrix)
    changed: F64 = vectors * change(values) @ vectors.T
    return changed


def total_weight(release: Release) -> float:
    """The information about the intercept: the sum of the rows' weighted variances."""
    return float(max(release.information[0, 0], 2 * release.information_noise[0, 0], 1e-9))


def spread_of(step: F64, probe: Probe) -> float:
    """The root mean square of what a `step` changes in the rows' linear predictors."""
    return float(np.linalg.norm(np.linalg.solve(probe.whitener, step)))


def pooled(model: Model, fit: NoisyFit, near: F64 | None = None) -> tuple[Release, F64]:
    """The mean of the releases, and a covariance for its error from taking the score to be linear.

    A release counts for less the noisier it is, and the farther from `near`, by default the last point.
    """
    releases, whitener = fit.releases, fit.probe.whitener
    near = releases[-1].point if near is None else near
    curvature = _CURVATURE / (3 * fit.probe.residual_bound if model.family == "linear" else 1)
    curvature *= total_weight(releases[-1])
    steps = np.array([each.point - near for each in releases])
    bends = curvature * (np.linalg.solve(whitener, steps.T) ** 2).sum(axis=0)
    # A rare level's coefficient moves few rows, but moves them far.
    own_bends = curvature * steps**2 / fit.units * (fit.units < 0.4)
    noises = np.array([np.vdot(whitener, each.score_noise @ whitener) for each in releases])
    # A bend may lie along one direction, so it is set against the noise in one.
    weights = 1 / (noises / len(near) + bends**2 + (own_bends**2).sum(axis=1) + 1e-100)
    weights /= weights.sum()

    def mean(name: str, by: F64 = weights) -> F64:
        return np.tensordot(by, np.array([getattr(each, name) for each in releases]), 1)

    def noise_of(name: str) -> F64:
        # Exact if the releases' noises have one shape, as they nearly do.
        sizes = weights * np.array([np.ravel(getattr(each, name))[0] for each in releases]).clip(1e-100)
        return mean(name, weights * sizes / np.linalg.norm(sizes))

    release = Release(
        point=mean("point"),
        score=mean("score"),
        information=mean("information"),
        meat=mean("meat"),
        trace=float(mean("trace")),
        score_noise=mean("score_noise", weights**2),
        information_noise=noise_of("information_noise"),
        meat_noise=noise_of("meat_noise"),
    )
    spread = (weights @ bends) ** 2 / len(near) * np.linalg.inv(whitener @ whitener.T)
    return release, spread + np.diag((weights @ own_bends) ** 2)


def solved(model: Model, fit: NoisyFit, mean: Release, prior: float) -> F64:
    """The coefficients at which the `mean` score would be 0, under a prior of this deviation."""
    # Where noise has made the information small or negative, a full step would run away.
    information = _adjusted(mean, lambda values: values.clip(math.sqrt(len(values) / 2)))
    gain = np.linalg.solve(_score_variance(model, mean), information).T
    precisions = (prior * fit.units) ** -2
    # The intercept is far from 0 for a rare outcome, so its prior is about where it is.
    pull = precisions * mean.point * (np.arange(len(precisions)) > 0)
    step = np.linalg.solve(gain @ information + np.diag(precisions), gain @ mean.score - pull)
    return np.asarray(mean.point + step)


def estimates(model: Model, statistics: Statistics, fit: NoisyFit) -> list[WaldEstimate]:
    """Every coefficient, the intercept first."""
    mean, bend = pooled(model, fit, fit.probe.point)
    point = solved(model, fit, mean, PRIOR)
    step, noise = point - mean.point, mean.information_noise
    variance = allowance(len(point), total_weight(mean), fit.census.people) * _score_variance(model, mean)
    variance += rarity_allowance(model.family, fit.census.rate) * mean.score_noise
    # The last step is taken by a noisy information, along a score that is not quite straight.
    variance += noise * (step @ noise @ step) + bend
    low = _adjusted(mean, lambda values: lowered(values) * _stands_out(values))
    priors = PRIOR * fit.units
    covariance = np.linalg.inv(low @ np.linalg.solve(variance, low) + np.diag(priors**-2))

    count = len(model.terms.coefficients)
    covariance, contrasts = covariance[:count, :count], model.terms.to_natural(statistics)
    widest = _WIDEST**2 * variances_along(contrasts, np.diag(priors[:count] ** 2))
    hidden = ~(variances_along(contrasts, covariance) < widest)
    found = model.in_natural_units(point[:count], covariance, statistics)
    return [
        WaldEstimate(withheld="noise") if hide else each for each, hide in zip(found, hidden, strict=True)
    ]


def allowance(width: int, weight: float, people: float) -> float:
    """A factor on the score's variance.

    The meat is taken to be a multiple of the information, which some terms exceed a little. And the rows'
    weights follow the coefficients, which matters where there are few events for each. With under ten for
    each, the steps also stop short of the estimate.
    """
    crowding = width / min(weight, people)
    return 1.04 + 1.3 * crowding + (3 * crowding) ** 2


def rarity_allowance(family: str, rate: float) -> float:
    """The share by which the noise counts for more, since a rare outcome's score is far from straight."""
    return 0.0 if family == "linear" else 0.6 / (1 + (rate / 0.03) ** 2)


def lowered(eigenvalues: F64 | float) -> F64:
    """Cautious values for the information's eigenvalues, all in units of their noise."""
    return np.asarray(eigenvalues - _MARGIN - _WEAK_MARGIN**2 / np.maximum(eigenvalues, 1e-9)).clip(0)


def _stands_out(eigenvalues: F64) -> Array:
    """They ascend. In `k` directions that hold only noise, the largest is about the root of `2 k`."""
    return eigenvalues > np.sqrt(2 * np.arange(1, len(eigenvalues) + 1)) + 1


def _adjusted(mean: Release, change: Callable[[F64], F64]) -> F64:
    """The information, after a `change` to its eigenvalues in units of their noise."""
    root = with_eigenvalues(mean.information_noise, lambda values: np.sqrt(values.clip(1e-100)))
    inverse = np.linalg.inv(root)
    return root @ with_eigenvalues(inverse @ mean.information @ inverse, change) @ root


def _score_variance(model: Model, mean: Release) -> F64:
    """From sampling and from noise."""
    if model.clustered:
        meat = with_eigenvalues(mean.meat + 0.7 * mean.meat_noise, lambda values: values.clip(0))
        return np.asarray(mean.score_noise + meat)
    # Rows are independent, so the meat is the information times the dispersion and the usual weight.
    ratio = float(max(mean.meat[0], 0) + mean.meat_noise[0]) / max(mean.trace, total_weight(mean))
    ratio = min(ratio, 1.0) if model.family in ("logistic", "cox") else ratio
    return np.asarray(mean.score_noise + ratio * _adjusted(mean, lambda values: values.clip(0)))
