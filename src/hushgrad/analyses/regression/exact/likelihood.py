"""One site's log-likelihood and its derivatives, with nothing in them of the site's own rate."""

from typing import NamedTuple

import numpy as np

from hushgrad.analyses.regression.model import Model
from hushgrad.base.buffers import F64, I64
from hushgrad.base.lazy_scipy import brentq, expit, logit, logsumexp

# Keeps a risk set's sum above 0, and its reciprocal finite.
_LEAST_LOG_RISK = -300.0


class Likelihood(NamedTuple):
    """At one value of the coefficients.

    Attributes:
        value: The log-likelihood, up to a constant. A linear model's is for a variance of 1.
        pearson: The sum of the squared Pearson residuals.
        scores: Each row's part of the gradient.
        information: The negative Hessian.
    """

    value: float
    pearson: float
    scores: F64
    information: F64

    @classmethod
    def flat(cls, design: F64) -> "Likelihood":
        return cls(0.0, 0.0, np.zeros(design.shape), np.zeros((design.shape[1],) * 2))


def generalised_linear(model: Model, design: F64, outcome: F64, predictor: F64) -> Likelihood:
    """Adjusted for site, it is the profile likelihood: the site's intercept is fitted here and stays here."""
    if model.settings.adjust_for_site:
        intercept = _own_intercept(model.family, outcome, predictor)
        if intercept is None:
            return Likelihood.flat(design)
        predictor = predictor + intercept
    mean, variance = model.mean_and_variance(predictor)
    variance, residuals = variance.clip(1e-200), outcome - mean
    if model.settings.adjust_for_site:
        # The Schur complement of the intercept, without its cancellation.
        design = design - variance @ design / variance.sum()
    if model.family == "linear":
        values = -(residuals**2) / 2
    else:
        values = outcome * predictor - (np.logaddexp(0, predictor) if model.family == "logistic" else mean)
    pearson = (residuals**2 / variance).sum()
    return Likelihood(values.sum(), pearson, design * residuals[:, None], design.T * variance @ design)


def _own_intercept(family: str, outcome: F64, predictor: F64) -> float | None:
    """None if it is infinite. Such a site says nothing about the terms."""
    total = outcome.sum()
    if family == "linear":
        return float((outcome - predictor).mean()) if len(outcome) else None
    if total == 0 or (family == "logistic" and total == len(outcome)):
        return None
    if family == "poisson":
        return float(np.log(total) - logsumexp(predictor))
    middle = logit(total / len(outcome))
    low, high = middle - 2 * abs(predictor).max() - 1, middle + 2 * abs(predictor).max() + 1
    return float(
        brentq(lambda shift: expit(predictor + shift).sum() - total, low, high, xtol=1e-14, disp=False)
    )


def partial_likelihood(design: F64, events: F64, predictor: F64, entry: F64, time: F64) -> Likelihood:
    """Cox's, with Efron's ties. A row is at risk after its `entry`, or from the start if that is 0."""
    died = np.flatnonzero(events)
    if not len(died):
        return Likelihood.flat(design)
    died = died[np.argsort(time[died], kind="stable")]
    times, firsts, at, ties = np.unique(
        time[died], return_index=True, return_inverse=True, return_counts=True
    )
    # A row is at risk at `times[joins:leaves]`.
    joins = np.where(entry > 0, np.searchsorted(times, entry, side="right"), 0)
    leaves = np.searchsorted(times, time, side="right")
    design = design - design.mean(axis=0)
    predictor = (predictor - predictor.max()).clip(_LEAST_LOG_RISK)
    risks = np.exp(predictor)
    weighted = np.column_stack([risks, design * risks[:, None]])

    # Each of the tied events sees a risk set from which a further fraction of all of them has gone.
    gone = ((np.arange(len(died)) - firsts[at]) / ties[at])[:, None]
    at_risk = _beyond(leaves, weighted, len(times)) - _beyond(joins, weighted, len(times))
    sets = at_risk[at] - gone * np.add.reduceat(weighted[died], firsts)[at]
    totals = np.maximum(sets[:, :1], risks[died, None] / ties[at, None])
    means = sets[:, 1:] / totals

    # The baseline hazard that each row has met, then the same with each step weighted by the set's mean.
    steps = np.column_stack([np.ones(len(died)), means]) / totals
    running = np.vstack([np.zeros(steps.shape[1]), np.add.reduceat(steps, firsts).cumsum(axis=0)])
    met = running[leaves] - running[joins]
    met[died] -= np.add.reduceat(gone * steps, firsts)[at]
    met *= risks[:, None]

    scores = met[:, 1:] - design * met[:, :1]
    scores[died] += design[died] - (np.add.reduceat(means, firsts) / ties[:, None])[at]
    information = design.T * met[:, 0] @ design - means.T @ means
    return Likelihood(predictor[died].sum() - np.log(totals).sum(), 0.0, scores, information)


def _beyond(places: I64, values: F64, count: int) -> F64:
    """For each index under `count`, the sum of the rows whose place is greater."""
    sums = np.column_stack([np.bincount(places, column, count + 1) for column in values.T])
    return sums[:0:-1].cumsum(axis=0)[::-1]
