"""Choose the threshold kappa and the probability p of two-set sampling for an epsilon.

Set sizes overflow floats, so each is kept as the logarithm of its share of all vectors. The shares that
matter lie far out in a tail. They are computed under a *tilt* that moves the bulk there.
"""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np

from hushgrad.base.buffers import F64, I64

# Covers the rounding in a computed log share, which stays under 1e-11 of max(1, epsilon).
_ROUNDING = 1e-9
_P_STEPS = 2**64  # p is a multiple of 1 / this, so that it is drawn exactly
_TILT_STEPS = 2**12  # likewise the tilt; a coarse one keeps its powers small
_LOG_NEGLIGIBLE = math.log(1e-30)  # terms this far below the largest cannot reach _ROUNDING


@dataclass(frozen=True)
class ReportSpace:
    """All possible reports: vectors whose coordinates each hold one of `levels` values.

    `counts[j]` of the coordinates have the weight `weights[j]`. The *agreement* of two vectors is the total
    weight of the coordinates where they are equal.
    """

    levels: int
    weights: tuple[int, ...]
    counts: tuple[int, ...]

    @cached_property
    def size(self) -> int:
        return sum(self.counts)

    @property
    def groups(self) -> list[tuple[int, int]]:
        return list(zip(self.weights, self.counts, strict=True))


@dataclass(frozen=True)
class TwoSets:
    """With probability `p` a report is uniform among the vectors whose agreement is above `kappa`."""

    space: ReportSpace
    kappa: int
    p: Fraction = field(hash=False)  # hashing a fraction is slow, and every report looks its sets up
    log_high: float  # the log of the share of all vectors that lie above kappa

    @property
    def epsilon(self) -> float:
        """The privacy loss of the probabilities that the sampler really uses, rounded up."""
        return abs(self._log_ratio) + _ROUNDING * max(1.0, self._log_ratio)

    @cached_property
    def tilt(self) -> Fraction:
        """The odds, per unit of weight, that centre the agreement on kappa. Only speed depends on them."""
        return Fraction(round(math.exp(self._log_tilt) * _TILT_STEPS), _TILT_STEPS)

    @cached_property
    def gains(self) -> tuple[float, ...]:
        """For each weight, the m with E[report] = m * input at a coordinate, on levels symmetric about 0."""
        scale = float(self.p) * -math.expm1(-self._log_ratio) / self.space.levels
        return tuple(scale * self._pivotal_share(group) for group in range(len(self.space.weights)))

    @property
    def _log_ratio(self) -> float:
        return math.log(self.p / (1 - self.p)) + math.log1p(-math.exp(self.log_high)) - self.log_high

    @cached_property
    def _log_tilt(self) -> float:
        return _solve_tilt(self.space, mean=self.kappa + 1)

    def _pivotal_share(self, group: int) -> float:
        """How often one coordinate of this group decides the set, over the share of the high set."""
        counts = tuple(count - (index == group) for index, count in enumerate(self.space.counts))
        others, log_shares = _agreements(replace(self.space, counts=counts), self._log_tilt)
        decides = (others <= self.kappa) & (others + self.space.weights[group] > self.kappa)
        return float(np.exp(log_shares[decides] - self.log_high).sum())


@lru_cache(maxsize=32)
@np.errstate(under="ignore")
def calibrate(space: ReportSpace, epsilon: float) -> TwoSets:
    """The kappa and p with the greatest expected agreement, for a loss just under `epsilon`.

    p is at least 1/2 wherever some kappa allows that. With few coordinates or many levels, none may.
    The aim is three times `_ROUNDING` low: one for the error in the share, one that `TwoSets.epsilon` adds
    back, and one to spare.
    """
    target = epsilon - 3 * _ROUNDING * max(1.0, epsilon)
    kappas, log_high, advantage = _candidates(space, target)
    log_odds = target + log_high - np.log1p(-np.exp(log_high))
    merit = np.log(advantage) - np.logaddexp(0, -log_odds)
    if (log_odds >= 0).any():
        merit[log_odds < 0] = -np.inf
    best = int(merit.argmax())
    low_steps = math.ceil(math.exp(-np.logaddexp(0, log_odds[best])) * _P_STEPS)
    p = 1 - Fraction(max(low_steps, 1), _P_STEPS)
    return TwoSets(space, int(kappas[best]), p, float(log_high[best]))


def _candidates(space: ReportSpace, epsilon: float) -> tuple[I64, F64, F64]:
    """Each kappa near the best, with its high set's log share and its mean agreement above chance.

    A high set with over 0.9 of all vectors gains little, and the sampler would be slow to find the low set.
    """
    agreements, log_shares = _agreements(space, _solve_tilt(space, divergence=epsilon))
    chance = sum(weight * count for weight, count in space.groups) / space.levels
    agreements, log_shares = agreements[agreements > 0], log_shares[agreements > 0]
    log_high = np.logaddexp.accumulate(log_shares[::-1])[::-1]
    log_total = np.logaddexp.accumulate((log_shares + np.log(agreements))[::-1])[::-1]
    advantage = np.exp(log_total - log_high) - chance
    useful = (log_high < math.log(0.9)) & (advantage > 0)
    return agreements[useful] - 1, log_high[useful], advantage[useful]


def _solve_tilt(space: ReportSpace, *, mean: float = math.inf, divergence: float = math.inf) -> float:
    """The log tilt at which the agreement reaches this mean, or this divergence from no tilt."""
    low, high = 0.0, math.log(space.levels * space.size)  # at `high`, about one coordinate disagrees
    for _ in range(32):  # bisection, to far finer than the tilt's steps
        middle = (low + high) / 2
        centre = sum(n * w / (1 + (space.levels - 1) * math.exp(-w * middle)) for w, n in space.groups)
        if centre < mean and centre * middle - _log_normaliser(space, middle) < divergence:
            low = middle
        else:
            high = middle
    return low


def _log_normaliser(space: ReportSpace, log_tilt: float) -> float:
    """log E[tilt ** agreement] for a uniform vector."""
    return math.fsum(n * math.log1p(math.expm1(w * log_tilt) / space.levels) for w, n in space.groups)


def _agreements(space: ReportSpace, log_tilt: float) -> tuple[I64, F64]:
    """The agreements that are likely under the tilt, and the log share of all vectors with each.

    Terms are only ever dropped, so no share comes out too large: the safe side for epsilon.
    """
    least, tilted = 0, np.ones(1)
    for weight, count in space.groups:
        first, binomial = _binomial(count, weight * log_tilt - math.log(space.levels - 1))
        least += first * weight
        strands = np.append(tilted, np.zeros(-tilted.size % weight)).reshape(-1, weight).T
        tilted = np.stack([np.convolve(strand, binomial) for strand in strands], axis=1).ravel()
    possible = np.flatnonzero(tilted)
    agreements = possible + least
    return agreements, np.log(tilted[possible]) - agreements * log_tilt + _log_normaliser(space, log_tilt)


def _binomial(trials: int, log_odds: float) -> tuple[int, F64]:
    """The first count that is not negligible, and the probabilities from there on."""
    counts = np.arange(trials)
    steps = np.log((trials - counts) / (counts + 1)) + log_odds
    mode = int((steps > 0).sum())
    # Summing outward from the mode keeps the rounding small where the mass is.
    logs = np.concatenate([-np.cumsum(steps[:mode][::-1])[::-1], [0.0], np.cumsum(steps[mode:])])
    kept = np.flatnonzero(logs > _LOG_NEGLIGIBLE)
    masses = np.exp(logs[kept])
    return int(kept[0]), masses / masses.sum()
