"""Scores a made-up model through the sums of a task, with simulated noise but no keys or masks."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from hushgrad.analyses.analysis import Total
from hushgrad.analyses.metrics.from_sums import Predicted
from hushgrad.analyses.prediction.validation import ROUGH_SHARE
from hushgrad.data.rows import Rows

# The deviation of the noise for a norm of 1 at epsilon 3, with four sites.
EPSILON_3 = 1.83


def rows_of(persons=None, **columns):
    """Floats are numbers, and anything else is a category. `outputs` are the model's."""
    persons = np.arange(len(columns["outputs"])) if persons is None else persons
    numbers = {name: each for name, each in columns.items() if each.dtype == float}
    categories = {name: pl.Series(each.astype(str)) for name, each in columns.items() if name not in numbers}
    return Rows(numbers, categories, persons, pl.Series(np.unique(persons)).cast(pl.String))


def sums_of(task, **settings):
    own = task.metric_sums(lambda rows: Predicted(rows.numbers["outputs"], task.targets(rows)))
    return replace(own, **settings)


def scored(task, rows, noise=0.0, random=None, subgroups=()):
    def summed(query, share):
        deviation, total = noise * query.norm / math.sqrt(share), query.total(rows, 0)
        return Total(
            {"sums": total + deviation * random.standard_normal(query.size) if noise else total}, deviation
        )

    sums = sums_of(task, noisy=noise > 0, subgroups=subgroups)
    sums = replace(sums, grid=sums.placed(summed(sums.rough(), ROUGH_SHARE)))
    total = summed(sums, 1 - ROUGH_SHARE)
    return sums.metrics(total.values, total.deviation)


def values(metrics):
    return {name: each.value for name, each in metrics.scores.items()}
