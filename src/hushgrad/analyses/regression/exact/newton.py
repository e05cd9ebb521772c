"""Newton's method at the coordinator, and which of its coefficients can be trusted."""

import math

import numpy as np
from msgspec import Struct, structs

from hushgrad.analyses.counting.suppression import LEAST_COUNT, is_small
from hushgrad.analyses.regression.conclusion import Cause, Conclusion, RowCounts, WaldEstimate
from hushgrad.analyses.regression.exact.queries import Counts, Evaluation, LikelihoodQuery
from hushgrad.analyses.regression.model import Model, check_numbers, variances_along
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.statistics import Statistics

STEPS = 9

# Far from the maximum, one exchange tries these multiples of Newton's step.
_LENGTHS = np.array([1, 1.5, 2.5, 0.6, 0.3, 0.1])
# Newton's decrement: the squared length of the step, in standard errors.
_NEAR, _CONVERGED = 0.1, 1e-13
# If no term moves anyone's predictor by this much, over the square of the step's number, the plain step
# serves. With many rows that is so long before the decrement is small. Chosen and then confirmed with two
# sets of seeds in benchmarks/analyses/regression_convergence.py.
_GENTLE = 4.0
# An eigenvalue of the terms' correlations, under which rounding would spoil a standard error.
_COLLINEAR = 1e-10
# A standardised coefficient's variance times the rows, past which the information in it is only rounding.
_FLAT = 1e11


class ExactFit(Struct, frozen=True, kw_only=True):
    """Points are coefficients of the standardised columns. Adjusted for site, the intercept stays 0.

    Attributes:
        trials: The points to evaluate next. There are none once the fit has converged.
        counts: Who is in the fit.
        best: The likeliest point so far.
        basis: Its columns span the directions that the data can tell apart.
        earlier: The information at the point before the best.
        steps: How many have been taken.
    """

    trials: np.ndarray
    counts: Counts | None = None
    best: Evaluation | None = None
    basis: np.ndarray | None = None
    earlier: np.ndarray | None = None
    steps: int = 0


def started(model: Model, counts: Counts) -> ExactFit:
    point = np.zeros((1, len(model.terms.coefficients)))
    if counts.rarer_outcome < LEAST_COUNT:
        return ExactFit(trials=point[:0], counts=counts)
    if model.has_intercept and model.family != "linear":
        others = counts.exposure - counts.events * (model.family == "logistic")
        point[0, 0] = math.log(max(counts.events, 1e-18) / max(others, 1e-18))
    return ExactFit(trials=point, counts=counts)


def next_query(model: Model, statistics: Statistics, fit: ExactFit) -> LikelihoodQuery | None:
    count = min(len(np.atleast_1d(fit.trials)), len(_LENGTHS))
    check_numbers(fit.trials, (count, len(model.terms.coefficients)), "coefficients")
    return LikelihoodQuery(model, statistics, fit.trials) if count else None


def advanced(model: Model, statistics: Statistics, fit: ExactFit, total: F64) -> ExactFit:
    """The fit after the sum for its `trials`."""
    assert fit.counts is not None
    best = max(LikelihoodQuery(model, statistics, fit.trials).evaluations(total), key=lambda each: each.value)
    if fit.best is not None and best.value < fit.best.value - 1e-9 * (1 + abs(fit.best.value)):
        shorter = np.outer(_LENGTHS, fit.trials[-1] - fit.best.point) / 10
        return structs.replace(fit, trials=fit.best.point + shorter, steps=fit.steps + 1)
    basis = _basis(best.information, fit.counts.rows) if fit.basis is None else fit.basis
    step = _inverse(best.information, basis) @ best.score
    decrement = (
        step @ best.score / (best.pearson / fit.counts.rows + 1e-12 if model.family == "linear" else 1)
    )
    lengths = _LENGTHS[: 0 if decrement < _CONVERGED else 1]
    gentle = (abs(step) * model.terms.extents(statistics)).max() < _GENTLE / (fit.steps + 1) ** 2
    if decrement > _NEAR and not gentle and model.family != "linear":
        lengths = _LENGTHS
    return ExactFit(
        trials=(best.point + np.outer(lengths, step)).clip(-1e12, 1e12),
        counts=fit.counts,
        best=best,
        basis=basis,
        earlier=(fit.best or best).information,
        steps=fit.steps + 1,
    )


def conclusion(model: Model, statistics: Statistics, fit: ExactFit) -> Conclusion | None:
    """None while there are steps to take."""
    if fit.counts is None or (len(fit.trials) and fit.steps < STEPS):
        return None
    freedom = fit.counts.people - 1 if model.clustered else _residual_freedom(model, fit)
    return Conclusion(
        estimates=_estimates(model, statistics, fit),
        freedom=max(freedom, 1) if model.family == "linear" else math.inf,
        dispersion=_dispersion(model, fit) if model.family == "poisson" else 1.0,
        counts=_printable(model, fit.counts),
    )


