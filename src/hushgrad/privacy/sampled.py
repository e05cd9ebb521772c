"""The epsilon of Gaussian noise on Poisson samples, in bounded time, and in float64 on every platform.

The method, its grid and its error bounds are those of `prv-accountant` (Gopi, Lee and Wutschitz, 2021). Its
own composition needs a `longdouble` wider than float64, which Windows and Apple silicon lack.
"""

import math
import warnings
from functools import cache

import numpy as np
from prv_accountant import PoissonSubsampledGaussianMechanism
from prv_accountant.accountant import compute_safe_domain_size
from prv_accountant.privacy_random_variables import PrivacyRandomVariableTruncated
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import log1p, ndtr

from hushgrad.base.buffers import Array

# What the accountant's grid may add to epsilon and to delta, as shares of each.
_EPSILON_ERROR, _DELTA_ERROR = 0.008, 0.002
# A grid of the most points takes under a second. A run that needs more gets a coarser, looser bound.
_MANY_POINTS, _MOST_POINTS = 2**19, 5 * 2**18
# A round states its own settings, so the work that they can cause is limited.
_MOST_POINTS_IN_ALL = 10 * _MOST_POINTS


class _PresentLoss(PoissonSubsampledGaussianMechanism):  # type: ignore[misc]
    """The privacy loss where the person is in the data. Its Renyi bounds only size the grid."""

    def __init__(self, sampling: float, multiplier: float) -> None:
        super().__init__(sampling, multiplier)
        self.p, self.sigma = sampling, multiplier
        self._whole_order = cache(super().rdp)

    def rdp(self, alpha: float) -> float:
        # The divergence grows with its order, and a fractional order is a series that can run for minutes.
        return float(self._whole_order(math.ceil(alpha)))

    def cdf(self, loss: Array) -> Array:
        return self.tail(loss, -1)

    def tail(self, loss: Array, side: Array | int) -> Array:
        """The chance of a greater loss where `side` is 1, and of a smaller one where it is -1."""
        output = self._output(loss)
        return np.asarray(
            (1 - self.p) * ndtr(-side * output) + self.p * ndtr(side * (1 / self.sigma - output))
        )

    def _output(self, loss: Array) -> Array:
        """An output x has the loss log(1 - p + p exp((x - 1/2) / sigma^2)). This is x, in deviations."""
        return np.asarray(self.sigma * np.log1p(np.maximum(np.expm1(loss) / self.p, -1)) + 0.5 / self.sigma)


class _AbsentLoss(_PresentLoss):
    """The other direction, which the library leaves out. Its Renyi divergences are no larger."""

    def tail(self, loss: Array, side: Array | int) -> Array:
        return np.asarray(ndtr(side * self._output(-loss)))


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
        reach = compute_safe_domain_size([loss], [self._rounds], error, delta_error)
        steps_in_error = math.sqrt(self._rounds / 2 * math.log(12 / delta_error))
        # The grid has `span / error` points, rounded up to even, and 2 more.
        span = 2 * reach * steps_in_error
        if span / error > _MANY_POINTS:
            # The FFT of an awkward length takes several times as long.
            error = span / (2 * next_fast_len(int(min(span / error, _MOST_POINTS) / 2), real=True) - 3)
        if error > self._epsilon / 2 or self._points_left <= 0:
            return math.inf
        self._points_left -= span / error
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            bound = _epsilon(loss, self._rounds, self._delta - delta_error, reach, error / steps_in_error)
        return math.inf if math.isnan(bound) else bound + error


def _epsilon(loss: _PresentLoss, rounds: int, delta: float, reach: float, step: float) -> float:
    """The epsilon of the rounds' total loss, with each cut off at `reach` and rounded to `step`."""
    zero = math.ceil(reach / step)
    grid = step * np.arange(-zero, zero + 2)
    cut = PrivacyRandomVariableTruncated(loss, grid[0], grid[-1])
    # Each cell's upper edge has the mass beyond it, as seen from zero, and negative below zero.
    side = np.where(grid < 0, -1, 1)
    ends = np.where(grid < 0, loss.tail(grid[0], -1), loss.tail(grid[-1], 1))
    tails = side * (loss.tail(np.minimum(grid + step / 2, grid[-1]), side) - ends) / cut.remaining_mass
    shift = cut.mean() - step * tails.sum()
    if not abs(shift) < step / 2:
        return math.inf
    # The spectrum is near 1, and its power would magnify its rounding by `rounds`. Summing by parts gives its
    # distance from 1 to full precision.
    turns = np.expm1(-2j * np.pi * np.arange(zero + 2) / len(grid))
    logarithm = log1p(turns * rfft(np.roll(tails, -zero)))
    masses = np.roll(irfft(np.exp(rounds * logarithm.real + 1j * (rounds * logarithm.imag))), zero)
    # No epsilon is below -1, where delta is over a half.
    losses = (totals := grid + rounds * shift)[totals > -1]
    masses = masses[totals > -1]
    above, weighted = (np.cumsum(each[::-1])[::-1] for each in (masses, masses * np.exp(-losses)))
    (too_likely,) = np.nonzero(above - np.exp(losses) * weighted > delta)
    if not len(too_likely) or (first := too_likely[-1] + 1) == len(losses):
        return math.inf
    return float(np.log((above[first] - delta) / weighted[first]))
