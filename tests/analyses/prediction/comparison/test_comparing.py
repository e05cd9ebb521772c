"""Which rows each model is trained and scored on, and which sites are warned."""

import numpy as np
import polars as pl
import pytest

from hushgrad.data.preprocess.statistics import declared
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.simulation.dealing import held
from hushgrad.simulation.inputs import Inputs
from hushgrad.simulation.methods import MethodRun
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.simulation import Simulation
from support.training_runs import train

NUMBER = ColumnSchema("number", mean=0.0, deviation=1.0)
SCHEMA = Schema(columns={"a": NUMBER, "b": NUMBER, "y": ColumnSchema("category", values=("no", "yes"))})


def sites_of(*groups):
    """In each group of a site's rows, the class is the sign of one feature, or its opposite."""
    site, tested, feature, sign = np.repeat([each[1:] for each in groups], [each[0] for each in groups], 0).T
    places = np.arange(len(site))
    values = sign * (2.0 * (places % 2) - 1)
    numbers = {"a": values * (feature == 0), "b": values * (feature == 1)}
    rows = Rows(
        numbers, {"y": pl.Series(["no", "yes"])[places % 2]}, places, pl.Series(places).cast(pl.String)
    )
    return held(rows, tested == 1, site, [4, 4], tuple("abcd"))


def test_each_model_learns_from_its_own_rows_and_is_scored_on_its_site_s_test_rows():
    # The second site contradicts the first. The third is tested on a feature that only the others have, and
    # the fourth on the opposite of what it trains on.
    training = (60, 0, 0, 0, 1), (10, 1, 0, 0, -1), (10, 2, 0, 1, 1), (10, 3, 0, 0, -1)
    test = (4, 0, 1, 0, 1), (2, 1, 1, 0, -1), (2, 2, 1, 0, 1), (2, 3, 1, 0, 1)
    known = {"exact": declared(SCHEMA), "free": None}
    inputs = Inputs(name="rows", data=sites_of(*training, *test), schema=SCHEMA, label="y", **known)
    settings = Settings(clients="per-site", model="linear", rounds=3)
    (simulation := Simulation(MethodRun("plain", inputs, settings), {})).run()

    found = [[each["auc"] for each in (site.own, site.joint, site.tuned)] for site in simulation.comparisons]
    assert found == [[1, 1, 1], [1, 0, 1], [0.5, 1, 1], [0, 1, 0]]
    assert [(site.train_rows, site.test_rows) for site in simulation.comparisons[:2]] == [(60, 4), (10, 2)]
    assert simulation.summary()["accuracy"] == simulation.pooled["accuracy"] == 8 / 10
    assert simulation.findings.metrics.people == 10


def write_site(path, task, count, effect, seed, shift=0.0):
    """`shift` is how far this site's outcome is from the others' for the same dose."""
    random = np.random.default_rng(seed)
    dose, other = random.standard_normal((2, count))
    signal = effect * dose + shift
    days, ends = random.exponential(np.exp(-signal)), random.exponential(2, count)
    outcome = {
        "classes": {"y": np.where(random.logistic(size=count) < signal, "yes", "no")},
        "number": {"y": signal + random.standard_normal(count)},
        "time": {"y": np.minimum(days, ends), "died": (days < ends) * 1},
    }
    pl.DataFrame({"dose": dose, "other": other} | outcome[task]).write_csv(path, float_precision=4)
    return path


def warnings_of(task, files, *options):
    roles = ("--label", "y", *("--event", "died") * (task == "time"))
    [line] = train(*files, *roles, "--model", "linear", "--rounds", 10, *options).values()
    return line["warnings"]


@pytest.mark.parametrize("task", ["classes", "number", "time"])
def test_a_site_whose_outcome_is_the_other_way_round_is_warned(tmp_path, task):
    sites = {"north": (700, 1.5), "south": (700, 1.5), "reversed": (300, -1.5)}
    files = [
        write_site(tmp_path / f"{name}.csv", task, *sites[name], seed) for seed, name in enumerate(sites)
    ]
    [warning] = warnings_of(task, files, "--method", "plain")
    assert warning.startswith("reversed: The joint model is worse than guessing") and "'y'" in warning


@pytest.mark.parametrize("task", ["classes", "number", "time"])
@pytest.mark.parametrize("privacy", [("--method", "plain"), ("--epsilon", 1)])
def test_honest_sites_with_a_weak_signal_and_levels_of_their_own_are_not_warned(tmp_path, task, privacy):
    sites = [(3000, 0.1, 0.0), (3000, -0.05, 0.8), (40, 0.1, -0.3), (15, 0.1, 0.0)]
    files = [
        write_site(tmp_path / f"site{seed}.csv", task, count, effect, seed, shift)
        for seed, (count, effect, shift) in enumerate(sites)
    ]
    assert warnings_of(task, files, *privacy) == []


def test_a_reversed_site_with_a_column_of_its_own_is_warned_though_the_joint_model_beats_chance(tmp_path):
    files = []
    for seed, (name, sign) in enumerate({"north": 1, "south": 1, "reversed": -1}.items()):
        random = np.random.default_rng(seed)
        dose, scan = random.standard_normal((2, 600))
        ill = np.where(random.logistic(size=600) < sign * 2 * (dose + scan), "yes", "no")
        frame = pl.DataFrame({"dose": dose, "scan": np.where(sign < 0, scan, np.nan), "y": ill})
        frame.fill_nan(None).write_csv(tmp_path / f"{name}.csv")
        files.append(tmp_path / f"{name}.csv")
    warnings = warnings_of("classes", files, "--method", "secure")
    assert any(each.startswith("reversed: The joint model is far worse") for each in warnings)
