"""Release 0.2's exact statistics of people's rows. Fingerprints hash them, so every rounding must stay."""

import math

import numpy as np
from msgspec import structs

from hushgrad.base.buffers import F64
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.preprocess.statistics import Statistics, fitted
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema

_EXPONENTS = np.arange(-40, 51)


def trimmed_then(schema: Schema, rows: Rows) -> Statistics:
    """No number was a placeholder or was held within a range, and a column kept 100 categories."""
    statistics = fitted(schema, rows)
    for name, each in schema.columns.items():
        if each.kind == "number":
            column = NumberColumn.trimmed(name, rows.numbers[name])
            declared = {"centre": each.mean, "scale": each.deviation} if each.deviation else {}
            statistics.columns[name] = structs.replace(column, **declared)
        elif not each.values:
            statistics.columns[name] = CategoryColumn.fit(name, Coded.of(rows.categories[name]), 100)
    return statistics


def fitted_then(schema: Schema, rows: Rows, label: str, event: str | None) -> Statistics:
    """Each person had the same weight, and no feature marked a missing number."""
    weights, columns = 1 / np.bincount(rows.persons)[rows.persons], dict(trimmed_then(schema, rows).columns)
    counts = {
        name: np.bincount(rows.levels(name, each.categories) + 1, weights, each.width + 1)[1:]
        for name, each in columns.items()
        if isinstance(each, CategoryColumn)
    }
    everyone = weights.cumsum()[-1:]
    classes = counts.get(event or label, everyone)
    people = max(float(np.average([everyone[0], classes.sum()], weights=[1, 1 / len(classes)])), 1.0)
    for name, each in columns.items():
        if name == label and isinstance(each, NumberColumn):
            columns[name] = _label(name, rows.numbers[name], weights, people)
        elif isinstance(each, NumberColumn):
            columns[name] = structs.replace(each, missing_share=0.0)
        else:
            floored = classes.clip(0.5)
            shares = floored / floored.sum() if name in (label, event) else (counts[name] / people).clip(0, 1)
            columns[name] = structs.replace(each, shares=shares.tolist())
    return Statistics(columns=columns)


def _label(name: str, values: F64, weights: F64, people: float) -> NumberColumn:
    """The mean and deviation within the powers of two that hold nearly everyone."""
    cost = 0.002 * weights.sum()
    edges = [0.0] * bool(weights[values == 0].sum() > cost)
    bins = np.searchsorted(2.0 ** _EXPONENTS[:-1], abs(values))
    for sign in (1, -1):
        gains = np.bincount(bins, weights * (sign * values > 0), len(_EXPONENTS)) - cost
        running = np.append(0, gains.cumsum())
        totals = np.triu(running[None, 1:] - running[:-1, None])
        if totals.max() > 0:
            first, last = np.unravel_index(totals.argmax(), totals.shape)
            edges += [sign * 2.0 ** int(_EXPONENTS[first] - 1), sign * 2.0 ** int(_EXPONENTS[last])]
    low, high = min(edges), max(edges)
    t = ((values.clip(low, high) - low) / (high - low) * 2 - 1).clip(-1, 1)
    mean, rest = (float((each * weights).cumsum()[-1] / people) for each in (t, 1 - t * t))
    variance, half = max(min(1 - rest, 1) - mean**2, 0), (high - low) / 2
    return NumberColumn(
        name, low + half * (mean + 1), half * math.sqrt(variance) if variance > 1e-14 else half
    )
