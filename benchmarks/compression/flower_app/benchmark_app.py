"""A ReLU network in NumPy, so that nearly all the time measured is Flower's or hushgrad's."""

import json
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

CLASSES = 10
BATCH = 32
STEP = 0.05


def mod_when_measured(message, context, call_next):
    if not context.run_config["upload"]:
        return call_next(message, context)
    import hushgrad.flower

    return hushgrad.flower.mod(message, context, call_next)


client = ClientApp(mods=[mod_when_measured])
server = ServerApp()


def load(context, name):
    return np.load(Path(context.run_config["data"]) / f"{name}.npy", mmap_mode="r")


def descend(weights, features, labels):
    """One step of SGD on the cross-entropy, in place."""
    layers = list(zip(weights[::2], weights[1::2], strict=True))
    inputs = [features]
    for matrix, bias in layers[:-1]:
        inputs.append(np.maximum(inputs[-1] @ matrix.T + bias, 0))
    logits = inputs[-1] @ layers[-1][0].T + layers[-1][1]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES, dtype=np.float32)[labels]) / len(labels)
    for (matrix, bias), values in zip(reversed(layers), reversed(inputs), strict=True):
        below = (error @ matrix) * (values > 0)
        matrix -= STEP * error.T @ values
        bias -= STEP * error.sum(axis=0)
        error = below


@client.train()
def train(message, context):
    part = slice(context.node_config["partition-id"], None, context.node_config["num-partitions"])
    features, labels = load(context, "features")[part], load(context, "labels")[part]
    weights = message.content["arrays"].to_numpy_ndarrays()
    random = np.random.default_rng(message.content["config"]["server-round"])
    for _ in range(context.run_config["steps"]):
        batch = random.permutation(len(labels))[:BATCH]
        descend(weights, features[batch], labels[batch])
    content = {"arrays": ArrayRecord(weights), "metrics": MetricRecord({"num-examples": len(labels)})}
    return Message(RecordDict(content), reply_to=message)


def initial_weights(widths):
    random = np.random.default_rng(0)
    weights = []
    for inputs, outputs in pairwise(widths):
        weights += [random.normal(0, (2 / inputs) ** 0.5, (outputs, inputs)), np.zeros(outputs)]
    return ArrayRecord([values.astype(np.float32) for values in weights])


def wrapped(strategy, config):
    import hushgrad as hg
    from hushgrad.codecs.registry import codec_named

    def codec(text):
        settings = json.loads(text)
        return codec_named(settings.pop("name"), **settings)

    download = codec(config["download"]) if config["download"] else None
    return hg.flower.Strategy(
        strategy, codec(config["upload"]), hg.SecretKey.load(config["key"]), download=download
    )


@server.main()
def main(grid, context):
    config = context.run_config
    strategy = FedAvg(
        fraction_evaluate=0,
        min_train_nodes=config["nodes"],
        min_available_nodes=config["nodes"],
        train_metrics_aggr_fn=lambda contents, _: MetricRecord({"replies-accepted": len(contents)}),
    )
    widths = [load(context, "features").shape[1], *json.loads(config["hidden"]), CLASSES]
    times = []
    result = (wrapped(strategy, config) if config["upload"] else strategy).start(
        grid, initial_weights(widths), config["rounds"], evaluate_fn=lambda *_: times.append(time.time())
    )
    summary = {
        "times": times,  # the start, then the end of each round
        "accepted": [metrics["replies-accepted"] for metrics in result.train_metrics_clientapp.values()],
        "values": sum(values.size for values in result.arrays.to_numpy_ndarrays()),
    }
    Path(config["result"]).write_text(json.dumps(summary))
