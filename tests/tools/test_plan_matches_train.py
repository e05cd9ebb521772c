import json

import pytest

from support.cli import run
from support.training_runs import train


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
