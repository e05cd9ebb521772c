"""The sums that score a model of a time to an event."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import structs

from hushgrad.analyses.counting.estimates import Estimate
from hushgrad.analyses.counting.histograms import checked_edges
from hushgrad.analyses.counting.suppression import spaced
from hushgrad.analyses.follow_up import CENSORED, EVENT, FollowUp
from hushgrad.analyses.metrics.delta_method import VISIBLE, Cells, Statistic, merged
from hushgrad.analyses.metrics.from_sums import MetricSums, Shape
from hushgrad.analyses.metrics.grid import (
    Grid,
    RiskCells,
    Rough,
    fixed_risk_grid,
    placed_risk_grid,
    risk_frame,
    spread_out,
)
from hushgrad.analyses.metrics.risk_scores import BOTH, CASES, OTHERS, Outcomes, below, mean_predicted
from hushgrad.analyses.metrics.scores import Metrics
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64, Array
from hushgrad.base.lazy_scipy import logit
from hushgrad.data.rows import Rows

_MOST_TIMES, _FIXED_CELLS = 64, 16
# The part of the budget for the last horizon, whose histogram also gives the concordance.
_LAST_SHARE = 0.6
# With fewer people, in deviations of the rough histogram's noise, the earlier horizons' would show nothing.
_FOR_EARLIER = 40
# A time is past the end of follow-up if under this share of people can have reached it.
_HARDLY_ANY = 0.03
_NUDGE = 1e-4


class LifeTables(NamedTuple):
    """How to read histograms whose series are the censored, the events, any other events, and any entries.

    Attributes:
        signs: For each series, 1 if its people leave follow-up, and -1 if they enter it.
        ties: For each cell of time, the share of its pairs that are tied.
        guessed: Whether nothing is known of the ties.
    """

    signs: F64
    ties: F64
    guessed: bool = False

    def followed(self, counts: F64, own: F64) -> F64:
        """How many are followed at an event in each cell, of counts by (..., series, time).

        Within the cell, each series counts with its weight in `own`.
        """
        net = (counts * self.signs[:, None]).sum(-2)
        later = net.sum(-1, keepdims=True) - net.cumsum(-1)
        return np.asarray(later + (counts * own * self.signs[:, None]).sum(-2))

    def concordance(self, counts: F64) -> Statistic:
        """Harrell's. Events in one cell are in order as often as not, and half of them precede the others."""
        is_event = (np.arange(len(counts)) == EVENT)[:, None]
        own = (1 + np.where(is_event, -self.ties, self.ties)) / 2
        events, rivals = counts[EVENT], self.followed(np.moveaxis(counts, 2, 0), own).T
        pairs = events.sum(1) @ rivals.sum(1)
        value = (events * below(rivals)).sum() / pairs
        by_rival = (1 - value) * events.sum(1, keepdims=True) - below(events)
        gradient = self.signs[:, None, None] * (by_rival.cumsum(0) + (own[..., None] - 1) * by_rival)
        gradient[EVENT] += below(rivals) - value * rivals.sum(1, keepdims=True)
        return Statistic(float(value), gradient / pairs)

    def scores(self, cells: Cells) -> dict[str, Estimate]:
        if not cells.visible((np.arange(len(self.signs)) == EVENT)[:, None, None]):
            return {}
        found = self.concordance(cells.values)
        rougher = LifeTables(self.signs, merged(self.ties) / 4).concordance(merged(merged(cells.values), 1))
        tied = (
            self._replace(ties=np.ones_like(self.ties)).concordance(cells.values) if self.guessed else found
        )
        found = found._replace(rounding=abs(tied.value - found.value) / 2)
        return {"concordance": cells.moments(found._replace(bias=found.value - rougher.value)).estimate(0, 1)}

    def weights(self, counts: F64, first: int, last: int) -> F64:
        """Inverse chances of being followed, for `Outcomes` in the cells from `first` until `last`."""
        series, places = np.arange(len(self.signs))[:, None], np.arange(len(self.ties))
        ending = (series > CENSORED) & (self.signs[:, None] > 0)
        within = (places >= first) & (places < last)
        at_risk = self.followed(counts, np.where(ending, 1, (1 + self.ties) / 2)).clip(1)
        free = (1 - (within * (counts * ending).sum(-2) / at_risk).clip(max=0.999)).cumprod(-1)
        before = np.concatenate([np.ones_like(free[..., :1]), free[..., :-1]], -1)
        ended = (within * before / at_risk)[..., None, :]
        lasting = self.signs[:, None] * (places >= last)
        each = free[..., -1] / (counts * lasting).sum((-2, -1)).clip(1)
        others = each[..., None, None] * lasting + ended * (ending & (series != EVENT))
        return np.stack([others, ended * (series == EVENT)], -3)

    def outcomes(self, cells: Cells, risk: RiskCells, first: int, last: int) -> Outcomes:
        counts = cells.values.sum(2)
        nudged = counts + _NUDGE * np.eye(counts.size).reshape(-1, *counts.shape)
        weights, people = self.weights(counts, first, last), counts[self.signs > 0].sum()
        gradient = (self.weights(nudged, first, last) - weights).reshape(*counts.shape, *weights.shape)
        return Outcomes(cells, risk, people * weights, people * gradient / _NUDGE)


