"""Cox's partial likelihood at one site, with Efron's ties."""

import numpy as np

from hushgrad.analyses.regression.exact.likelihood import Likelihood, products
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.jit import kernel

# Keeps a risk set's sum above 0, and the square of its reciprocal finite.
_LEAST_LOG_RISK = -300.0


class RiskSets:
    """Who is at risk at each event. A row is so after its `entry`, or from the start if that is 0."""

    def __init__(self, events: F64, entry: F64, time: F64) -> None:
        died = np.flatnonzero(events)
        self._events, self._died = events, died[np.argsort(time[died], kind="stable")]
        times, self._firsts, self._at, self._ties = np.unique(
            time[self._died], return_index=True, return_inverse=True, return_counts=True
        )
        # A row is at risk at `times[joins:leaves]`.
        self._joins = np.where(entry > 0, times.searchsorted(entry, "right"), 0) if entry.any() else None
        leaves = times.searchsorted(time, "right")
        self._cells = 2 * leaves + (events != 0)
        # Each of the tied events sees a risk set from which a further fraction of all of them has gone.
        self._gone = (np.arange(len(died)) - self._firsts[self._at]) / self._ties[self._at]

    def likelihood(self, design: F64, predictor: F64, by_row: bool = False) -> Likelihood:
        """The `design` should be centred. The rows' scores are given only `by_row`."""
        died, at, gone, centre = self._died, self._at, self._gone, np.zeros(design.shape[1])
        if not len(died):
            return Likelihood.flat(design)
        predictor = (predictor - predictor.max()).clip(_LEAST_LOG_RISK)
        risks = np.exp(predictor)
        at_risk, dying = (each[:, 0] for each in self._sums(np.ones((len(risks), 1)), risks))
        shares = 1 / np.maximum(at_risk[at] - gone * dying[at], risks[died] / self._ties[at])
        # By time and term. An event's risk set has the mean `(at_risk - gone * dying) * share`.
        at_risk, dying = self._sums(design, risks)

        steps = self._by_time(shares), self._by_time(gone * shares)
        expected = self._met(*steps) * risks
        score, square = products(design, centre, self._events - expected, expected.clip(0))
        # The means' squares are summed a time at once, around the weighted mean of `gone`.
        weights = self._by_time(shares**2)
        usual = self._by_time(gone * shares**2) / weights
        spread = self._by_time(((gone - usual[at]) * shares) ** 2)
        means, tied = at_risk - usual[:, None] * dying, self._ties > 1
        for part in (means * np.sqrt(weights)[:, None], dying[tied] * np.sqrt(spread[tied])[:, None]):
            square -= part.T @ part
        found = Likelihood(predictor[died].sum() + np.log(shares).sum(), 0.0, score, square)
        if not by_row:
            return found

        # The hazard that each row has met, with each step weighted by its set's mean.
        weighted = means * weights[:, None]
        scores = self._met(weighted, weighted * usual[:, None] - dying * spread[:, None]) * risks[:, None]
        scores += design * (self._events - expected)[:, None]
        scores[died] -= ((at_risk * steps[0][:, None] - dying * steps[1][:, None]) / self._ties[:, None])[at]
        return found._replace(scores=scores)

    def _sums(self, design: F64, risks: F64) -> tuple[Array, Array]:
        """By time and column, the sum of value times risk: of the rows at risk, and of the events."""

        def by(cells: I64, count: int) -> F64:
            sums = np.zeros((design.shape[1], count))
            _add_to_cells(np.ascontiguousarray(design.T), risks, cells.view(np.uint64), sums)
            return sums.T

        count = len(self._ties) + 1
        leaving = by(self._cells, 2 * count)
        at_risk = _beyond(leaving[::2] + leaving[1::2])
        if self._joins is not None:
            at_risk = at_risk - _beyond(by(self._joins, count))
        return at_risk, leaving[3::2]

    def _by_time(self, of_events: F64) -> F64:
        return np.add.reduceat(of_events, self._firsts)

    def _met(self, steps: F64, spared: F64) -> F64:
        """For each row, the sum of the `steps` while it is at risk. An event is `spared` part of its own."""
        running = np.concatenate([np.zeros_like(steps[:1]), steps.cumsum(axis=0)])
        by_cell = running.repeat(2, axis=0)
        by_cell[3::2] -= spared
        return np.asarray(by_cell[self._cells] - (0 if self._joins is None else running[self._joins]))


def _beyond(sums: Array) -> Array:
    """For each index but the last, the sum of all after it."""
    return sums[:0:-1].cumsum(axis=0)[::-1]


@kernel(cost=lambda columns, *_: 300 * columns.size)
def _add_to_cells(columns: F64, weights: F64, cells: Array, sums: F64) -> None:
    for column in range(len(columns)):
        values, own = columns[column], sums[column]
        for row in range(len(cells)):
            own[cells[row]] += values[row] * weights[row]
