"""Charts of how each method of a simulation learned, against rounds and bytes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import Struct

from hushgrad.analyses.metrics.scores import SCORE_NAMES, Scores
from hushgrad.analyses.sections import Figure, colour


class Point(Struct, frozen=True, kw_only=True):
    """Totals after a round. Only a run without privacy has `scores` on the way."""

    round: int
    upload_bytes: int
    download_bytes: int
    epsilon: float | None = None
    scores: Scores = {}


@dataclass(frozen=True)
class _Axis:
    label: str
    value: Callable[[Point], float | None]
    percent: bool = False


_ROUND = _Axis("Round", lambda point: point.round)
_UPLOAD = _Axis("Bytes uploaded by all clients", lambda point: point.upload_bytes or None)
_TRAFFIC = _Axis("Bytes up and down", lambda point: point.upload_bytes + point.download_bytes or None)
_EPSILON = _Axis("Largest epsilon", lambda point: point.epsilon)


def history_charts(histories: Mapping[str, Sequence[Point]], names: Sequence[str]) -> list[Figure]:
    """Every chart that has something to show, given each method's points and the scores' `names`."""
    charts = {f"{SCORE_NAMES[name]} by round": (_ROUND, _score(name)) for name in names}
    name = "accuracy" if "accuracy" in names else names[0]
    charts[f"{SCORE_NAMES[name]} by bytes uploaded"] = _UPLOAD, _score(name)
    charts[f"{SCORE_NAMES[name]} by bytes in both directions"] = _TRAFFIC, _score(name)
    charts["Privacy spent"] = _ROUND, _EPSILON
    return [
        Figure(title, partial(_draw, histories, *axes))
        for title, axes in charts.items()
        if any(_line(points, *axes) for points in histories.values())
    ]


def _score(name: str) -> _Axis:
    return _Axis(
        f"{SCORE_NAMES[name]} on test rows", lambda point: point.scores.get(name), name == "accuracy"
    )


def _line(points: Sequence[Point], x: _Axis, y: _Axis) -> list[tuple[float, float]]:
    pairs = ((x.value(point), y.value(point)) for point in points)
    return [(across, up) for across, up in pairs if across is not None and up is not None]


def _draw(histories: Mapping[str, Sequence[Point]], x: _Axis, y: _Axis, figure: Any) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

    axes = figure.subplots()
    for index, (method, points) in enumerate(histories.items()):
        if line := _line(points, x, y):
            axes.plot(*zip(*line, strict=True), "o-", markevery=[-1], color=colour(index), label=method)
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
