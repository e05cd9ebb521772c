"""Bytes on the sockets between three SuperNodes and a SuperLink, with and without hushgrad.

python -m benchmarks.compression.flower_bytes
"""

import json
import select
import socket
import socketserver
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import hushgrad as hg
from tests.support.federation import HOST, Federation

APP = Path(__file__).with_name("flower_app")
NODES, ROUNDS = 3, 4
MULTILEVEL = {"name": "multilevel", "bits": 0.1}
SETUPS = {
    "Flower alone": (None, None),
    "`Plain`": ({"name": "plain"}, None),
    "`Ternary`": ({"name": "ternary"}, None),
    "`Private`, epsilon 8": ({"name": "private", "epsilon": 8, "clip": 1}, None),
    "`Ternary`, both ways": ({"name": "ternary"}, {"name": "ternary"}),
    "`Multilevel`, 0.1 bits, both ways": (MULTILEVEL, MULTILEVEL),
}


class Relay(socketserver.BaseRequestHandler):
    """Passes one connection on to the SuperLink, and notes the time, direction and size of each piece."""

    def handle(self):
        with suppress(ConnectionError), socket.create_connection((HOST, self.server.link_port)) as link:
            routes = {self.request: (link, "up"), link: (self.request, "down")}
            while True:
                for source in select.select(routes, [], [])[0]:
                    if not (data := source.recv(1 << 20)):
                        return
                    target, direction = routes[source]
                    self.server.traffic.append((time.time(), direction, len(data)))
                    target.sendall(data)


class CountingProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, link_port):
        super().__init__((HOST, 0), Relay)
        self.link_port, self.traffic = link_port, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def count(self, direction, start, end):
        return sum(size for moment, way, size in self.traffic if way == direction and start <= moment < end)


def save_rows(folder, features, labels):
    """Put a data set where the benchmark's app reads it."""
    np.save(folder / "features.npy", features.astype(np.float32))
    np.save(folder / "labels.npy", labels)


def node_config(folder, node, upload):
    config = {"partition-id": node, "num-partitions": NODES}
    config |= {"hushgrad-to": folder / "receiver.pub", "hushgrad-state": folder / f"state-{node}"}
    if upload and "epsilon" in upload:
        config["hushgrad-budget"] = ROUNDS * upload["epsilon"]
    else:
        config["hushgrad-waive-privacy"] = True
    return config


def measure(folder, upload, download):
    """The model's size, then bytes per node: up and down in a later round, and down in the first."""
    images, labels = load_digits(return_X_y=True)
    save_rows(folder, images / 16, labels)
    key = hg.SecretKey.generate()
    key.save(folder / "receiver.key")
    key.public_key.save(folder / "receiver.pub")
    config = {"data": folder, "key": folder / "receiver.key", "hidden": "[1024, 1024]", "steps": 10}
    config |= {
        name: json.dumps(codec) for name, codec in [("upload", upload), ("download", download)] if codec
    }

    with Federation(folder) as federation, CountingProxy(federation.port) as proxy:
        for node in range(NODES):
            federation.start_node(
                f"node-{node}", node_config(folder, node, upload), link_port=proxy.server_address[1]
            )
        federation.start_run(APP, config | {"rounds": ROUNDS, "nodes": NODES})
        result = federation.finish_run()
        proxy.shutdown()
        if result["accepted"] != [NODES] * ROUNDS:
            raise RuntimeError(f"some replies were lost:\n{federation.log('run')}")

    start, second, *_, end = result["times"]
    later = [proxy.count(direction, second, end) / (ROUNDS - 1) for direction in ("up", "down")]
    return result["values"], *(round(size / NODES) for size in [*later, proxy.count("down", start, second)])


def main():
    print("| | Up, a round | Down, a round | Down, first round |\n|---|--:|--:|--:|")
    for name, codecs in SETUPS.items():
        with tempfile.TemporaryDirectory() as folder:
            values, *sizes = measure(Path(folder), *codecs)
        print(f"| {name} | {' | '.join(f'{size:,}' for size in sizes)} |", flush=True)
    print(f"\nBytes per node, for a model of {values:,} values.")


if __name__ == "__main__":
    main()
