"""A baseline table as a paper has it, and its methods."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from hushgrad.analyses.counting.estimates import WITHHELD, Estimate, shown_count, writer
from hushgrad.analyses.sections import Block, Paragraph, Table
from hushgrad.analyses.table.findings import (
    ANALYSED,
    EXCLUDED,
    PEOPLE,
    SEEN,
    UNGROUPED,
    TableFindings,
    Variables,
)

_NAMES = {"mean": "Mean", "sd": "SD", "median": "Median", "q1": "Lower quartile", "q3": "Upper quartile"}


@dataclass(frozen=True)
class WriteUp:
    variables: Variables
    private: bool
    findings: TableFindings

    def section(self) -> list[Block]:
        blocks: list[Block] = [Paragraph(" ".join(self.summary()))]
        if overflowing := self.findings.overflowing:
            text = (
                f"Many values of {', '.join(map(repr, overflowing))} lie past the limits within which a "
                "mean was taken, so none is given. A later study should declare a range that holds them."
            )
            blocks.append(Paragraph(text, warning=True))
        if not self._columns:
            why = "The noise hides how many people there are" if self.private else "There are too few people"
            return [*blocks, Paragraph(f"{why}, so there is no table.", warning=True)]
        rows = [["People", *(self._count(self._size(group)) for group in self._columns)]]
        for name in self.variables.names:
            column = self.variables.schema.columns[name]
            rows.append([f"{name} ({column.unit})" if column.unit else name])
            rows += [self._counts(name, level, "count") for level in column.values] or self._numbers(name)
            missing = [self._at(name, None, group, "missing") for group in self._columns]
            if any(self._stands_out(each) for each in missing):
                rows.append(self._counts(name, None, "missing"))
        by = self.variables.groups.by
        headings = ["", "Overall", *(f"{by}: {group}" for group in self._columns[1:])]
        title = "Characteristics of the people analysed" + f", by {by}" * (by is not None)
        return [
            *blocks,
            Table(headings, rows, title, self._note(any(WITHHELD in "".join(row[1:]) for row in rows))),
        ]

    def summary(self) -> list[str]:
        labels = {SEEN: "seen", ANALYSED: "analysed"}
        if include := self.variables.schema.include:
            labels[EXCLUDED] = f"excluded for not meeting {include!r}"
        if by := self.variables.groups.by:
            labels[UNGROUPED] = f"with no {by!r}" + " or in a group of under 5" * (not self.private)
        parts = []
        for level in [each for each in (SEEN, EXCLUDED, UNGROUPED, ANALYSED) if each in labels]:
            count = self._at(PEOPLE, level, self.variables.overall, "count")
            if count.value is not None and (count.value or level != UNGROUPED):
                parts.append(f"{self._count(count)} {labels[level]}")
            elif count.value is None and level != SEEN:
                parts.append(f"fewer than 5 {labels[level]}")
        return [f"People{', with 95% intervals for the noise' * self.private}: {'; '.join(parts)}."]

    def methods(self) -> str:
        by, numbers = self.variables.groups.by, self.variables.numbers
        parts = [
            "Categories were described by counts and percentages, and numbers by means, standard "
            "deviations and quartiles of the values that were "
            f"present{f', overall and by {by!r}' * (by is not None)}. A value that was not among a "
            "category's declared ones counted as missing."
        ]
        if by:
            parts.append(f"People with no {by!r} were left out of the table.")
        if self.variables.schema.person:
            parts.append(
                "Each person counted once, with their weight shared equally among their rows; intervals took "
                "the number of people as the sample size, which is conservative."
            )
        if not self.private:
            parts.append(
                "Quartiles were interpolated linearly between ranks. Counts from 1 to 4 were withheld, "
                "with others that would give them "
                f"away{', and groups of fewer than 5 people were left out' * bool(by)}."
            )
            if self.findings.resolution:
                parts.append(f"Some quartiles were found only to within {self.findings.resolution:.1g}.")
            return " ".join(parts)
        parts.append(
            "All figures came from noisy sums, with counts adjusted by least squares to agree on each "
            "group's size and negative ones set to 0. Their 95% intervals cover sampling and the noise."
        )
        if numbers:
            limits = (
                f"{name!r} {low:,.6g} to {high:,.6g}" for name, (low, high) in self.findings.limits.items()
            )
            parts.append(
                "Quartiles were read from noisy histograms, and their intervals were rounded outwards to the "
                "grid. For means and standard deviations, values were cut off at limits "
                f"({'; '.join(limits)}). Figures that the noise left undetermined were withheld."
            )
        if unranged := list(map(repr, self.variables.unranged)):
            parts.append(
                f"The limits of {', '.join(unranged)} came from a noisy histogram, so the intervals of means "
                "were widened for values past them, and those of standard deviations have no upper end."
            )
        return " ".join(parts)

    @cached_property
    def _estimates(self) -> dict[tuple[str, str | None, str, str], Estimate]:
        return {
            (each.variable, each.level, each.group, each.statistic): each.estimate
            for each in self.findings.lines
        }

    def _at(self, variable: str, level: str | None, group: str, statistic: str) -> Estimate:
        return self._estimates.get((variable, level, group, statistic), Estimate())

    def _size(self, group: str) -> Estimate:
        return self._at(PEOPLE, ANALYSED, group, "count")

    @cached_property
    def _columns(self) -> list[str]:
        return self.variables.labels if self._size(self.variables.overall).low else []

    def _stands_out(self, count: Estimate) -> bool:
        if count.value is None or not self.private:
            return count.value != 0
        return (count.low or 0) > count.value / 3

    def _count(self, count: Estimate) -> str:
        return shown_count(count, self.private)

    def _counts(self, name: str, level: str | None, statistic: str) -> list[str]:
        def cell(group: str) -> str:
            count, size = self._at(name, level, group, statistic), self._size(group)
            if count.value is None or not size.value or (self.private and size.value > 2 * (size.low or 0)):
                return self._count(count)
            if self.private:
                return f"{self._count(count)}, {min(count.value / size.value, 1):.0%}"
            return f"{self._count(count)} ({count.value / size.value:.1%})"

        return ["Missing" if level is None else level, *map(cell, self._columns)]

    def _numbers(self, name: str) -> list[list[str]]:
        write = self._writer(name)
        figures = [{each: self._at(name, None, group, each) for each in _NAMES} for group in self._columns]
        if self.private:
            return [
                [label, *(each[key].with_interval(write) for each in figures)]
                for key, label in _NAMES.items()
            ]

        def row(label: str, form: str, first: str) -> list[str]:
            cells = ({key: figure.point(write) for key, figure in each.items()} for each in figures)
            return [label, *(WITHHELD if each[first] == WITHHELD else form.format(**each) for each in cells)]

        return [
            row("Mean (SD)", "{mean} ({sd})", "mean"),
            row("Median (IQR)", "{median} ({q1} to {q3})", "median"),
        ]

    def _writer(self, name: str) -> Callable[[float], str]:
        figures = [
            self._at(name, None, group, each) for group in self._columns for each in ("sd", "q1", "q3")
        ]
        spreads = [each.value or 0.0 for each in figures[::3]]
        spreads += [
            (b.value or 0) - (a.value or 0) for a, b in zip(figures[1::3], figures[2::3], strict=True)
        ]
        low, high = self.findings.limits.get(name, (0, 0))
        spread = next((each for each in spreads if each > 0), (high - low) / 10)
        # Noisy figures get up to a digit less.
        return writer(spread * (4 if self.private else 1))

    def _note(self, withholds: bool) -> str:
        note = "Percentages are of all people in the column."
        if self.variables.schema.person:
            note += " Each person counts once, shared equally among their rows."
        if self.private:
            note += (
                " Every figure includes privacy noise. In brackets are 95% intervals, which cover sampling "
                "and the noise. Missing values are listed only where they stand out from it."
            )
            return note + f" {WITHHELD}: the noise leaves nothing to say." * withholds
        return (
            note
            + f" {WITHHELD}: no values, a count under 5, or a figure that would give one away." * withholds
        )
