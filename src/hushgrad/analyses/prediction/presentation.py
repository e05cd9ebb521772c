"""A prediction's table of scores, its lines for a terminal, and its part of the report."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from msgspec import structs

from hushgrad.analyses.counting.estimates import WITHHELD, Estimate, whole
from hushgrad.analyses.metrics.scores import (
    SCORE_NAMES,
    Bin,
    Metrics,
    meanings,
    percent,
    shown_estimate,
)
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.horizons import checked_horizons
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.sections import Block, Figure, Paragraph, Table, colour

NO_SCORE = "The test people are too few, or have too few cases, to give a score."
_HEADLINE = (
    *("concordance", "auc", "average_precision", "r2", "rmse"),
    *("prevalence", "observed_risk", "mean_predicted", "calibration_slope"),
)
_OF_A_GROUP = tuple(name for name in (*_HEADLINE, "calibration_intercept") if name != "average_precision")
# Risks that span this factor are drawn on logarithmic axes.
_WIDE = 40


def methods(task: Task) -> str:
    censoring = (
        " At each horizon people are weighted by the inverse of their chance of being followed, which is "
        "taken not to depend on their risk."
    )
    return (
        "The model was scored on a random fifth of each site's people, who were not trained on, each "
        "counting once. Rows with no label were left out. Scores come from histograms of the predictions, "
        "and their intervals, by the delta method, cover sampling, any noise and the width of the cells."
    ) + censoring * isinstance(task, Time)


def score_table(task: Task, metrics: Metrics | None) -> pl.DataFrame:
    """Every group has a row for the task's own scores, which is empty if they are withheld."""
    groups = {"all": metrics or Metrics(scores={}, noisy=False)}
    if metrics:
        groups |= metrics.subgroups | {f"{task.label}={name}": each for name, each in metrics.classes.items()}
    rows = []
    for group, own in groups.items():
        scores = dict.fromkeys(task.score_names, Estimate()) | _ordered(own.scores)
        for time, each in own.horizons.items():
            scores |= {f"{name}_by_{time:.6g}": found for name, found in _ordered(each.scores).items()}
        scores |= {} if own.people is None else {"people": Estimate(own.people)}
        rows += [(group, name, each.value, each.low, each.high) for name, each in scores.items()]
    columns = {"group": str, "score": str, "estimate": float, "low": float, "high": float}
    return pl.DataFrame(rows, columns, orient="row")


def figures(task: Task, metrics: Metrics | None) -> dict[str, Any]:
    """The scores of all the test people, for JSON."""
    table = score_table(task, metrics).filter(pl.col("group") == "all", pl.col("score") != "people")
    usual = dict.fromkeys([*task.score_names, *["accuracy"] * isinstance(task, Classes)])
    rows = table.select("score", "estimate", "low", "high").rows()
    intervals = {name: None if low is None else [low, high] for name, _, low, high in rows}
    found = usual | {name: value for name, value, *_ in rows}
    return found | {"intervals": usual | intervals} | case_figure(task)


def case_figure(task: Task) -> dict[str, str]:
    """Of two classes, which one the scores are of."""
    return {"case": task.names[task.case]} if isinstance(task, Classes) and task.outputs == 2 else {}


def summary(task: Task, metrics: Metrics | None, chosen: Sequence[float]) -> list[str]:
    """`chosen` are the times that the user asked for."""

    def lines(own: Metrics, when: str = "") -> Iterator[str]:
        names = [name for name in own.scores if name in (*_HEADLINE, *task.score_names)]
        for name in _in_order(names):
            shown = shown_estimate(own.scores, name).replace("(", "(95% interval ")
            yield f"{SCORE_NAMES[name]}{when} {shown}"

    if metrics is None:
        return [NO_SCORE]
    found = list(lines(metrics))
    for time, each in [pair for pair in metrics.horizons.items() if pair[1].scores][-1:]:
        found += lines(each, f" by {_time(time)}:")
    named = [f"A case is {name!r}." for name in case_figure(task).values()]
    return (found + named if found else [NO_SCORE]) + _unchecked(task, metrics, chosen)