def _printable(model: Model, counts: Counts) -> RowCounts:
    """Another analysis may print the totals of all rows, from which those left out would follow."""
    if counts.people < LEAST_COUNT:
        return RowCounts()
    if is_small(counts.left_out):
        return RowCounts(seen=counts.rows + counts.left_out)
    return RowCounts(
        seen=counts.rows + counts.left_out,
        used=counts.rows,
        people=None if is_small(counts.people_left_out) else counts.people,
        events=counts.events if model.family != "linear" and counts.safe_events else None,
    )


def _residual_freedom(model: Model, fit: ExactFit) -> int:
    """The rows, less the coefficients and the sites' intercepts."""
    if fit.counts is None or fit.basis is None:
        return 0
    return int(fit.counts.rows - fit.basis.shape[1] - fit.counts.sites * model.settings.adjust_for_site)


def _dispersion(model: Model, fit: ExactFit) -> float:
    """Pearson's statistic for each degree of freedom: a linear model's variance."""
    return 1.0 if fit.best is None else fit.best.pearson / max(_residual_freedom(model, fit), 1)


def _estimates(model: Model, statistics: Statistics, fit: ExactFit) -> list[WaldEstimate]:
    """Every coefficient, the intercept first."""
    counts, best, freedom = fit.counts, fit.best, _residual_freedom(model, fit)
    if counts is None or best is None or fit.basis is None or fit.earlier is None:
        few_people = counts is None or counts.people < LEAST_COUNT
        return [WaldEstimate(withheld="few rows" if few_people else "few outcomes")] * len(
            model.terms.coefficients
        )
    if freedom < 1 or (model.clustered and counts.people <= fit.basis.shape[1]):
        return [WaldEstimate(withheld="few rows")] * len(best.point)
    inverse = _inverse(best.information, fit.basis)
    step, spread = inverse @ best.score, _dispersion(model, fit) if model.family == "linear" else 1.0
    covariance = inverse @ best.meat @ inverse if model.clustered else inverse * spread
    if model.clustered and model.family != "cox":
        # The small-sample factor of statsmodels and of Stata's linear regression.
        covariance *= counts.people / (counts.people - 1) * (counts.rows - 1) / freedom

    contrasts = model.terms.to_natural(statistics)
    contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True)
    unknown = np.linalg.norm(contrasts - contrasts @ fit.basis @ fit.basis.T, axis=1) > 1e-5
    variances = variances_along(contrasts, inverse)
    # Where the likelihood has no maximum it flattens out, and the variance grows about e-fold at each step.
    growing = variances > 1.5 * variances_along(contrasts, _inverse(fit.earlier, fit.basis))
    # One long step can also land where it is flat to the last digit, and only rounding is left to grow.
    growing |= (variances * counts.rows > _FLAT) & (model.family != "linear")
    moving = (contrasts @ step) ** 2 > 1e-4 * spread * variances
    reasons: dict[Cause, Array] = {
        "small group": np.array(counts.rarest_levels) < LEAST_COUNT,
        "collinearity": unknown,
        "exact fit": np.full(len(step), spread < 1e-20),
        "separation": growing,
        "no convergence": moving,
    }
    found = model.in_natural_units(best.point + step, covariance, statistics)
    notes = [next((note for note in reasons if reasons[note][index]), None) for index in range(len(found))]
    return [WaldEstimate(withheld=note) if note else each for each, note in zip(found, notes, strict=True)]


def _basis(information: F64, rows: int) -> F64:
    """An orthonormal basis of the information's range."""
    varies = information.diagonal() > 1e-14 * rows
    scales = np.sqrt(np.where(varies, information.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(information / np.outer(scales, scales))
    return _orthonormal(vectors[:, values > _COLLINEAR] * np.where(varies, scales, 0)[:, None])


def _orthonormal(vectors: F64) -> F64:
    """A row of zeros stays so. Rounding there would be magnified, and move an unfitted coefficient."""
    found: F64 = np.linalg.qr(vectors)[0] * vectors.any(axis=1, keepdims=True)
    return found


def _inverse(information: F64, basis: F64) -> F64:
    """The inverse within the span of `basis`. It is huge, but finite, where the likelihood has gone flat."""
    scales = np.sqrt(information.diagonal().clip(1e-18))
    # Inverting correlations keeps a column on an odd scale from costing the others their precision.
    directions = _orthonormal(basis / scales[:, None]) / scales[:, None]
    values, vectors = np.linalg.eigh(directions.T @ information @ directions)
    half = directions @ vectors / np.sqrt(values.clip(1e-15))
    inverse: F64 = half @ half.T
    return inverse
