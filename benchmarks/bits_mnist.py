"""Accuracy against bytes: a 784-200-10 network on MNIST, dealt out with Dirichlet 0.5.

    python -m benchmarks.bits_mnist MNIST_FOLDER BITS... [--members N] [--absence P] [--rounds N] ...

0 bits stands for `Plain`. Bytes are those of whole signed messages, the first round's included. The clients
are those of `hushgrad train`, which cannot itself make them miss rounds or forget their residuals.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from benchmarks.bits_runs import add_choices, federate
from hushgrad.training.agenda import Agenda
from hushgrad.analyses.prediction.comparison import scored
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.simulation import Simulation
from hushgrad.training.updates import Updates


def run(bits, seed, options):
    """The test accuracy in percent, and the bytes of a message and of a round."""
    pace = {"rounds": options.rounds, "local_steps": options.steps}
    settings = Settings(model="mlp", clients=options.members, dirichlet=0.5, seed=seed, **pace)
    data = load_inputs(Source([options.mnist]), settings)
    agreement, holding = Simulation("plain", data, settings, {}).agreement, data.holding
    agenda = Agenda(agreement)
    updates = Updates(agreement, agenda, holding, agreement.known)
    network, rows = updates.learner.network, holding.clients.sizes().tolist()

    def update(weights, member, number):
        [(_, change, _)] = updates.of(agenda.steps[number], number, [member], weights)
        return change

    weights, *sizes = federate(
        bits, options, network.start, rows, options.rounds, update, options.absence, seed
    )
    return 100 * scored(network, weights, holding.test)["accuracy"], *sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mnist", type=Path)
    add_choices(parser)
    for name, default in {"seeds": 3, "members": 10, "rounds": 100, "steps": 20, "absence": 0.0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"default: {default}")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Bits | Accuracy, % | Each seed | Bytes a message | Bytes a round |\n|---|---|---|---|---|")
    for bits in options.bits:
        results = np.array([run(bits, seed, options) for seed in range(options.seeds)])
        (accuracy, up, down), each = results.mean(axis=0), results[:, 0].round(2).tolist()
        print(f"| {bits or 'plain'} | {accuracy:.2f} | {each} | {up:,.0f} | {down:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
