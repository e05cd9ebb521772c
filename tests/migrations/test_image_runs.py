"""Runs of `train` on images as release 0.2.0 stored them, with each of its transforms."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushgrad.model.checkpoints.tensor_files import read_tensors
from support.cli import run
from support.training_runs import predictions


@pytest.mark.parametrize("name", ["per-row", "cnn", "linear", "plain"])
def test_its_model_predicts_the_same_and_its_run_goes_on(name, tmp_path, monkeypatch, no_charts):
    shutil.unpack_archive(Path(__file__).parents[1] / "vectors/0.2.0/images.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    options, expected = (
        json.loads(Path("options.json").read_text())[name],
        pl.read_csv(f"{name}/predictions.csv"),
    )
    assert_frame_equal(predictions(f"{name}/finished", "images"), expected, abs_tol=1e-5)
    for stage in ("middle", "finished"):
        result = run("train", *options, "--out", f"{name}/{stage}", "--json")
        assert result.code == 0 and ("resuming after round 3" in result.err) == (stage == "middle"), (
            result.err
        )
    assert_frame_equal(predictions(f"{name}/finished", "images"), expected, abs_tol=1e-5)
    ended, then = (
        read_tensors(next(Path(name, each).glob("*.safetensors"))) for each in ("middle", "finished")
    )
    assert ended.keys() == then.keys()
    for tensor in () if "--epsilon" in options else then:
        np.testing.assert_allclose(ended[tensor], then[tensor], atol=1e-5)
