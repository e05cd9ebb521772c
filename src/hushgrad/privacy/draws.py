"""Private random draws. Each is exact, and fresh from the operating system: no seed, no buffer."""

import os
import secrets
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from hushgrad.base.buffers import Bytes
from hushgrad.base.streams import stream_bytes


def random_bytes(count: int) -> Bytes:
    """From AES, under a key that the operating system has just drawn."""
    return stream_bytes(os.urandom(32), count)


def happens(numerator: int, denominator: int) -> bool:
    """True with probability exactly numerator / denominator."""
    return secrets.randbelow(denominator) < numerator


def integers_below(bound: int, count: int) -> NDArray[np.int64]:
    """Uniform integers from 0 to bound - 1, for a bound up to 2**32."""
    draws = random_bytes(4 * count).view(np.uint32).astype(np.int64)
    uneven = draws >= 2**32 - 2**32 % bound
    if uneven.any():
        draws[uneven] = integers_below(bound, int(uneven.sum()))
    return draws % bound


class Coins:
    """A row of independent coins, `counts[j]` of which come up with probability exactly `chances[j]` < 1."""

    def __init__(self, chances: Sequence[Fraction], counts: Sequence[int]) -> None:
        limits, rests = zip(*(divmod(chance * 2**16, 1) for chance in chances), strict=True)
        self._limits = np.repeat(np.array(limits, np.uint16), counts)
        self._rests = np.repeat(np.array(rests, object), counts)

    def toss(self, times: int = 1) -> NDArray[np.bool_]:
        """One row for each toss of all the coins."""
        draws = random_bytes(times * self._limits.nbytes).view(np.uint16).reshape(times, -1)
        heads = draws < self._limits
        # Sixteen bits settle all but one coin in 65,536. The rest of its chance settles that one.
        for index in (draws == self._limits).ravel().nonzero()[0]:
            heads.flat[index] = happens(*self._rests[index % self._limits.size].as_integer_ratio())
        return heads


def poisson_sample(size: int, chance: float) -> NDArray[np.int64]:
    """The indices below `size`, in order, each taken independently with probability exactly `chance`."""
    if chance == 1 or not size:
        return np.arange(size)
    return np.flatnonzero(Coins([Fraction(chance)], [1]).toss(size))
