"""One step of DP-SGD from zero finds the mean of all people's rows. Node 1 has two thirds of them."""

import json
from pathlib import Path

import numpy as np
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.serverapp import ServerApp

import hushgrad as hg


class Client(NumPyClient):
    def __init__(self, context):
        node = context.node_config["partition-id"]
        self.rows = np.tile(0.75 * np.eye(2)[node], (10_000 * (node + 1), 1))

    def fit(self, parameters, config):
        return hg.flower.gradient_result(hg.PerPerson([[parameters[0] - self.rows]]))


def server_fn(context):
    trial, result = Path(context.run_config["trial"]), Path(context.run_config["result"])

    def keep(server_round, parameters, config):
        if server_round:
            result.write_text(json.dumps(parameters[0].tolist()))

    start = ndarrays_to_parameters([np.zeros(2, np.float32)])
    strategy = hg.flower.Strategy(
        FedAvg(initial_parameters=start, fraction_evaluate=0, evaluate_fn=keep),
        hg.SecureDP(epsilon=3, rounds=1, clip=1),
        hg.SecretKey.load(trial / "coordinator.key"),
        group=hg.Group.load(trial / "group.json"),
        learning_rate=1,
    )
    return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=1))


client = ClientApp(lambda context: Client(context).to_client(), mods=[hg.flower.mod])
server = ServerApp(server_fn=server_fn)