@dataclass(frozen=True, kw_only=True)
class Times(MetricSums):
    """For each horizon, from the last, a histogram of the status, the time and the predicted risk by then.

    Attributes:
        risks: From a model's outputs, a column for each of the `horizons`.
        ends: Those of the model's intervals, which begin at `origin`.
        incidence: The share of the training people who had the event.
    """

    follow_up: FollowUp
    risks: Callable[[F64], F64]
    horizons: Sequence[float]
    ends: Sequence[float]
    origin: float = 0.0
    incidence: float = 0.5

    @cached_property
    def _risk(self) -> RiskCells:
        return RiskCells(self.grid or fixed_risk_grid(float(logit(self.incidence / 1.5)), _FIXED_CELLS))

    @cached_property
    def _times(self) -> F64:
        """The edges of the cells of time, each of which holds its upper edge."""
        chosen = checked_edges(self.grid.outcomes, _MOST_TIMES) if self.grid else self.ends
        return self._with_marks(chosen)

    def _with_marks(self, edges: Sequence[float] | F64) -> F64:
        return np.union1d(edges, [*self.horizons, *[self.origin] * (self.origin > 0)])

    def _cell_after(self, time: float) -> int:
        return int(np.searchsorted(self._times, time, side="right"))

    @cached_property
    def _signs(self) -> F64:
        leaving = 2 + bool(self.follow_up.competing)
        return np.array([1.0] * leaving + [-1.0] * bool(self.follow_up.entry))

    def _values(self, rows: Rows) -> tuple[F64, F64, F64, np.typing.NDArray[np.int64]]:
        """The log odds by each horizon from the last, the entries, the times and the statuses."""
        entry, time, status = self.follow_up.spells(rows)
        odds = logit(self.risks(self.predict(rows).outputs)[:, ::-1].T.clip(1e-15, 1 - 1e-15))
        # Of those at one time, the events come first.
        time = np.where(status > CENSORED, time, np.nextafter(time, np.inf))
        return odds, np.where(entry > 0, np.nextafter(entry, np.inf), 0), time, status.clip(0)

    def _frames(self) -> list[F64]:
        span = self.ends[-1] - self.origin
        times = spread_out(0, self.origin, 8 * self.ends[-1], span / 8, 256 if self.noisy else 4096)
        return [risk_frame(self.noisy), self._with_marks(times[1:])]

    def _rough_values(self, rows: Rows) -> list[list[tuple[F64, float]]]:
        odds, entry, time, _ = self._values(rows)
        times = [(time, 0.5), (np.where(entry > 0, entry, time), 0.5)]
        return [list(zip(odds, self._shares, strict=False)), times]

    @property
    def _shares(self) -> list[float]:
        earlier = (len(self.horizons) - 1) * (self.grid is None or self.grid.earlier)
        return [_LAST_SHARE, *[(1 - _LAST_SHARE) / earlier] * earlier] if earlier else [1.0]

    def _placed(self, *roughs: Rough) -> Grid:
        (odds, times), people = roughs, roughs[0].people
        # Half of the edges follow the people, and half the clock.
        inside = times.frame <= times.seen[1]
        frame, shares = times.frame[inside], times.shares[inside]
        places = shares + frame / frame[-1]
        wanted = np.linspace(0, places[-1], self._fineness(people, 48, 0.1, 5, 18))[1:-1]
        edges = self._with_marks(frame[np.searchsorted(places, wanted)])
        fine = np.diff(np.concatenate([[0], times.shares, [1]]))
        cell = np.searchsorted(edges, np.append(times.frame, np.inf))
        ties = np.bincount(cell, fine**2) / (np.bincount(cell, fine) ** 2).clip(1e-300)
        grid = placed_risk_grid(odds, self._fineness(people, 160, 0.25, 17, 40))
        grid = structs.replace(grid, earlier=odds.holds(_FOR_EARLIER))
        return structs.replace(grid, outcomes=tuple(edges.tolist()), ties=tuple(ties.clip(0, 1).tolist()))

    def _shapes(self) -> list[Shape]:
        cells = [len(self._times) + 1, *(self._cell_after(time) + 1 for time in self.horizons[-2::-1])]
        pairs = zip(cells, self._shares, strict=False)
        norm = math.sqrt(1 + bool(self.follow_up.entry))
        return [Shape(len(self._signs), count, len(self._risk), share, norm) for count, share in pairs]

    def _entries(self, rows: Rows) -> list[list[Entry]]:
        odds, entry, time, status = self._values(rows)
        parts: list[tuple[Array | int, Array, Array | float]] = [
            (status, np.searchsorted(self._times, time), 1.0)
        ]
        if self.follow_up.entry:
            parts.append((len(self._signs) - 1, np.searchsorted(self._times, entry), 1.0 * (entry > 0)))
        return [
            [
                Entry((series * count + cell.clip(max=count - 1)) * width + risk, weight)
                for series, cell, weight in parts
            ]
            for risk, (_, count, width, *_) in zip(
                map(self._risk.indices, odds), self._shapes(), strict=False
            )
        ]

    def _people(self, cells: Cells) -> F64:
        return (self._signs > 0)[:, None, None].astype(np.float64)

    def _kinds(self, cells: Cells) -> list[float]:
        events = float(cells.values[EVENT, self._first : self._cell_after(self.horizons[-1])].sum())
        return [round(cells.count(self._people(cells)) - events, 4), round(events, 4)]

    @property
    def _first(self) -> int:
        return self._cell_after(self.origin) if self.origin else 0

    def _life_tables(self, cells: int) -> LifeTables:
        if self.grid is None:
            return LifeTables(self._signs, np.zeros(cells), guessed=True)
        return LifeTables(self._signs, np.array(self.grid.ties[:cells]))

    def _scored(self, tables: Sequence[Cells], detailed: bool) -> Metrics:
        whole = tables[0]
        scores = self._life_tables(whole.outcomes).scores(whole)
        own = dict(zip(self.horizons[::-1], tables, strict=False))
        times = self.horizons if detailed else self.horizons[-1:]
        horizons = {time: self._by(time, own.get(time), whole, detailed) for time in times}
        until = self._followed_until(whole) if detailed else None
        return Metrics(scores=scores, noisy=whole.noisy, horizons=horizons, followed_until=until)

    def _by(self, time: float, cells: Cells | None, whole: Cells, detailed: bool) -> Metrics:
        """The scores of the risk by one horizon. The observed risk has least noise in the `whole` table."""
        last, nothing = self._cell_after(time), Metrics(scores={}, noisy=whole.noisy)
        everyone = self._life_tables(whole.outcomes).outcomes(whole, self._risk, self._first, last)
        if not (whole.visible(self._lasting(last)) and everyone.printable() and self._apart(whole, last)):
            return nothing
        metrics = nothing
        if cells and cells.visible(self._lasting(last)[:, : cells.outcomes]):
            own = self._life_tables(cells.outcomes).outcomes(cells, self._risk, self._first, last)
            metrics = own.metrics(detailed)
        scores = {name: each for name, each in metrics.scores.items() if name != "prevalence"}
        if cells and scores and not self.follow_up.entry:
            # Everyone was there at the start, so their mean needs no weights.
            plain = Outcomes(cells, self._risk, OTHERS[..., None] * np.ones(cells.values.shape[:2]))
            scores["mean_predicted"] = plain.moments(mean_predicted(plain.table, self._risk)).estimate(0, 1)
        return structs.replace(metrics, scores=scores | {"observed_risk": everyone.share(CASES, BOTH)})

    def _lasting(self, cell: int) -> F64:
        """The weights that count those who are followed as this cell begins."""
        return (self._signs[:, None] * (np.arange(len(self._times) + 1) >= cell))[..., None]

    def _apart(self, whole: Cells, cell: int) -> bool:
        """Whether this horizon's exact count of events is no small count from those of the later ones."""
        events = np.append(0, whole.values[EVENT].sum(1).cumsum())
        return whole.noisy or cell in spaced(
            events, map(self._cell_after, self.horizons[::-1]), [self._first]
        )

    def _followed_until(self, whole: Cells) -> float | None:
        def is_past(time: float) -> bool:
            later = self._lasting(self._cell_after(time)).clip(0)
            most = whole.count(later) + VISIBLE * (whole.noise(later) + 1)
            return not whole.visible(later) and most < _HARDLY_ANY * whole.count(self._people(whole))

        if not is_past(self.horizons[-1]):
            return None
        reached = max((edge for edge in self._times if not is_past(edge)), default=0)
        return max((end for end in self.ends if end <= reached), default=self.ends[0])
