"""Runs of `train` as releases 0.1.0 and 0.2.0 stored them. Never write them again."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushgrad.model.checkpoints.tensor_files import read_tensors
from support.cli import run
from support.training_runs import predictions, train

VECTORS = Path(__file__).parents[1] / "vectors/training"
DATA = (VECTORS / "rows.csv", "--label", "y", "--schema", VECTORS / "schema.toml")
SECOND = VECTORS.parent / "0.2.0"
RUNS = json.loads((SECOND / "facts.json").read_text(encoding="utf-8"))["runs"]

pytestmark = pytest.mark.usefixtures("no_charts")


def resume(method, out, *options):
    shutil.copytree(VECTORS / method, out, dirs_exist_ok=True)
    settings = ("--model", "linear", "--clients", 3, "--rounds", 6, "--method", method)
    return run("train", *DATA, *settings, *options, "--out", out, "--json")


def test_a_stored_model_predicts_the_same():
    result = run("predict", VECTORS / "model.safetensors", VECTORS / "new_rows.csv")
    assert_frame_equal(
        pl.read_csv(io.StringIO(result.out)), pl.read_csv(VECTORS / "predictions.csv"), abs_tol=1e-5
    )


def test_a_stored_run_ends_with_the_model_of_an_unbroken_one(tmp_path):
    assert "resuming after round 3" in resume("multilevel", tmp_path, "--compress-download").err
    ended = read_tensors(tmp_path / "multilevel.safetensors")
    for name, expected in read_tensors(VECTORS / "multilevel_finished.safetensors").items():
        # Another processor may round a value to the neighbouring level.
        np.testing.assert_allclose(ended[name], expected, atol=0.01)


def test_a_stored_private_run_goes_on_from_its_ledgers(tmp_path):
    result = resume("private", tmp_path, "--epsilon", 12)
    assert "resuming after round 3" in result.err
    line = json.loads(result.out)
    assert (line["epsilon"], line["epsilon_per_report"], line["updates"]) == (12, 2, 18)


def test_a_stored_run_keeps_its_mask(tmp_path):
    result = resume("private", tmp_path, "--epsilon", 12, "--mask", "orthogonal")
    assert "--mask differs: keystream there, orthogonal here" in result.err


@pytest.fixture
def stored(tmp_path, monkeypatch):
    for name in ("runs.zip", "models.zip"):
        shutil.unpack_archive(SECOND / name, tmp_path)
    monkeypatch.chdir(tmp_path)


def model_in(folder):
    [path] = Path(folder).glob("*.safetensors")
    return path


def ledgers(folder):
    """What each client has spent or reserved, without the random names of its run."""
    state = read_tensors(model_in(Path(folder, "checkpoints")))
    records = dict(map(json.loads, state["closed_ledgers"].tobytes().splitlines()))
    for name, array in state.items():
        if name.endswith("/record"):
            records[int(name.split("/")[1])] = json.loads(array.tobytes())
    return {
        client: (own["ledger"]["reports"], [each | {"run": None} for each in own["ledger"]["reservations"]])
        for client, own in records.items()
    }


@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_the_second_release_goes_on_to_the_same_end(name, stored):
    result = run("train", *RUNS[name], "--out", f"{name}/middle", "--json")
    assert result.code == 0 and "; resuming after round" in result.err, result.err
    ended, expected = (read_tensors(model_in(f"{name}/{stage}")) for stage in ("middle", "finished"))
    assert ended.keys() == expected.keys()
    if "--epsilon" in RUNS[name]:
        assert json.loads(result.out)["epsilon"] == float(RUNS[name][RUNS[name].index("--epsilon") + 1])
        assert ledgers(f"{name}/middle") == ledgers(f"{name}/finished") != {}
        return
    for tensor, values in expected.items():
        # Another processor may round a compressed value to the neighbouring level.
        np.testing.assert_allclose(ended[tensor], values, atol=0.01 if "multilevel" in RUNS[name] else 1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_of_the_second_release_stays_as_it_is(name, stored, monkeypatch):
    folder = Path(name, "finished")
    weights, spent = read_tensors(model_in(folder)), ledgers(folder)
    shutil.copy(model_in(folder), "as-stored.safetensors")
    if "--epsilon" in RUNS[name]:
        monkeypatch.delattr("hushgrad.Sender.send")
    train(*RUNS[name], "--out", folder)
    np.testing.assert_equal(read_tensors(model_in(folder)), weights)
    assert ledgers(folder) == spent
    for model in () if "digits" in name else ("as-stored.safetensors", folder):
        assert_frame_equal(
            predictions(model, "new.csv"), pl.read_csv(f"{name}/predictions.csv"), abs_tol=1e-5
        )


def test_a_run_that_took_its_rounds_from_its_budget_goes_on(stored):
    """That release gave an epsilon of 48 six rounds unasked, so only its record's `--rounds` differs."""
    record = Path("declared/middle/checkpoints/run.json")
    record.write_text(record.read_text().replace('"--rounds": 6', '"--rounds": null'))
    assert RUNS["declared"][-2:] == ["--rounds", "6"]
    result = run("train", *RUNS["declared"][:-2], "--out", "declared/middle", "--json")
    assert result.code == 0 and "; resuming after round" in result.err, result.err
    assert ledgers("declared/middle") == ledgers("declared/finished")
