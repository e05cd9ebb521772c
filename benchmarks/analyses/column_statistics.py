"""How private models fare on awkward columns.

    python benchmarks/analyses/column_statistics.py CASE... [--runs N] [--data FOLDER]

The cases `heart`, `adult` and `local` read heart/*.csv and tables/adult.data from the folder.
"""

import argparse
import contextlib
import io
import itertools
import string
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit
from scipy.stats import rankdata

from hushgrad.cli import main as hushgrad


def predictions(table, new, *options):
    """The last column that `predict` writes for the new rows, after `train` on the table."""
    with (
        tempfile.TemporaryDirectory() as name,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as errors,
    ):
        folder = Path(name)
        table.write_csv(folder / "table.csv")
        new.write_csv(folder / "new.csv")
        for command in (
            ["train", folder / "table.csv", "--label", "y", "--out", folder / "run", *options],
            ["predict", folder / "run", folder / "new.csv", "-o", folder / "out.csv"],
        ):
            try:
                hushgrad([str(each) for each in command])
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(errors.getvalue()) from stop
        return pl.read_csv(folder / "out.csv")[:, -1].to_numpy()


def private(epsilon):
    return ["--method", "secure", "--clients", 4, *(["--epsilon", epsilon] if epsilon else [])]


def auc(table, new, *options):
    cases = (new["y"] == new["y"].max()).to_numpy()
    ranks = rankdata(predictions(table, new, *options))
    return (ranks[cases].mean() - (cases.sum() + 1) / 2) / (~cases).sum()


def patients(random, count):
    """Six columns, of which `x` says most."""
    z = random.normal(size=(count, 4))
    columns = {
        "x": z[:, 0].round(3),
        "bmi": (27 + 5 * z[:, 1]).round(1),
        "pressure": (130 + 18 * z[:, 2]).round(),
        "income": np.exp(10 + 0.7 * z[:, 3]).round(),
        "smokes": (random.random(count) < 0.25).astype(int),
        "visits": random.poisson(2, count),
    }
    risks = expit(1.8 * z[:, 0] + z[:, 1] + 0.4 * z[:, 2] + 0.7 * columns["smokes"] - 0.7)
    return pl.DataFrame(columns | {"y": np.where(random.random(count) < risks, "yes", "no")})


def shifts(random, data):
    table, x = patients(random, 1800 + 4000), pl.col("x")
    changes = {
        "as it is": x,
        "plus 2015": x + 2015,
        "latitude": x * 0.05 + 52.5,
        "timestamp": x * 3e6 + 1.7e9,
        "times 1e-9": x * 1e-9,
        "every column plus 1e6": pl.exclude("y") + 1e6,
    }
    for name, change in changes.items():
        changed = table.with_columns(change)
        yield f"AUC, {name}", auc(changed[:1800], changed[1800:], *private(1))


def placeholders(random, data):
    table = patients(random, 5000 + 4000).drop("x")
    gaps = pl.Series(random.random(len(table)) < 0.08)
    for epsilon, code in itertools.product((1, None), (None, 999, 500)):
        changed = table.with_columns(bmi=pl.when(gaps).then(code).otherwise("bmi"))
        yield (
            f"AUC, epsilon {epsilon}, gaps as {code}",
            auc(changed[:5000], changed[5000:], *private(epsilon)),
        )


def costs(random, data):
    z = random.normal(size=(90_000, 3)).round(3)
    cost = np.exp(7 + 0.5 * z[:, 0] + 0.2 * z[:, 1] + 1.1 * random.normal(size=len(z))).round(2)
    table = pl.DataFrame(z).with_columns(y=cost)
    for epsilon in (3, None):
        predicted, design = predictions(table, table, *private(epsilon)), np.c_[z, np.ones(len(z))]
        slopes = np.linalg.lstsq(design, np.c_[predicted, cost])[0][0]
        yield f"mean over the true one, epsilon {epsilon}", predicted.mean() / cost.mean()
        yield f"slope over that of least squares, epsilon {epsilon}", slopes[0] / slopes[1]


def countries(random, data):
    codes = random.choice(
        ["".join(each) for each in itertools.product(string.ascii_uppercase, repeat=2) if each != ("N", "A")],
        200,
        replace=False,
    )
    risks, home = random.uniform(0.03, 0.5, 200), random.integers(200, size=40_000)
    table = pl.DataFrame(
        {
            "x": random.normal(size=len(home)),
            "country": codes[home],
            "y": np.where(random.random(len(home)) < risks[home], "yes", "no"),
        }
    )
    predicted = predictions(table, pl.DataFrame({"x": 0.0, "country": codes}), *private(3))
    yield "distinct predictions among 200", len(set(predicted))
    yield "correlation with the true risks", np.corrcoef(predicted, risks)[0, 1]


def wide(random, data):
    z = random.normal(size=(5000 + 4000, 100))
    cases = random.random(len(z)) < expit(z[:, :20].sum(axis=1) / 2)
    units = 10 ** random.uniform(-2, 4, 100)
    table = pl.DataFrame((z + random.uniform(0, 6, 100)) * units).with_columns(y=np.where(cases, "yes", "no"))
    yield "AUC, 100 columns, epsilon 1", auc(table[:5000], table[5000:], *private(1))


def heart(random, data):
    parts = [pl.read_csv(path, infer_schema=False) for path in sorted(data.glob("heart/*.csv"))]
    table = pl.concat(parts).rename({"disease": "y"})
    for epsilon in (1, 3):
        yield f"AUC on all 920, epsilon {epsilon}", auc(table, table, *private(epsilon))


def census(random, data):
    table = pl.read_csv(data / "tables/adult.data", has_header=False, infer_schema=False).drop_nulls()
    table = table.rename({table.columns[-1]: "y"}).select(pl.all().str.strip_chars())
    return table[random.permutation(len(table))]


def adult(random, data):
    table = census(random, data)
    for count in (2500, 27_000):
        yield f"AUC, {count} rows, epsilon 1", auc(table[:count], table[27_000:], *private(1))


def local(random, data):
    table = census(random, data)
    options = ["--method", "private", "--clients", "per-row", "--epsilon", 8]
    yield "AUC, 10000 rows, epsilon 8", auc(table[:10_000], table[27_000:], *options)


CASES = {case.__name__: case for case in (shifts, placeholders, costs, countries, wide, heart, adult, local)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    for case in arguments.cases:
        runs = [
            dict(CASES[case](np.random.default_rng(run), arguments.data)) for run in range(arguments.runs)
        ]
        for name in runs[0]:
            values = np.array([run[name] for run in runs])
            error = values.std() / max(len(values) - 1, 1) ** 0.5
            extremes = f"{values.min():.3f} to {values.max():.3f}"
            print(
                f"{case}: {name}: {values.mean():.3f} ± {error:.3f} ({extremes})",
                flush=True,
            )
