"""Accuracy against total bytes on MNIST, with every method compressing both directions.

    python -m benchmarks.compression.traffic MNIST CACHE [--out docs/img/traffic.png]

All methods get the trainer's default clients, batches and step sizes: the MLP, 10 clients, Dirichlet 0.5.
Ours count real sealed messages. The peers count their values alone, top-k and the baseline at ideal entropy.
A curve that is in the folder CACHE is not trained again.
"""

import argparse
import itertools
import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import hushgrad as hg
from benchmarks.compression import peers
from benchmarks.compression.train_clients import Clients
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.methods import MethodRun
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.simulation import Simulation

SETTINGS = Settings(model="mlp", dirichlet=0.5, compress_download=True)
BITS = 0.1
_seeds = itertools.count(1)


def shaped_like(update, values):
    parts = np.split(values, np.cumsum([array.size for array in update.values()])[:-1])
    return {name: part.reshape(update[name].shape) for name, part in zip(update, parts, strict=True)}


def eden(coder, update):
    """Each peer returns what the receiver gets, and the bytes. EDEN needs a fresh rotation to be unbiased."""
    values = peers.flatten(update)
    spread = values.std()
    message = coder.coder.compress(torch.from_numpy(values / spread), coder.bits, next(_seeds))
    return shaped_like(update, spread * coder.decode(message)), coder.bytes_of(message)


def top_k(update):
    values = peers.flatten(update)
    dropped = values.size - peers.top_k_count(values.size, BITS)
    values[np.argpartition(np.abs(values), dropped)[:dropped]] = 0
    return shaped_like(update, values), BITS * values.size / 8


def power_sgd(update):
    results = {name: peers.power_sgd_tensor(array, rank=1) for name, array in update.items()}
    return {name: array for name, (array, _) in results.items()}, 2 * sum(n for _, n in results.values())


def baseline(update):
    [(step, point)] = peers.baseline_steps(update, [BITS])

    def rounded(array):
        integers = np.sign(array) * np.floor(np.abs(array) / float(step) + 0.4)
        return integers * (np.vdot(array, integers) / max(np.vdot(integers, integers), 1))

    size = sum(array.size for array in update.values())
    return {name: rounded(array) for name, array in update.items()}, point.bits * size / 8


def our_curve(method, data, bits=None):
    """Rows of (round, accuracy, uploaded bytes, downloaded bytes)."""
    (simulation := Simulation(MethodRun(method, data, replace(SETTINGS, bits=bits)), {})).run()
    return [
        (at.round, at.scores["accuracy"], at.upload_bytes, at.download_bytes) for at in simulation.history
    ]


def peer_curve(squeeze, data, feedback=True):
    clients = Clients(data, SETTINGS)
    server, held, count = clients.start, clients.start, len(clients.sizes)
    residuals = [{name: np.zeros_like(array) for name, array in server.items()}] * count
    uploaded, downloaded, curve = 0, count * 4 * clients.model.network.layout.size, []
    for index in range(clients.simulation.agreement.schedule.rounds):
        for client, rows in enumerate(clients.sizes):
            update = clients.change(held, client, index)
            pending = hg.add(update, residuals[client])
            received, length = squeeze(pending)
            if feedback:
                residuals[client] = hg.subtract(pending, received)
            share = rows / sum(clients.sizes)
            server = hg.add(server, {name: share * array for name, array in received.items()})
            uploaded += length
        if index == 0 or (index + 1) % 5 == 0:
            curve.append((index + 1, clients.accuracy(server), float(uploaded), float(downloaded)))
        change, length = squeeze(hg.subtract(server, held))
        held, downloaded = hg.add(held, change), downloaded + count * length
    return curve


OURS = {
    "Multilevel, 0.1 bits": partial(our_curve, "multilevel", bits=BITS),
    "Multilevel, 0.03 bits": partial(our_curve, "multilevel", bits=0.03),
    "Ternary": partial(our_curve, "ternary"),
    "Plain": partial(our_curve, "plain"),
}
PEERS = {
    "Baseline, 0.1 bits": partial(peer_curve, baseline),
    "Top-k, 0.1 bits": partial(peer_curve, top_k),
    "PowerSGD, rank 1": partial(peer_curve, power_sgd),
    "EDEN, 1 bit": lambda data: peer_curve(partial(eden, peers.Eden(1)), data, feedback=False),
}


def draw(curves, path):
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    total, upload = figure.subplots(1, 2, sharey=True)
    for name, curve in curves.items():
        _, accuracy, uploaded, downloaded = np.transpose(curve)
        style = {"linestyle": "-" if name in OURS else "--", "marker": "o", "markevery": [-1], "label": name}
        total.semilogx((uploaded + downloaded) / 1e6, 100 * accuracy, **style)
        upload.semilogx(uploaded / 1e6, 100 * accuracy, **style)
    total.set(
        xlabel="MB in both directions, with the first download", ylabel="Test accuracy, %", ylim=(90, 98.5)
    )
    upload.set(xlabel="MB uploaded", xlim=(0.04, None))
    for axes in (total, upload):
        axes.grid(alpha=0.3)
    figure.legend(*total.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle("MNIST, MLP, 10 clients, Dirichlet 0.5. A dot marks round 100.")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--out", type=Path, default=Path("docs/img/traffic.png"))
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    data, curves = load_inputs(Source([arguments.mnist]), SETTINGS), {}
    print("| Method | Accuracy | MB up | MB in total |\n|---|---|---|---|")
    for name, train in (OURS | PEERS).items():
        path = arguments.cache / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(train(data)))
        curves[name] = json.loads(path.read_text())
        _, accuracy, up, down = curves[name][-1]
        print(f"| {name} | {accuracy:.2%} | {up / 1e6:,.2f} | {(up + down) / 1e6:,.1f} |", flush=True)
    draw(curves, arguments.out)


if __name__ == "__main__":
    main()
