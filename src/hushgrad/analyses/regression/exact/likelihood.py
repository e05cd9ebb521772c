"""One site's log-likelihood and its derivatives, with nothing in them of the site's own rate."""

from typing import NamedTuple

import numpy as np

from hushgrad.analyses.regression.model import Model
from hushgrad.base.buffers import F64
from hushgrad.base.lazy_scipy import logsumexp

# So many values of a design stay in the processor's cache from one pass to the next.
_IN_CACHE = 2**17
# The error after one of Halley's steps is about the step's cube. Halving alone would end within the steps.
_LAST_STEP, _MOST_STEPS = 1e-5, 200


class Likelihood(NamedTuple):
    """At one value of the coefficients.

    Attributes:
        value: The log-likelihood, up to a constant. A linear model's is for a variance of 1.
        pearson: The sum of the squared Pearson residuals.
        score: The gradient.
        information: The negative Hessian.
        scores: Each row's part of the gradient, if that was asked for.
    """

    value: float
    pearson: float
    score: F64
    information: F64
    scores: F64 | None = None

    @classmethod
    def flat(cls, design: F64) -> "Likelihood":
        return cls(0.0, 0.0, np.zeros(design.shape[1]), np.zeros((design.shape[1],) * 2))


def products(design: F64, centre: F64, residuals: F64, weights: F64) -> tuple[F64, F64]:
    """With the `centre` taken off each row: the design times the residuals, and its weighted square."""
    width, roots = design.shape[1], np.sqrt(weights)
    score, square, step = np.zeros(width), np.zeros((width, width)), max(_IN_CACHE // width, 4096)
    for span in (slice(first, first + step) for first in range(0, len(design), step)):
        block = design[span].T - centre[:, None]
        score += block @ residuals[span]
        block *= roots[span]
        square += block @ block.T
    return score, square


def generalised_linear(model: Model, design: F64, outcome: F64, predictor: F64) -> Likelihood:
    """Adjusted for site, it is the profile likelihood: the site's intercept is fitted here and stays here."""
    if adjusted := model.settings.adjust_for_site:
        intercept = _own_intercept(model.family, outcome, predictor)
        if intercept is None:
            return Likelihood.flat(design)
        predictor = predictor + intercept
    mean, variance = model.mean_and_variance(predictor)
    variance, residuals = variance.clip(1e-200), outcome - mean
    # This gives the Schur complement of the intercept, without its cancellation.
    centre = variance @ design / variance.sum() if adjusted else np.zeros(design.shape[1])
    if model.family == "linear":
        value = -(residuals @ residuals) / 2
    elif model.family == "poisson":
        value = (outcome * predictor - mean).sum()
    else:
        value = (outcome * predictor - predictor.clip(0) + np.log(np.maximum(mean, 1 - mean))).sum()
    scores = (design - centre) * residuals[:, None] if model.clustered else None
    pearson = float(residuals @ (residuals / variance))
    return Likelihood(float(value), pearson, *products(design, centre, residuals, variance), scores)


def _own_intercept(family: str, outcome: F64, predictor: F64) -> float | None:
    """None if it is infinite. Such a site says nothing about the terms."""
    total = outcome.sum()
    if family == "linear":
        return float((outcome - predictor).mean()) if len(outcome) else None
    if total == 0 or (family == "logistic" and total == len(outcome)):
        return None
    if family == "poisson":
        return float(np.log(total) - logsumexp(predictor))
    return _shift_to(total, predictor)


def _shift_to(events: float, log_odds: F64) -> float:
    """What makes the chances add up to the `events`: by Halley's method, kept between two bounds."""
    middle = np.log(events / (len(log_odds) - events))
    low, high, last = middle - log_odds.max(), middle - log_odds.min(), np.inf
    shift, odds = middle - log_odds.mean(), np.exp(-log_odds)
    moderate = high - low < 300 and abs(shift) < 300
    for _ in range(_MOST_STEPS):
        chances = odds * np.exp(-shift) if moderate else np.exp(-shift - log_odds)
        np.reciprocal(np.add(chances, 1, out=chances), out=chances)
        variances = chances * (1 - chances)
        excess, slope = chances.sum() - events, variances.sum()
        step = excess / (slope - excess * (0.5 - variances @ chances / slope))
        if abs(step) < _LAST_STEP and abs(excess) < 2 * _LAST_STEP * slope:
            return float(shift - step)
        low, high = (low, shift) if excess > 0 else (shift, high)
        following = shift - step if low < shift - step < high and abs(step) < last / 2 else (low + high) / 2
        if following == shift:
            break
        shift, last = following, abs(following - shift)
    return float(shift)
