"""Is joining worth it? Each site's own, joint and tuned model, beside XGBoost on that site's rows alone.

    python -m benchmarks.analyses.joining bank-full.csv --label y [--model trees] [--epsilon 1] [--splits 5]

One file is dealt to ten sites, and of several each is a site. The label has two classes, which `--reverse`
swaps at one site. An epsilon of 0 stands for none. Scores are means over the sites, on their own test rows.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl
from sklearn.metrics import roc_auc_score
from xgboost import XGBClassifier

from hushgrad.data.options import Reading, Roles
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.methods import MethodRun
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.simulation import Simulation


def with_sites(inputs, reverse):
    data, label = inputs.data, inputs.label
    data = replace(data, names=data.names or tuple(f"site {at}" for at in range(len(data.training))))
    if reverse is not None:
        values = inputs.schema.columns[label].values
        classes = data.rows.levels(label, values)
        classes[data.rows_of(data.names.index(reverse), "all")] ^= 1
        categories = data.rows.categories | {label: pl.Series(values).gather(classes)}
        data = replace(data, rows=replace(data.rows, categories=categories))
    return replace(inputs, data=data)


def xgboost_alone(data, site, model):
    training, test = (data.rows.take(side.rows_of(site)) for side in (data.training, data.test))
    features, targets = model.preprocessor.values, model.task.targets
    trees = XGBClassifier(n_estimators=150, max_depth=5, learning_rate=0.1, n_jobs=1)
    trees.fit(features(training), targets(training))
    return roc_auc_score(targets(test), trees.predict_proba(features(test))[:, 1])


def measured(source, given, seed):
    clients = "per-site" if len(source.paths) > 1 else 10
    chosen = {"model": given.model, "epsilon": given.epsilon or None, "clients": clients, "seed": seed}
    settings = Settings(methods=("secure",), **chosen).completed()
    inputs = with_sites(load_inputs(source, settings), given.reverse)
    (run := Simulation(MethodRun(settings.methods[0], inputs, settings), {})).run()
    for site, (found, tuning, warnings) in enumerate(run.compared):
        scores = {name: getattr(found, name)["auc"] for name in ("own", "joint", "tuned")}
        if scores["own"] is not None:
            scores["xgboost"] = xgboost_alone(inputs.data, site, tuning.own.model)
        said = [f"own is {found.own_model}", f"use {found.use}", f"worth joining: {found.worth_joining}"]
        yield scores, said + [f"{found.name} warned"] * len(warnings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--label", required=True)
    parser.add_argument("--drop", nargs="*", default=[])
    parser.add_argument("--no-header", action="store_true")
    parser.add_argument("--model", default="trees")
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--reverse", metavar="SITE")
    given = parser.parse_args()
    roles = Roles(label=given.label, drop=tuple(given.drop), rows_are_people=True)
    source = Source(given.files, roles, Reading(no_header=given.no_header))
    sites = [site for seed in range(given.splits) for site in measured(source, given, seed)]
    scores = pl.DataFrame([each for each, _ in sites]).drop_nulls()
    print(
        f"{given.files[0].stem}, {len(sites)} sites: mean AUC",
        scores.mean().select(pl.all().round(4)).to_dicts()[0],
    )
    print(f"Tuned beats own at {(scores['tuned'] > scores['own']).sum()} of {len(scores)}.")
    print(dict(sorted(Counter(words for _, said in sites for words in said).items())))


if __name__ == "__main__":
    main()
