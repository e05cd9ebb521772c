"""Real model updates for the benchmarks, made once and kept in a folder.

python -m benchmarks.updates MNIST_FOLDER UPDATES_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_sample_images
from torch import nn
from torch.nn.functional import cross_entropy, interpolate

from benchmarks.compression.train_clients import Clients
from benchmarks.resnet import pretrained_resnet18
from hushgrad.data.io.idx import read_part
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.settings import Settings

TEXT = Path(__file__).parent.parent / "LICENSE"


def digits(mnist):
    images, labels = read_part(mnist, "train")
    return torch.tensor(images).view(-1, 1, 28, 28) / 255, torch.tensor(labels)


def batches(inputs, labels, steps, size=32):
    return [(inputs[rows], labels[rows]) for rows in torch.randint(len(labels), (steps, size))]


def change_by_training(model, optimiser, data):
    before = {name: value.detach().clone() for name, value in model.named_parameters()}
    model.train()
    for inputs, labels in data:
        optimiser.zero_grad()
        output = model(inputs)
        cross_entropy(getattr(output, "logits", output), labels).backward()
        optimiser.step()
    return {name: value.detach() - before[name] for name, value in model.named_parameters()}


def tokens(model_name, rows, length):
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(model_name)(" ".join(TEXT.read_text().split()), verbose=False)
    return torch.tensor(ids["input_ids"][: rows * length]).view(rows, length)


def resnet18(mnist):
    """20 SGD steps of the pretrained ResNet-18 on digits enlarged to 64x64."""
    model = pretrained_resnet18()
    data = [
        (interpolate(x, 64, mode="bilinear").expand(-1, 3, -1, -1), y) for x, y in batches(*digits(mnist), 20)
    ]
    return change_by_training(model, torch.optim.SGD(model.parameters(), lr=0.01), data)


def distilgpt2(mnist):
    """The gradient of distilgpt2 on 8 passages of 128 tokens."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    ids = tokens("distilbert/distilgpt2", 8, 128)
    model(ids, labels=ids).loss.backward()
    return {name: value.grad for name, value in model.named_parameters()}


def trainer(mnist):
    """A client's update in round 11 of `hushgrad train --model mlp --dirichlet 0.5 --method plain`."""
    settings = Settings(model="mlp", dirichlet=0.5)
    simulation = (clients := Clients(load_inputs(Source([mnist]), settings), settings)).simulation
    for _ in range(10):
        simulation.coordinator.play(simulation)
    update = clients.change(simulation.findings.weights, 0, 10)
    return {name: torch.from_numpy(array) for name, array in update.items()}


def small_cnn(hidden):
    features = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(9216, hidden), nn.ReLU(), nn.Linear(hidden, 10))


def wide_cnn(mnist):
    """30 SGD steps on a small CNN whose one dense layer holds nearly all values, and is nearly low-rank."""
    model = small_cnn(1024)
    return change_by_training(
        model, torch.optim.SGD(model.parameters(), lr=0.05), batches(*digits(mnist), 30)
    )


def cnn(mnist):
    """50 steps of SGD with momentum on a small CNN with a wide dense layer."""
    model = small_cnn(128)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return change_by_training(model, optimiser, batches(*digits(mnist), 50))


def minilm_adam(mnist):
    """10 AdamW steps of MiniLM, learning which quarter of a text a passage comes from."""
    from transformers import AutoModelForSequenceClassification

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=4)
    data = batches(tokens(name, 56, 32), torch.arange(56) // 14, 10, size=16)
    return change_by_training(model, torch.optim.AdamW(model.parameters(), lr=5e-5), data)


def resnet18_photos(mnist):
    """10 steps of SGD with momentum of ResNet-18, learning where in two photographs a crop lies."""
    photos = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    crops = photos.unfold(2, 96, 32).unfold(3, 96, 32).permute(0, 2, 3, 1, 4, 5).flatten(0, 2)
    model = pretrained_resnet18()
    data = batches(crops, torch.arange(len(crops)) // 4, 10)
    return change_by_training(model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), data)


TUNED_ON = {make.__name__: make for make in (resnet18, distilgpt2, trainer)}
HELD_OUT = {make.__name__: make for make in (cnn, minilm_adam, resnet18_photos)}
MAKERS = TUNED_ON | HELD_OUT
_WITH_THOSE_FOR_SPEED = MAKERS | {"wide_cnn": wide_cnn}


def real_update(name, folder, mnist=None):
    """The update `name` as float32 NumPy arrays, from `folder` if it was made before."""
    path = Path(folder) / f"{name}.safetensors"
    if not path.exists():
        if mnist is None:
            raise SystemExit(f"{path} is missing: run python -m benchmarks.updates MNIST_FOLDER {folder}")
        torch.manual_seed(0)
        update = _WITH_THOSE_FOR_SPEED[name](Path(mnist))
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file({key: value.contiguous().numpy() for key, value in update.items()}, path)
    return load_file(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    for name in _WITH_THOSE_FOR_SPEED:
        update = real_update(name, arguments.folder, arguments.mnist)
        print(f"{name}: {sum(v.size for v in update.values()):,} values in {len(update)} tensors", flush=True)


if __name__ == "__main__":
    main()
