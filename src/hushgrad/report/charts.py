"""A report's charts, as SVG images that a page can embed."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

from hushgrad.analyses.metrics.results import Bin, Point, Result, Threshold
from hushgrad.report.wording import SCORE_NAMES

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#555555", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.hashsalt": "hushgrad",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
}


@dataclass(frozen=True)
class _Axis:
    label: str
    value: Callable[[Point], float | None]
    percent: bool = False


_ROUND = _Axis("Round", lambda point: point.round)
_UPLOAD = _Axis("Bytes uploaded by all clients", lambda point: point.upload_bytes or None)
_TRAFFIC = _Axis("Bytes up and down", lambda point: point.upload_bytes + point.download_bytes or None)
_EPSILON = _Axis("Largest epsilon", lambda point: point.epsilon)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def history_charts(results: Sequence[Result]) -> dict[str, str]:
    """The image of every chart of the rounds that has something to show, by its title."""
    charts = {f"{SCORE_NAMES[name]} by round": (_ROUND, _score(name)) for name in SCORE_NAMES}
    for name in ("accuracy", "r2", "concordance"):
        charts[f"{SCORE_NAMES[name]} by bytes uploaded"] = _UPLOAD, _score(name)
        charts[f"{SCORE_NAMES[name]} by bytes in both directions"] = _TRAFFIC, _score(name)
    charts["Privacy spent"] = _ROUND, _EPSILON
    shown = {title: axes for title, axes in charts.items() if any(_line(each, *axes) for each in results)}
    return {title: _image(_draw_history, results, *axes) for title, axes in shown.items()}


def calibration_chart(bins: Sequence[Bin], shares: bool) -> str:
    return _image(_draw_calibration, bins, shares)


def threshold_chart(thresholds: Sequence[Threshold]) -> str:
    return _image(_draw_thresholds, thresholds)


def _score(name: str) -> _Axis:
    return _Axis(
        f"{SCORE_NAMES[name]} on test rows", lambda point: point.scores.get(name), name == "accuracy"
    )


def _line(result: Result, x: _Axis, y: _Axis) -> list[tuple[float, float]]:
    pairs = ((x.value(point), y.value(point)) for point in result.history)
    return [(across, up) for across, up in pairs if across is not None and up is not None]


def _draw_history(axes: Axes, results: Sequence[Result], x: _Axis, y: _Axis) -> None:
    for index, result in enumerate(results):
        if line := _line(result, x, y):
            axes.plot(
                *zip(*line, strict=True), "o-", markevery=[-1], color=colour(index), label=result.method
            )
    axes.set(xlabel=x.label, ylabel=y.label)
    if x is _ROUND:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_formatter(EngFormatter("B"))
        axes.xaxis.set_minor_formatter(EngFormatter("B") if high < 5 * low else NullFormatter())
    if y.percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if y is _EPSILON:
        axes.set_ylim(bottom=0)
    axes.legend(frameon=False)


def _draw_calibration(axes: Axes, bins: Sequence[Bin], shares: bool) -> None:
    predicted, observed = [each.predicted for each in bins], [each.observed for each in bins]
    axes.axline((predicted[0], predicted[0]), slope=1, color="#999999", linestyle="--", linewidth=1)
    axes.vlines(predicted, [each.low for each in observed], [each.high for each in observed], colour(0))
    axes.plot(predicted, [each.value for each in observed], "o", color=colour(0))
    axes.set(xlabel="Predicted", ylabel="Observed")
    if shares:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_thresholds(axes: Axes, thresholds: Sequence[Threshold]) -> None:
    cuts = [each.probability for each in thresholds]
    for name, shade in (("sensitivity", colour(0)), ("specificity", colour(3))):
        rates = [getattr(each, name) for each in thresholds]
        axes.plot(cuts, [rate.value for rate in rates], "o-", markersize=4, color=shade, label=name)
        axes.fill_between(
            cuts, [r.low for r in rates], [r.high for r in rates], color=shade, alpha=0.15, lw=0
        )
    axes.set(xlabel="Threshold on the predicted probability", ylim=(0, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)


def _image(draw: Callable[..., None], *arguments: Any) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(5.4, 3.1), layout="constrained")
        draw(figure.subplots(), *arguments)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
