"""Two-set sampling: the one step that the privacy of `SqSGD` and `Private` rests on.

The proof in docs/reference/local-privacy.md follows this file.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hushgrad.privacy.draws import Coins, happens, integers_below
from hushgrad.privacy.two_sets import TwoSets

_TRIES_AT_ONCE = 12  # spreads the cost of NumPy's calls; only speed depends on it


class Sampler:
    """Draws reports with exactly the probabilities of a `TwoSets`. It holds no randomness."""

    def __init__(self, sets: TwoSets) -> None:
        self._sets = sets
        self._weights = np.repeat(np.array(sets.space.weights, np.int32), sets.space.counts)
        self._fair = self._coins(Fraction(1))
        self._tilted = self._coins(sets.tilt)

    def randomise(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """The report for a vector of level indices, whose coordinates are in the order of their weights."""
        levels = self._sets.space.levels
        if levels == 2:
            return np.asarray(indices ^ ~self.pattern())
        moves = 1 + integers_below(levels - 1, indices.size)
        return np.where(self.pattern(), indices, (indices + moves) % levels)

    def pattern(self) -> NDArray[np.bool_]:
        """The coordinates where the report agrees with the input. It is drawn without seeing the input."""
        # Both are drawn, so that the time a report takes does not show which set it came from.
        high, low = self._high_pattern(), self._low_pattern()
        return high if happens(*self._sets.p.as_integer_ratio()) else low

    def _low_pattern(self) -> NDArray[np.bool_]:
        return next(pattern for pattern, excess in self._tries(self._fair, 1) if excess < 0)

    def _high_pattern(self) -> NDArray[np.bool_]:
        """The coins favour a pattern by tilt ** agreement, and the rejection cancels exactly that."""
        tries = self._tries(self._tilted, _TRIES_AT_ONCE)
        return next(pattern for pattern, excess in tries if excess >= 0 and self._keeps(excess))

    def _keeps(self, excess: int) -> bool:
        """True with probability tilt ** -excess."""
        up, down = self._sets.tilt.as_integer_ratio()
        return happens(down**excess, up**excess)

    def _tries(self, coins: Coins, at_once: int) -> Iterator[tuple[NDArray[np.bool_], int]]:
        """Independent patterns, each with its agreement less the least that is above kappa."""
        while True:
            patterns = coins.toss(at_once)
            yield from zip(patterns, (patterns @ self._weights - self._sets.kappa - 1).tolist(), strict=True)

    def _coins(self, tilt: Fraction) -> Coins:
        space = self._sets.space
        odds = [tilt**weight for weight in space.weights]
        return Coins([each / (each + space.levels - 1) for each in odds], space.counts)


@lru_cache(maxsize=32)
def sampler_for(sets: TwoSets) -> Sampler:
    return Sampler(sets)
