"""A forest plot of estimates and their intervals."""

import math
from collections.abc import Sequence
from typing import Any

from hushgrad.analyses.regression.coefficients import Line
from hushgrad.analyses.sections import Figure, colour

# A log ratio. An interval that reaches farther runs off the plot, and does not squeeze the others.
_WIDEST = math.log(100)


def forest_plot(lines: Sequence[Line], measure: str, ratios: bool, title: str, note: str) -> Figure:
    """Each line's `term` is its label. Ratios are drawn on a logarithmic axis."""

    def draw(figure: Any) -> None:
        axes, places = figure.add_subplot(), range(len(lines))
        lows, highs = [line.low for line in lines], [line.high for line in lines]
        estimates = [line.estimate for line in lines]
        axes.axvline(0, color="#777777", linewidth=0.8, linestyle="--")
        axes.hlines(places, lows, highs, color=colour(0), linewidth=1.4)
        axes.plot(estimates, places, "s", color=colour(0), markersize=4.5)
        axes.set_yticks(places, [line.term for line in lines], parse_math=False)
        axes.set_ylim(len(lines) - 0.4, -0.6)
        axes.set_xlabel(f"{measure} (95% confidence interval)", parse_math=False)
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
        if ratios:
            low, high = (
                min(0, *estimates, max(min(lows), -_WIDEST)),
                max(0, *estimates, min(max(highs), _WIDEST)),
            )
            low, high = low - 0.06 * (high - low) - 1e-9, high + 0.06 * (high - low) + 1e-9
            ticks = _round_ratios(low, high)
            axes.set_xticks([math.log(tick) for tick in ticks], [f"{tick:g}" for tick in ticks])
            axes.set_xlim(low, high)

    return Figure(title, draw, note, size=(5.4, 0.9 + 0.26 * len(lines)))


def _round_ratios(low: float, high: float) -> list[float]:
    """The finest set of round ratios, between these logarithms, that fits along an axis."""
    ladders = [[1 + step * count for count in range(-9, 10)] for step in (0.01, 0.02, 0.05, 0.1)]
    ladders = [ladder for ladder in ladders if math.log(ladder[0]) < low and high < math.log(ladder[-1])]
    for digits, stride in (((1, 1.5, 2, 3, 5, 7), 1), ((1, 2, 5), 1), ((1,), 1), ((1,), 3), ((1,), 30)):
        ladders.append([digit * 10.0**power for power in range(-300, 301, stride) for digit in digits])
    inside = [[tick for tick in ladder if low <= math.log(tick) <= high] for ladder in ladders]
    return next((ticks for ticks in inside if len(ticks) <= 8), [1.0])
