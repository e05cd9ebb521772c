"""Survival curves as a paper has them: the figure, its tables, and the methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hushgrad.analyses.analysis import Context
from hushgrad.analyses.counting.estimates import WITHHELD, Estimate, shown_count, whole, writer
from hushgrad.analyses.counting.histograms import PLAINLY_SOME
from hushgrad.analyses.sections import Block, Figure, Paragraph, Table, colour
from hushgrad.analyses.survival.cohort import Cohort
from hushgrad.analyses.survival.findings import Curve, Point, SurvivalFindings

# In inches: the plot, and each line of the numbers at risk.
_PLOT_HEIGHT, _LINE_HEIGHT = 3.4, 0.2
_LINE_STYLES = ("-", "--", "-.", ":")


@dataclass(frozen=True)
class WriteUp:
    """`times` are those at which results are tabulated."""

    cohort: Cohort
    context: Context
    findings: SurvivalFindings
    times: Sequence[float]

    def section(self) -> list[Block]:
        findings, private = self.findings, self.context.private
        blocks: list[Block] = []
        if blank := [repr(curve.group) for curve in findings.curves if not self._drawn(curve)]:
            whom = f" for {', '.join(blank)}" if self.cohort.groups.by else ""
            why = "the noise hides the number at risk" if private else "there are too few people or events"
            remedy = " It takes more people, fewer groups or more of the budget." * private
            blocks.append(Paragraph(f"There is no curve{whom}: {why}.{remedy}", warning=True))
        if findings.since is not None:
            blocks.append(Paragraph(self._since(), warning=True))
        if any(curve.fragile for curve in findings.curves):
            text = (
                "Some events came while very few people had entered. Each lowers the rest of its curve by a "
                "large step, so the curves are unreliable. A later study could start follow-up later."
            )
            blocks.append(Paragraph(text, warning=True))
        if len(blank) < len(findings.curves):
            height = _PLOT_HEIGHT + _LINE_HEIGHT * (len(findings.curves) - len(blank) + 1)
            blocks.append(Figure(self._title(), self._draw, self._caption(), (6.6, height)))
        blocks.append(self._overview())
        if self.times and len(blank) < len(findings.curves):
            blocks.append(self._at_times())
        return blocks

    def summary(self) -> list[str]:
        def count(estimate: Estimate, what: str) -> str:
            about = "about " * self.context.private
            return f"{what} withheld" if estimate.value is None else f"{about}{whole(estimate.value)} {what}"

        lines = [
            f"{curve.group}: {count(curve.people, 'people')}, {count(curve.events, 'events')}, median "
            + self._median(curve).replace(WITHHELD, "withheld")
            for curve in self.findings.curves
        ]
        return [*lines, *filter(None, [self._test()])]

    def methods(self) -> str:
        cohort, findings = self.cohort, self.findings
        by = f", by {cohort.groups.by!r}" if cohort.groups.by else ""
        parts = [
            f"We analysed {cohort.follow_up.in_words()}{by}, with the Kaplan-Meier estimator of the share "
            "with no event"
            + " of any kind and the Aalen-Johansen estimator of cumulative incidence" * self._competing
            + ".",
            f"Rows were left out if the time, {'the entry, ' * cohort.delayed}the "
            f"status{' or the group' * bool(by)} was missing or a time was "
            f"negative{' or did not follow the entry' * cohort.delayed}.",
        ]
        if self.context.schema.person:
            parts.append(
                "Each person counted once, from their earliest entry: rows that continued one another were "
                "joined, rows that started together shared the person's weight, and later rows were left "
                "out. Variances were those of one row for each person, which is conservative."
            )
        if self.context.private:
            parts.append(
                f"Times were counted in {findings.intervals} intervals, placed by a first noisy histogram; "
                "people who were censored or entered within an interval counted as at risk for half of it. "
                "Pointwise 95% intervals are Wilson's, with the delta method's variance for sampling and "
                "for the privacy noise, widened for the most that the order of times within intervals "
                "could change. Curves and bands were made monotone, and are given only while the number at "
                f"risk exceeded {PLAINLY_SOME:g} standard deviations of its noise."
            )
            if findings.since is not None:
                parts.append(self._since())
        else:
            parts.append(
                "Pointwise 95% intervals use the delta method's (Greenwood's) variance on the log(-log) "
                "scale. Groups of fewer than 5 people were left out. Curves are given while at least 5 "
                "people were at risk, at times at least 5 events apart."
            )
            if findings.intervals:
                parts.append(f"Close times were treated as tied, in {findings.intervals:,} intervals.")
        parts.append("The interval of a median is where the band holds one half.")
        if findings.test:
            parts.append(
                "Groups were compared by a log-rank "
                f"test{' of the cause-specific hazards' * self._competing}, not stratified by "
                f"site{', whose variance includes the noise' * self.context.private}."
            )
        return " ".join(parts)

    @property
    def _competing(self) -> bool:
        return bool(self.cohort.follow_up.competing)

    @property
    def _time_label(self) -> str:
        name = self.cohort.follow_up.time
        return f"{name} ({unit})" if (unit := self.context.schema.columns[name].unit) else name

    @property
    def _event(self) -> str:
        return f"{self.cohort.follow_up.event} = {self.cohort.follow_up.event_value}"

    @property
    def _dash(self) -> str:
        if self.context.private:
            return f"{WITHHELD}: past follow-up, or too few at risk to tell from the noise."
        return f"{WITHHELD}: past follow-up, or withheld because it would show a count under 5."

    def _title(self) -> str:
        by = f", by {self.cohort.groups.by}" if self.cohort.groups.by else ""
        return f"{'Cumulative incidence of' if self._competing else 'Time until'} {self._event}{by}"

    def _caption(self) -> str:
        estimator = "Aalen-Johansen" if self._competing else "Kaplan-Meier"
        detail = (
            "The bands cover sampling, the privacy noise and the grid of times. Numbers at risk include "
            "noise."
            if self.context.private
            else "Lines join estimates at least 5 events apart, and end where fewer than 5 are at risk."
        )
        return f"{estimator} estimates with pointwise 95% bands. {detail} {self._test()}".strip()

    def _since(self) -> str:
        return (
            f"Too few people had entered before {self.findings.since:,.6g} to tell from the noise, so the "
            "curves and medians are those of people with no event by then."
        )

    def _test(self) -> str:
        if (test := self.findings.test) is None:
            return "There is too little to compare the groups." if self.cohort.groups.by else ""
        p = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.{3 if test.p_value < 0.1 else 2}f}"
        degrees = f"{test.degrees_of_freedom} degree{'s' * (test.degrees_of_freedom > 1)} of freedom"
        return f"Log-rank test: chi-squared {test.statistic:,.2f} on {degrees}, {p}."

    def _median(self, curve: Curve) -> str:
        if curve.median.value is None:
            return WITHHELD if curve.median_reached or not curve.drawn else "not reached"
        return curve.median.with_interval(writer(curve.median.value), "not reached")

    def _overview(self) -> Table:
        count = partial(shown_count, noisy=self.context.private)
        headings = ["People", "Events", *["Competing events"] * self._competing]
        rows = [
            [
                each.group,
                *map(count, [each.people, each.events, each.competing][: len(headings)]),
                self._median(each),
            ]
            for each in self.findings.curves
        ]
        left_out = self.findings.left_out
        note = f"The median is of {self._time_label}{', until an event of any kind' * self._competing}. "
        note += f"People left out: {'fewer than 5' if left_out.value is None else count(left_out)}."
        note += " The counts include noise, which their 95% intervals cover." * self.context.private
        note += f" {self._dash}" * any(WITHHELD in row for row in rows)
        headings = [self.cohort.groups.by or "Group", *headings, "Median (95% CI)"]
        return Table(headings, rows, "People, events and median times", note)

    def _at_times(self) -> Table:
        def percent(share: float) -> str:
            return f"{100 * share:.1f}"

        rows: list[list[str]] = []
        for curve in filter(self._drawn, self.findings.curves):
            rows += [[curve.group]] * (self.cohort.groups.by is not None)
            for point in map(curve.at, self.times):
                shares = [point.survival, *[point.incidence] * self._competing]
                figures = [each.with_interval(percent) for each in shares]
                rows.append([f"{point.time:,.15g}", point.at_risk.point(whole), *figures])
        headings = [self._time_label, "At risk", "With no event, % (95% CI)"]
        headings += [f"With {self._event}, % (95% CI)"] * self._competing
        return Table(
            headings, rows, "Estimates at set times", self._dash * any(WITHHELD in row for row in rows)
        )

    def _share(self, point: Point) -> Estimate:
        return point.incidence if self._competing else point.survival

    def _drawn(self, curve: Curve) -> list[Point]:
        points = [point for point in curve.drawn if self._share(point).value is not None]
        return points if any(point.time > 0 for point in points) else []

    def _draw(self, figure: Any) -> None:
        findings = self.findings
        curves = {index: curve for index, curve in enumerate(findings.curves) if self._drawn(curve)}
        heights = [_PLOT_HEIGHT - 0.6, _LINE_HEIGHT * len(curves)]
        plot, under = figure.subplots(2, height_ratios=heights)
        end = max(self._drawn(curve)[-1].time for curve in curves.values())
        first = min(self._drawn(curve)[0].time for curve in curves.values())
        start = findings.since or (min(first, *findings.ticks) if self.cohort.delayed else 0.0)
        ticks = [tick for tick in findings.ticks if start <= tick <= end]
        for line, (index, curve) in enumerate(curves.items()):
            points, origin = self._drawn(curve), float(not self._competing)
            times = [start, *(point.time for point in points)]
            shares = [Estimate(origin, origin, origin), *map(self._share, points)]
            plot.plot(
                times, [each.value for each in shares], ls=_LINE_STYLES[line % 4], lw=1.4, color=colour(index)
            )
            lows, highs = [each.low for each in shares], [each.high for each in shares]
            plot.fill_between(times, lows, highs, color=colour(index), alpha=0.18, lw=0)
            for tick in ticks:
                under.text(tick, line, curve.at(tick).at_risk.point(whole), ha="center", va="center", size=9)
        margin = 0.05 * (end - start or end)
        span = start - margin, end + margin
        plot.set(
            xlim=span,
            xlabel=self._time_label,
            ylabel="Cumulative incidence" if self._competing else "With no event",
        )
        plot.set_xticks(ticks, [f"{tick:,.15g}" for tick in ticks])
        plot.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        names = [_shortened(curve.group) for curve in curves.values()]
        if self.cohort.groups.by:
            plot.legend(plot.lines, names, frameon=False, ncols=1 + len(names) // 7, fontsize=9)
        under.set(xlim=span, ylim=(len(curves) - 0.5, -0.5), xticks=[], frame_on=False)
        under.set_title("Number at risk", loc="left", size=9, weight="bold")
        under.set_yticks(range(len(curves)), names, size=9)
        under.tick_params(length=0)
        under.grid(False)
        for label, index in zip(under.get_yticklabels(), curves, strict=True):
            label.set_color(colour(index))


def _shortened(name: str) -> str:
    return name if len(name) <= 20 else f"{name[:19]}\u2026"
