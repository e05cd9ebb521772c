"""Sites, secure sums and BatchNorm in whole runs."""

import numpy as np
import polars as pl
import pytest

from hushgrad.model.checkpoints.tensor_files import read_tensors
from support import training_runs as runs
from support.cli import run
from support.training_runs import model, refusal, train, write_table

pytestmark = pytest.mark.usefixtures("no_charts")


def test_each_file_is_a_site_that_learns_whether_to_join(tmp_path):
    files = [
        write_table(tmp_path / f"{name}.csv", rows, seed=rows) for name, rows in (("big", 500), ("small", 60))
    ]
    result = run("train", *files, "--label", "y", "--method", "secure", "--model", "linear", "--rounds", 5)
    lines = {line.split()[0]: line.split()[1:] for line in result.out.splitlines() if line.strip()}
    assert int(lines["small"][0]) + int(lines["small"][1]) == 60
    assert min(map(float, lines["big"][2:5])) > 0.95 and "pooled training" in result.out
    assert "named twice" in refusal(files[0], files[0], "--label", "y")
    assert "do not apply" in refusal(*files, "--label", "y", "--clients", 3)


def test_a_secure_sum_ends_as_plain_does(tmp_path):
    options = ("--model", "linear", "--dirichlet", 0.5, "--clients", 3, "--rounds", 4, "--bits", 32)
    train("--method", "plain", "--method", "secure", *options, "--out", tmp_path)
    plain, secure = (read_tensors(tmp_path / f"{name}.safetensors") for name in ("plain", "secure"))
    np.testing.assert_allclose(secure["output.weight"], plain["output.weight"], atol=1e-3)


@pytest.mark.parametrize("method", ["multilevel", "secure"])
def test_batch_norm_statistics_fit_the_final_weights(tmp_path, method):
    from sklearn.datasets import load_wine

    wine = load_wine()
    pl.DataFrame(wine.data).with_columns(y=wine.target).write_csv(table := tmp_path / "wine.csv")
    options = ("--model", model(runs.with_batch_norm), "--clients", 2, "--rounds", 10, "--bits", 1)
    assert (
        train(table, "--label", "y", "--method", method, *options, "--out", tmp_path)[method]["accuracy"]
        > 0.9
    )
    # The features are centred, so the first layer's mean output is its bias.
    weights = read_tensors(tmp_path / f"{method}.safetensors")
    np.testing.assert_allclose(weights["1.running_mean"], weights["0.bias"], atol=0.01)
