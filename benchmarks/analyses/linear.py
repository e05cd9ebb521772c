"""The linear model of `train --method secure` on held-out rows: its score, calibration and exchanges.

    python -m benchmarks.analyses.linear bank-full.csv --label y [--epsilon 0 3 1] [--splits 5]

One file is dealt to ten sites, and of several each is a site. An epsilon of 0 stands for none. The pooled
model is scikit-learn's, on the same features of the same training rows.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from hushgrad.analyses.linear.design import Design
from hushgrad.data.options import Reading, Roles
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.methods import MethodRun
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.simulation import Simulation


def calibration_slope(logits, labels):
    return LogisticRegression(C=np.inf, solver="newton-cholesky").fit(logits[:, None], labels).coef_.item()


def measured(source, epsilon, seed):
    clients = "per-site" if len(source.paths) > 1 else 10
    settings = Settings(methods=("secure",), model="linear", clients=clients, epsilon=epsilon, seed=seed)
    inputs = load_inputs(source, settings := settings.completed())
    started, run = time.process_time(), Simulation(MethodRun(settings.methods[0], inputs, settings), {})
    run.run()
    figures = {"exchanges": run.coordinator.state.totals.sums, "seconds": time.process_time() - started}
    model, data = run.prediction.model(run.findings), inputs.data
    training, test = (data.rows.take(np.sort(side.order)) for side in (data.training, data.test))
    task, outputs = model.task, model.outputs(run.findings.weights, test)
    figures[task.score_names[0]] = task.scores(outputs, test)[task.score_names[0]]
    if task.outputs != 2:
        return figures
    features, labels, logits = model.preprocessor.features, task.targets(test), outputs[:, 1] - outputs[:, 0]
    pooled = LogisticRegression(C=1 / Design(model).penalty, solver="newton-cholesky").fit(
        features(training), task.targets(training)
    )
    theirs = pooled.decision_function(features(test))
    return figures | {
        "pooled auc": roc_auc_score(labels, theirs),
        "slope": calibration_slope(logits, labels),
        "pooled slope": calibration_slope(theirs, labels),
        "risk over rate": expit(logits).mean() / task.targets(data.rows).mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--label", required=True)
    parser.add_argument("--event")
    parser.add_argument("--event-value")
    parser.add_argument("--drop", nargs="*", default=[])
    parser.add_argument("--no-header", action="store_true")
    parser.add_argument("--epsilon", type=float, nargs="+", default=[0, 3, 1])
    parser.add_argument("--splits", type=int, default=5)
    given = parser.parse_args()
    outcome = {"label": given.label, "event": given.event, "event_value": given.event_value}
    roles = Roles(**outcome, drop=tuple(given.drop), rows_are_people=True)
    source = Source(given.files, roles, Reading(no_header=given.no_header))
    for epsilon in given.epsilon:
        runs = [measured(source, epsilon or None, seed) for seed in range(given.splits)]
        columns = {name: [each[name] for each in runs] for name in runs[0]}
        said = (f"{name} {np.mean(each):.4f} (sd {np.std(each):.3f})" for name, each in columns.items())
        print(f"{given.files[0].stem}, epsilon {epsilon or 'none'}: {', '.join(said)}", flush=True)


if __name__ == "__main__":
    main()
