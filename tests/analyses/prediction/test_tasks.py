"""Classes, a number and a time: their losses, and their runs from file to prediction."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
import torch
from lifelines import AalenJohansenFitter

from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.prediction.model_file import load_model
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.data.preprocess.columns import CategoryColumn
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from support.cli import run
from support.training_runs import predictions, train

pytestmark = pytest.mark.usefixtures("no_charts")


def test_a_class_that_noise_has_hidden_starts_as_common_as_the_noise_allows():
    def share(found, noise):
        columns = {"y": CategoryColumn("y", [1 - found, found], ["no", "yes"])}
        statistics = Statistics(columns=columns, people=5000, share_noise=noise)
        return Classes("y", ("no", "yes")).fitted(statistics).shares[1]

    assert share(0, 0.04) == pytest.approx(0.04, rel=0.05)
    assert share(0.06, 0.04) == pytest.approx(0.06)
    assert share(0, 0) == pytest.approx(1e-4, rel=0.01)


def spells(entry, time, status):
    numbers = {"entry": np.array(entry, float), "time": np.array(time, float)}
    places = np.arange(len(time))
    return Rows(
        numbers, {"status": pl.Series(list(map(str, status)))}, places, pl.Series(places).cast(pl.String)
    )


def in_whole_intervals(count, values="012"):
    return Time("time", FollowUp("time", "status", tuple(values), "1", "entry"), range(1, count + 1))


@pytest.mark.parametrize("values", ["01", "012"])
def test_the_loss_of_a_time_is_its_likelihood(values):
    task = in_whole_intervals(3, values)
    odds = np.exp(np.random.default_rng(0).standard_normal((task.causes, 3)))
    chances = np.vstack([np.ones(3), odds]) / (1 + odds.sum(0))  # of no event, the event, and any other
    for entry, time in combinations(range(5), 2):
        for status in range(len(values)):
            targets = task.targets(spells([entry], [time], [status]))
            loss = task.loss(torch.tensor(np.log(odds)).reshape(1, -1), torch.from_numpy(targets))
            steps = [chances[status if at == time - 1 else 0, at] for at in range(entry, min(time, 3))]
            assert np.exp(-float(loss)) == pytest.approx(np.prod(steps))


@pytest.mark.filterwarnings("ignore")
def test_the_likeliest_hazards_give_the_cumulative_incidence_of_aalen_and_johansen():
    random, task = np.random.default_rng(0), in_whole_intervals(6)
    entry = random.integers(0, 3, 400)
    time, status = entry + random.integers(1, 6, 400), random.integers(0, 3, 400)
    # lifelines takes no tied events, and counts an entry at an event's time as before it.
    apart = time + np.where(status > 0, -random.uniform(0.1, 0.2, 400), 0)
    truth = AalenJohansenFitter(calculate_variance=False).fit(apart, status, 1, entry=entry)
    outputs, targets = np.zeros((1, 12)), task.targets(spells(entry, apart, status))
    for _ in range(2000):
        outputs -= 8 * task.output_gradients(outputs.repeat(400, 0), targets).mean(0)
    risks = np.concatenate(list(task.predictions(outputs).values()))
    assert risks == pytest.approx(truth.predict(np.arange(1, 7)).to_numpy().ravel(), abs=1e-5)


def write_cohort(path, seed, competing, entries, count=6000):
    """The event has the hazard `exp(dose / 2) / 30`, and any other the hazard `competing`."""
    random = np.random.default_rng(seed)
    dose, entry = random.standard_normal(count), random.uniform(*entries, count)
    hazards = np.stack([np.full(count, 1 / 25), np.exp(dose / 2) / 30, np.full(count, competing or 1e-12)])
    waits = random.exponential(1 / hazards)
    columns = {"dose": dose, "entry": entry, "exit": entry + waits.min(0) + 0.001, "status": waits.argmin(0)}
    pl.DataFrame(columns).write_csv(path, float_precision=4)
    return path


@pytest.mark.parametrize("epsilon", ['"none"', "8, delta = 1e-6"], ids=["exact", "private"])
@pytest.mark.parametrize(("competing", "entries"), [(0.04, (0, 0)), (0, (0, 20)), (0.04, (40, 70))])
def test_risks_are_calibrated_with_competing_events_and_delayed_entry(tmp_path, competing, entries, epsilon):
    files = [write_cohort(tmp_path / f"site{seed}.csv", seed, competing, entries) for seed in (0, 1)]
    (tmp_path / "study.toml").write_text(f"""
        hushgrad_study = 2
        title = "Cohort"
        privacy = {{ epsilon = {epsilon}, unit = "row" }}
        [data.columns]
        dose = {{ kind = "number" }}
        entry = {{ kind = "number" }}
        exit = {{ kind = "number" }}
        status = {{ kind = "category", values = {list("012" if competing else "01")} }}
        [[analyses]]
        kind = "prediction"
        label = "exit"
        event = "status"
        features = ["dose"]
        rounds = 40
        {'entry = "entry"' if any(entries) else ""}
    """)
    result = run("study", "simulate", tmp_path / "study.toml", *files, "--out", tmp_path / "out")
    assert result.code == 0, result.err
    (new := tmp_path / "new.csv").write_text("dose\n-1\n0\n1\n")
    task = load_model(saved := tmp_path / "out/model.safetensors").task
    assert (task.origin > 40) == (entries[0] == 40) == ("no event by exit" in run("predict", saved, new).err)
    hazard = np.exp(np.array([[-1], [0], [1]]) / 2) / 30
    either = hazard + competing
    truth = hazard / either * (1 - np.exp(-either * (np.array(task.horizons) - task.origin)))
    np.testing.assert_allclose(predictions(saved, new).drop("line").to_numpy(), truth, atol=0.04)


def write_outcomes(path, count=1500):
    random = np.random.default_rng(0)
    dose = random.standard_normal(count)
    days, ends = 300 * random.exponential(np.exp(-dose)), random.uniform(100, 600, count)
    columns = {
        "dose": dose,
        "weight": 70 + 10 * dose + random.normal(0, 5, count),
        "days": np.minimum(days, ends),
    }
    pl.DataFrame(columns | {"status": np.where(days < ends, "dead", "alive")}).write_csv(
        path, float_precision=2
    )
    return path


@pytest.mark.parametrize("privacy", [("--method", "plain", "--model", "linear"), ("--epsilon", 8)])
def test_a_number_and_a_time_go_from_training_to_predictions(tmp_path, privacy):
    table, common = write_outcomes(tmp_path / "rows.csv"), (*privacy, "--clients", 2, "--rounds", 20, "--out")
    rows = pl.read_csv(table)
    # The truth gives an R2 of 0.8 and a concordance of 0.74.
    [line] = train(table, "--label", "weight", "--drop", "days", *common, tmp_path / "number").values()
    predicted = predictions(tmp_path / "number", table)
    assert line["r2"] > 0.65 and (predicted["prediction"] - rows["weight"]).abs().mean() < 6
    [line] = train(table, "--label", "days", "--event", "status", *common, tmp_path / "time").values()
    by_time = predictions(tmp_path / "time", table).drop("line").to_numpy()
    assert line["concordance"] > 0.66 and (np.diff(by_time) >= 0).all()
    assert np.corrcoef(by_time[:, -1], rows["dose"])[0, 1] > 0.7
