"""`hushgrad train` against Flower's simulation engine, and what the mod adds to a node's fresh process."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

import hushgrad as hg
from benchmarks.compression.flower_bytes import APP, save_rows
from benchmarks.timing import Row, best_seconds
from hushgrad.codecs.registry import codec_named
from hushgrad.data.io.idx import TRAIN, read_part
from tests.support.federation import OFFLINE, Federation

SIMULATED_CLIENTS, ROUNDS = 200, 6
CODECS = {"ternary": {}, "multilevel": {"bits": 1}, "private": {"epsilon": 8, "clip": 1}}

# What a node's process does for one message. The app adds a stored update to 2^20 values.
NODE = """
import sys
from pathlib import Path
import numpy as np
from flwr.app import ArrayRecord, Context, Message, Metadata, RecordDict
from flwr.clientapp import ClientApp

folder, model = Path(sys.argv[1]), ArrayRecord([np.zeros((1024, 1024), np.float32)])
content, mods, config = {"arrays": model}, [], {}
if len(sys.argv) > 2:
    import hushgrad.flower
    from hushgrad.flower.records import INSTRUCTION
    from hushgrad.flower.records import MODEL
    from hushgrad.flower.records import Instruction

    instruction = Instruction("arrays", False, Path(sys.argv[2]).read_bytes()).to_record()
    content, mods = {MODEL: model, INSTRUCTION: instruction}, [hushgrad.flower.mod]
    config = {"hushgrad-to": str(folder / "receiver.pub"), "hushgrad-state": sys.argv[3]}
    private = sys.argv[3].endswith("private")
    config |= {"hushgrad-budget": 1e6} if private else {"hushgrad-waive-privacy": True}
app = ClientApp(mods=mods)

@app.train()
def train(message, context):
    trained = message.content["arrays"]["0"].numpy() + np.load(folder / "update.npy")
    return Message(RecordDict({"arrays": ArrayRecord([trained])}), reply_to=message)

message = Message(RecordDict(content), metadata=Metadata(1, "1", 1, 2, "", "", 2e9, 1e9, "train"))
reply = app(message, Context(1, 2, config, RecordDict(), {}))
sys.exit(reply.error.reason if reply.has_error() else 0)
"""


def trainer_seconds(mnist_folder):
    """Seconds per client update, start-up left out."""
    options = ["--clients", "per-row", "--method", "private", "--model", "linear", "--epsilon", "8", "--json"]
    command = [sys.executable, "-m", "hushgrad", "train", mnist_folder, *options]
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return summary["seconds"] / summary["updates"]


def simulation_seconds(mnist_folder, folder, cores):
    """Seconds per client update in Flower's quickest round: one row each, a linear model, no hushgrad."""
    images, labels = read_part(Path(mnist_folder), TRAIN)
    save_rows(
        folder, images[:SIMULATED_CLIENTS].reshape(SIMULATED_CLIENTS, -1) / 255, labels[:SIMULATED_CLIENTS]
    )
    engine = f"num-supernodes={SIMULATED_CLIENTS} client-resources-num-cpus=1 init-args-num-cpus={cores}"
    with Federation(folder, simulation=True) as federation:
        config = {"data": folder, "rounds": ROUNDS, "nodes": SIMULATED_CLIENTS}
        federation.start_run(APP, config, "--federation-config", engine)
        result = federation.finish_run()
        if result["accepted"] != [SIMULATED_CLIENTS] * ROUNDS:
            raise RuntimeError(f"some replies were lost:\n{federation.log('run')}")
    return min(end - start for start, end in pairwise(result["times"])) / SIMULATED_CLIENTS


def fresh_process_rows(folder):
    update = np.random.default_rng(0).laplace(size=(1024, 1024)).astype(np.float32)
    np.save(folder / "update.npy", update)
    hg.SecretKey.generate().public_key.save(folder / "receiver.pub")

    def run_node(*arguments):
        subprocess.run([sys.executable, "-c", NODE, folder, *arguments], env=os.environ | OFFLINE, check=True)

    def answer(method):
        codec = codec_named(method, **CODECS[method])
        (folder / "round").write_bytes(bytes(hg.Round.open(codec, like=[np.zeros_like(update)])))
        run_node(folder / "round", folder / f"state-{method}")

    bare = best_seconds(run_node)
    for method in CODECS:
        work = f"A Flower node's fresh process with the mod, `{method}`, 2^20 values"
        yield Row(work, best_seconds(partial(answer, method)), "The same process without the mod", bare)


@contextmanager
def on_cores(count):
    """Child processes inherit it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def simulation_rows(mnist_folder):
    with on_cores(1):
        ours = min(trainer_seconds(mnist_folder) for _ in range(3))
    work = "One client update in `train --clients per-row --method private`"
    for cores, label in [(1, "one core"), (2, "two cores")]:
        with tempfile.TemporaryDirectory() as folder, on_cores(cores):
            flower = simulation_seconds(mnist_folder, Path(folder), cores)
        yield Row(work, ours, f"Flower's simulation engine on {label}", flower)


def node_rows():
    with tempfile.TemporaryDirectory() as folder:
        yield from fresh_process_rows(Path(folder))
