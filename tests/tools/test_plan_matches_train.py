import json

import pytest

import hushgrad as hg
from support.cli import run
from support.training_runs import train, write_table


@pytest.mark.parametrize(
    ("method", "clients", "options"),
    [
        ("private", 35, ("--epsilon", 16)),
        ("private", "per-row", ("--epsilon", 8)),
        ("private", 7, ("--epsilon", 2, "--cohort", 3, "--rounds", 8, "--delta", 0.01)),
        ("sqsgd", 25, ("--epsilon", 200)),
        ("multilevel", 5, ("--rounds", 3, "--cohort", 3)),
    ],
)
def test_plan_forecasts_what_train_does(method, clients, options):
    line = train("--method", method, "--model", "linear", "--clients", clients, *options)[method]
    per_row = ["--per-row"] if clients == "per-row" else []
    result = run("plan", "--size", line["values"], "--clients", line["clients"], *per_row, *options, "--json")
    [row] = [row for row in json.loads(result.out)["methods"] if row["method"] == method]
    for name in ("rounds", "epsilon", "epsilon_per_report"):
        assert row[name] == pytest.approx(line[name])
    assert row["upload_bytes"] == line["updates"] * row["message_bytes"]
    assert 0.9 * row["upload_bytes"] < line["upload_bytes"] <= row["upload_bytes"]


@pytest.mark.parametrize("rounds", [3, 20])
@pytest.mark.parametrize("images", [False, True])
def test_plan_forecasts_the_noise_of_a_secure_sum(tmp_path, images, rounds):
    table = () if images else (write_table(tmp_path / "rows.csv"), "--label", "y")
    options = ("--clients", 3, "--epsilon", 2, "--rounds", rounds)
    line = train(*table, "--method", "secure", "--model", "linear", *options)["secure"]
    result = run("plan", "--size", 100, "--people", 10, *options, *["--images"] * images, "--json")
    [row] = [row for row in json.loads(result.out)["methods"] if row["method"] == "secure-dp"]
    assert (line["codec"]["rounds"] > rounds) != images
    # 100 values and 10 people make the forecast the deviation of one value, in clips.
    codec = hg.SecureDP(epsilon=2, rounds=line["codec"]["rounds"], clip=1)
    assert row["noise_per_round"] == pytest.approx(codec.noise_deviation(3))
