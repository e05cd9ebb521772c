"""Each node moves one weight of its own. Its metrics and exceptions carry a marker."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

import hushgrad as hg
from hushgrad.flower.records import INSTRUCTION, UPLOAD, from_blob

MARKER = "marker-7f3a"

client = ClientApp(mods=[hg.flower.mod])
server = ServerApp()


def reply(message, context, **records):
    node = context.node_config
    metrics = MetricRecord({"num-examples": node["rows"], "loss": node["target"], MARKER: 1})
    return Message(RecordDict({"metrics": metrics, **records}), reply_to=message)


@client.train()
def train(message, context):
    node, number = context.node_config, message.content["config"]["server-round"]
    if node.get("hang-in") == number:
        Path(node["hanging"]).touch()
        time.sleep(3600)
    if node.get("raise-in") == number:
        raise RuntimeError(MARKER)
    [weights] = message.content["arrays"].to_numpy_ndarrays()
    weights[node["place"]] += (node["target"] - weights[node["place"]]) / 2
    return reply(message, context, arrays=ArrayRecord([weights]))


@client.evaluate()
def evaluate(message, context):
    return reply(message, context)


class Listening:
    """A grid that keeps every reply, as the bytes that crossed the SuperLink."""

    def __init__(self, grid):
        self.get_node_ids, self._grid, self.heard, self.uploads = grid.get_node_ids, grid, b"", []

    def send_and_receive(self, messages, timeout):
        replies = list(self._grid.send_and_receive(messages, timeout=timeout))
        for reply in replies:
            self.heard += b"".join(part.deflate() for part in get_all_nested_objects(reply).values())
            if reply.has_content() and UPLOAD in reply.content and INSTRUCTION in messages[0].content:
                round_ = messages[0].content[INSTRUCTION]["round"]
                self.uploads.append([round_.hex(), from_blob(reply.content, UPLOAD).hex()])
        return replies


class EvaluatingOnce(FedAvg):
    """Each message starts a process, so evaluation is kept to the first round."""

    def configure_evaluate(self, server_round, *arguments):
        return super().configure_evaluate(server_round, *arguments) if server_round == 1 else []


@server.main()
def main(grid, context):
    config, grid = context.run_config, Listening(grid)
    inner = EvaluatingOnce(min_train_nodes=3, min_evaluate_nodes=3, min_available_nodes=3)
    key = hg.SecretKey.load(config["key"])
    if config["group"]:
        group = hg.Group.load(config["group"])
        strategy = hg.flower.Strategy(inner, hg.Secure(bits=32), key, group=group, download=hg.Plain())
    else:
        strategy = hg.flower.Strategy(inner, hg.Private(epsilon=400, clip=1), key)
    result = strategy.start(grid, ArrayRecord([np.zeros(20, np.float32)]), config["rounds"], timeout=600)
    summary = {
        "accepted": [metrics["replies-accepted"] for metrics in result.train_metrics_clientapp.values()],
        "evaluation": dict(result.evaluate_metrics_clientapp[1]),
        "weights": result.arrays["0"].numpy().tolist(),
        "heard": grid.heard.hex(),
        "uploads": grid.uploads,
    }
    Path(config["result"]).write_text(json.dumps(summary))
