"""A prediction's scores on real tables: against other packages, and on a small cohort under noise.

    python -m benchmarks.analyses.validation_agreement DATA

DATA holds tables/bank-full.csv and tables/flchain.csv. The models are fitted by those packages.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.datasets import load_gbsg2, load_rossi
from lifelines.utils import concordance_index
from sklearn import metrics as sk
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import Ridge

from benchmarks.analyses.validation_coverage import scored
from benchmarks.analyses.validation_populations import Drawn, Risk, predict
from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.metrics.class_sums import TwoClasses
from hushgrad.analyses.metrics.number_sums import Numbers
from hushgrad.analyses.metrics.time_sums import Times
from hushgrad.analyses.prediction.tasks.horizons import time_axis
from hushgrad.data.preprocess.columns import NumberColumn

RANDOM = np.random.default_rng(0)


def split(table):
    test = RANDOM.random(len(table)) < 0.2
    return table[~test], table[test]


def rows_of(**columns):
    count = len(columns["outputs"])
    return Drawn(
        {name: np.asarray(each) for name, each in columns.items()},
        {},
        np.arange(count),
        pl.zeros(count, eager=True),
    )


def show(name, found, truth):
    gaps = {key: found[key].value - true for key, true in truth.items() if key in found}
    print(name, ", ".join(f"{key} {truth[key]:.4f} {gap:+.0e}" for key, gap in gaps.items()))


def bank(table):
    training, test = split(table)
    model = HistGradientBoostingClassifier(max_iter=30).fit(training.drop(columns="y_yes"), training["y_yes"])
    odds, label = model.decision_function(test.drop(columns="y_yes")), test["y_yes"].to_numpy(int)
    rows = rows_of(outputs=np.stack([0 * odds, odds], 1), label=label)
    show("bank, y:", scored(TwoClasses(predict=predict), rows, None, RANDOM).scores, Risk(odds, label).scores)
    for name in ("age", "balance"):
        y, centre, scale = test[name].to_numpy(), training[name].mean(), training[name].std()
        p = Ridge().fit(training.drop(columns=name), training[name]).predict(test.drop(columns=name))
        rows = rows_of(outputs=(p[:, None] - centre) / scale, label=(y - centre) / scale)
        sums = Numbers(predict=predict, labels=lambda rows: rows.numbers["label"], centre=centre, scale=scale)
        truth = {"r2": sk.r2_score(y, p), "rmse": sk.root_mean_squared_error(y, p)}
        truth |= {"mae": sk.mean_absolute_error(y, p), "calibration_slope": np.polyfit(p, y, 1)[0]}
        show(f"bank, {name}:", scored(sums, rows, None, RANDOM).scores, truth)


def cohort(table, model):
    """The sums and rows of a random fifth, and its concordance."""
    test = split(table)[1]
    _, ends, horizons = time_axis(NumberColumn.trimmed("time", table["time"].to_numpy(float)), None, ())
    risks = 1 - model.predict_survival_function(test, horizons).to_numpy().T
    given = {"follow_up": FollowUp("time", "status", ("0", "1"), "1"), "horizons": horizons, "ends": ends}
    sums = Times(predict=predict, risks=lambda outputs: outputs, incidence=table["status"].mean(), **given)
    rows = rows_of(outputs=risks, time=test["time"].to_numpy(float), status=test["status"].to_numpy(int))
    return sums, rows, concordance_index(test["time"], -risks[:, -1], test["status"])


def survival(name, table, draws=0):
    model = CoxPHFitter().fit(table, "time", "status")
    sums, rows, concordance = cohort(table, model)
    metrics, curve = scored(sums, rows, None, RANDOM), KaplanMeierFitter()
    curve.fit(rows.numbers["time"], rows.numbers["status"])
    show(f"{name}:", metrics.scores, {"concordance": concordance})
    for time, each in metrics.horizons.items():
        show(f"  by {time:g}:", each.scores, {"observed_risk": 1 - curve.predict(time)})
    for epsilon in (None, 3.0, 1.0) if draws else ():
        found = [scored(*cohort(table, model)[:2], epsilon, RANDOM).scores for _ in range(draws)]
        ends = np.array(
            [(each["concordance"].low, each["concordance"].high) for each in found if each]
        ).reshape(-1, 2)
        held = (ends[:, 0] <= model.concordance_index_) & (model.concordance_index_ <= ends[:, 1])
        print(
            f"  epsilon {epsilon}: a concordance in {len(ends)} of {draws} draws, of median width "
            f"{np.median(np.diff(ends)):.2f}; {held.sum()} hold the cohort's {model.concordance_index_:.3f}"
        )


def main(folder):
    def numeric(table, **names):
        return pd.get_dummies(table, drop_first=True, dtype=float).rename(
            columns={b: a for a, b in names.items()}
        )

    bank(numeric(pd.read_csv(folder / "tables/bank-full.csv", sep=";")))
    flchain = pd.read_csv(folder / "tables/flchain.csv").drop(columns="creatinine")
    survival("flchain", numeric(flchain, time="futime", status="death_dead"))
    survival("rossi", numeric(load_rossi(), time="week", status="arrest"))
    survival("GBSG2", numeric(load_gbsg2(), status="cens"), draws=200)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
