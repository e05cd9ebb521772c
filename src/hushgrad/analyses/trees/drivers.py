"""What drives a forest's predictions: each column's partial dependence, as a table and as curves."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.sections import Block, Figure, Paragraph, Table, colour
from hushgrad.analyses.trees.binning import Binning
from hushgrad.analyses.trees.building import bins_going_left
from hushgrad.analyses.trees.objective import Objective
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.columns import CategoryColumn, Column, NumberColumn

_MOST_ROWS, _MOST_CURVES, _MOST_CATEGORIES, _MOST_EFFECTS = 30, 6, 10, 5
# A curve leaves out this share of the people at each end, and gaps are shown if they have as much.
_FEW = 0.005


def partial_dependence(weights: Weights, binning: Binning, shares: Sequence[F64]) -> list[F64]:
    """For each column, by bin: the mean of the leaves' values, less the overall mean.

    The other columns are drawn by their `shares`, each apart from the others.
    """
    curves = [np.zeros((size, weights["value"].shape[1])) for size in binning.sizes]
    waiting: list[tuple[int, dict[int, Array]]] = [(root, {}) for root in weights["roots"].tolist()]
    while waiting:
        node, reached = waiting.pop()
        if (column := int(weights["column"][node])) >= 0:
            left, bins = bins_going_left(weights, binning, node), reached.get(column, np.True_)
            waiting.append((weights["left"][node], reached | {column: bins & left}))
            waiting.append((weights["right"][node], reached | {column: bins & ~left}))
            continue
        chances = {column: shares[column] @ bins for column, bins in reached.items()}
        for column, bins in reached.items():
            others = np.prod([chance for other, chance in chances.items() if other != column])
            curves[column][bins] += others * weights["value"][node]
    return [curve - own @ curve for curve, own in zip(curves, shares, strict=True)]


def drivers(
    objective: Objective, weights: Weights, binning: Binning, counted: Sequence[Array], noisy: bool
) -> list[Block]:
    """The columns in order of importance, and the curves of the strongest."""
    if [each.shape for each in counted] != [(size,) for size in binning.sizes]:
        raise ValueError("the shares of the people are not those of the bins")
    shares = [each / max(each.sum(dtype=np.float64), 1e-9) for each in counted]
    unit, factor, names = _scale_of(objective)
    curves = [
        factor * objective.effects(each)[:, : len(names)]
        for each in partial_dependence(weights, binning, shares)
    ]
    spreads = np.sqrt([own @ (curve**2).mean(axis=1) for own, curve in zip(shares, curves, strict=True)])
    order = [at for at in np.argsort(-spreads, kind="stable").tolist() if spreads[at] > 1e-9]
    if not order:
        return [
            Paragraph("No column gained more than chance would, so the model predicts alike for everyone.")
        ]
    columns = binning.preprocessor.columns
    rows = [
        [columns[at].name, f"{spreads[at]:,.3g}", f"{spreads[at] / spreads.sum():.0%}"]
        for at in order[:_MOST_ROWS]
    ]
    notes = {
        f"The spread is the standard deviation over people of the {unit}, as one column varies and the "
        "model is averaged over the others.": True,
        "It shows what the model uses, and is not an adjusted or a causal effect: columns that go together "
        "share their credit, and nothing is adjusted for site.": True,
        "It carries the training's noise.": noisy,
        f"{len(columns) - len(rows):,} weaker columns are left out.": len(columns) > len(rows),
    }
    note = " ".join(sentence for sentence, applies in notes.items() if applies)
    blocks: list[Block] = [Table(["Column", "Spread", "Share"], rows, "What drives the predictions", note)]
    if len(names) <= _MOST_EFFECTS:
        shown = [(columns[at], binning.edges[at], shares[at], curves[at]) for at in order[:_MOST_CURVES]]
        note = f"Partial dependence: the change in the {unit}, from its mean. These are not adjusted effects."
        if not all(isinstance(each[0], NumberColumn | CategoryColumn) for each in shown):
            note += " Hashed categories go by their shares of the rows. Declare their values to see names."
        size = 7.2, 2.4 * -(-len(shown) // 3)
        blocks.append(Figure("How the strongest columns act", partial(_draw, shown, names), note, size))
    return blocks


def _scale_of(objective: Objective) -> tuple[str, float, Sequence[str]]:
    """What an effect is a change of, its factor, and the names of the effects that are shown."""
    task = objective.task
    if isinstance(task, Number):
        return f"predicted {task.label!r}", task.scale, [task.label]
    if not isinstance(task, Classes):
        return "log odds of the event in an interval", 1.0, [task.label]
    if objective.binary:
        return f"log odds of {task.names[task.case]!r}", 2.0 * task.case - 1, [task.names[task.case]]
    return "classes' logits", 1.0, task.names


def _draw(shown: Sequence[tuple[Column, F64, F64, F64]], names: Sequence[str], figure: Any) -> None:
    for index, (column, edges, shares, curve) in enumerate(shown):
        axes = figure.add_subplot(-(-len(shown) // 3), min(len(shown), 3), index + 1)
        if isinstance(column, NumberColumn):
            _draw_number(axes, column, edges, shares, curve)
        else:
            _draw_categories(axes, column, shares, curve)
        axes.set_title(column.name[:30], fontsize="medium", parse_math=False)
    if len(names) > 1:
        legend = figure.legend(
            axes.lines[: len(names)], names, loc="outside upper center", ncols=len(names), frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)


def _draw_number(axes: Any, column: NumberColumn, edges: F64, shares: F64, curve: F64) -> None:
    below = shares[:-1].cumsum() / max(shares[:-1].sum(), 1e-9)
    first, last = below.searchsorted([_FEW, 1 - _FEW]).clip(max=len(edges))
    # The outer bins have no end, so they are drawn a quarter of the column's scale wide.
    inner = edges[max(first - 1, 0) : last + 1] if len(edges) else np.array([column.centre])
    ends = np.concatenate([inner[:1] - column.scale / 4, inner, inner[-1:] + column.scale / 4])
    bins = edges.searchsorted(np.append(inner, np.nextafter(inner[-1], np.inf)))
    for index, effect in enumerate(curve.T):
        axes.step(ends, effect[[bins[0], *bins]], color=colour(index))
    if shares[-1] >= _FEW:
        for index, effect in enumerate(curve[-1]):
            axes.axhline(effect, color=colour(index), linestyle=":", linewidth=1)
        axes.set_xlabel("Dotted: missing", fontsize="small")
    axes.locator_params(axis="x", nbins=4)


def _draw_categories(axes: Any, column: Column, shares: F64, curve: F64) -> None:
    common = [at for at in np.argsort(-shares[:-1], kind="stable")[:_MOST_CATEGORIES] if shares[at] > 0]
    common.sort(key=lambda at: curve[at, 0])
    for index, effect in enumerate(curve[common].T):
        axes.plot(effect, range(len(common)), "o", markersize=4, color=colour(index))
    named = column.categories if isinstance(column, CategoryColumn) else [f"{each:.1%}" for each in shares]
    labels = [named[at][:18] or "missing" for at in common]
    axes.set_yticks(range(len(common)), labels, fontsize="small", parse_math=False)
