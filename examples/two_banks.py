"""Two banks and a coordinator train one model by exchanging files, with no server.

    python examples/two_banks.py [FOLDER]

Each party has a folder of its own, and only `exchange/` passes between them. The coordinator learns only the
sum of the banks' updates and of their numbers of rows. The rows are made up.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

FEATURES, ROUNDS = 200, 3
ROWS = {"north": 3000, "south": 1000}


def hushgrad(folder, command):
    print(f"$ hushgrad {command}", flush=True)
    subprocess.run([sys.executable, "-m", "hushgrad", *command.split()], cwd=folder, check=True)


def make_rows(rng, truth, count):
    features = rng.standard_normal((count, FEATURES), np.float32)
    return features, features @ truth + rng.standard_normal(count) > 0


def train_locally(model, features, labels):
    weights = model["weights"].copy()
    for _ in range(20):
        errors = (1 + np.tanh(features @ weights / 2)) / 2 - labels
        weights -= features.T @ errors / len(labels)
    return {"weights": weights}


def main(folder):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal(FEATURES)
    rows = {bank: make_rows(rng, truth, count) for bank, count in ROWS.items()}
    test_features, test_labels = make_rows(rng, truth, 2000)

    (folder / "exchange").mkdir(parents=True)
    for party in ("coordinator", *ROWS):
        (folder / party).mkdir()
        hushgrad(folder, f"keygen -o {party}/{party}")
        (folder / party / f"{party}.pub").rename(folder / "exchange" / f"{party}.pub")
    hushgrad(folder, "group exchange/north.pub exchange/south.pub -o exchange/group.json")
    for bank in ROWS:  # A real bank compares the fingerprint with the other's before it keeps its copy.
        shutil.copy(folder / "exchange" / "group.json", folder / bank)
    model = "exchange/model.safetensors"
    save_file({"weights": np.zeros(FEATURES, np.float32)}, folder / model)

    for _ in range(ROUNDS):
        hushgrad(
            folder, f"round {model} --method secure --bits 8 --group exchange/group.json -o exchange/round"
        )
        for bank in ROWS:
            save_file(
                train_locally(load_file(folder / model), *rows[bank]), folder / bank / "new.safetensors"
            )
            hushgrad(
                folder,
                f"pack {bank}/new.safetensors --base {model} --round exchange/round --state {bank}/state "
                f"--to exchange/coordinator.pub --identity {bank}/{bank}.key --group {bank}/group.json "
                f"--weight {ROWS[bank]} -o exchange/{bank}.message",
            )
        hushgrad(
            folder,
            "merge exchange/round exchange/north.message exchange/south.message "
            f"--key coordinator/coordinator.key --base {model} -o {model}",
        )
        predicted = test_features @ load_file(folder / model)["weights"] > 0
        print(f"accuracy {np.mean(predicted == test_labels):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
