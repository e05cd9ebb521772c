"""Labels other than classes: a number, and a time to an event."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hushgrad.data.preprocess.columns import MAX_DEVIATIONS

# Enough steps to follow a survival curve, and few enough that each sees some events.
INTERVALS = 10


@dataclass(frozen=True)
class NumberTarget:
    """A model's one output stands for `(label - centre) / scale`."""

    centre: float
    scale: float

    def __post_init__(self) -> None:
        if not (math.isfinite(self.centre) and 0 < self.scale < math.inf):
            raise ValueError("a numeric label needs a finite centre and a scale above 0")

    def encode(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        """What the model should put out. It is cut off as features are, so an outlier cannot steer it."""
        limit = MAX_DEVIATIONS * self.scale
        return np.asarray((values - self.centre).clip(-limit, limit) / self.scale, np.float32)

    def decode(self, outputs: NDArray[np.float32]) -> NDArray[np.float64]:
        return outputs.astype(np.float64) * self.scale + self.centre


@dataclass(frozen=True)
class TimeTarget:
    """Time is cut into intervals that end at `ends`, and a model puts out the hazard of each."""

    event: str
    ends: Sequence[float]

    def __post_init__(self) -> None:
        if not self.ends or not all(early < late < math.inf for early, late in pairwise((0, *self.ends))):
            raise ValueError("intervals of time must end at finite times that rise from 0")

    @classmethod
    def up_to(cls, event: str, horizon: float) -> "TimeTarget":
        return cls(event, [horizon * (index + 1) / INTERVALS for index in range(INTERVALS)])

    def encode(self, times: NDArray[np.float64], events: NDArray[np.bool_]) -> NDArray[np.int64]:
        """For each row: how many intervals it survived, and 1 if the event came in the next, else 0.

        Someone who was censored survived an interval if they were seen past its middle. An event after
        the last interval counts as surviving them all.
        """
        ends = np.asarray(self.ends)
        middles = (ends + np.append(0, ends[:-1])) / 2
        survived = np.where(events, np.searchsorted(ends, times), np.searchsorted(middles, times))
        return np.stack([survived, events & (survived < len(ends))], axis=1).astype(np.int64)
