import json
import os
import subprocess
import sys

import pytest
from filelock import FileLock

import hushgrad as hg
from hushgrad.model.checkpoints.tensor_files import read_tensors
from hushgrad.simulation import run_folder
from support import training_runs as runs
from support.cli import run
from support.training_runs import model, refusal, train, write_table

QUICK = ("--method", "ternary", "--model", "linear", "--clients", 3, "--rounds", 2)
# The command line, in a process that ends with no warning as message 15 arrives.
DYING = """
import itertools, os, hushgrad.cli
add, arrived = hushgrad.Receiver.add, itertools.count(1)
hushgrad.Receiver.add = lambda *given: os._exit(9) if next(arrived) == 15 else add(*given)
hushgrad.cli.main()
"""

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture
def interrupt(monkeypatch):
    """Runs `train` with a checkpoint every round, and presses Ctrl-C as message number `at` arrives."""
    monkeypatch.setattr(run_folder, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(run_folder, "_WORK_PER_WRITE", 0)
    add = hg.Receiver.add

    def interrupted(at, *arguments):
        arrived = []

        def failing(receiver, message, weight):
            arrived.append(message)
            if len(arrived) == at:
                raise KeyboardInterrupt
            add(receiver, message, weight)

        with monkeypatch.context() as patch:
            patch.setattr(hg.Receiver, "add", failing)
            result = run("train", *arguments)
        assert result.code == 130 and "Repeat the command" in result.err

    return interrupted


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def untimed(line):
    """A round holds random names, and is compressed, so its length varies by a few bytes."""
    kept = {name: value for name, value in line.items() if "second" not in name}
    return kept | {"download_bytes": pytest.approx(line["download_bytes"], abs=500)}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("ternary", ("--model", "mlp")),
        ("ternary", ("--model", model(runs.with_dropout_and_batch_norm), "--compress-download")),
        ("multilevel", ("--model", model(runs.Assorted), "--compress-download")),
    ],
)
def test_an_interrupted_run_ends_with_the_same_model_and_figures(tmp_path, interrupt, method, options):
    command = ("--method", method, "--clients", 3, "--rounds", 8, *options, "--out")
    whole = train(*command, tmp_path / "whole")[method]
    interrupt(8, *command, tmp_path / "parts")
    interrupt(7, *command, tmp_path / "parts")
    result = run("train", *command, tmp_path / "parts", "--json")
    assert "resuming after round 4" in result.err
    assert json.loads(result.out) | untimed(whole) == json.loads(result.out)
    saved = [(tmp_path / name / f"{method}.safetensors").read_bytes() for name in ("whole", "parts")]
    assert saved[0] == saved[1]


def test_a_killed_run_ends_with_the_same_model(tmp_path):
    command = ("--method", "ternary", "--model", "linear", "--clients", 2, "--rounds", 20, "--out")
    train(*command, tmp_path / "whole")
    arguments = [sys.executable, "-c", DYING, "train", *map(str, command), tmp_path / "killed"]
    assert subprocess.run(arguments, capture_output=True).returncode == 9
    assert "resuming" in run("train", *command, tmp_path / "killed").err
    saved = [(tmp_path / name / "ternary.safetensors").read_bytes() for name in ("whole", "killed")]
    assert saved[0] == saved[1]


@pytest.mark.parametrize("method", ["private", "sqsgd"])
def test_ledgers_carry_over_an_interruption(tmp_path, interrupt, method):
    schedule = ("--clients", 6, "--cohort", 2, "--rounds", 8)
    command = ("--method", method, *schedule, "--epsilon", 6, "--out", tmp_path)
    interrupt(14, *command)
    assert train(*command)[method]["epsilon"] == 6
    lines = (
        read_tensors(tmp_path / f"checkpoints/{method}.safetensors")["closed_ledgers"].tobytes().splitlines()
    )
    reports = sorted((client, own["ledger"]["reports"]) for client, own in map(json.loads, lines))
    assert reports == [(client, [[2.0, count]]) for client, count in enumerate([3, 3, 2, 3, 3, 2])]


def test_finished_methods_are_not_trained_again(tmp_path, interrupt):
    command = ("--method", "private", *QUICK, "--out", tmp_path)
    interrupt(11, *command)
    before = (tmp_path / "private.safetensors").read_bytes()
    lines = train(*command)
    assert list(lines) == ["private", "ternary"] and (tmp_path / "report.html").exists()
    assert train(*command) == lines
    assert (tmp_path / "private.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    "change", [("--rounds", 3), ("--seed", 1), ("--method", "plain"), ("--compress-download",)]
)
def test_another_run_s_folder_is_refused_and_left_alone(tmp_path, change):
    train(*QUICK, "--out", tmp_path)
    before = files(tmp_path)
    assert f"another run ({change[0]} differs" in refusal(*QUICK, *change, "--out", tmp_path)
    assert files(tmp_path) == before


def test_other_rows_under_the_same_name_are_another_run(tmp_path):
    command = (write_table(tmp_path / "rows.csv"), "--label", "y", *QUICK, "--out", tmp_path)
    train(*command)
    write_table(tmp_path / "rows.csv", seed=1)
    assert "the data differs" in refusal(*command)


@pytest.mark.parametrize("name", ["report.html", "ternary.safetensors"])
def test_a_user_s_own_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert name in refusal(*QUICK, "--out", tmp_path)
    assert files(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("ternary.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "is damaged"),
        ("ternary.safetensors", lambda data: data[:100], "is damaged"),
        ("ternary.safetensors", None, "no checkpoint"),
        ("run.json", lambda data: data[:10], "is damaged"),
        ("run.json", lambda data: data.replace(b'"hushgrad_run": 3', b'"hushgrad_run": 4'), "version 4"),
        ("run.json", None, "no checkpoint"),
    ],
)
def test_a_damaged_or_missing_checkpoint_is_never_reset(tmp_path, name, damage, cause):
    train(*QUICK, "--out", tmp_path)
    path = tmp_path / "checkpoints" / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    before = files(tmp_path)
    assert cause in refusal(*QUICK, "--out", tmp_path)
    assert files(tmp_path) == before


def test_two_runs_cannot_share_a_folder_at_once(tmp_path):
    with FileLock(tmp_path / "checkpoints/lock"):
        assert "another run is writing" in refusal(*QUICK, "--out", tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_checkpoints_are_for_their_owner_alone(tmp_path):
    train(*QUICK, "--out", tmp_path)
    assert (tmp_path / "checkpoints").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("privacy", [(), ("--epsilon", 8)])
def test_a_secure_sum_goes_on_from_its_keys_and_ledgers(tmp_path, interrupt, privacy):
    table = write_table(tmp_path / "rows.csv")
    options = ("--method", "secure", "--model", "linear", "--clients", 2, "--rounds", 6, *privacy)
    command = (table, "--label", "y", *options, "--out", tmp_path / "out")
    interrupt(4, *command)
    interrupt(7, *command)
    line = train(*command)["secure"]
    assert line["auc"] > 0.9 and line["updates"] == 2 * (6 + 3 * bool(privacy))
    record = read_tensors(tmp_path / "out/checkpoints/secure.safetensors")["client/0/record"]
    reserved = json.loads(record.tobytes())["ledger"]["reservations"]
    assert [each["rounds"] - each["used"] for each in reserved] == [0] * bool(privacy)
