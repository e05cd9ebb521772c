"""The estimators of Kaplan and Meier and of Aalen and Johansen, and the log-rank test, from counts on a grid.

With noise, each figure's error is followed through its derivatives in the counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from hushgrad.analyses.counting.histograms import Counts, without_negatives
from hushgrad.analyses.follow_up import CENSORED, EVENT
from hushgrad.base.buffers import F64, Array
from hushgrad.base.lazy_scipy import chdtrc


class LogRank(Struct, frozen=True):
    """The statistic has a chi-squared law if the groups' hazards of the event are equal."""

    statistic: float
    degrees_of_freedom: int
    p_value: float


class Incidence(NamedTuple):
    """By the end of each cell: the share with some kinds of event, and its sampling variance."""

    share: F64
    variance: F64


@dataclass(frozen=True)
class LifeTable:
    """One group's counts.

    Attributes:
        exits: A series for each status.
        entries: One series of those who entered late, or none.
        spread: 1 for a cell whose times are spread over it, and 0 for one whose events come first.
        used: The cells whose events count.
    """

    exits: Counts
    entries: F64
    spread: F64
    used: Array

    @classmethod
    def each_of(cls, counts: Sequence[Counts], statuses: int, spread: F64) -> list["LifeTable"]:
        """From the sum of `Cohort.life_table`."""
        exits, used = counts[0].values[:-1].reshape(-1, statuses, len(spread)), np.ones(len(spread), bool)
        late = counts[1].values[:, None] if counts[1:] else exits[:, :0]
        return [cls(replace(counts[0], values=a), b, spread, used) for a, b in zip(exits, late, strict=True)]

    @cached_property
    def at_risk(self) -> F64:
        """At the start of each cell."""
        leaving = self.exits.values.sum(axis=0) - self.entries.sum(axis=0)
        return np.asarray(leaving[::-1].cumsum()[::-1].round(6) + 0.0)

    @cached_property
    def at_risk_noise(self) -> F64:
        """Its variance."""
        series = len(self.exits.values) + len(self.entries)
        return series * self.exits.variance(np.tri(len(self.spread)).T)

    @cached_property
    def exposed(self) -> F64:
        """The number at risk of a cell's events: those censored or entering within it count for half."""
        moving = self.exits.values[CENSORED] - self.entries.sum(axis=0)
        return np.where(self.used, self.at_risk - self.spread * moving / 2, 0).clip(0)

    @cached_property
    def smooth(self) -> F64:
        """The exits and then the entries, with no count below 0."""
        series = np.concatenate([self.exits.values, self.entries])
        return without_negatives(series) if self.exits.deviation else series

    def hazards(self, causes: Sequence[int], smooth: bool = False) -> tuple[F64, F64]:
        """Each cell's chance of one of these causes, and of any other."""
        counts = (self.smooth if smooth else self.exits.values)[: len(self.exits.values)]
        others = [status for status in range(EVENT, len(counts)) if status not in causes]
        own, other = (_ratio(counts[list(each)].sum(axis=0), self.exposed) for each in (causes, others))
        return own.clip(max=1), other.clip(max=1 - own.clip(max=1))

    def incidence(self, causes: Sequence[int], smooth: bool = False) -> Incidence:
        """For all causes together, 1 less the Kaplan-Meier estimate, with Greenwood's variance."""
        own, other = self.hazards(causes, smooth)
        staying = 1 - own - other
        before = np.append(1, staying.cumprod()[:-1])
        share, each = (before * own).cumsum(), _ratio(np.ones(len(own)), self.exposed)
        # The delta method, with (share[t] - share[k])^2 multiplied out so that running totals do the sums.
        square, cross = _ratio((own + other) * each, staying), before * own * each
        variance = share**2 * square.cumsum() - 2 * share * (share * square + cross).cumsum()
        variance += (share**2 * square + 2 * share * cross + before * cross * (1 - own)).cumsum()
        return Incidence(share, variance.clip(0))

    def incidence_errors(self, causes: Sequence[int]) -> tuple[F64, F64]:
        """The noise's variance in the incidence, and the most that times within cells could change it."""
        own, other = self.hazards(causes, smooth=True)
        staying, share = 1 - own - other, self.incidence(causes, smooth=True).share
        by_other = np.tril(_ratio(share - share[:, None], staying))
        by_own = np.tril(by_other + np.append(1, staying.cumprod()[:-1]))
        by_exposed = -_ratio(by_own * own + by_other * other, self.exposed)
        statuses = range(EVENT, len(self.exits.values))
        by_events = [_ratio(by_own if each in causes else by_other, self.exposed) for each in statuses]
        moving = self.smooth[CENSORED] + self.smooth[len(self.exits.values) :].sum(axis=0)
        noise = (self.loadings(by_events, by_exposed) ** 2).sum(axis=1)
        return noise, abs(by_exposed) @ (self.spread * moving / 2)

    def loadings(self, by_events: Sequence[F64], by_exposed: F64) -> F64:
        """The noise in some figures, from their derivatives in each cell's events and its number exposed."""
        through_risk = by_exposed.cumsum(axis=1)
        by_censored = through_risk - by_exposed * self.spread / 2
        series = [
            by_censored,
            *(through_risk + each for each in by_events),
            *[-by_censored] * len(self.entries),
        ]
        return np.concatenate([self.exits.loadings(each) for each in series], axis=1)


def log_rank(tables: Sequence[LifeTable]) -> LogRank | None:
    """None unless two groups are at risk together at some event. A competing event counts as censoring."""
    exposed = np.array([each.exposed for each in tables])
    events = np.array([each.exits.values[EVENT] for each in tables]) * (exposed > 0)
    everyone = exposed.sum(axis=0)
    parts = _ratio(exposed, everyone)
    scores = (events - parts * events.sum(axis=0)).sum(axis=1)
    smooth = np.sum([each.smooth[EVENT] * (each.exposed > 0) for each in tables], axis=0)
    spread = smooth * _ratio(everyone - smooth, everyone - 1).clip(0, 1)
    covariance = np.diag(parts @ spread) - (parts * spread) @ parts.T
    if tables[0].exits.deviation:
        covariance += _score_noise(tables, parts, _ratio(smooth, everyone))
    values, vectors = np.linalg.eigh(covariance)
    if not (kept := values > 1e-10 * max(values.max(), 1)).any():
        return None
    statistic = float(((scores @ vectors[:, kept]) ** 2 / values[kept]).sum())
    return LogRank(statistic, int(kept.sum()), float(chdtrc(kept.sum(), statistic)))


def _score_noise(tables: Sequence[LifeTable], parts: F64, hazard: F64) -> F64:
    """The covariance that the noise adds to the groups' scores, with that of the grid."""
    covariance, shifts = np.zeros((len(tables), len(tables))), np.zeros(parts.shape)
    for own, table in zip(np.eye(len(tables)), tables, strict=True):
        by_event = (own[:, None] - parts) * (table.exposed > 0)
        statuses = len(table.exits.values)
        loadings = table.loadings(
            [by_event * (each == EVENT) for each in range(EVENT, statuses)], -hazard * by_event
        )
        covariance += loadings @ loadings.T
        moving = table.smooth[CENSORED] - table.smooth[statuses:].sum(axis=0)
        shifts += hazard * by_event * table.spread * moving / 2
    return covariance + shifts @ shifts.T


def _ratio(top: F64, bottom: F64) -> F64:
    """0 where there is nobody to divide by."""
    return np.asarray(np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), 0.0))
