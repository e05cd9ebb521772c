"""Whether one model's score on some rows is clearly above another's."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from hushgrad.base.buffers import F64
from hushgrad.data.rows import Rows

# People are left out in so many groups. A difference is clear past Student's 97.5% point for them.
_GROUPS, _CLEAR = 20, 2.09


class Jackknife:
    """Of a `score`, higher for better, of several models' `outputs` on the same rows."""

    def __init__(
        self, score: Callable[[F64, Rows], float | None], outputs: Mapping[str, F64], rows: Rows
    ) -> None:
        scores = []
        for group in range(_GROUPS):
            rest = rows.take(kept := np.flatnonzero(rows.persons % _GROUPS != group))
            scores.append([score(each[kept], rest) for each in outputs.values()])
        self._scores = dict(zip(outputs, np.array(scores, float).T, strict=True))

    def beats(self, one: str, other: str) -> bool:
        gains = self._scores[one] - self._scores[other]
        return bool(gains.mean() > _CLEAR * math.sqrt(_GROUPS - 1) * gains.std())
