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
    line = train(*table, "--method", "secure", "--model", "linear" if images else "mlp", *options)["secure"]
    result = run("plan", "--size", 100, "--people", 10, *options, *["--images"] * images, "--json")
    [row] = [row for row in json.loads(result.out)["methods"] if row["method"] == "secure-dp"]
    assert (line["codec"]["rounds"] > rounds) != images
    # 100 values and 10 people make the forecast the deviation of one value, in clips.
    codec = hg.SecureDP(epsilon=2, rounds=line["codec"]["rounds"], clip=1)
    assert row["noise_per_round"] == pytest.approx(codec.noise_deviation(3))


@pytest.mark.parametrize("epsilon", [(), ("--epsilon", 2)], ids=["exact", "noisy"])
def test_plan_forecasts_a_linear_model_s_rounds_bytes_and_noise(tmp_path, monkeypatch, epsilon):
    sent, send = [], hg.Sender.send

    def recording(sender, update, round_, *more):
        sent.append((round_, len(message := send(sender, update, round_, *more))))
        return message

    monkeypatch.setattr(hg.Sender, "send", recording)
    options = ("--clients", 3, "--rounds", 100, *epsilon)
    table = write_table(tmp_path / "rows.csv"), "--label", "y", "--drop", "place"
    line = train(*table, "--method", "secure", "--model", "linear", *options)["secure"]
    result = run("plan", "--linear", "--size", 4, "--people", 2, *options, "--json")
    [row] = [
        row for row in json.loads(result.out)["methods"] if row["method"] == "secure" + "-dp" * bool(epsilon)
    ]
    training = [each for each in sent if not each[0].run.id.endswith(":test")][-3 * line["rounds"] :]
    assert 0.6 * row["message_bytes"] < max(length for _, length in training) <= row["message_bytes"]
    assert sum(length for _, length in training) <= row["upload_bytes"]
    if epsilon:
        assert row["rounds"] == line["rounds"] == 20
        # 4 values and 2 people make the forecast the deviation of one value, in clips.
        assert row["noise_per_round"] == pytest.approx(training[30][0].codec.noise_deviation(3), rel=0.01)
