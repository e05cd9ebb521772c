"""The coordinator's search for the coefficients: noisy gradient descent, in stages.

Before a stage, the norm that a person may send is shared between the shapes, by what each is likely to
gain. After it, the estimates say which tables are strong. Constants were chosen with
benchmarks/analyses/trees.py.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from hushgrad.analyses.trees.findings import Fit, Search
from hushgrad.analyses.trees.noisy.priors import Prior
from hushgrad.base.buffers import F64

_MOMENTUM = 0.5
# The curvature is taken to be at least this, times the root of the number of tables.
_FLATTEST = 0.6
_DAMPING = 2.0
# The deviation of the logarithm of a table's strength, around what was expected.
_DOUBT = 2.0
# The values of a person's vector, at most.
_MOST_VALUES = 2**13
# A number's errors are cut off where this is their mean square.
_MEAN_SQUARE = 0.25
_BY_SHAPE_AND_EFFECT = ("evidence", "precision", "ridge", "velocity", "visited")


def begun(people: float, squares: F64, reach: float) -> Fit:
    """A fit with no table, given about what the people's squared gradients add up to."""
    none = np.zeros((0, len(squares)))
    search = Search(
        **dict.fromkeys(_BY_SHAPE_AND_EFFECT, none),
        expected=np.zeros(0),
        variances=np.zeros(0),
        last=[],
        squares=squares,
        people=people,
        steepest=0.0,
    )
    return Fit(tables=[], coefficients=none, amplitudes=np.zeros(0), reach=reach, search=search)


def extended(fit: Fit, priors: Sequence[Prior]) -> Fit:
    """With more tables, of which nothing is known yet."""
    search, expected = _search(fit), np.concatenate([np.zeros(0), *(each.variances for each in priors)])

    def padded(values: F64) -> F64:
        return np.concatenate([values, np.zeros((len(expected), *values.shape[1:]))])

    changes = {name: padded(getattr(search, name)) for name in _BY_SHAPE_AND_EFFECT}
    changes |= {name: np.append(getattr(search, name), expected) for name in ("expected", "variances")}
    return structs.replace(
        fit,
        tables=[*fit.tables, *(each.table for each in priors)],
        coefficients=padded(fit.coefficients),
        amplitudes=padded(fit.amplitudes),
        search=structs.replace(search, **changes),
    )


