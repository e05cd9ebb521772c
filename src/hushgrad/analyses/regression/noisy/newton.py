"""Newton's method on noisy sums: where the next step looks, and how it bounds a row.

The constants were chosen with benchmarks/analyses/regression_coverage.py.
"""

import math

import numpy as np
from msgspec import structs

from hushgrad.analyses.regression.model import Model
from hushgrad.analyses.regression.noisy.findings import Census, NoisyFit, Probe, Release
from hushgrad.analyses.regression.noisy.inference import (
    pooled,
    solved,
    spread_of,
    total_weight,
    with_eigenvalues,
)
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.statistics import Statistics

# The early steps only find the way, so they are cheap.
SCORE_SPENDS = (3, 3, 4, 6, 10, 14, 14, 16, 16)
# A linear or Poisson model sets its bound on residuals after so many steps, and forgets them.
STEPS_BEFORE_RESIDUALS = 3

_SCORE_STRETCH, _INFORMATION_STRETCH = 0.3, 0.07
_MEAT_NOISE = 0.05
_LEAST_SCORE, _LEAST_INFORMATION = 0.7, 0.75
_VISIT_PRIOR, _LONGEST_STEP = 1.0, 1.5
_RIDGE, _MOST_RIDGE = 0.01, 0.3


def started(model: Model, statistics: Statistics, census: Census, intercept: float, noise: float) -> NoisyFit:
    width = census.width(model)
    variance = {"logistic": census.rate * (1 - census.rate), "linear": 1.0}.get(model.family, census.rate)
    probe = Probe(
        point=np.eye(width)[0] * intercept,
        whitener=np.eye(width),
        score_bound=1.0,
        information_bound=1.0,
        residual_bound=first_residual_bound(model.family, census.rate, census.people, noise),
    )
    fit = NoisyFit(census=census, probe=probe, noise=noise, units=census.level_units(model, statistics))
    return _bounded(model, fit, variance * census.people)


def with_residual_bound(model: Model, fit: NoisyFit, bound: float) -> NoisyFit:
    """Earlier scores were those of another estimator, so they are dropped."""
    weight, probe = total_weight(pooled(model, fit)[0]), structs.replace(fit.probe, residual_bound=bound)
    return _bounded(model, structs.replace(fit, probe=probe, releases=()), weight)


def advanced(model: Model, fit: NoisyFit, release: Release) -> NoisyFit:
    """The fit after one more step."""
    fit = structs.replace(fit, releases=(*fit.releases, release))
    mean, _ = pooled(model, fit)
    step = solved(model, fit, mean, _VISIT_PRIOR) - fit.probe.point
    if model.family != "linear":
        # Newton's step overshoots a rare level with a strong effect, and would then swing about.
        limits = np.where(fit.units < 1, _LONGEST_STEP * fit.units, np.inf)
        step = step.clip(-limits, limits)
    longest = {"logistic": 2.0, "linear": 3.0}.get(model.family, 1.0)
    step /= max(spread_of(step, fit.probe) / longest, 1)
    probe = structs.replace(fit.probe, point=fit.probe.point + step, whitener=_whitener(model, fit, mean))
    return _bounded(model, structs.replace(fit, probe=probe), total_weight(mean))


def _whitener(model: Model, fit: NoisyFit, mean: Release) -> F64:
    """It follows the information as far as that stands out from its noise."""
    old, weight, width = fit.probe.whitener, total_weight(mean), len(fit.probe.point)
    # Rare levels get low weights, and so look rarer still. Without a ridge they would be whitened for ever.
    ridge = np.where(fit.units < 1, (_RIDGE / fit.units**2).clip(0, _MOST_RIDGE), _RIDGE / 2)
    ridge[width - len(fit.census.cuts) :] = _MOST_RIDGE
    change = old.T @ (mean.information / weight + np.diag(ridge)) @ old - np.eye(width)
    noise = np.trace(old.T @ mean.information_noise @ old) / width / weight
    signal = max(1 - noise**2 * math.comb(width + 1, 2) / max((change**2).sum(), 1e-300), 0)
    least = np.clip(noise * math.sqrt(width), 0.05, 0.7)
    root = with_eigenvalues(np.eye(width) + signal * change, lambda each: each.clip(least, 100) ** -0.5)
    return np.asarray(old @ root)


def _bounded(model: Model, fit: NoisyFit, weight: float) -> NoisyFit:
    probe, variance = fit.probe, weight / fit.census.people
    rows = fit.census.rows_per_person if model.clustered else None
    bounds = usual_bounds(
        model.family, len(probe.point), variance, weight, probe.residual_bound, fit.noise, rows
    )
    score, information = np.clip(bounds, 1e-9, 1e12).tolist()
    return structs.replace(
        fit, probe=structs.replace(probe, score_bound=score, information_bound=information)
    )


def first_residual_bound(family: str, rate: float, people: float, noise: float) -> float:
    """For Cox's model it is also the last."""
    return min(8 * rate, 2.5 if rate * people > 1000 * noise else 1.5) if family == "cox" else 3.0


def usual_bounds(
    family: str,
    width: int,
    variance: float,
    weight: float,
    residual_bound: float,
    noise: float,
    rows: float | None = None,
) -> tuple[float, float]:
    """On the score and the information: near a usual row's, and wider if there are people to bear the noise.

    Args:
        family: The model's.
        width: The number of coefficients.
        variance: A person's mean weighted variance.
        weight: Its sum over all people.
        residual_bound: As in `Probe`.
        noise: That of all the scores together, for a norm of 1.
        rows: The rows for each person, if the whole meat is released.
    """
    hazard = min(2.5 * variance, residual_bound)
    # A usual row's largest residual and variance, and the outcome's dispersion.
    reach, most, dispersion = {
        "logistic": (1 - min(variance, 0.25), min(1.5 * variance, 0.25), 1.0),
        "linear": (residual_bound, 1.0, (residual_bound / 3) ** 2),
        "poisson": (
            1 + residual_bound * math.sqrt(1.5 * variance),
            1.5 * variance,
            (residual_bound / 3) ** 2,
        ),
        "cox": (math.hypot(1, hazard), hazard, 1.0),
    }[family]
    score, information, noise = math.sqrt(width) * reach, width * most, max(noise, 1e-3)
    stretch = (_SCORE_STRETCH * weight * dispersion / (noise * score) ** 2) ** 0.25
    if rows is not None:
        # The meat's noise grows with the square of the bound.
        stretch = min(stretch, math.sqrt(_MEAT_NOISE * weight * dispersion / (rows * noise)) / score)
    return (
        score * max(stretch, _LEAST_SCORE),
        information * max((_INFORMATION_STRETCH * weight / (noise * information)) ** 0.6, _LEAST_INFORMATION),
    )
