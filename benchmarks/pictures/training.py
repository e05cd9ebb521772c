"""`train` on a folder of pictures at its defaults: for 10 sites, and with a device for each picture.

    python -m benchmarks.pictures.training FOLDER [--runs N] [--only sites|devices]

The pictures are read once for all runs. To choose constants, name FOLDER/train, of which a fifth is held out.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from hushgrad.base.rowwise import softmax
from hushgrad.simulation import dealing
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.methods import MethodRun
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.simulation import Simulation

KINDS = {
    "sites": Settings(epsilon=3).completed(),
    "devices": Settings(epsilon=8, clients="per-row").completed(),
}
COLUMNS = (
    "Accuracy, %",
    "Mean top probability, %",
    "Largest error in a class's share, points",
    "AUC",
    "kB from a client",
    "Processor seconds",
)


def dealt_again(inputs, settings):
    """The same people on each side, among the clients of `settings`."""
    rows = inputs.data.rows
    tested = np.isin(rows.firsts, inputs.data.test.order)
    return replace(
        inputs, data=dealing.dealt(rows, tested, np.zeros(len(tested), int), settings, by_key=True)
    )


def measured(inputs, settings):
    """A run's figures, in the order of `COLUMNS`."""
    started = time.process_time()
    simulation = Simulation(MethodRun(settings.methods[0], inputs, settings), {})
    simulation.run()
    seconds, summary, findings = time.process_time() - started, simulation.summary(), simulation.findings
    tested = inputs.data.rows.take(np.sort(inputs.data.test.order))
    outputs, labels = simulation.prediction.model(findings).predicted(findings.weights, tested)
    chances = softmax(outputs)
    bias = np.abs(chances.mean(axis=0) - np.bincount(labels) / len(labels)).max()
    shares = 100 * np.array([summary["accuracy"], chances.max(axis=1).mean(), bias])
    return *shares, summary["auc"], summary["upload_bytes"] / summary["clients"] / 1e3, seconds


def show(kind, run, figures):
    print(f"| {kind} | {run} | {' | '.join(f'{each:.4g}' for each in figures)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=KINDS)
    arguments = parser.parse_args()
    started = time.process_time()
    inputs = load_inputs(Source([arguments.folder]), KINDS["sites"])
    print(
        f"Read {len(inputs.data.rows):,} pictures in {time.process_time() - started:.0f} processor seconds.\n"
    )
    print(f"| Clients | Run | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 2)}|")
    for kind in [arguments.only] if arguments.only else KINDS:
        own, runs = dealt_again(inputs, KINDS[kind]), []
        for number in range(arguments.runs):
            runs.append(measured(own, KINDS[kind]))
            show(kind, number + 1, runs[-1])
        show(kind, "Mean", np.mean(runs, axis=0))


if __name__ == "__main__":
    main()
