"""A label that is a time to an event, by a discrete-time survival model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from hushgrad.analyses.follow_up import CENSORED, EVENT, UNUSABLE, FollowUp
from hushgrad.analyses.metrics import exact_scores as exact
from hushgrad.analyses.metrics import from_sums
from hushgrad.analyses.metrics.from_sums import MetricSums, Predict, risks
from hushgrad.analyses.metrics.grid import Grid
from hushgrad.analyses.metrics.scores import Scores
from hushgrad.analyses.metrics.time_sums import Times
from hushgrad.analyses.prediction.tasks.horizons import INTERVALS, time_axis
from hushgrad.analyses.prediction.tasks.task import Task, scale_in, shares_in
from hushgrad.base.buffers import F64, Array
from hushgrad.base.lazy_scipy import logit
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows


@dataclass(frozen=True)
class Time(Task):
    """Time from `origin` on is cut into intervals that end at `ends`, and a model gives each one's hazard.

    An output is the log odds of the event in one interval, for someone still at risk. With competing events,
    as many outputs again are for any of those.

    Attributes:
        horizons: The ends by which it gives risks; all of them, if there are none. Until it is fitted, they
            are the times that the user chose.
    """

    follow_up: FollowUp
    ends: Sequence[float] = tuple(range(1, INTERVALS + 1))
    shares: tuple[float, ...] = ()
    origin: float = 0.0
    horizons: tuple[float, ...] = ()
    score_names = ("concordance",)
    usual_error = 1.0

    def __post_init__(self) -> None:
        if not self.ends or not all(
            early < late < math.inf for early, late in pairwise((self.origin, *self.ends))
        ):
            raise ValueError("intervals of time must end at finite times that rise")

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.follow_up.event, self.label, self.follow_up.entry) if name]

    @property
    def causes(self) -> int:
        return 2 if self.follow_up.competing else 1

    @property
    def intervals(self) -> int:
        return len(self.ends)

    @property
    def outputs(self) -> int:
        return self.causes * self.intervals

    @property
    def cause_shares(self) -> F64:
        """Once it is fitted, the share of people who had the event, and then any competing one."""
        event = self.shares[self.follow_up.values.index(self.follow_up.event_value)]
        return np.array([event, sum(self.shares[1:]) - event][: self.causes])

    def fitted(self, statistics: Statistics) -> Self:
        entries = scale_in(statistics, self.follow_up.entry) if self.follow_up.entry else None
        origin, ends, horizons = time_axis(scale_in(statistics, self.label), entries, self.horizons)
        shares = shares_in(statistics, self.follow_up.event)
        return replace(self, ends=ends, shares=shares, origin=origin, horizons=horizons)

    @property
    def reported(self) -> dict[float, int]:
        """For each time by which it gives a risk, the interval that ends then."""
        return {time: self.ends.index(time) for time in self.horizons or self.ends}

    def risks(self, outputs: F64) -> F64:
        """The cumulative incidence of the event, with a column for each reported time."""
        return risks(outputs, self.causes)[:, list(self.reported.values())]

    def within(self, followed_until: float) -> Self:
        """Without the horizons after that end of an interval. If that leaves none, it is the only one."""
        kept = tuple(time for time in self.reported if time <= followed_until)
        return replace(self, horizons=kept or (followed_until,))

    def usable(self, rows: Rows) -> Array:
        return np.asarray(self.follow_up.spells(rows).status != UNUSABLE)

    def targets(self, rows: Rows) -> Array:
        """For each row: its first interval at risk, the one after the last that it survived, and its status.

        Someone is in an interval if they are followed at its middle, or have an event in it. An event after
        the last interval counts as surviving them all.
        """
        (entry, time, status), ends = self.follow_up.spells(rows), np.asarray(self.ends)
        middles = (ends + np.append(self.origin, ends[:-1])) / 2
        status = np.where(time < self.origin, CENSORED, status)
        survived = np.where(status > CENSORED, np.searchsorted(ends, time), np.searchsorted(middles, time))
        first = np.minimum(np.searchsorted(middles, entry), survived)
        return np.stack([first, survived, status.clip(0) * (survived < len(ends))], axis=1)

    def loss(self, outputs: Any, targets: Any) -> Any:
        odds = outputs.unflatten(1, (self.causes, self.intervals))
        places = outputs.new_ones(self.intervals).cumsum(0) - 1
        at_risk, ended = self._exposure(targets, places)
        happened = sum(
            (ended * (targets[:, 2:] == EVENT + cause) * odds[:, cause]).sum() for cause in range(self.causes)
        )
        return (at_risk * odds.logsumexp(1).logaddexp(odds.new_zeros(()))).sum() - happened

    def row_losses(self, outputs: F64, targets: Array) -> F64:
        odds = outputs.reshape(len(outputs), self.causes, self.intervals)
        at_risk, happened = self._events(targets)
        totals = np.logaddexp.reduce(odds, axis=1, initial=0)
        return np.asarray((at_risk * totals - (happened * odds).sum(axis=1)).sum(axis=1))

    def output_gradients(self, outputs: Array, targets: Array) -> Array:
        at_risk, happened = self._events(targets)
        errors: Array = at_risk[:, None] * from_sums.hazards(outputs, self.causes) - happened
        return errors.reshape(outputs.shape)

    def output_curvatures(self, outputs: Array, targets: Array) -> Array:
        at_risk, _ = self._exposure(targets, np.arange(self.intervals))
        hazards = from_sums.hazards(outputs, self.causes)
        curvatures: Array = at_risk[:, None] * hazards * (1 - hazards)
        return curvatures.reshape(outputs.shape)

    def scores(self, outputs: F64, rows: Rows) -> Scores:
        entry, time, status = self.follow_up.spells(rows)
        return {"concordance": exact.concordance(self.risks(outputs)[:, -1], time, status == EVENT, entry)}

    def metric_sums(self, predict: Predict, grid: Grid | None = None) -> MetricSums:
        return Times(
            predict=predict,
            grid=grid,
            follow_up=self.follow_up,
            risks=self.risks,
            horizons=list(self.reported),
            ends=self.ends,
            origin=self.origin,
            incidence=float(self.cause_shares[0]) if self.shares else 0.5,
        )

    def predictions(self, outputs: F64) -> dict[str, Array]:
        by_end = zip(self.reported, self.risks(outputs).astype(np.float32).T, strict=True)
        return {f"risk_by_{end:.6g}": column for end, column in by_end}

    def in_words(self) -> str:
        return self.follow_up.in_words()

    def prediction_in_words(self) -> str:
        # Without horizons, the scores are only of the last interval's end.
        risk = f"the risk of the event by {self.label}" + f" = {self.ends[-1]:,.4g}" * (not self.horizons)
        return f"{risk}, for someone with none by {self.origin:,.4g}" if self.origin else risk

    def stored(self) -> dict[str, Any]:
        own = self.follow_up
        time = {"event": own.event, "event_value": own.event_value, "entry": own.entry, "ends": self.ends}
        axis = {"origin": self.origin, "horizons": self.horizons}
        return {"classes": own.values, "class_shares": self.shares, "time": time | axis}

    def start(self) -> F64 | None:
        if not self.shares:
            return None
        # The average person is followed for about half of the intervals.
        widths = np.diff([self.origin, *self.ends])
        exposures = (widths / np.median(widths)).clip(max=2) / (self.intervals / 2)
        return np.asarray(logit(np.outer(self.cause_shares, exposures)).ravel())

    def informative(self, rows: Rows) -> int:
        return int((self.follow_up.spells(rows).status == EVENT).sum())

    def _events(self, targets: Array) -> tuple[Array, Array]:
        """Whether a row is at risk in an interval, and for each cause whether it has that event there."""
        at_risk, ended = self._exposure(targets, np.arange(self.intervals))
        return at_risk, ended[:, None] & (targets[:, 2:] == EVENT + np.arange(self.causes))[:, :, None]

    @staticmethod
    def _exposure(targets: Any, places: Any) -> tuple[Any, Any]:
        """In which intervals each row is at risk, and in which it has an event of any kind."""
        first, survived, status = targets[:, :1], targets[:, 1:2], targets[:, 2:]
        ended = (places == survived) & (status > CENSORED)
        return ((places >= first) & (places < survived)) | ended, ended


def hazard_step(newton: F64, most: float = 4.0) -> F64:
    """The logarithm of events over those expected. Newton's own step would overshoot where they are many."""
    return np.asarray(np.log1p(newton.clip(-0.8, most)))
