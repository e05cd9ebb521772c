"""The analysis `survival`."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
import polars as pl
from msgspec import Meta, structs

from hushgrad.analyses.analysis import Analysis, Context, Settings, Step
from hushgrad.analyses.counting.estimates import Estimate, widening
from hushgrad.analyses.counting.grouping import Groups
from hushgrad.analyses.counting.histograms import Counts
from hushgrad.analyses.counting.search import Search
from hushgrad.analyses.follow_up import EVENT, UNUSABLE, FollowUp
from hushgrad.analyses.sections import Block
from hushgrad.analyses.survival.cohort import Cohort
from hushgrad.analyses.survival.exact import ExactCurves
from hushgrad.analyses.survival.findings import MAX_TIMES, SurvivalFindings
from hushgrad.analyses.survival.life_table import LifeTable
from hushgrad.analyses.survival.noisy import NoisyCurves, encoding_of, incidence_band, within_follow_up
from hushgrad.analyses.survival.write_up import WriteUp
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError

_FIGURES = "time", "at_risk", "estimate", "low", "high"
_INCIDENCE = "incidence", "incidence_low", "incidence_high"


class SurvivalSettings(Settings, frozen=True, kw_only=True, tag="survival"):
    """Kaplan-Meier curves, and cumulative incidence if events compete.

    Attributes:
        time: The column with the time of the event or of censoring.
        event: The category whose first value means censored.
        by: The category whose values are the groups to compare.
        times: The times at which the results are tabulated. By default, round ones within follow-up.
        event_value: The value that is the event, by default the second. Any others compete with it.
        entry: The column with the time from which each row is at risk, if that is not 0.
    """

    time: str
    event: str
    by: str | None = None
    times: Annotated[tuple[float, ...], Meta(max_length=MAX_TIMES)] = ()
    event_value: str | None = None
    entry: str | None = None

    @property
    def outcomes(self) -> Sequence[str]:
        return self.time, self.event


class Survival(Analysis[SurvivalSettings, SurvivalFindings]):
    """Curves by group, with bands, numbers at risk, medians and a log-rank test."""

    settings_type = SurvivalSettings
    findings_type = SurvivalFindings
    usual_share = 0.5

    def __init__(self, settings: SurvivalSettings, context: Context) -> None:
        super().__init__(settings, context)
        schema = context.schema
        follow_up = FollowUp.of(schema, settings.time, settings.event, settings.event_value, settings.entry)
        if settings.by == settings.event or settings.entry == settings.time:
            raise ValueError("by must differ from the event, and entry from the time")
        if not all(0 <= time < math.inf for time in settings.times):
            raise ValueError("times must be finite, and 0 or more")
        self.follow_up, self._cohort = follow_up, Cohort(follow_up, Groups.of(schema, settings.by))
        self._times = sorted({float(time) for time in settings.times})
        self._noisy = NoisyCurves(self._cohort, self._times, schema.columns[settings.time].range)

    @classmethod
    def drafted(cls, schema: Schema, label: str | None, event: str | None) -> Settings:
        if label is None or event is None:
            raise ValueError("survival curves need a time as the `label`, and an `event`")
        return SurvivalSettings(time=label, event=event)

    def purpose(self) -> str:
        by = f", by {self.settings.by!r}" * (self.settings.by is not None)
        return f"It estimates curves of {self._cohort.follow_up.in_words()}{by}."

    def start(self) -> SurvivalFindings:
        return SurvivalFindings() if self.context.private else SurvivalFindings(search=Search())

    def steps(self) -> Sequence[Step[SurvivalFindings]]:
        return (self._noisy if self.context.private else ExactCurves(self._cohort, self._times)).steps()

    def table(self, findings: SurvivalFindings) -> pl.DataFrame:
        rows = [
            (
                curve.group,
                point.time,
                point.at_risk.value,
                *structs.astuple(point.survival),
                *structs.astuple(point.incidence),
            )
            for curve in findings.curves
            for point in map(curve.at, self._write_up(findings).times)
        ]
        columns = dict.fromkeys([*_FIGURES, *_INCIDENCE], pl.Float64)
        frame = pl.DataFrame(rows, {"group": pl.String, **columns}, orient="row")
        frame = frame if self._cohort.follow_up.competing else frame.drop(_INCIDENCE)
        if findings.since is not None:
            frame = frame.with_columns(since=pl.lit(findings.since))
        if self.settings.by is None:
            return frame
        return frame.with_columns(log_rank_p=pl.lit(findings.test and findings.test.p_value, pl.Float64))

    def section(self, findings: SurvivalFindings) -> Sequence[Block]:
        return self._write_up(findings).section()

    def methods(self, findings: SurvivalFindings) -> str:
        return self._write_up(findings).methods()

    def summary(self, findings: SurvivalFindings) -> Sequence[str]:
        return self._write_up(findings).summary()

    def forecast(self, people: int, deviation: Callable[[Step[SurvivalFindings]], float]) -> Sequence[str]:
        cohort = self._cohort
        noise = deviation(self._noisy.steps()[-1]) * math.sqrt(1 + cohort.delayed)
        size = max(people, 1) / len(cohort.groups)
        whom = f"a group of {size:,.0f}" if cohort.groups.by else f"{size:,.0f} people"
        return [
            f"For {whom}, at a time by which {share:.0%} have had the event and 20% were censored, the curve "
            f"{self._widening(people, share, noise)}."
            for share in (0.1, 0.5)
        ]

    def _widening(self, people: int, share: float, deviation: float) -> str:
        """For one of equal groups, once this share has had the event and a fifth is censored."""
        cohort, half = self._cohort, self._noisy.cells_for(people) // 2 + 10
        exits = np.zeros((cohort.statuses, 2 * half + 1))
        exits[: EVENT + 1, 1 : half + 1] = np.array([[0.2], [share]]) / half
        exits[0, half + 1 :] = (0.8 - share) / half
        counts = Counts(exits * people / len(cohort.groups), deviation, encoding_of(exits.shape[1]))
        spread = np.ones(exits.shape[1])
        table = LifeTable(counts, np.zeros((int(cohort.delayed), len(spread))), spread, spread > 0)
        noisy = Estimate.of(*incidence_band(within_follow_up(table), [EVENT])[:, half])
        return widening(noisy, math.sqrt(table.incidence([EVENT]).variance[half]))

    def check_rows(self, rows: Rows) -> Sequence[str]:
        settings, cohort = self.settings, self._cohort
        usable, each = cohort.follow_up.spells(rows).status != UNUSABLE, cohort.followed(rows)
        named = [settings.time, *filter(None, [settings.entry])]
        faults = {f"{name!r} is missing": np.isnan(rows.numbers[name]) for name in named}
        faults[f"{settings.event!r} has none of its values"] = (
            rows.levels(settings.event, cohort.follow_up.values) < 0
        )
        faults["a time is negative" + ", or the exit is not after the entry" * cohort.delayed] = ~usable
        faults[f"{settings.by!r} has none of its values"] = cohort.groups.indices(rows) < 0
        faults["they start after an event, a gap or a change of group"] = (each.weight == 0) & ~each.joined
        reasons, left = [], np.ones(len(rows), bool)
        for reason, faulty in faults.items():
            if count := int((faulty & left).sum()):
                reasons.append(f"{count:,} of {len(rows):,} rows are left out, as {reason}.")
            left &= ~faulty
        if len(rows) and not left.any():
            raise DataError(f"no row can be used for {self.name!r}: {' '.join(reasons)}")
        return reasons

    def _write_up(self, findings: SurvivalFindings) -> WriteUp:
        times = self._times or [tick for tick in findings.ticks if tick]
        return WriteUp(self._cohort, self.context, findings, times)
