"""How often nine of Newton's steps are too few, on made-up tables that are hard to fit, and at what cost.

    python -m benchmarks.analyses.regression_convergence [--seeds FIRST END]

The tables have heavy tails, rare levels, strong effects and separation. Each is fitted as a study fits it,
and again with every length of step tried in every exchange. Seeds 0 to 600 chose when to try only one.
"""

import argparse
from collections import Counter
from unittest import mock

import numpy as np
import polars as pl

from benchmarks.analyses.direct import rows_of
from benchmarks.analyses.regression_data import fitted
from hushgrad.analyses.regression.exact import newton
from hushgrad.data.schema.schema import ColumnSchema, Schema


def hard_table(seed, family):
    random = np.random.default_rng(seed)
    pick = random.choice
    count = int(pick([60, 300, 3000]))
    heavy, skewed = random.standard_t(pick([1.5, 3, 30]), count), random.normal(size=count) * pick([0.3, 2])
    rare = random.random(count) < pick([0.01, 0.05, 0.4])
    risk = pick([0, 0.5, 3]) * heavy.clip(-6, 6) + pick([0, 0.3]) * skewed + pick([0, 3, 25]) * rare
    risk += pick([-4, 0])
    time = random.exponential(size=count) * np.exp(-risk.clip(-15, 15))
    time = np.ceil(time * 5) if seed % 2 else time
    event = random.logistic(size=count) < risk if family == "logistic" else random.random(count) < 0.7
    return pl.DataFrame(
        {
            "heavy": heavy,
            "skewed": np.exp(skewed),
            "rare": np.where(rare, "yes", "no"),
            "event": np.where(event, "yes", "no"),
            "time": time,
            "entry": time * random.random(count) * (random.random(count) < 0.3),
            "count": random.poisson(np.exp(risk.clip(-9, 6))),
            "id": np.arange(count) // 2,
        }
    )


def notes_of(seed):
    family = ["logistic", "cox", "poisson"][seed % 3]
    table, flag = hard_table(seed, family), ColumnSchema("category", values=("no", "yes"))
    numbers = dict.fromkeys(["heavy", "skewed", "time", "entry", "count"], ColumnSchema("number"))
    schema = Schema(columns=numbers | {"rare": flag, "event": flag}, person=None if seed % 5 else "id")
    settings = {
        "logistic": {"outcome": "event", "adjust_for_site": seed % 4 > 0},
        "poisson": {"outcome": "count"},
        "cox": {"time": "time", "event": "event", "entry": "entry" if seed % 4 < 2 else None},
    }[family]
    cut = len(table) // 3 * 2
    sites = [rows_of(table[:cut], schema), rows_of(table[cut:], schema)]
    notes = fitted(schema, sites, family=family, terms=("heavy", "skewed", "rare"), **settings)["note"]
    return [(note or "estimated").partition(":")[0] for note in notes]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", nargs=2, type=int, default=[600, 1800])
    seeds = range(*parser.parse_args().seeds)
    for name, gentle in {"As a study does": newton._GENTLE, "Every length": 0}.items():
        with (
            mock.patch.object(newton, "_GENTLE", gentle),
            mock.patch.object(newton, "advanced", wraps=newton.advanced) as steps,
        ):
            notes = Counter(note for seed in seeds for note in notes_of(seed))
        points = sum(len(call.args[2].trials) for call in steps.call_args_list)
        print(f"{name}: {steps.call_count:,} exchanges, {points:,} points evaluated; {dict(notes)}")


if __name__ == "__main__":
    main()
