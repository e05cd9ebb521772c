"""Accuracy against bytes: a 784-200-10 network on MNIST, dealt out with Dirichlet 0.5.

    python -m benchmarks.compression.bits_mnist MNIST_FOLDER BITS... [--members N] [--absence P] ...

0 bits stands for `Plain`. Bytes are those of whole signed messages, the first round's included. The clients
are those of `hushgrad train`, which cannot itself make them miss rounds or forget their residuals.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.compression.bits_runs import add_choices, federate
from benchmarks.compression.train_clients import Clients
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.settings import Settings


def run(bits, seed, options):
    """The test accuracy in percent, and the bytes of a message and of a round."""
    pace = {"rounds": options.rounds, "local_steps": options.steps}
    settings = Settings(model="mlp", clients=options.members, dirichlet=0.5, seed=seed, **pace)
    clients = Clients(load_inputs(Source([options.mnist]), settings), settings)
    weights, *sizes = federate(
        bits, options, clients.start, clients.sizes, options.rounds, clients.change, options.absence, seed
    )
    return 100 * clients.accuracy(weights), *sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mnist", type=Path)
    add_choices(parser)
    for name, default in {"members": 10, "rounds": 100, "steps": 20, "absence": 0.0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"default: {default}")
    options = parser.parse_args()
    print("| Bits | Accuracy, % | Each seed | Bytes a message | Bytes a round |\n|---|---|---|---|---|")
    for bits in options.bits:
        results = np.array([run(bits, seed, options) for seed in options.seeds])
        (accuracy, up, down), each = results.mean(axis=0), results[:, 0].round(2).tolist()
        print(f"| {bits or 'plain'} | {accuracy:.2f} | {each} | {up:,.0f} | {down:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
