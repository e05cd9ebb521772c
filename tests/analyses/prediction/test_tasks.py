"""Classes, a number and a time: their losses, and their runs from file to prediction."""

import numpy as np
import polars as pl
import pytest

from support.training_runs import predictions, train

pytestmark = pytest.mark.usefixtures("no_charts")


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
    assert np.corrcoef(by_time[:, 3], rows["dose"])[0, 1] > 0.7
