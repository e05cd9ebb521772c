"""The accuracy of `hushgrad train` under privacy, at its defaults, with Opacus beside it.

    python -m benchmarks.privacy DATA [CHECK...] [--runs N]

DATA holds mnist/, heart/ (a table for each of the four hospitals) and tables/ (bank-full.csv, adult.data and
flchain.csv). The checks that end in _opacus need Opacus. Exits with 1 if a figure is out of bounds.
"""

import tempfile
import warnings
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np
import torch

from benchmarks.accuracy import Figure, run_checks
from hushgrad.analyses.sgd.networks.torch_modules import build_model
from hushgrad.base.rowwise import softmax
from hushgrad.data.options import Reading, Roles
from hushgrad.simulation.experiment import Experiment
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.settings import Settings

DELTA = 1e-6
# What a cardiologist would expect, and the codes of the data set's own description.
HEART_RANGES = {
    "age": (20, 90), "sex": (0, 1), "cp": (1, 4), "trestbps": (80, 200), "chol": (0, 600), "fbs": (0, 1),
    "restecg": (0, 2), "thalach": (60, 210), "exang": (0, 1), "oldpeak": (-3, 7), "slope": (1, 3),
    "ca": (0, 3), "thal": (3, 7),
}  # fmt: skip


def train(source, runs, **settings):
    """For each seed, the experiment, its finished simulation and its summary."""
    for seed in range(runs):
        experiment, seen = Experiment(source, Settings(seed=seed, **settings)), []
        [summary] = experiment.run(seen.append)
        yield experiment, seen[-1], summary


def summaries(source, runs, **settings):
    return [summary for _, _, summary in train(source, runs, **settings)]


def average(runs, score):
    return mean(run[score] for run in runs)


def hospitals(data, schema=None):
    return Source(sorted((data / "heart").glob("*.csv")), Roles(label="disease", schema=schema))


def bank(data, label="y"):
    return Source([data / "tables/bank-full.csv"], Roles(label=label))


def heart(data, runs=20):
    for epsilon, least in [(1, 0.85), (3, 0.875)]:
        found = summaries(hospitals(data), runs, clients="per-site", epsilon=epsilon)
        yield Figure(f"epsilon {epsilon}, nothing declared: AUC", average(found, "auc"), least)
        warned = sum("worse than guessing" in line for run in found for line in run["warnings"])
        yield Figure(f"epsilon {epsilon}: warnings of a reversed label", warned, at_most=0)
    yield Figure("pooled, with no privacy: AUC", average([run["pooled"] for run in found], "auc"))
    for index, name in enumerate(site["name"] for site in found[0]["sites"]):
        sites = [run["sites"][index] for run in found if run["sites"][index]["auc"] is not None]
        gain = average(sites, "auc") - average([site["own"] for site in sites], "auc")
        yield Figure(
            f"{name}, epsilon 3: AUC over its own model's", gain, 0 if name in ("switzerland", "va") else None
        )
    with tempfile.TemporaryDirectory() as folder:
        ranges = "".join(f"{name} = {list(each)}\n" for name, each in HEART_RANGES.items())
        (schema := Path(folder, "schema.toml")).write_text(f'classes = ["no", "yes"]\n[numbers]\n{ranges}')
        found = summaries(hospitals(data, schema), runs, clients="per-site", epsilon=1)
    yield Figure("epsilon 1, ranges declared: AUC", average(found, "auc"), 0.875)


def risk_error(experiment, simulation):
    """The mean predicted risk on the test rows, less their true rate, in points."""
    model, rows = simulation.prediction.model(simulation.findings), test_rows(experiment.inputs.data)
    outputs, labels = model.predicted(simulation.findings.weights, rows)
    return 100 * float(softmax(outputs)[:, 1].mean() - labels.mean())


def test_rows(data):
    return data.rows.take(np.sort(data.test.order))


def two_classes(name, source, runs, least, **settings):
    found = [(summary["auc"], risk_error(*rest)) for *rest, summary in train(source, runs, **settings)]
    yield Figure(f"{name}: AUC", mean(auc for auc, _ in found), least)
    yield Figure(f"{name}: mean risk less the true rate, points", mean(error for _, error in found), -1, 1)


def tables(data, runs=3):
    yield from two_classes("bank-full.csv, epsilon 1", bank(data), runs, 0.895, epsilon=1)
    adult = Source([data / "tables/adult.data"], Roles(label="last"), Reading(no_header=True))
    yield from two_classes("adult.data, epsilon 1", adult, runs, 0.895, epsilon=1)


def tasks(data, runs=3):
    flchain = Source([data / "tables/flchain.csv"], Roles(label="futime", event="death"))
    found = summaries(flchain, runs, clients=5, epsilon=3)
    yield Figure("flchain.csv, epsilon 3: concordance", average(found, "concordance"), 0.775)
    found = summaries(bank(data, "age"), runs, epsilon=3)
    yield Figure("bank-full.csv's age, epsilon 3: R2", average(found, "r2"), 0.39)


