"""The epsilon of Gaussian noise on Poisson samples, from `prv-accountant`, in bounded time."""

import math
import warnings
from functools import lru_cache

from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant
from prv_accountant.accountant import compute_safe_domain_size

# What the accountant's grid may add to epsilon and to delta, as shares of each.
_EPSILON_ERROR, _DELTA_ERROR = 0.008, 0.002
# A grid of this many points takes a few seconds. A run that needs more gets a coarser, looser bound.
_MOST_POINTS = 2**20


class _Loss(PoissonSubsampledGaussianMechanism):  # type: ignore[misc]
    """The library's privacy loss, whose Renyi bounds, which only size the grid, are made quick."""

    def __init__(self, sampling: float, multiplier: float) -> None:
        super().__init__(sampling, multiplier)
        self._whole_order = lru_cache(super().rdp)

    def rdp(self, alpha: float) -> float:
        # The divergence grows with its order, and a fractional order is a series that can run for minutes.
        return float(self._whole_order(math.ceil(alpha)))


def sampled_epsilon(multiplier: float, sampling: float, rounds: int, delta: float, *, near: float) -> float:
    """An upper bound on epsilon, tight when it is `near` that. Infinite where the accountant gives none."""
    loss, delta_error = _Loss(sampling, multiplier), _DELTA_ERROR * delta
    reach = compute_safe_domain_size([loss], [rounds], _EPSILON_ERROR * near, delta_error)
    # The library spaces its points by the error in epsilon over this.
    spread = math.sqrt(rounds / 2 * math.log(12 / delta_error))
    error = max(_EPSILON_ERROR * near, 2 * reach * spread / _MOST_POINTS)
    if error > near / 4:
        return math.inf
    try:
        with warnings.catch_warnings(action="ignore"):
            accountant = PRVAccountant([loss], error, delta_error, [rounds])
            bound = float(accountant.compute_epsilon(delta, [rounds])[2])
    except (RuntimeError, ValueError):
        return math.inf
    return math.inf if math.isnan(bound) else bound
