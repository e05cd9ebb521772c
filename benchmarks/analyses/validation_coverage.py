"""How often a prediction's intervals hold the population's true value, and how often a figure is withheld.

    python -m benchmarks.analyses.validation_coverage classes many number time --draws 200 --seed 1

Each draw takes test people from a population, and scores them without noise and at each epsilon, with the
noise of four sites. Every third setting also has subgroups, the smaller of which is checked.
"""

import argparse
import itertools
import math
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

import hushgrad as hg
from benchmarks.analyses import validation_populations as populations
from hushgrad.analyses.analysis import Total
from hushgrad.analyses.counting.grouping import Groups
from hushgrad.analyses.prediction.validation import ROUGH_SHARE

PEOPLE, EPSILONS = (200, 1000, 5000, 50_000), (None, 3.0, 1.0)
# A model, each person's number of rows, and what else the population takes.
SETTINGS = {
    "classes": (
        populations.TwoClassPopulation,
        [
            *itertools.product(("weak", "strong"), [1], (0.003, 0.3)),
            *[("overconfident", 1, 0.05), ("timid", 1, 0.5), ("tied", 1, 0.1), ("strong", 4, 0.05)],
        ],
    ),
    "many": (populations.ManyClassPopulation, [("strong", 1, 3), ("weak", 1, 5)]),
    "number": (
        populations.NumberPopulation,
        [
            ("strong", 1, "normal"),
            ("weak", 1, "skewed"),
            ("tied", 1, "normal"),
            ("overconfident", 3, "skewed"),
        ],
    ),
    "time": (
        populations.TimePopulation,
        [
            *[("strong", 1, 0.4, "plain"), ("weak", 1, 0.003, "plain"), ("weak", 2, 0.3, "competing")],
            *[("overconfident", 1, 0.3, "delayed"), ("strong", 1, 0.3, "visits")],
        ],
    ),
}
# A case under 92% is listed if the figure was shown in this share of the draws.
OFTEN = 0.25


@cache
def unit_noise(epsilon):
    return epsilon and hg.SecureDP(epsilon=epsilon, delta=1e-6, rounds=1, clip=1).noise_deviation(4)


@cache
def local_variance(epsilon, size):
    return hg.Private(epsilon=epsilon, clip=1).noise_variance(size)


def scored_locally(sums, rows, epsilon, random):
    """With each person as a client who adds their own noise, so that no step places the cells."""
    sums = replace(sums, noisy=True)
    deviation = sums.norm * math.sqrt(len(rows.people) * local_variance(epsilon, sums.size))
    return sums.metrics(sums.total(rows, 0) + deviation * random.standard_normal(sums.size), deviation)


def scored(sums, rows, epsilon, random):
    """As a study's two steps would, but with no keys or masks."""

    def summed(query, share):
        deviation = (unit_noise(epsilon) or 0) * query.norm / math.sqrt(share)
        return Total(
            {"sums": query.total(rows, 0) + deviation * random.standard_normal(query.size)}, deviation
        )

    sums = replace(sums, noisy=epsilon is not None)
    sums = replace(sums, grid=sums.placed(summed(sums.rough(), ROUGH_SHARE)))
    total = summed(sums, 1 - ROUGH_SHARE)
    return sums.metrics(total.values, total.deviation)


def trials(population, people, draws, by_group, local, random):
    """For each epsilon and figure: in how many draws it is shown, its coverage, and its intervals' width."""
    sums = replace(population.sums(), subgroups=[Groups("group", populations.GROUP)] * by_group)
    seen = defaultdict(list)
    for draw in range(draws):
        rows = population.draw(people, random)
        for epsilon in [local] if local else EPSILONS:
            metrics = (scored_locally if local else scored)(sums, rows, epsilon, random)
            pairs = list(population.pairs(metrics, "all"))
            if "group=b" in metrics.subgroups:
                own = population.pairs(metrics.subgroups["group=b"], "group=b")
                pairs += [("by subgroup", *each[1:]) for each in own]
            for name, each, true in pairs:
                if each.value is not None:
                    high = math.inf if each.high is None else each.high
                    seen[epsilon, name].append((draw, true < each.low, true > high, high - each.low))
    for (epsilon, name), found in seen.items():
        draw, high, low, width = np.array(found).T
        figures = len(set(draw)) / draws, 1 - high.mean() - low.mean(), high.mean(), np.median(width)
        yield people, epsilon or math.inf, name, *figures


def summary(table):
    """A figure's coverage where it is shown: in all, and at the worst size, epsilon and setting."""
    shown, keys = pl.col("shown"), ["task", "figure"]
    covered = (pl.col("covered") * shown).sum() / shown.sum()
    found = table.group_by(keys, maintain_order=True).agg(covered=covered, shown=shown.sum())
    runs = table.group_by("task").agg(runs=pl.struct("setting", "people", "epsilon").n_unique())
    found = found.join(runs, "task").with_columns(shown=shown / pl.col("runs")).drop("runs")
    for by in ("people", "epsilon", "setting"):
        worst = table.group_by(*keys, by).agg(covered).group_by(keys).agg(pl.col("covered").min().alias(by))
        found = found.join(worst, keys, maintain_order="left")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=SETTINGS)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--people", type=int, nargs="+", default=PEOPLE)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--local", type=float, help="the epsilon of local privacy, to use in place of a study's"
    )
    parser.add_argument("--csv", help="where to write every setting's figures")
    asked = parser.parse_args()
    random, lines = np.random.default_rng(asked.seed), []
    for task in asked.tasks:
        kind, settings = SETTINGS[task]
        for index, (model, visits, *more) in enumerate(settings):
            population, name = kind(model, visits, random, *more), " ".join(map(str, (model, visits, *more)))
            for people in asked.people:
                found = trials(population, people, asked.draws, index % 3 == 1, asked.local, random)
                lines += [(task, name, *each) for each in found]
    columns = ["task", "setting", "people", "epsilon", "figure", "shown", "covered", "too_high", "width"]
    table = pl.DataFrame(lines, columns, orient="row")
    if asked.csv:
        table.write_csv(asked.csv)
    with pl.Config(
        tbl_rows=-1, tbl_cols=-1, float_precision=3, tbl_width_chars=160, tbl_formatting="NOTHING"
    ):
        print(summary(table), table.filter(pl.col("covered") < 0.92, pl.col("shown") >= OFTEN), sep="\n")


if __name__ == "__main__":
    main()
