"""The page's charts, as SVG images that a page can embed."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

from hushgrad.training.page.contents import MethodRun, Point

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#555555", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9")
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


_ROUND = _Axis("Round", lambda point: point.round)
_UPLOAD = _Axis("Bytes uploaded by all clients", lambda point: point.upload_bytes or None)
_TRAFFIC = _Axis("Bytes up and down", lambda point: point.upload_bytes + point.download_bytes or None)
_ACCURACY = _Axis("Test accuracy", lambda point: point.accuracy)
_AUC = _Axis("Test AUC", lambda point: point.auc)
_EPSILON = _Axis("Largest epsilon of any client", lambda point: point.epsilon)
_CHARTS = {
    "Accuracy by round": (_ROUND, _ACCURACY),
    "Accuracy by bytes uploaded": (_UPLOAD, _ACCURACY),
    "AUC by round": (_ROUND, _AUC),
    "Accuracy by bytes in both directions": (_TRAFFIC, _ACCURACY),
    "Privacy spent": (_ROUND, _EPSILON),
}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def draw_charts(runs: Sequence[MethodRun]) -> dict[str, str]:
    """The image of every chart that has something to show, by its title."""
    shown = {title: axes for title, axes in _CHARTS.items() if any(_line(run, *axes) for run in runs)}
    with matplotlib.rc_context(_STYLE):
        return {title: _as_image(_draw(runs, *axes)) for title, axes in shown.items()}


def _line(run: MethodRun, x: _Axis, y: _Axis) -> list[tuple[float, float]]:
    pairs = ((x.value(point), y.value(point)) for point in run.history)
    return [(across, up) for across, up in pairs if across is not None and up is not None]


def _draw(runs: Sequence[MethodRun], x: _Axis, y: _Axis) -> Figure:
    figure = Figure(figsize=(5.4, 3.1), layout="constrained")
    axes = figure.subplots()
    for index, run in enumerate(runs):
        if line := _line(run, x, y):
            axes.plot(*zip(*line, strict=True), "o-", markevery=[-1], color=colour(index), label=run.method)
    axes.set(xlabel=x.label, ylabel=y.label)
    if x is _ROUND:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_formatter(EngFormatter("B"))
        axes.xaxis.set_minor_formatter(EngFormatter("B") if high < 5 * low else NullFormatter())
    if y is _ACCURACY:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if y is _EPSILON:
        axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    return figure


def _as_image(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
