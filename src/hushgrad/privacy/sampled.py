"""The epsilon of Gaussian noise on Poisson samples, from `prv-accountant`, in bounded time."""

import math
import warnings
from functools import cache

import numpy as np
from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant
from prv_accountant.accountant import compute_safe_domain_size
from scipy.fft import next_fast_len
from scipy.special import ndtr

from hushgrad.base.buffers import Array

# What the accountant's grid may add to epsilon and to delta, as shares of each.
_EPSILON_ERROR, _DELTA_ERROR = 0.008, 0.002
# A grid of the most points takes about two seconds. A run that needs more gets a coarser, looser bound.
_MANY_POINTS, _MOST_POINTS = 2**19, 5 * 2**18
# A round states its own settings, so the work that they can cause is limited.
_MOST_POINTS_IN_ALL = 10 * _MOST_POINTS


class _PresentLoss(PoissonSubsampledGaussianMechanism):  # type: ignore[misc]
    """The privacy loss where the person is in the data. Its Renyi bounds only size the grid."""

    def __init__(self, sampling: float, multiplier: float) -> None:
        super().__init__(sampling, multiplier)
        self._whole_order = cache(super().rdp)

    def rdp(self, alpha: float) -> float:
        # The divergence grows with its order, and a fractional order is a series that can run for minutes.
        return float(self._whole_order(math.ceil(alpha)))


class _AbsentLoss(_PresentLoss):
    """The other direction, which the library leaves out. Its Renyi divergences are no larger."""

    def cdf(self, loss: Array) -> Array:
        # An output x has the loss -log(1 - p + p exp((x - 1/2) / sigma^2)), which falls as x grows.
        odds = np.maximum(np.expm1(-np.longdouble(loss)) / self.p + 1, 0)
        return np.asarray(ndtr(-np.double(self.sigma * np.log(odds) + 0.5 / self.sigma)), np.longdouble)


class SampledAccountant:
    """Upper bounds on the epsilon of one schedule, which are tight near `epsilon`."""

    def __init__(self, epsilon: float, delta: float, rounds: int, sampling: float) -> None:
        self._epsilon, self._delta, self._rounds, self._sampling = epsilon, delta, rounds, sampling
        self._points_left = float(_MOST_POINTS_IN_ALL)

    def share_spent(self, multiplier: float) -> float:
        """The bound for this noise, over `epsilon`. Infinite where the accountant gives none."""
        bound = self._bound(_PresentLoss(self._sampling, multiplier))
        if bound <= self._epsilon:
            bound = max(bound, self._bound(_AbsentLoss(self._sampling, multiplier)))
        return bound / self._epsilon

    def _bound(self, loss: _PresentLoss) -> float:
        error, delta_error = _EPSILON_ERROR * self._epsilon, _DELTA_ERROR * self._delta
        # The library's grid has `span / error` points, rounded up to even, and 2 more.
        span = 2 * compute_safe_domain_size([loss], [self._rounds], error, delta_error)
        span *= math.sqrt(self._rounds / 2 * math.log(12 / delta_error))
        if span / error > _MANY_POINTS:
            # The FFT of an awkward length takes several times as long.
            error = span / (2 * next_fast_len(int(min(span / error, _MOST_POINTS) / 2), real=True) - 3)
        if error > self._epsilon / 2 or self._points_left <= 0:
            return math.inf
        self._points_left -= span / error
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                accountant = PRVAccountant([loss], error, delta_error, [self._rounds])
                bound = float(accountant.compute_epsilon(self._delta, [self._rounds])[2])
        except (RuntimeError, ValueError):
            return math.inf
        return math.inf if math.isnan(bound) else bound
