"""`train` on a folder of pictures at its defaults: for 10 sites, and with a device for each picture.

    python -m benchmarks.pictures.training FOLDER [--runs N] [--rounds N]... [--only sites|devices]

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


def dealt_again(inputs, settings):
    """The same people on each side, among the clients of `settings`."""
    rows = inputs.data.rows
    tested = np.isin(rows.firsts, inputs.data.test.order)
    return replace(
        inputs, data=dealing.dealt(rows, tested, np.zeros(len(tested), int), settings, by_key=True)
    )


def measured(inputs, settings):
    started = time.process_time()
    simulation = Simulation(MethodRun(settings.methods[0], inputs, settings), {})
    simulation.run()
    seconds, summary, findings = time.process_time() - started, simulation.summary(), simulation.findings
    tested = inputs.data.rows.take(np.sort(inputs.data.test.order))
    chances = softmax(simulation.prediction.model(findings).outputs(findings.weights, tested))
    upload = summary["upload_bytes"] / summary["clients"] / 1e6
    return (
        f"{summary['rounds']} | {summary['exchanges']} | {summary['accuracy']:.2%} | "
        f"{chances.max(axis=1).mean():.1%} | {upload:.3g} | {seconds:.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rounds", type=int, action="append", help="for the sites")
    parser.add_argument("--only", choices=KINDS)
    arguments = parser.parse_args()
    started = time.process_time()
    inputs = load_inputs(Source([arguments.folder]), KINDS["sites"])
    print(
        f"Read {len(inputs.data.rows):,} pictures in {time.process_time() - started:.0f} processor seconds.\n"
    )
    print(
        "| Clients | Rounds | Exchanges | Accuracy | Mean top probability | MB a client | Processor seconds |"
    )
    print("|---" * 7 + "|")
    for kind in [arguments.only] if arguments.only else KINDS:
        own = dealt_again(inputs, KINDS[kind])
        for rounds in (kind == "sites" and arguments.rounds) or [None]:
            for _ in range(arguments.runs):
                print(f"| {kind} | {measured(own, replace(KINDS[kind], rounds=rounds))} |", flush=True)


if __name__ == "__main__":
    main()
