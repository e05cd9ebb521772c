"""A model and two runs stopped after round 3 of 6, as release 0.1.0 wrote them. Never write them again."""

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

VECTORS = Path(__file__).parents[1] / "vectors/training"
DATA = (VECTORS / "rows.csv", "--label", "y", "--schema", VECTORS / "schema.toml")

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
