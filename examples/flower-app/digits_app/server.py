"""An ordinary ServerApp with its strategy wrapped."""

from pathlib import Path

from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import save_file

import hushgrad as hg
import hushgrad.flower
from digits_app import task

app = ServerApp()

CODECS = {
    "plain": lambda config: hg.Plain(),
    "ternary": lambda config: hg.Ternary(),
    "multilevel": lambda config: hg.Multilevel(bits=config["bits"]),
    "secure": lambda config: hg.Secure(bits=config["bits"]),
    "secure-dp": lambda config: hg.SecureDP(
        epsilon=config["epsilon"], rounds=config["rounds"], clip=config["clip"]
    ),
    "sqsgd": lambda config: hg.SqSGD(epsilon=config["epsilon"], clip=config["clip"]),
    "private": lambda config: hg.Private(epsilon=config["epsilon"], clip=config["clip"]),
}


def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
    model = task.new_model()
    model.load_state_dict(arrays.to_torch_state_dict())
    return MetricRecord({"accuracy": task.accuracy(model, *task.test_rows())})


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    method = config["method"]
    strategy = hushgrad.flower.Strategy(  # hushgrad, 2 of 2
        FedAvg(fraction_evaluate=0.0),
        CODECS[method](config),
        hg.SecretKey.load(Path(config["key"]).expanduser()),
        group=hg.Group.load(Path(config["group"]).expanduser()) if method.startswith("secure") else None,
        learning_rate=config["learning-rate"] if method == "secure-dp" else None,
        download=hg.Multilevel(bits=config["download-bits"]) if config["download-bits"] else None,
    )
    initial = ArrayRecord(task.new_model().state_dict())
    result = strategy.start(grid, initial, config["rounds"], evaluate_fn=evaluate)
    save_file(result.arrays.to_torch_state_dict(), Path(config["out"]).expanduser())