def planned(fit: Fit, deviation: float, numeric: bool) -> Fit:
    """For a stage, where all the rounds that are left together have noise of this deviation.

    This is water-filling: the shapes that may matter get about equal amplitudes, and the others none.
    """
    search, curvatures = _search(fit), _curvatures(fit, numeric)
    sampling, noise = search.squares / curvatures**2, (deviation / curvatures) ** 2
    variances, typical = search.variances, int(np.argsort(curvatures)[len(curvatures) // 2])
    order = np.argsort(-variances, kind="stable")[: max(_MOST_VALUES // len(curvatures), 2)]
    falling, costs = variances[order], noise[typical] / (variances[order] + sampling[typical])
    level = ((1 + costs.cumsum()) / (costs * falling).cumsum()).min()
    power = np.zeros(len(variances))
    power[order] = costs * (level * falling - 1).clip(0)
    power[0] = np.clip(power[0], 0.01, 0.3)  # the constant is always needed, and never all that is
    power *= power > 1e-4
    power /= power.sum()
    ridge = (sampling + noise / power.clip(1e-9)[:, None]) / variances[:, None]
    still = np.zeros(ridge.shape)
    return structs.replace(
        fit,
        amplitudes=np.sqrt(power),
        coefficients=fit.coefficients * (power > 0)[:, None],
        search=structs.replace(search, ridge=ridge, velocity=still, visited=still, last=[]),
    )


def stepped(fit: Fit, sums: F64, deviations: F64, numeric: bool, weight: float) -> Fit:
    """After a round's gradient of the shapes in use. The new point has this `weight` in the stage's mean."""
    search, used, curvatures = _search(fit), fit.amplitudes > 0, _curvatures(fit, numeric)
    point, gradient, noise = fit.coefficients[used], sums / curvatures, deviations / curvatures
    steepest = search.steepest
    if search.last:
        steepest = max(
            steepest,
            _FLATTEST * len(fit.tables) ** 0.5,
            2.0,
            1.2 * _secant(point - search.last[0], gradient - search.last[1], noise),
        )
    # Until a curvature has been seen, the columns may all be copies of each other.
    curvature = steepest or max(len(fit.tables) / 2, 2)
    # Where the noise is large, short steps keep the model from wandering to where the loss is not quadratic.
    damping = _DAMPING * noise * np.sqrt(len(point))
    step = np.zeros(fit.coefficients.shape)
    step[used] = -(gradient + search.ridge[used] * point) / (curvature + search.ridge[used] + damping)
    velocity = _MOMENTUM * search.velocity + step
    coefficients = fit.coefficients + _MOMENTUM * velocity + step
    visited = search.visited + weight * coefficients
    search = structs.replace(
        search, velocity=velocity, visited=visited, last=[point, gradient], steepest=steepest
    )
    return structs.replace(fit, coefficients=coefficients, search=search)


def rescaled(fit: Fit, squares: F64, deviation: float, numeric: bool) -> Fit:
    """After a round's squared gradients. For a number, they set where the next errors are cut off."""
    search, reach = _search(fit), fit.reach
    drift = (0.15 * search.squares) ** 2
    squares = search.squares + drift / (drift + deviation**2) * (squares - search.squares)
    squares = squares.clip(search.squares / 2, search.people)
    if numeric:
        change = np.clip(np.sqrt(squares[0] / search.people / _MEAN_SQUARE), 0.7, 1.4)
        reach = max(reach * float(change), 0.1)
        squares = squares * (fit.reach / reach) ** 2
    return structs.replace(fit, reach=reach, search=structs.replace(search, squares=squares))


def settled(fit: Fit, deviation: float, numeric: bool) -> Fit:
    """At the mean point of a stage whose rounds together had this noise, with the tables' strengths."""
    search, curvatures = _search(fit), _curvatures(fit, numeric)
    precision = (fit.amplitudes[:, None] * curvatures / deviation) ** 2
    evidence = search.evidence + precision * search.visited * (1 + search.ridge)
    precision = search.precision + precision
    known = precision.clip(1e-9)
    parts = map(fit.by_table, (search.expected, evidence / known, 1 / known + search.squares / curvatures**2))
    variances = np.concatenate([each[0] * _strength(*each) for each in zip(*parts, strict=True)])
    variances[0] = search.expected[0]
    search = structs.replace(search, evidence=evidence, precision=precision, variances=variances)
    return structs.replace(fit, coefficients=search.visited, search=search)


def _search(fit: Fit) -> Search:
    assert fit.search is not None  # the coordinator has it
    return fit.search


def _curvatures(fit: Fit, numeric: bool) -> F64:
    """By effect, about the sum of the rows' curvatures. A likelihood's is that of its squared gradients."""
    search = _search(fit)
    return np.full(1, 0.9 * search.people / fit.reach) if numeric else search.squares / 1.2


def _secant(move: F64, change: F64, noise: F64) -> float:
    """A lower bound on the largest curvature, from as much of a gradient's change as noise cannot explain."""
    excess = ((change / noise) ** 2).sum() - 2 * (move.size + 3 * np.sqrt(2 * move.size))
    return float(np.sqrt(max(excess, 0) / max(((move / noise) ** 2).sum(), 1e-12)))


def _strength(expected: F64, estimates: F64, errors: F64) -> float:
    """How many times the expected variances a table has: the mean, by its logarithm, of the posterior."""
    logarithms = np.linspace(-6, 5, 45)
    variances = np.exp(logarithms)[:, None, None] * expected[:, None] + errors
    misfit = (estimates**2 / variances + np.log(variances)).sum(axis=(1, 2)) + (logarithms / _DOUBT) ** 2
    return float(np.exp(np.average(logarithms, weights=np.exp((misfit.min() - misfit) / 2))))
