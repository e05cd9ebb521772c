"""A prediction's table of scores, and its part of the report."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl
from msgspec import structs

from hushgrad.analyses.metrics.scores import SCORE_NAMES, Bin, Metrics, Threshold, meanings, score_form
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.sections import Block, Figure, Paragraph, Table, colour

METHODS = (
    "The model was scored on a random fifth of each site's people, who were not trained on. Rows with no "
    "label were left out."
)
NO_SCORE = "The test people are too few to give a score through the noise."
_PERCENT = "{x:.0%}"


def score_table(task: Task, metrics: Metrics | None) -> pl.DataFrame:
    found = {name: structs.asdict(each) for name, each in metrics.scores.items()} if metrics else {}
    rows = [{"group": "all", "score": name} | found.get(name, {}) for name in task.score_names]
    columns = {"group": str, "score": str, "value": float, "low": float, "high": float}
    return pl.DataFrame(rows, columns).rename({"value": "estimate"})


def section(task: Task, metrics: Metrics | None) -> Sequence[Block]:
    return list(_scores(task, metrics)) if metrics and metrics.scores else [Paragraph(NO_SCORE)]


def _scores(task: Task, metrics: Metrics) -> Iterator[Block]:
    names = tuple(name for name in task.score_names if name in metrics.scores)
    count = "the" if metrics.people is None else f"{'about ' * metrics.noisy}{metrics.people:,.0f}"
    yield Table(
        ["Score", "Estimate (95% interval)"],
        [[SCORE_NAMES[name], metrics.scores[name].shown(score_form(name))] for name in names],
        f"Scores on {count} test people",
        "Training never saw them. Scores come from grouped counts, and each interval covers the choice of "
        f"those people and any noise. {meanings(names)}",
    )
    if metrics.calibration:
        draw = partial(_draw_calibration, metrics.calibration, not isinstance(task, Number))
        note = "On the dashed line, what is predicted is what happens. Bars are 95% intervals."
        yield Figure(f"Calibration of {task.prediction_in_words()}", draw, note)
    if metrics.thresholds:
        draw = partial(_draw_thresholds, metrics.thresholds)
        yield Figure("Sensitivity and specificity", draw, "Bands are 95% intervals.")
        rows = [
            [f"{each.probability:.1%}", each.sensitivity.shown(".0%"), each.specificity.shown(".0%")]
            for each in metrics.thresholds
        ]
        threshold = f"From {task.prediction_in_words()} of"
        yield Table([threshold, "Sensitivity (cases found)", "Specificity (others cleared)"], rows)


def _draw_calibration(bins: Sequence[Bin], shares: bool, figure: Any) -> None:
    axes = figure.subplots()
    predicted = [each.predicted for each in bins]
    observed = [each.observed for each in bins]
    axes.axline((predicted[0], predicted[0]), slope=1, color="#999999", linestyle="--", linewidth=1)
    axes.vlines(predicted, [each.low for each in observed], [each.high for each in observed], colour(0))
    axes.plot(predicted, [each.value for each in observed], "o", color=colour(0))
    axes.set(xlabel="Predicted", ylabel="Observed")
    for axis in (axes.xaxis, axes.yaxis) if shares else ():
        axis.set_major_formatter(_PERCENT)


def _draw_thresholds(thresholds: Sequence[Threshold], figure: Any) -> None:
    axes, cuts = figure.subplots(), [each.probability for each in thresholds]
    for index, name in enumerate(("sensitivity", "specificity")):
        rates, shade = [getattr(each, name) for each in thresholds], colour(index)
        axes.plot(cuts, [rate.value for rate in rates], "o-", markersize=4, color=shade, label=name)
        axes.fill_between(
            cuts, [r.low for r in rates], [r.high for r in rates], color=shade, alpha=0.15, lw=0
        )
    axes.set(xlabel="Threshold on the predicted probability", ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_PERCENT)
    axes.legend(frameon=False)
