"""Least squares in NumPy. Its metrics, evaluation and exceptions all carry a marker."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

import hushgrad as hg

TRUTH = np.linspace(-0.3, 0.3, 20, dtype=np.float32)
MARKER = "marker-7f3a"

client = ClientApp(mods=[hg.flower.mod])
server = ServerApp()


def reply(message, **records):
    metrics = MetricRecord({"num-examples": 200, MARKER: 1})
    return Message(RecordDict({"metrics": metrics, **records}), reply_to=message)


@client.train()
def train(message, context):
    node, number = context.node_config, message.content["config"]["server-round"]
    if node.get("hang-in") == number:
        Path(node["hanging"]).touch()
        time.sleep(3600)
    if node.get("raise-in") == number:
        raise RuntimeError(MARKER)
    features = np.random.default_rng(node["seed"]).normal(size=(200, TRUTH.size))
    [weights] = message.content["arrays"].to_numpy_ndarrays()
    for _ in range(5):
        weights -= 0.3 * features.T @ (features @ (weights - TRUTH)) / len(features)
    return reply(message, arrays=ArrayRecord([weights]))


@client.evaluate()
def evaluate(message, context):
    return reply(message)


class Listening(hg.flower.Strategy):
    """Keeps every reply, and evaluates in the first round only, since each message starts a process."""

    heard = ""

    def configure_evaluate(self, server_round, *arguments):
        self.strategy.fraction_evaluate = float(server_round == 1)
        return super().configure_evaluate(server_round, *arguments)

    def aggregate_train(self, server_round, replies):
        self.heard += repr(replies)
        return super().aggregate_train(server_round, replies)

    def aggregate_evaluate(self, server_round, replies):
        self.heard += repr(replies)
        return super().aggregate_evaluate(server_round, replies)


@server.main()
def main(grid, context):
    config = context.run_config
    private = config["method"] == "private"
    strategy = Listening(
        FedAvg(min_train_nodes=3, min_evaluate_nodes=3, min_available_nodes=3),
        hg.Private(epsilon=400, clip=1) if private else hg.Ternary(),
        hg.SecretKey.load(config["key"]),
        download=None if private else hg.Ternary(),
    )
    result = strategy.start(grid, ArrayRecord([np.zeros_like(TRUTH)]), config["rounds"], timeout=600)
    [weights] = result.arrays.to_numpy_ndarrays()
    summary = {
        "accepted": [metrics["replies-accepted"] for metrics in result.train_metrics_clientapp.values()],
        "evaluated": result.evaluate_metrics_clientapp[1]["replies-accepted"],
        "error": float(np.linalg.norm(weights - TRUTH) / np.linalg.norm(TRUTH)),
        "marker heard": MARKER in strategy.heard,
    }
    Path(config["result"]).write_text(json.dumps(summary))