def section(task: Task, metrics: Metrics | None, chosen: Sequence[float]) -> Sequence[Block]:
    if metrics is None:
        return [Paragraph(NO_SCORE)]
    horizons = {f"By {_time(time)}": each for time, each in metrics.horizons.items() if each.scores}
    blocks: list[Block] = [_overall(task, metrics) if metrics.scores else Paragraph(NO_SCORE)]
    blocks += [Paragraph(each, warning=True) for each in _unchecked(task, metrics, chosen)]
    if horizons:
        blocks.append(_by_horizon(task, horizons))
    curves = horizons or {"": metrics}
    if drawn := {name: each.calibration for name, each in curves.items() if len(each.calibration) > 1}:
        note = "On the dashed line, what is predicted is what happens. Bars are 95% intervals."
        draw = partial(_draw_calibration, drawn, not isinstance(task, Number))
        size = (5.4, 3.6) if len(drawn) == 1 else (2.7 * min(len(drawn), 4), 3.0 * (1 + len(drawn) // 5))
        blocks.append(Figure(f"Calibration of {task.prediction_in_words()}", draw, note, size))
    if any(each.thresholds for each in curves.values()):
        blocks.append(_thresholds(task, curves))
    if metrics.classes:
        blocks.append(_by_group("Class", "Each class against the rest", metrics.classes, _OF_A_GROUP[1:]))
    if metrics.subgroups:
        # The likeliest of many classes is all that is scored by subgroup.
        many = isinstance(task, Classes) and task.outputs > 2
        names = ("accuracy", "confidence") if many else (task.score_names[0], *_OF_A_GROUP)
        blocks.append(_by_group("Subgroup", "Scores by subgroup", metrics.subgroups, names))
    return [_unbroken(each) if isinstance(each, Table) else each for each in blocks]


def left_out_lines(task: Task, sites: Mapping[str, Metrics]) -> list[str]:
    chief = task.score_names[0]
    return [
        f"{SCORE_NAMES[chief]} at {site!r} when it is left out: {shown_estimate(own.scores, chief)}"
        for site, own in sites.items()
    ]


def left_out_table(task: Task, sites: Mapping[str, Metrics]) -> Table:
    title = "Leave-one-site-out: each site's people, under a model of the other sites"
    return _unbroken(_by_group("Site left out", title, sites, (task.score_names[0], *_OF_A_GROUP)))


def left_out_scores(task: Task, sites: Mapping[str, Metrics]) -> list[pl.DataFrame]:
    """More rows for `score_table`."""
    return [
        score_table(task, own).filter(group="all").with_columns(group=pl.lit(f"left_out={site}"))
        for site, own in sites.items()
    ]


def _unbroken(table: Table) -> Table:
    """A narrow cell wraps before its interval, and not within it."""
    rows = [
        [label, *(cell.replace(" to ", "\u00a0to\u00a0") for cell in cells)] for label, *cells in table.rows
    ]
    return replace(table, rows=rows)


def _ordered(scores: Mapping[str, Estimate]) -> dict[str, Estimate]:
    return {name: scores[name] for name in _in_order(scores)}


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=list(SCORE_NAMES).index)


def _time(time: float) -> str:
    return f"{time:,.6g}"


def _why_withheld(metrics: Metrics) -> str:
    why = "stand out from the noise" if metrics.noisy else "print, or would give away a count under 5"
    return f"A dash marks a figure whose people or cases are too few to {why}."


def _unchecked(task: Task, metrics: Metrics, chosen: Sequence[float]) -> list[str]:
    """What a reader must know of the horizons that have no scores."""
    if not isinstance(task, Time):
        return []
    lacking = [
        time for time in task.reported if time in metrics.horizons and not metrics.horizons[time].scores
    ]
    outside = sorted({*checked_horizons(chosen, None), *metrics.horizons} - {*task.reported})
    sentences = {
        "The model gives no risk by {}, which is outside follow-up.": outside,
        "Too few test people have the event by {}, or are followed that long, to check that risk.": lacking,
    }
    return [
        sentence.format(f"{task.label} = {' or '.join(map(_time, times))}")
        for sentence, times in sentences.items()
        if times
    ]


def _overall(task: Task, metrics: Metrics) -> Table:
    names = _in_order([*task.score_names, *metrics.scores])
    count = "the" if metrics.people is None else f"{'about ' * metrics.noisy}{whole(metrics.people)}"
    note = f"Training never saw these people. {meanings(names)}"
    if "prevalence" in metrics.scores:
        share = metrics.scores["prevalence"].value or 0.0
        note = (
            f"The scores are of {task.prediction_in_words()}. {note} Knowing only the prevalence gives a "
            f"Brier score of {share * (1 - share):.4f} and an accuracy of {percent(max(share, 1 - share))}."
        )
    note += f" {_why_withheld(metrics)}" * (len(names) > len(metrics.scores))
    rows = [[SCORE_NAMES[name], shown_estimate(metrics.scores, name)] for name in names]
    return Table(["Score", "Estimate (95% interval)"], rows, f"Scores on {count} test people", note)


def _by_horizon(task: Task, horizons: Mapping[str, Metrics]) -> Table:
    names = _in_order(name for each in horizons.values() for name in each.scores)
    rows = [
        [SCORE_NAMES[name], *(shown_estimate(e.scores, name) for e in horizons.values())] for name in names
    ]
    note = f"A case is someone with the event by that time. {meanings(names)}"
    note += f" {_why_withheld(next(iter(horizons.values())))}" * any(WITHHELD in row for row in rows)
    return Table(["Score (95% interval)", *horizons], rows, f"Scores of {task.prediction_in_words()}", note)


def _thresholds(task: Task, curves: Mapping[str, Metrics]) -> Table:
    rows = []
    for name, own in curves.items():
        rows += [[name]] * bool(name and own.thresholds)
        for each in own.thresholds:
            shares = each.flagged, each.sensitivity, each.specificity, each.predictive_value
            rows.append(
                [f"{100 * each.probability:.4g}%", *(share.with_interval(percent) for share in shares)]
            )
    return Table(
        ["Threshold", "People flagged", "Sensitivity", "Specificity", "Positive predictive value"],
        rows,
        f"Thresholds on {task.prediction_in_words()}",
        "Everyone from the threshold up is flagged. Sensitivity is the share of cases who are flagged, "
        "specificity the share of the others who are not, and the predictive value the share of the flagged "
        "who are cases. Only thresholds with enough test people on both sides are given.",
    )


def _by_group(what: str, title: str, groups: Mapping[str, Metrics], wanted: Sequence[str]) -> Table:
    """A time's scores by group are those of its last horizon."""
    found = {
        name: {key: each for own in (group, *group.horizons.values()) for key, each in own.scores.items()}
        for name, group in groups.items()
    }
    names = _in_order(name for scores in found.values() for name in scores if name in wanted) or wanted[:1]
    counts = {name: Estimate(group.people).point(whole) for name, group in groups.items()}
    noisy = any(group.noisy for group in groups.values())
    counted = any(group.people for group in groups.values())
    rows = [
        [group, *[counts[group]] * counted, *(shown_estimate(scores, name) for name in names)]
        for group, scores in found.items()
    ]
    times = {time for group in groups.values() for time in group.horizons}
    note = "".join(f"Risks are by {_time(time)}. " for time in times) + "Each figure has its 95% interval."
    note += f" {_why_withheld(next(iter(groups.values())))}" * any(WITHHELD in row for row in rows)
    headings = [what, *["People" + ", about" * noisy] * counted, *map(SCORE_NAMES.__getitem__, names)]
    return Table(headings, rows, title, note)


def _draw_calibration(curves: Mapping[str, Sequence[Bin]], shares: bool, figure: Any) -> None:
    lines = 1 + len(curves) // 5
    for index, (name, bins) in enumerate(curves.items()):
        axes = figure.add_subplot(lines, -(-len(curves) // lines), index + 1)
        predicted = [each.predicted for each in bins]
        value, *ends = np.array([structs.astuple(each.observed) for each in bins], float).T
        least, most = min(predicted), max(predicted)
        axes.plot([least, most], [least, most], color="#999999", linestyle="--", linewidth=1)
        axes.vlines(predicted, *ends, colour(0), linewidth=1)
        axes.plot(predicted, value, "o", markersize=4, color=colour(0))
        axes.set(xlabel=f"Predicted {name.lower()}", ylabel="Observed")
        if shares and most > _WIDE * least and np.median(predicted) < most / 5:
            # Linear near 0, so that a group with no case still shows.
            linear = 10.0 ** np.ceil(np.log10(max(least, 1e-5)))
            axes.set_xscale("symlog", linthresh=linear)
            axes.set_yscale("symlog", linthresh=linear)
            axes.set(xlim=(0, 1.5 * most), ylim=(-linear / 10, None))
        for axis in (axes.xaxis, axes.yaxis) if shares else ():
            axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
