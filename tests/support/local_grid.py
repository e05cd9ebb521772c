"""Flower's Grid in one process. Messages cross it as the bytes that a SuperLink would carry."""

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import parameters_to_ndarrays
from flwr.common.constant import ErrorCode
from flwr.server import Server, SimpleClientManager
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.task_identity import TaskIdentity

import hushgrad as hg
from hushgrad.flower.records import to_weights

PUBLIC_CODECS = [("plain", {}), ("ternary", {}), ("multilevel", {"bits": 4})]
PRIVATE_CODECS = [("sqsgd", {"epsilon": 400, "clip": 1}), ("private", {"epsilon": 400, "clip": 1})]
CODECS = PUBLIC_CODECS + PRIVATE_CODECS


class LocalGrid:
    """Node `n` (from 1) runs `app` with `configs[n]`. `tamper` edits each batch of replies."""

    def __init__(self, app, configs, run_config=None):
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
        self.app, self.configs, self.run_config = app, configs, run_config or {}
        self.tamper = lambda replies: replies
        self.offline = set()
        self.sent, self.replies = [], []
        self.uploaded, self.download_sizes = b"", []

    def get_node_ids(self):
        return list(self.configs)

    def send_and_receive(self, messages, timeout=None):
        messages = sorted(messages, key=lambda message: message.metadata.dst_node_id)
        replies = [self.ask(m) for m in messages if m.metadata.dst_node_id not in self.offline]
        return self.tamper(replies) if messages else []

    def ask(self, message):
        self.sent.append(message)
        message, wire = _carried(message)
        self.download_sizes.append(len(wire))
        node = message.metadata.dst_node_id
        # A fresh context each time, as after a restart.
        context = Context(1, node, dict(self.configs[node]), RecordDict(), self.run_config)
        try:
            reply = self.app(message, context)
        except Exception as error:
            reply = Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, repr(error)), reply_to=message)
        reply, wire = _carried(reply)
        self.uploaded += wire
        self.replies.append(reply)
        return reply

    @property
    def errors(self):
        return [reply.error.reason for reply in self.replies if reply.has_error()]


def _carried(message):
    contents = {name: part.deflate() for name, part in get_all_nested_objects(message).items()}
    wire = b"".join(contents.values())
    return inflate_object_from_contents(message.object_id, contents), wire


def record(weights):
    return ArrayRecord({name: Array(np.asarray(values)) for name, values in weights.items()})


def training_app(train, mods=None):
    """`train(weights, node, round)` returns the trained weights. Node `n` claims `10 * n` rows."""
    app = ClientApp(mods=[hg.flower.mod] if mods is None else mods)

    @app.train()
    def _(message, context):
        number = message.content["config"]["server-round"]
        trained = train(to_weights(message.content["arrays"]), context.node_id, number)
        metrics = MetricRecord({"num-examples": 10 * context.node_id, "loss": float(context.node_id)})
        return Message(RecordDict({"arrays": record(trained), "metrics": metrics}), reply_to=message)

    return app


def drift(weights, node, number):
    """Move every float by a small random step that depends on the node and the round."""
    random = np.random.default_rng([node, number])
    return {
        name: values if values.dtype.kind in "biu" else _moved(values, random.normal(0, 0.05, values.shape))
        for name, values in weights.items()
    }


def _moved(values, step):
    return np.asarray(values.astype(np.float64) + step).astype(values.dtype)


def small_model():
    random = np.random.default_rng(0)
    return {"weight": random.normal(size=(9, 7)).astype(np.float32), "bias": np.zeros(9, np.float32)}


class Nodes:
    """Makes grids of three nodes whose settings suit a codec, and runs strategies on them."""

    def __init__(self, folder, key):
        self.folder, self.key = folder, key
        key.public_key.save(folder / "receiver.pub")

    def state(self, node):
        return self.folder / f"node-{node}"

    def grid(self, codec, app=None, ids=(1, 2, 3), **settings):
        """Keyword arguments are node settings without their prefix. None leaves one out."""
        if hasattr(codec, "epsilon"):
            settings = {"epsilon": codec.epsilon, "budget": 100 * codec.epsilon} | settings
        elif codec.name != "secure":
            settings = {"waive_privacy": True} | settings

        def config(node):
            own = {"to": str(self.folder / "receiver.pub"), "state": str(self.state(node))} | settings
            return {f"hushgrad-{k.replace('_', '-')}": v for k, v in own.items() if v is not None}

        return LocalGrid(app or training_app(drift), {node: config(node) for node in ids})

    def group(self, codec, app=None, members=(1, 2, 3), keepers=(), quorum=None, **settings):
        """A grid whose nodes form a group, and that group. Node 0 stands for the server."""
        keys = {node: hg.SecretKey.generate() for node in {*members, *keepers}} | {0: self.key}
        members, keepers = ({f"site-{n}": keys[n].public_key for n in role} for role in (members, keepers))
        group = hg.Group(members, keepers, quorum)
        group.save(self.folder / "group.json")
        grid = self.grid(codec, app, sorted(keys)[1:], group=str(self.folder / "group.json"), **settings)
        for node, config in grid.configs.items():
            keys[node].save(self.folder / f"site-{node}.key")
            config["hushgrad-identity"] = str(self.folder / f"site-{node}.key")
        return grid, group

    def run(self, grid, codec, model=None, rounds=1, strategy=None, **options):
        """Returns the final weights, and the training metrics of each round."""
        wrapped = hg.flower.Strategy(strategy or FedAvg(fraction_evaluate=0), codec, self.key, **options)
        result = wrapped.start(grid, record(small_model() if model is None else model), rounds)
        self.result = result
        return to_weights(result.arrays), list(result.train_metrics_clientapp.values())

    def spent(self, node, delta=0.0):
        codec = hg.Private(epsilon=1, clip=1)
        return hg.Sender(codec, to=self.key.public_key, state=self.state(node), delta=delta).spent


def run_legacy(grid, strategy, rounds=3):
    """The loop that a ServerApp runs for a `server_fn`."""
    manager = SimpleClientManager()
    for node in grid.get_node_ids():
        manager.register(GridClientProxy(node, grid, 1))
    server = Server(client_manager=manager, strategy=strategy)
    server.set_max_workers(1)  # real nodes share no process, and so no model
    history, _ = server.fit(rounds, timeout=None)
    return np.concatenate(parameters_to_ndarrays(server.parameters), axis=None), history


def same_bits(first, second):
    return list(first) == list(second) and all(
        (first[name].dtype, first[name].shape, first[name].tobytes())
        == (second[name].dtype, second[name].shape, second[name].tobytes())
        for name in first
    )
