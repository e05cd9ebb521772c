"""What `hushgrad train` reaches in accuracy, compression and scale, through the command line.

    python -m benchmarks.accuracy DATA [CHECK...]

DATA holds mnist/ (the four IDX files) and tables/ (bank-full.csv, credit-default.csv and adult.data).
Exits with 1 if a figure is outside its bounds, which would show a regression.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np

SEEDS = (0, 1, 2)
UNEVEN = ("--model", "mlp", "--clients", 10, "--dirichlet", 0.5)
PER_ROW = ("--model", "linear", "--clients", "per-row", "--method", "private", "--epsilon", 8)
# Each table's options, and the AUC of scikit-learn's logistic regression on all of its rows in one place.
TABLES = {
    "bank-full.csv": (("--label", "y"), 0.907),
    "credit-default.csv": (("--label", "default payment next month"), 0.714),
    "adult.data": (("--label", "last", "--no-header"), 0.909),
}


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self):
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self):
        bounds = {"at least": self.at_least, "at most": self.at_most}
        limits = ", ".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)
        return f"| {self.name} | {self.value:,.5g} | {limits}{'' if self.met else ' (OUTSIDE)'} |"


def train(*arguments):
    """One run in a process of its own: each method's summary, with the process's CPU time and peak memory."""
    command = [sys.executable, "-m", "hushgrad", "train", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
            lines = process.stdout.readlines()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    cost = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_memory": usage.ru_maxrss}
    return {summary["method"]: summary | cost for summary in map(json.loads, lines)}


def percent(runs):
    return 100 * mean(run["accuracy"] for run in runs)


def total(runs, *fields):
    return sum(run[field] for run in runs for field in fields)


def compression(data):
    def runs(method, *options):
        common = (data / "mnist", *UNEVEN, "--method", method, *options)
        return [train(*common, "--seed", seed)[method] for seed in SEEDS]

    plain = runs("plain")
    yield Figure("plain: accuracy, %", percent(plain))
    for name, options, points, ratio, fields in [
        ("ternary", (), 0.5, 25, ["upload_bytes"]),
        ("multilevel", ("--bits", 0.1), 0.5, 300, ["upload_bytes"]),
        ("multilevel", ("--bits", 0.1, "--compress-download"), 1, 100, ["upload_bytes", "download_bytes"]),
    ]:
        ours, label = runs(name, *options), " ".join(map(str, [name, *options]))
        kind = "uploaded" if len(fields) == 1 else "total"
        yield Figure(f"{label}: accuracy, %", percent(ours), round(percent(plain) - points, 3))
        yield Figure(
            f"{label}: times fewer {kind} bytes", total(plain, *fields) / total(ours, *fields), ratio
        )


def lenet(data):
    for method, rounds, least in [("sqsgd", 900, 75), ("private", 300, 92)]:
        options = ("--model", "lenet", "--clients", 10, "--epsilon-per-round", 400, "--rounds", rounds)
        run = train(data / "mnist", "--method", method, *options)[method]
        yield Figure(f"{method}, {rounds} rounds: accuracy, %", percent([run]), least)


def tables(data):
    for name, (options, logistic) in TABLES.items():
        for method, run in train(data / "tables" / name, *options).items():
            asked = 0.9 if (name, method) == ("bank-full.csv", "ternary") else 0
            yield Figure(f"{name}, {method}: AUC", run["auc"], max(round(logistic - 0.015, 3), asked))


def scaling(_):
    for name, rows, options in [
        ("50,000 to 500,000 rows, 10 clients", 50_000, ("--method", "ternary")),
        ("50,000 to 500,000 rows, one a client", 50_000, PER_ROW),
        ("100,000 to 1,000,000 rows, 2 sites, secure", 100_000, ("--clients", 2, "--epsilon", 1)),
        (
            "10,000 to 100,000 senders in one round",
            12_500,
            ("--clients", "per-row", "--method", "ternary", "--rounds", 1),
        ),
    ]:
        small, large = (_train_on_made_up_rows(count, options) for count in (rows, 10 * rows))
        yield Figure(f"{name}: times the CPU time", large["cpu_seconds"] / small["cpu_seconds"], at_most=10)
        yield Figure(f"{name}: times the memory", large["peak_memory"] / small["peak_memory"], at_most=10)
        rates = small["updates_per_second"] / large["updates_per_second"]
        yield Figure(f"{name}: times the wall time of one update", rates)


def sites(_):
    few, many = (
        _train_on_made_up_rows(2000 * count, ("--clients", count, "--epsilon", 1)) for count in (5, 50)
    )
    yield Figure("5 to 50 sites: times the CPU time", many["cpu_seconds"] / few["cpu_seconds"], at_most=10)
    yield Figure("5 to 50 sites: times the memory", many["peak_memory"] / few["peak_memory"], at_most=10)


def _train_on_made_up_rows(count, options):
    random = np.random.default_rng(0)
    features = random.standard_normal((count, 20))
    labels = features[:, :5].sum(axis=1) + random.logistic(size=count) > 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        header = ",".join([*(f"x{column}" for column in range(20)), "y"])
        np.savetxt(path, np.column_stack([features, labels]), "%.4g", ",", header=header, comments="")
        [run] = train(path, "--label", "y", "--out", Path(folder, "out"), *options).values()
    return run


CHECKS = {check.__name__: check for check in (compression, lenet, tables, scaling, sites)}


def run_checks(checks, description, runs_help=None):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="*", help=f"some of {', '.join(checks)} (default: all)")
    if runs_help:
        parser.add_argument("--runs", type=int, default=argparse.SUPPRESS, help=runs_help)
    options = vars(parser.parse_args())
    data, names, all_met = options.pop("data"), options.pop("checks"), True
    if unknown := set(names) - checks.keys():
        parser.error(f"unknown check {unknown.pop()}")
    for name in names or checks:
        print(f"\n| {name} | Measured | Bounds |\n|---|---|---|")
        for figure in checks[name](data, *options.values()):
            print(figure, flush=True)
            all_met &= figure.met
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    run_checks(CHECKS, __doc__)