def bank_per_row(data, runs=3):
    yield from two_classes("bank-full.csv, epsilon 8", bank(data), runs, 0.86, clients="per-row", epsilon=8)


def mnist(data, runs=3):
    """A network on pixels. benchmarks.pictures has the default, a linear model of scattering features."""
    found = summaries(Source([data / "mnist"]), runs, model="cnn", epsilon=3)
    yield Figure("MNIST, cnn, epsilon 3: accuracy, %", 100 * average(found, "accuracy"), 97)
    yield Figure(
        "bits a value", 32 * average(found, "upload_bytes") / average(found, "float32_bytes"), at_most=10
    )


def by_opacus(model, rows, sites, epsilon, rounds, sampling, clip, rate):
    """DP-SGD at each of `sites`, whose noisy gradients are added after every step. Returns the module."""
    from opacus import GradSampleModule
    from opacus.accountants.utils import get_noise_multiplier
    from opacus.optimizers import DPOptimizer

    features, labels = map(torch.from_numpy, model.examples_of(rows)[np.arange(len(rows))])
    module = GradSampleModule(module_of(model).train(), loss_reduction="sum")
    parameters = list(module.parameters())
    noise = get_noise_multiplier(
        target_epsilon=epsilon, target_delta=DELTA, sample_rate=sampling, steps=rounds, accountant="prv"
    )
    server = torch.optim.SGD(parameters, lr=rate / (sampling * sum(map(len, sites))), momentum=0.9)
    private = DPOptimizer(
        server, noise_multiplier=noise, max_grad_norm=clip, expected_batch_size=1, loss_reduction="sum"
    )
    falling = torch.optim.lr_scheduler.LinearLR(server, 1, 0, rounds)
    for _ in range(rounds):
        total = [torch.zeros_like(each) for each in parameters]
        for own in sites:
            drawn = own[np.random.default_rng().random(len(own)) < sampling]
            private.zero_grad()
            model.task.loss(module(features[drawn]), labels[drawn]).backward()
            private.pre_step()
            total = [summed + each.grad for summed, each in zip(total, parameters, strict=True)]
        for each, summed in zip(parameters, total, strict=True):
            each.grad = summed
        server.step()
        falling.step()
    return module.eval()


def module_of(model):
    """At the same start as ours."""
    name, shape, classes = model.network.name, model.preprocessor.shape, model.task.outputs
    if name == "linear":
        module = torch.nn.Sequential(OrderedDict(output=torch.nn.Linear(model.preprocessor.width, classes)))
    else:
        module = build_model(name, shape, classes)
    module.load_state_dict({key: torch.from_numpy(array) for key, array in model.start().items()})
    return module


def beside_opacus(source, runs, score, rates, schedule, **settings):
    """Opacus gets its features' scales free, and the best of `rates` by the test rows."""
    ours, theirs = [], {"at each site": {}, "on pooled rows": {}}
    for experiment, simulation, summary in train(source, runs, **settings):
        ours.append(summary[score])
        data, test = experiment.inputs.data, test_rows(experiment.inputs.data)
        exact = load_inputs(source, replace(experiment.settings, methods=("plain", "secure-dp"))).exact
        model = simulation.prediction.model_for(exact)
        apart = list(map(data.training.rows_of, range(len(data.training))))
        for scores, sites in zip(theirs.values(), (apart, [data.training.order]), strict=True):
            for rate in rates:
                with warnings.catch_warnings(action="ignore"):
                    module = by_opacus(model, data.rows, sites, settings["epsilon"], *schedule, rate)
                outputs = module(torch.from_numpy(model.preprocessor.features(test))).detach().double()
                scores.setdefault(rate, []).append(model.task.scores(outputs.numpy(), test)[score])
    yield Figure(f"hushgrad: {score}", mean(ours))
    for name, scores in theirs.items():
        yield Figure(f"Opacus {name}: {score}", max(map(mean, scores.values())))


def heart_opacus(data, runs=20):
    yield from beside_opacus(
        hospitals(data), runs, "auc", (0.02, 0.06), (40, 1.0, 2.5), clients="per-site", epsilon=1
    )


def mnist_opacus(data, runs=3):
    yield from beside_opacus(
        Source([data / "mnist"]),
        runs,
        "accuracy",
        (0.3,),
        (600, 1 / 40, 1.0),
        model="cnn",
        clients=10,
        epsilon=3,
    )


CHECKS = {
    check.__name__: check for check in (heart, tables, tasks, bank_per_row, mnist, heart_opacus, mnist_opacus)
}


if __name__ == "__main__":
    run_checks(CHECKS, __doc__, "of each figure (default: 20 for heart, else 3)")
