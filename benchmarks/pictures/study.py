"""A study of photographs at 3 sites with a pretrained backbone, beside Opacus on the pooled features.

    python -m benchmarks.pictures.study CIFAR BACKBONE WORK [--runs N]

CIFAR is as for benchmarks.pictures.folders. WORK gets the sites' folders, and keeps the backbone's outputs
from one run to the next. Both models are scored on pictures of CIFAR-10's test set, which no site has.
"""

import argparse
import hashlib
import itertools
import subprocess
import sys
import warnings
from pathlib import Path
from statistics import mean, stdev
from unittest import mock

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer

import hushgrad as hg
from benchmarks.pictures.folders import sides_of, write
from hushgrad.data.images.backbone import Backbone
from hushgrad.data.options import Reading, Roles
from hushgrad.data.reading import open_table, rows_of
from hushgrad.data.schema.schema_file import read_schema

SITES, EACH, TESTED, EPSILON, DELTA = ("north", "south", "east"), 1500, 1500, 3, 1e-6
# The constants were chosen on the pictures before this one.
FIRST = 6000
# Whether features are centred by their exact mean, at no cost; the sampling and steps; the clip; the rate.
GRID = list(itertools.product((False, True), ((1.0, 20), (0.2, 60)), (0.1, 1.0), (2, 6, 18)))


def remembering(folder):
    """`Backbone.embedded`, for batches that were not seen before."""
    embedded = Backbone.embedded

    def remembered(backbone, pictures):
        path = folder / f"{hashlib.sha256(backbone.digest.encode() + pictures.tobytes()).hexdigest()}.npy"
        if not path.exists():
            np.save(path, embedded(backbone, pictures))
        return np.load(path)

    folder.mkdir(exist_ok=True)
    return mock.patch.object(Backbone, "embedded", remembered)


def by_opacus(training, test, noise, centred, schedule, clip, rate):
    """The accuracy of a linear model after DP-SGD with momentum, on as many pictures as a study trains on."""
    kept, (sampling, steps) = torch.rand(len(training[0])) < 0.8, schedule
    features, labels = (each[kept] for each in training)
    centre = features.mean(dim=0) * centred
    features, tested = (10 * torch.nn.functional.normalize(each - centre) for each in (features, test[0]))
    linear = torch.nn.Linear(features.shape[1], 10)
    for each in linear.parameters():
        torch.nn.init.zeros_(each)
    module, expected = GradSampleModule(linear, loss_reduction="sum"), sampling * len(labels)
    plain = torch.optim.SGD(linear.parameters(), lr=rate / (steps / 20 * 10 * clip * expected), momentum=0.9)
    private = DPOptimizer(
        plain,
        noise_multiplier=noise[schedule],
        max_grad_norm=10 * clip,
        expected_batch_size=1,
        loss_reduction="sum",
    )
    falling = torch.optim.lr_scheduler.LinearLR(plain, 1, 0, steps)
    for _ in range(steps):
        drawn = torch.rand(len(labels)) < sampling
        private.zero_grad()
        torch.nn.functional.cross_entropy(module(features[drawn]), labels[drawn], reduction="sum").backward()
        private.step()
        falling.step()
    return float((linear(tested).argmax(dim=1) == test[1]).float().mean())


def shown(name, accuracies):
    error = stdev(accuracies) / len(accuracies) ** 0.5
    print(f"{name}: {mean(accuracies):.2%}, with a standard error of {error:.2%}", flush=True)


def compare(work, backbone, runs):
    folders, path = [work / name for name in SITES], work / "study.toml"
    if not path.exists():
        new = ["study", "new", folders[0], "--backbone", backbone, "--epsilon", str(EPSILON), "-o", path]
        subprocess.run([sys.executable, "-m", "hushgrad", *new], check=True)
    study, schema = hg.Study.load(path), read_schema(Roles(schema=path))

    def pooled(folders):
        parts = [rows_of(open_table(each, schema, Reading(backbone=backbone)), schema) for each in folders]
        labels = np.concatenate([each.categories["label"].cast(int) for each in parts])
        return torch.from_numpy(np.vstack([each.embeddings for each in parts])), torch.from_numpy(labels)

    training, test = pooled(folders), pooled([work / "test"])
    models = (study.simulate(folders, backbone=backbone).model for _ in range(runs))
    shown(
        "The study",
        [(each.predict(work / "test", backbone=backbone) == test[1].numpy()).mean() for each in models],
    )
    noise = {
        (sampling, steps): get_noise_multiplier(
            target_epsilon=EPSILON, target_delta=DELTA, sample_rate=sampling, steps=steps, accountant="prv"
        )
        for sampling, steps in {each[1] for each in GRID}
    }
    tried = {each: by_opacus(training, test, noise, *each) for each in GRID}
    print(*(f"  {each}: {accuracy:.1%}" for each, accuracy in tried.items()), sep="\n")
    for each in sorted(tried, key=tried.get)[-2:]:
        shown(f"Opacus again with {each}", [by_opacus(training, test, noise, *each) for _ in range(runs)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("cifar", "backbone", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    if not arguments.work.exists():
        training, test = sides_of(arguments.cifar)
        for start, name in zip(itertools.count(FIRST, EACH), SITES):
            write(arguments.work / name, *(each[start : start + EACH] for each in training))
        write(arguments.work / "test", *(each[:TESTED] for each in test))
    warnings.simplefilter("ignore")
    with remembering(arguments.work / "outputs"):
        compare(arguments.work, arguments.backbone, arguments.runs)


if __name__ == "__main__":
    main()
