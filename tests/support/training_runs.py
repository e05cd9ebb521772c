"""Small tables, users' models and runs for the trainer's tests."""

import io
import json

import numpy as np
import polars as pl
import torch
from torch import nn

from hushgrad.model.gradients.per_person import Lookups, Outer
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.methods import MethodRun
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.simulation import Simulation
from support.cli import run


def train(*arguments):
    """Each method's line of `train --json`."""
    result = run("train", *arguments, "--json")
    assert result.code == 0, result.err
    return {line["method"]: line for line in map(json.loads, result.out.splitlines())}


def refusal(*arguments):
    """The one line with which `train` stops."""
    result = run("train", *arguments, "--json")
    assert (result.code, result.out) == (1, "")
    assert "Traceback" not in result.err
    return result.err.splitlines()[-1]


def predictions(saved, table):
    result = run("predict", saved, table)
    assert result.code == 0, result.err
    return pl.read_csv(io.StringIO(result.out))


def simulation_of(source, method, **settings):
    """One that has not started."""
    settings = Settings(demo=not source.paths, methods=(method,), **settings).completed()
    return Simulation(MethodRun(settings.methods[0], load_inputs(source, settings), settings), {})


def on_digits(method, **settings):
    """A simulation that has not started, and its clients' rows."""
    simulation = simulation_of(Source([]), method, **settings)
    return simulation, simulation.method.inputs.data


def training_examples(simulation):
    """The features and targets of all the training rows."""
    data = simulation.method.inputs.data
    return simulation.prediction.model(simulation.findings).examples_of(data.rows)[data.training.order]


def updates(simulation, rows, clients):
    """What each client would send in the open round, given the indices of its `rows`."""
    agreement = simulation.agreement
    exchange = agreement.exchanges[simulation.coordinator.state.index]
    question = agreement.pose(exchange, {0: simulation.findings}).question
    return [update for _, update, _ in question.answers(rows, dict(enumerate(clients)), agreement.context)]


def each_person(update):
    """A `PerPerson` as one array of each tensor, with a line for each person."""
    batches = list(update.batches(None if update.people is None else np.arange(update.people)))

    def whole(part):
        if isinstance(part, Lookups):
            dense = np.zeros(part.shape)
            np.add.at(dense, (np.arange(len(part))[:, None], part.rows), part.values)
            return dense
        return part.left[:, :, None] * part.right[:, None] if isinstance(part, Outer) else part

    return {name: np.concatenate([whole(batch[name]) for batch in batches]) for name in batches[0]}


def write_table(path, rows=600, seed=0, site_of=lambda index, label: "abc"[index % 3], rare=0):
    """Two classes that a line nearly separates, and `rare` rows of a third."""
    features = np.random.default_rng(seed).standard_normal((rows, 3))
    labels = np.where(features[:, 0] + features[:, 1] > 0, "yes", "no").tolist()
    labels[:rare] = ["maybe"] * rare
    lines = [
        f"{a:.3f},{b:.3f},{c:.3f},{site_of(index, label)},{label}"
        for index, ((a, b, c), label) in enumerate(zip(features, labels, strict=True))
    ]
    path.write_text("\n".join(["a,b,c,place,y", *lines]), encoding="utf-8")
    return path


def model(factory):
    return f"{__name__}:{factory.__name__}"


def with_batch_norm(features, classes):
    return nn.Sequential(nn.Linear(features, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, classes))


def with_dropout(features, classes):
    return nn.Sequential(nn.Linear(features, 32), nn.Dropout(0.2), nn.ReLU(), nn.Linear(32, classes))


def with_dropout_and_batch_norm(features, classes):
    return nn.Sequential(nn.Dropout(0.1), with_batch_norm(features, classes))


def for_images():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))


def with_wrong_output(features, classes):
    return nn.Linear(features, classes + 1)


class Assorted(nn.Module):
    """A frozen base, tied layers, a constant, a scalar and a parameter that is never used."""

    def __init__(self, features, classes):
        super().__init__()
        self.base = nn.Linear(features, 24).requires_grad_(False)
        self.first, self.second = nn.Linear(24, 24, bias=False), nn.Linear(24, 24, bias=False)
        self.second.weight = self.first.weight
        self.head, self.unused = nn.Linear(24, classes), nn.Linear(1, 1, bias=False)
        self.temperature = nn.Parameter(self.head.bias.new_ones(()))
        self.register_buffer("shift", self.head.bias.new_full((24,), 0.1))

    def forward(self, rows):
        hidden = self.base(rows) + self.shift
        return self.head(hidden + self.second(self.first(hidden).tanh())) * self.temperature


class Branching(nn.Linear):
    def __init__(self, features, classes):
        super().__init__(features, classes)

    def forward(self, rows):
        return super().forward(rows if rows.sum() > 0 else -rows)


class Exploding(Branching):
    def forward(self, rows):
        return super().forward(rows) / 0.0


class Slope(nn.Module):
    """Always predicts the second class, with the same steep gradient wherever `position` is."""

    def __init__(self):
        super().__init__()
        self.position = nn.Parameter(torch.zeros(1))

    def forward(self, rows):
        first = 1000 * (self.position - self.position.detach()) - 30
        return torch.cat([first, torch.zeros(1)]).expand(len(rows), 2)
